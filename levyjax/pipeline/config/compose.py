"""Convert the config that Hydra composes for one job to typed settings."""

import dataclasses
import math
from collections.abc import Sequence

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf

from levyjax.pipeline.config.grid import ConfigTree
from levyjax.pipeline.config.hyperparameters import has_bundled_values, list_tunable_arguments
from levyjax.pipeline.config.loader import PRIMARY_CONFIG
from levyjax.pipeline.config.overrides import Override, build_overrides, parse_overrides
from levyjax.pipeline.config.resolution import read_cell, resolve_settings
from levyjax.pipeline.config.settings import (
    BUDGET_SPACE_KEY,
    OBJECTIVE_KEY,
    SEARCH_SPACE_KEY,
    UNUSED,
    Component,
    JobSettings,
    JobSpec,
    OptionNames,
    RuntimeSettings,
    build_dataclass,
    check_mapping,
)

_NAMED_GROUPS = tuple(field.name for field in dataclasses.fields(OptionNames))
_UNNAMED_GROUPS = ("schedule", "denoiser@tuned_with")  # Tables show a selection in these as an override.
_RUNTIME_SETTINGS = tuple(field.name for field in dataclasses.fields(RuntimeSettings))
_NOISE_SCALE_SETTINGS = ("snr_db", "noise_level")
_JOB_SETTINGS = (
    *_NAMED_GROUPS,
    *_NOISE_SCALE_SETTINGS,
    "length",
    "test_set",
    "seed",
    "schedule",
    "tuning",
    "tuned_with",
    "budget",
)
_SEARCHES = ("auto", "halving", "grid", "random", None)
# The entries of all validation signals under `tuning.search=auto`. A long signal determines the loss as well as many
# short ones do.
_MAX_AUTO_VALIDATION_SIZE = 2**17
# Images and non-linear likelihoods never have bundled values, so their limit is lower, to keep a first sweep short.
_MAX_AUTO_VALIDATION_COUNT = 16


def compose_settings(tree: ConfigTree, arguments: Sequence[str]) -> tuple[JobSpec, RuntimeSettings]:
    """Return the settings of the job that `arguments` select. This builds no object and creates no array.

    Raises:
        ValueError: If a setting is unknown, missing or invalid.
    """
    config = tree.compose(arguments)
    HydraConfig.instance().set_config(config)  # For the `${hydra:...}` resolver.
    _check_top_level_keys(tree, config)
    runtime = build_dataclass(RuntimeSettings, "settings", resolve_settings(config, *_RUNTIME_SETTINGS))
    overrides = _collect_overrides(tree, config, arguments)
    settings = _resolve_search(_read_job_settings(config, overrides), config.algorithm, overrides)

    names = OptionNames(*(config.hydra.runtime.choices.get(group) or UNUSED for group in _NAMED_GROUPS))
    unused = [name for name in ("increment", "noise", *_NOISE_SCALE_SETTINGS) if getattr(settings.cell, name) is None]
    names = dataclasses.replace(names, **{group: UNUSED for group in unused if group in _NAMED_GROUPS})
    overrides = {override for override in overrides if override.group not in unused}
    if settings.cell.test_set is not None and settings.has_fitted_schedule and settings.budget is None:
        # The bundled scores without a budget use the published schedule, so the label must differ.
        overrides.add(Override("schedule", "fitted"))
    return JobSpec(names, tuple(sorted(overrides)), settings), runtime


def _check_top_level_keys(tree: ConfigTree, config: DictConfig) -> None:
    expected, actual = {*_JOB_SETTINGS, *_RUNTIME_SETTINGS, "hydra"}, set(map(str, config))
    if missing := expected - actual:
        raise ValueError(
            f"The config {tree.name!r} lacks the setting {min(missing)!r}. "
            f"A primary config inherits all settings with `defaults: [{PRIMARY_CONFIG}, _self_]`."
        )
    if unknown := actual - expected:
        raise ValueError(f"There is no setting {min(unknown)!r}. --help lists those that exist.")


def _read_job_settings(config: DictConfig, overrides: set[Override]) -> JobSettings:
    scale_keys = {item.key for item in overrides if item.key in _NOISE_SCALE_SETTINGS and item.value != "null"}
    if len(scale_keys) > 1:
        raise ValueError("snr_db and noise_level both set the scale of the noise. Pass only one of them.")
    cell = read_cell(config, use_snr_db="snr_db" in scale_keys)
    if cell.image_shape and cell.length != (length := math.prod(cell.image_shape)):
        raise ValueError(
            f"length is {cell.length}, but prior.shape={list(cell.image_shape)} gives {length}. Remove length, and set "
            "the size of an image as in prior.shape=[64,64]."
        )
    values = resolve_settings(
        config, "algorithm", "denoiser", "preset", "schedule", "seed", "tuning", "tuned_with", "budget"
    )
    if isinstance(values["tuned_with"], str):
        raise ValueError(f"Select the denoiser for tuning as denoiser@tuned_with={values['tuned_with']}.")
    if values["budget"] is not None and any(item.key in ("preset.steps", "schedule.steps") for item in overrides):
        raise ValueError("budget sets the number of steps. Remove either it, or preset.steps and schedule.steps.")
    algorithm, schedule = (Component.from_json(group, values[group]) for group in ("algorithm", "schedule"))
    if schedule.arguments.get("spacing") is None:  # Settings that are not used are no part of a job's identifier.
        values["schedule"] = schedule.omit_arguments("spacing").to_json()
    tuning = check_mapping("tuning", values["tuning"])
    if tuning.get("objective") == "auto":
        objective = algorithm.arguments.get(OBJECTIVE_KEY, "energy" if cell.has_separate_modes else "gap")
        values["tuning"] = {**tuning, "objective": objective if values["budget"] is None else "distance"}
    if axes := check_mapping(f"algorithm.{BUDGET_SPACE_KEY}", algorithm.arguments.get(BUDGET_SPACE_KEY) or {}):
        space = check_mapping(f"algorithm.{SEARCH_SPACE_KEY}", algorithm.arguments.get(SEARCH_SPACE_KEY) or {})
        algorithm = algorithm.with_arguments(
            **{SEARCH_SPACE_KEY: space if values["budget"] is None else {**space, **axes}}
        )
    values["algorithm"] = algorithm.omit_arguments(BUDGET_SPACE_KEY).to_json()
    return JobSettings.from_json(cell.to_json() | values)


def _resolve_search(settings: JobSettings, algorithm: DictConfig, overrides: set[Override]) -> JobSettings:
    """Remove the overridden arguments from the search space, and replace `tuning.search=auto` by its meaning."""
    overridden = {override.key for override in overrides}
    space = {name: axis for name, axis in settings.search_space.items() if f"algorithm.{name}" not in overridden}
    search, signal_count = settings.tuning.search, settings.tuning.num_signals
    if search not in _SEARCHES:
        raise ValueError(f"tuning.search must be null or one of halving, grid, random, auto, but got {search!r}.")
    if search == "auto":
        space = {name: axis for name, axis in space.items() if name in list_tunable_arguments(algorithm)}
        search = "halving" if space and not has_bundled_values(settings) else None
        search = search if settings.budget is None else "random"
        if search and "tuning.num_signals" not in overridden:
            signal_count = min(signal_count, math.ceil(_MAX_AUTO_VALIDATION_SIZE / settings.cell.length))
            if settings.cell.image_shape or settings.cell.likelihood:
                signal_count = min(signal_count, _MAX_AUTO_VALIDATION_COUNT)
    if search is None and (settings.tuned_with or "tuning.objective" in overridden):
        name = "denoiser@tuned_with" if settings.tuned_with else "tuning.objective"
        raise ValueError(f"{name} has no effect, because this job does not tune. Add tuning.search=halving.")
    if search != "random" and settings.tuning.num_candidates is not None and "tuning.num_candidates" in overridden:
        raise ValueError("tuning.num_candidates applies only to tuning.search=random. Add that, or remove it.")
    candidate_count = settings.tuning.num_candidates if search == "random" else None
    tuning = dataclasses.replace(
        settings.tuning, search=search, num_signals=signal_count, num_candidates=candidate_count
    )
    return dataclasses.replace(settings, search_space=space, tuning=tuning)


def _collect_overrides(tree: ConfigTree, config: DictConfig, arguments: Sequence[str]) -> set[Override]:
    """Return what the command line and a user's primary config change, except options that have a column."""
    overrides = [*_compare_with_bundled_config(tree, config, arguments), *parse_overrides(config.hydra.overrides.task)]
    by_key = {override.key: override for override in overrides}
    return {
        override
        for key, override in by_key.items()
        if key not in _NAMED_GROUPS and override.group not in _RUNTIME_SETTINGS
    }


def _compare_with_bundled_config(tree: ConfigTree, config: DictConfig, arguments: Sequence[str]) -> list[Override]:
    """Return the overrides that would make the bundled primary config equal to `config`."""
    if tree.name == PRIMARY_CONFIG:
        return []
    choices, selected = config.hydra.runtime.choices, tree.find_selected_groups(arguments)
    selections = [Override(group, choices[group]) for group in (*_NAMED_GROUPS, *_UNNAMED_GROUPS) if choices.get(group)]
    search_path = build_overrides("hydra.searchpath", list(config.hydra.searchpath))
    baseline = _list_leaves(ConfigTree(tree.hydra).compose([*map(str, [*selections, *search_path])]))
    baseline_keys = {leaf.key for leaf in baseline}
    return [selection for selection in selections if selection.key in selected] + [
        leaf if leaf.key in baseline_keys else dataclasses.replace(leaf, prefix="+")
        for leaf in _list_leaves(config) - baseline
    ]


def _list_leaves(config: DictConfig) -> set[Override]:
    """Return one override for each leaf of the job's settings, with interpolations unresolved."""
    unresolved = OmegaConf.to_container(OmegaConf.masked_copy(config, list(_JOB_SETTINGS)))
    assert isinstance(unresolved, dict)
    return {leaf for name, value in unresolved.items() for leaf in build_overrides(str(name), value)}
