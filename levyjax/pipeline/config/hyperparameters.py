"""The bundled hyperparameters of `conf/tuned.yaml`, and the settings for which they are valid."""

import dataclasses
import functools
from collections.abc import Mapping

from omegaconf import DictConfig, Node, OmegaConf

from levyjax.pipeline.config.images import select_variants
from levyjax.pipeline.config.loader import CONFIG_DIRECTORY, PRIMARY_CONFIG, load_yaml
from levyjax.pipeline.config.resolution import read_cell
from levyjax.pipeline.config.settings import FITTED_SCHEDULE_TARGET, CellSettings, JobSettings, Json

_TUNED_STEP_COUNT = 100
_TUNED_SCHEDULES = ("levyjax.Schedule", FITTED_SCHEDULE_TARGET)
# The keys of an algorithm that select its update rule. Values that were tuned for one rule do not suit another.
_RULE_KEYS = ("_target_", "variant", "exact_draws", "draw_steps", "decay")


def find_bundled_values(cell: CellSettings, algorithm: Mapping | DictConfig, is_fitted: bool) -> Mapping[str, Json]:
    """Return the values that were tuned for this algorithm on exactly this problem, or an empty mapping.

    Args:
        cell: The problem. Its settings are compared, and not the names of its options.
        algorithm: The algorithm's `_target_` and arguments.
        is_fitted: Whether the schedule is fitted to the problem.
    """
    cell = dataclasses.replace(cell, test_set=None)
    for increment, by_operator in _load_tuned_values(is_fitted).items():
        for operator, by_algorithm in by_operator.items():
            if cell == _load_benchmark_cell(increment, operator):
                by_rule = {_get_rule(_load_option("algorithm", name)): by_algorithm[name] for name in by_algorithm}
                return by_rule.get(_get_rule(algorithm), {})
    return {}


def has_bundled_values(settings: JobSettings) -> bool:
    """Return whether bundled values exist for the algorithm, the problem and, for a sampler, the schedule."""
    if not settings.algorithm or settings.budget is not None:
        return False
    arguments = {name: value for name, value in settings.schedule.arguments.items() if value is not None}
    has_tuned_schedule = settings.schedule.target in _TUNED_SCHEDULES and arguments == {"steps": _TUNED_STEP_COUNT}
    is_estimator = settings.algorithm.target.startswith("levyjax.estimators.")
    values = find_bundled_values(settings.cell, settings.algorithm.to_json(), settings.has_fitted_schedule)
    return bool(values) and (has_tuned_schedule or is_estimator)


def list_tunable_arguments(algorithm: DictConfig) -> list[str]:
    """Return the names of the arguments whose value is `${tuned:default}`."""
    unresolved = algorithm.items_ex(resolve=False)
    return [str(name) for name, value in unresolved if str(value).startswith("${tuned:")]


def _resolve_tuned_value(default: Json, *, _node_: Node, _parent_: DictConfig, _root_: DictConfig) -> Json:
    """Resolve `${tuned:default}` to the bundled value of this argument, or to `default` if there is none."""
    budget, search, objective = (
        OmegaConf.select(_root_, key) for key in ("budget", "tuning.search", "tuning.objective")
    )
    # The values were tuned without a budget. In the other two cases, `default` is a candidate of the search.
    if budget is not None or search == "random" or objective in ("energy", "distance"):
        return default
    is_fitted = OmegaConf.select(_root_, "schedule._target_") == FITTED_SCHEDULE_TARGET
    return find_bundled_values(read_cell(_root_), _parent_, is_fitted).get(str(_node_._key()), default)


OmegaConf.register_new_resolver("tuned", _resolve_tuned_value, replace=True)


def _get_rule(algorithm: Mapping | DictConfig) -> str:
    return repr([algorithm.get(key) for key in _RULE_KEYS])


@functools.cache
def _load_tuned_values(is_fitted: bool) -> Mapping[str, Mapping[str, Mapping[str, Mapping[str, Json]]]]:
    """By increment, operator and algorithm. They are not in the config, which Hydra would copy for every job."""
    names = ["tuned.yaml", "tuned_fitted.yaml"] if is_fitted else ["tuned.yaml"]
    merged = OmegaConf.merge(*(load_yaml(CONFIG_DIRECTORY / name) for name in names))
    return OmegaConf.to_container(merged)  # type: ignore[return-value]


@functools.cache
def _load_benchmark_cell(increment: str, operator: str) -> CellSettings:
    primary = _load_option("", PRIMARY_CONFIG)
    names = {"prior": "levy", "increment": increment, "operator": operator, "likelihood": "additive", "noise": "gauss"}
    options = {group: _load_option(group, name) for group, name in names.items()}
    return read_cell(OmegaConf.create({**options, "length": primary.length, "snr_db": primary.snr_db}))


@functools.cache
def _load_option(group: str, name: str) -> DictConfig:
    option = load_yaml(CONFIG_DIRECTORY / group / f"{name}.yaml")
    select_variants([option], prior=None)
    return option
