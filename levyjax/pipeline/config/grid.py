"""Expand the arguments of a command into the arguments of each job."""

import dataclasses
import itertools
import math
from collections.abc import Sequence

from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra._internal.hydra import Hydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import ConfigCompositionException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from levyjax.pipeline.config.loader import CONFIG_DIRECTORY, PRIMARY_CONFIG, USER_PROVIDER
from levyjax.pipeline.config.overrides import parse_overrides

MAX_JOB_COUNT = 10_000


@dataclasses.dataclass(frozen=True)
class ConfigTree:
    """A primary config, with the Hydra instance that composes it.

    Attributes:
        hydra: The result of `create_hydra`.
        name: The name of the primary config.
    """

    hydra: Hydra
    name: str = PRIMARY_CONFIG

    def compose(self, arguments: Sequence[str], run_mode: RunMode = RunMode.RUN) -> DictConfig:
        """Return the config, with its `hydra` node, after the overrides in `arguments`."""
        try:
            return self.hydra.compose_config(self.name, list(arguments), run_mode)
        except ConfigCompositionException as error:
            if str(error):
                raise
            raise ValueError(f"Cannot compose the config {self.name!r}: {error.__cause__}") from error

    def find_selected_groups(self, arguments: Sequence[str]) -> set[str]:
        """Return the config groups whose option is selected by `arguments` or by a user's file."""
        defaults = self.hydra.config_loader.compute_defaults_list(self.name, list(arguments), RunMode.RUN)
        overridden = {
            group
            for group, metadata in defaults.overrides.override_metadata.items()
            if not _is_bundled(metadata.containing_config_path)
        }
        return overridden | {
            default.override_key
            for default in defaults.defaults
            if default.override_key and not _is_bundled(default.parent)
        }

    def expand_grid(self, arguments: Sequence[str], defaults: Sequence[str] = ()) -> list[list[str]]:
        """Return the overrides of each job.

        Args:
            arguments: Overrides in Hydra's grammar, which may be sweeps.
            defaults: Selections of config groups, which may be sweeps. Each applies to the jobs for which neither
                `arguments` nor a user's file selects that group.

        Raises:
            ValueError: If the grid has more than `MAX_JOB_COUNT` jobs.
        """
        grid = []
        for point in self._expand_sweeps([*self._list_sweeper_parameters(arguments), *arguments]):
            selected = {override.key for override in parse_overrides(point) if not override.prefix}
            applicable = [default for default in defaults if default.partition("=")[0] not in selected]
            if applicable:
                selected = self.find_selected_groups(point)
                applicable = [default for default in applicable if default.partition("=")[0] not in selected]
            grid += [[*default_point, *point] for default_point in self._expand_sweeps(applicable)]
        return grid

    def _list_sweeper_parameters(self, arguments: Sequence[str]) -> list[str]:
        """Return `hydra.sweeper.params` as overrides. The bundled configs have none, and composition is slow."""
        providers = [source.provider for source in self.hydra.config_loader.get_sources()]
        if USER_PROVIDER not in providers and not any("hydra" in argument for argument in arguments):
            return []
        parameters = OmegaConf.select(self.compose(arguments, RunMode.MULTIRUN), "hydra.sweeper.params") or {}
        return [f"{key}={value}" for key, value in parameters.items()]

    def _expand_sweeps(self, arguments: Sequence[str]) -> list[list[str]]:
        overrides = OverridesParser.create(self.hydra.config_loader).parse_overrides(list(arguments))
        sweeps = [override for override in overrides if override.is_discrete_sweep()]
        sizes = (len(list(itertools.islice(sweep.sweep_iterator(), MAX_JOB_COUNT + 1))) for sweep in sweeps)
        if math.prod(sizes) > MAX_JOB_COUNT:
            axes = " ".join(str(sweep.input_line) for sweep in sweeps)
            raise ValueError(f"A grid can have at most {MAX_JOB_COUNT:,} jobs, but {axes:.200} gives more.")
        (grid,) = BasicSweeper.split_arguments(overrides, max_batch_size=None)
        return grid


def _is_bundled(config_path: str | None) -> bool:
    """A user's file cannot differ from a bundled file of the same name, so the name decides."""
    return config_path is not None and (CONFIG_DIRECTORY / f"{config_path.removesuffix('.yaml')}.yaml").is_file()
