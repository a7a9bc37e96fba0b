"""The hyperparameters that adjust the schedule, which are the same for every sampler, and building a candidate."""

from collections.abc import Callable, Mapping
from typing import Any

from levyjax.diffusion import Schedule
from levyjax.diffusion.schedule import SPACINGS, adjust_schedule, resolve_schedule
from levyjax.problem import Problem
from levyjax.samplers import Algorithm

SCHEDULE_SPACE: Mapping[str, list] = {
    "schedule_spacing": [*SPACINGS],
    "schedule_min_factor": [0.25, 1.0, 4.0, 16.0],
    "schedule_max_factor": [0.0625, 0.25, 1.0, 4.0],
}


def build_algorithm(build: Callable[..., Algorithm], values: Mapping[str, object]) -> Algorithm:
    """Call `build` with the `values` that are not those of the schedule."""
    return build(**{name: value for name, value in values.items() if name not in SCHEDULE_SPACE})


def get_schedule_defaults(schedule: Schedule | None) -> dict[str, Any]:
    """Return the value of each name in `SCHEDULE_SPACE` that leaves `schedule` as it is."""
    return dict(zip(SCHEDULE_SPACE, [schedule.spacing if schedule else SPACINGS[0], 1.0, 1.0], strict=True))


def apply_schedule_values(schedule: Schedule | None, problem: Problem, values: Mapping[str, object]) -> Schedule | None:
    """Return `schedule` as `values` adjust it, or unchanged if they have no name of `SCHEDULE_SPACE`."""
    if not values.keys() & SCHEDULE_SPACE.keys():
        return schedule
    arguments: list[Any] = [values.get(name, default) for name, default in get_schedule_defaults(schedule).items()]
    return adjust_schedule(resolve_schedule(schedule, problem), problem, *arguments)
