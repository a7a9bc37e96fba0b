"""The entry point of hyperparameter tuning, and its result."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
from jaxtyping import PRNGKeyArray

from levyjax import parallel
from levyjax._validation import ArrayInput, IntegerInput, check_instance, check_integer
from levyjax.diffusion import Denoiser, Schedule
from levyjax.metrics.scores import MAX_FAILED_FRACTION, compute_mean_and_error
from levyjax.problem import Problem
from levyjax.samplers import Algorithm
from levyjax.samplers.run import check_components
from levyjax.tuning.candidates import apply_schedule_values, build_algorithm, get_schedule_defaults
from levyjax.tuning.objectives import DISTANCE, OBJECTIVES, Losses, convert_to_decibels
from levyjax.tuning.search import STAGE_COUNT, RankKey, Search
from levyjax.tuning.space import Point, Range, Space
from levyjax.tuning.validation import ValidationSet

SEARCHES = ("halving", "grid", "random")
_DEFAULT_CANDIDATE_COUNT = 32


class Trial(NamedTuple):
    """The validation result of one candidate.

    Attributes:
        values: Its hyperparameters.
        num_signals: The number of signals on which it was evaluated.
        excess: Its mean loss minus that of the best candidate, on the same signals.
        excess_se: The standard error of `excess`.
        failed: The fraction of its samples that failed.
    """

    values: dict[str, object]
    num_signals: int
    excess: float
    excess_se: float
    failed: float


class Tuned(NamedTuple):
    """The result of `tune`.

    Attributes:
        algorithm: The best candidate.
        values: Its hyperparameters.
        trials: One `Trial` for each candidate that was evaluated.
        cost: The number of signals evaluated, as a fraction of that of the full grid.
        at_edge: Whether, on some side of a range, no candidate beyond the best one was evaluated.
        schedule: The schedule to run `algorithm` on: that of `tune`, as the values of `SCHEDULE_SPACE` adjust it.
    """

    algorithm: Algorithm
    values: dict[str, object]
    trials: list[Trial]
    cost: float
    at_edge: bool
    schedule: Schedule | None = None


def tune(
    key: PRNGKeyArray,
    build: Callable[..., Algorithm],
    space: Mapping[str, object],
    denoiser: Denoiser | None,
    problem: Problem,
    num_signals: IntegerInput = 100,
    num_samples: IntegerInput = 10,
    *,
    schedule: Schedule | None = None,
    budget: IntegerInput | None = None,
    objective: str = "gap",
    search: str = "halving",
    num_candidates: IntegerInput | None = None,
    defaults: Mapping[str, object] | None = None,
    references: ArrayInput | None = None,
    progress: parallel.Progress = None,
) -> Tuned:
    """Select an algorithm's hyperparameters on simulated validation signals.

    All candidates use common random numbers. One that fails on over 1% of its samples, or on all samples of a signal,
    ranks below every candidate that does not. While the best candidate is the outermost, "halving" and "grid"
    extend the range, by at most its width, or until `build` raises ValueError.

    Args:
        key: A random key. The validation signals differ from the test signals that `evaluate` draws from it.
        build: Returns the candidate for given keyword arguments; usually the algorithm's class.
        space: Maps each keyword to a list of values, or to `{"low": ..., "high": ..., "points": ...}` for values that
            are evenly spaced in the logarithm. Add `"integer": True` to round them. The names in
            `lj.tuning.SCHEDULE_SPACE` adjust the schedule, and are not passed to `build`.
        denoiser: The denoiser to tune with, or None if the algorithm uses none.
        problem: The inverse problem.
        num_signals: The number of validation signals.
        num_samples: The number of draws for each signal; at least 2 for "energy" and "distance".
        schedule: The noise levels. None is `Schedule.fit(problem)`.
        budget: If given, the most denoiser calls for one draw, as in `sample`.
        objective: "mse", the squared error of the sample mean; "gap", that error in dB; "energy", the energy score in
            posterior standard deviations; or "distance", the unbiased energy distance from draws of the posterior.
            The first two reward samples that are too narrow.
        search: "halving", successive halving from a coarse grid to a fine one; "grid", every candidate on every
            signal; or "random", whose cost is the same for every `space`.
        num_candidates: The number of candidates of the search "random", including `defaults`. None is 32.
        defaults: The keywords of one more candidate, which runs on all signals and wins a tie. `{}` gives the defaults
            of `build`. None is `{}` for the search "random", and otherwise adds no candidate.
        references: For "distance", the result of `lj.tuning.draw_references(key, problem, num_signals)`, which several
            searches can share. None computes it.
        progress: Called with the number of draws just finished.

    Returns:
        The best candidate, and the results of all trials.

    Raises:
        TypeError: If an argument has the wrong type.
        ValueError: If `space`, `objective` or `search` is invalid, `build` rejects a value inside `space`, or the
            algorithm does not support `problem`.
    """
    grid = Space(check_instance("space", space, Mapping))
    check_method(
        check_instance("objective", objective, str), check_instance("search", search, str), num_samples, num_candidates
    )
    check_instance("problem", problem, Problem)
    signal_count, sample_count = check_integer("num_signals", num_signals), check_integer("num_samples", num_samples)
    reference_draws = None if references is None else _check_references(references, objective, problem, signal_count)
    validation_set = ValidationSet(key, problem, objective, signal_count, sample_count, reference_draws)
    # Keyed by the text of the values, because several points of an integer range may have the same value.
    stage_losses: dict[str, list[Losses]] = {}

    def get_losses(values: dict[str, object], stage_count: int | None = None) -> Losses:
        return Losses(*map(np.concatenate, zip(*stage_losses[repr(values)][:stage_count], strict=True)))

    def evaluate_values(values: dict[str, object], stage: int, may_be_invalid: bool = False) -> RankKey | None:
        if len(stage_losses.get(repr(values), [])) <= stage:
            try:
                algorithm = build_algorithm(build, values)
            except ValueError:
                if may_be_invalid:
                    return None
                raise
            check_components(algorithm, denoiser, problem)
            arguments = algorithm, denoiser, apply_schedule_values(schedule, problem, values), budget
            stages = stage_losses.setdefault(repr(values), [])
            while len(stages) <= stage:
                stages.append(validation_set.compute_stage_losses(*arguments, len(stages), progress))
        return _compute_rank_key(get_losses(values, stage + 1), objective)

    default_values = None if defaults is None and search != "random" else _complete_defaults(grid, defaults, schedule)
    searcher = Search(
        grid, lambda point, stage: evaluate_values(grid.get_values(point), stage, not grid.contains_point(point))
    )
    if search == "random":
        start = grid.find_nearest_point(default_values or {})
        count = int(num_candidates or _DEFAULT_CANDIDATE_COUNT) - (grid.get_values(start) != default_values)
        best = searcher.run_random(start, count)
    else:
        best = searcher.run_grid() if search == "grid" else searcher.run_halving()
    values, at_edge = grid.get_values(best), _is_at_edge(grid, best, [*searcher.results])
    candidates = [grid.get_values(point) for point in sorted(searcher.results)]
    if default_values is not None:
        candidates.append(default_values)
        default_key = evaluate_values(default_values, STAGE_COUNT - 1)
        if default_values != values and default_key is not None and default_key <= searcher.results[best]:
            values, at_edge = default_values, False
    distinct = {repr(candidate): candidate for candidate in candidates}
    trials = [_build_trial(candidate, get_losses(candidate), get_losses(values)) for candidate in distinct.values()]
    cost = sum(trial.num_signals for trial in trials) / (grid.size * signal_count)
    tuned_schedule = apply_schedule_values(schedule, problem, values)
    return Tuned(build_algorithm(build, values), values, trials, cost, at_edge, tuned_schedule)


def check_method(
    objective: object, search: object, num_samples: IntegerInput, num_candidates: IntegerInput | None
) -> None:
    """Raise ValueError if `objective` or `search` is unknown, or `num_samples` or `num_candidates` does not suit it."""
    for name, value, options in [("objective", objective, [*OBJECTIVES, DISTANCE]), ("search", search, [*SEARCHES])]:
        if value not in options:
            raise ValueError(f"The tuning {name} must be one of {', '.join(options)}, but got {value!r}.")
    if num_candidates is not None and check_integer("num_candidates", num_candidates, 2) and search != "random":
        raise ValueError(f"num_candidates applies only to the search random, but the search is {search}.")
    # With one draw the energy score has no pairwise term, and would reward collapsed samples.
    check_integer(
        f"num_samples for the {objective} objective", num_samples, 2 if objective in ("energy", DISTANCE) else 1
    )


def estimate_search_cost(space: Space, search: str, num_candidates: int | None = None) -> float:
    """Return the cost in evaluations on all signals, assuming that nothing fails and the optimum is in the range."""
    if search == "random":
        return 3 + 3 / 16 * min(num_candidates or _DEFAULT_CANDIDATE_COUNT, space.size)
    extra_stages = max(math.log2(max(space.coarse_strides, default=1)) - 3, 0)
    return float(space.size if search == "grid" else 4 + 2 * extra_stages)


def _check_references(references: ArrayInput, objective: str, problem: Problem, signal_count: int) -> np.ndarray:
    if objective != DISTANCE:
        raise ValueError(f"references applies only to the objective distance, but the objective is {objective}.")
    shape = np.shape(references)
    if shape[:1] + shape[2:] != (signal_count, *problem.prior.event_shape) or shape[1] < 2:
        raise ValueError(
            f"references must come from draw_references for {signal_count} signals, but has shape {shape}."
        )
    return np.asarray(references)


def _complete_defaults(
    space: Space, defaults: Mapping[str, object] | None, schedule: Schedule | None
) -> dict[str, object]:
    """Add the schedule's defaults. If the result equals a point of `space`, return its values, to share its losses."""
    values = {name: value for name, value in get_schedule_defaults(schedule).items() if name in space.axes}
    values |= check_instance("defaults", {} if defaults is None else defaults, Mapping)
    nearest = space.get_values(space.find_nearest_point(values))
    return nearest if nearest == values else values


def _compute_rank_key(losses: Losses, objective: str) -> RankKey:
    failed_fraction, loss = float(losses.failed.mean()), compute_mean_and_error(losses.loss)[0]
    loss = loss if objective in ("gap", DISTANCE) else float(convert_to_decibels(loss))
    # A signal with no finite sample is excluded from the mean, which would reward failing on the hardest signals.
    is_tolerated = failed_fraction <= MAX_FAILED_FRACTION and not np.isnan(losses.loss).any()
    return RankKey(0.0 if is_tolerated else failed_fraction, math.inf if math.isnan(loss) else loss)


def _build_trial(values: dict[str, object], losses: Losses, best_losses: Losses) -> Trial:
    count = len(losses.loss)
    excess, excess_se = compute_mean_and_error(losses.loss - best_losses.loss[:count])
    return Trial(values, count, excess, excess_se, float(losses.failed.mean()))


def _is_at_edge(space: Space, best: Point, evaluated: list[Point]) -> bool:
    axes = zip(space.axes.values(), best, zip(*evaluated, strict=True), strict=True)
    return any(isinstance(axis, Range) and not min(indices) < index < max(indices) for axis, index, indices in axes)
