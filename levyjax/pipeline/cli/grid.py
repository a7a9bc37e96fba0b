"""From a command's Hydra arguments to its jobs."""

import argparse
import dataclasses
import functools
import sys
from collections.abc import Sequence

from hydra._internal.utils import get_args_parser
from omegaconf import DictConfig

from levyjax.parallel import hosts
from levyjax.parallel.signature import Signature
from levyjax.pipeline.cli.hosts import join_hosts
from levyjax.pipeline.config.compose import compose_settings
from levyjax.pipeline.config.grid import ConfigTree
from levyjax.pipeline.config.loader import PRIMARY_CONFIG, create_hydra
from levyjax.pipeline.config.settings import JobSpec, RuntimeSettings
from levyjax.pipeline.jobs.algorithm_job import AlgorithmJob
from levyjax.pipeline.paths import parse_path, quote_path_overrides
from levyjax.pipeline.store import Store
from levyjax.samplers import UnsupportedProblemError

DEFAULT_ALGORITHMS = "algorithm=cdps,diffpir,dpnp"


@dataclasses.dataclass(frozen=True)
class Grid:
    """The jobs that a command line selects.

    Attributes:
        tree: The primary config.
        points: The overrides of each job.
    """

    tree: ConfigTree
    points: list[list[str]]

    @functools.cached_property
    def settings(self) -> list[tuple[JobSpec, RuntimeSettings]]:
        """The settings of each job."""
        return [compose_settings(self.tree, point) for point in self.points]

    @functools.cached_property
    def launcher_config(self) -> DictConfig:
        """The config of the first job, whose `hydra` node applies to all."""
        return self.tree.compose(self.points[0])

    @property
    def has_launcher(self) -> bool:
        """Whether the jobs are to run in other processes."""
        return not self.launcher_config.hydra.launcher._target_.endswith(".BasicLauncher")


def parse_grid(arguments: Sequence[str] | None, defaults: Sequence[str] = ()) -> Grid | None:
    """Parse Hydra's flags and overrides. Return None after a flag that only prints, such as `--cfg`.

    Args:
        arguments: The arguments, or None for `sys.argv[1:]`.
        defaults: Selections of config groups that apply unless `arguments` or a user's file selects that group.
    """
    parser = get_args_parser()
    parser.prog = "levyjax"
    options = parser.parse_intermixed_args(sys.argv[1:] if arguments is None else arguments)
    if options.config_path and options.config_dir:
        raise ValueError("--config-path and --config-dir both add a directory of configs. Pass only one of them.")
    if options.experimental_rerun:
        raise ValueError("--experimental-rerun is not supported. Repeat the command: it resumes from the store.")
    directory = options.config_dir or options.config_path
    hydra = create_hydra(directory and parse_path("--config-dir", directory))
    tree = ConfigTree(hydra, (options.config_name or PRIMARY_CONFIG).removesuffix(".yaml"))
    options.overrides = quote_path_overrides(options.overrides)

    if options.help or options.hydra_help:
        (hydra.app_help if options.help else hydra.hydra_help)(tree.name, parser, options)
        parser.exit()
    if options.shell_completion:
        hydra.shell_completion(tree.name, options.overrides)
        return None
    if options.cfg or options.info:
        _print_config(tree, options, defaults)
        return None
    return Grid(tree, tree.expand_grid(options.overrides, defaults))


def _print_config(tree: ConfigTree, options: argparse.Namespace, defaults: Sequence[str]) -> None:
    """Handle `--cfg` or `--info`. They show one job, so a default that is a sweep does not apply."""
    single_defaults = [default for default in defaults if "," not in default]
    overrides, *other_points = tree.expand_grid(options.overrides, single_defaults)
    if other_points:
        raise ValueError(f"--cfg and --info show one job, but the arguments select {len(other_points) + 1}.")
    if options.cfg:
        tree.hydra.show_cfg(tree.name, overrides, options.cfg, options.package, options.resolve)
    else:
        tree.hydra.show_info(options.info, tree.name, overrides)


def build_jobs(grid: Grid) -> dict[AlgorithmJob, Store]:
    """Join the other hosts, if there are any, and return the jobs of `check_jobs` with their stores."""
    for _, runtime in grid.settings:
        join_hosts(runtime.distributed)
    stores = dict(check_jobs(grid).values())
    hosts.check_same_work(Signature.from_trees([job.entry for job in stores]))
    return stores


def check_jobs(grid: Grid) -> dict[int, tuple[AlgorithmJob, Store]]:
    """Build every job and open its store, so that an invalid setting in the last job is found before the first runs.

    Returns:
        The jobs by their index in `grid`. Those whose algorithm or operator does not apply are listed and omitted.

    Raises:
        UnsupportedProblemError: If that leaves no job.
    """
    jobs: dict[int, AlgorithmJob] = {}
    skipped_labels: dict[str, list[str]] = {}  # By the reason.
    for index, (spec, _) in enumerate(grid.settings):
        try:
            jobs[index] = AlgorithmJob(spec)
        except UnsupportedProblemError as error:
            skipped_labels.setdefault(str(error), []).append(spec.label)
    if not jobs:
        raise UnsupportedProblemError("\n".join(skipped_labels))
    if hosts.is_first_host():
        for reason, labels in skipped_labels.items():
            print(*(f"Skipped: {label}" for label in labels), f"  {reason}", sep="\n", file=sys.stderr)
    open_store, runtimes = functools.cache(Store), [runtime for _, runtime in grid.settings]
    return {index: (job, open_store(runtimes[index].store, runtimes[index].save_every)) for index, job in jobs.items()}


def plan_jobs(arguments: Sequence[str], defaults: Sequence[str] = ()) -> dict[AlgorithmJob, Store]:
    """Return the jobs of a command that runs them in its own process. The arguments are those of `parse_grid`."""
    grid = parse_grid(arguments, defaults)
    if grid is None:
        return {}
    if grid.has_launcher:
        raise ValueError("Only `levyjax sweep` takes a launcher. Remove hydra/launcher.")
    return build_jobs(grid)
