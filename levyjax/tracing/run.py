"""Run a sampler while its denoiser's inputs are recorded, and compare them with the gold standard."""

from typing import Protocol, runtime_checkable

import numpy as np
from jaxtyping import PRNGKeyArray

from levyjax import parallel
from levyjax._validation import (
    ArrayInput,
    IntegerInput,
    ScalarInput,
    check_instance,
    check_integer,
    check_positive,
    check_signals,
)
from levyjax.diffusion import Denoiser, Schedule
from levyjax.diffusion.schedule import resolve_schedule
from levyjax.mcmc import posterior
from levyjax.problem import Problem
from levyjax.samplers import Algorithm, DPnP, PnPDM, Sampler, sample
from levyjax.samplers.budget import plan_budget
from levyjax.samplers.run import check_components
from levyjax.tracing.recorded_sampler import RecordedSampler
from levyjax.tracing.recorder import PathRecorder
from levyjax.tracing.statistics import MAX_REFERENCE_DRAW_COUNT
from levyjax.tracing.trace import Trace, build_trace

MAX_DRAW_COUNT = MAX_REFERENCE_DRAW_COUNT // 2
_MAX_VALUES_PER_LEVEL = 2**23  # 50 levels in float32 take 1.7 GB.
_DEFAULT_VALUES_PER_LEVEL, _MIN_SIGNAL_COUNT, _MAX_SIGNAL_COUNT = 2**17, 4, 32


@runtime_checkable
class Recordable(Protocol):
    """An `Algorithm` that records its denoiser's inputs itself, because it does not run in JAX."""

    def with_recorder(self, recorder: PathRecorder) -> Algorithm: ...


def trace_sampler(
    key: PRNGKeyArray,
    sampler: Algorithm,
    denoiser: Denoiser | None,
    problem: Problem,
    y: ArrayInput,
    num_samples: IntegerInput = 32,
    *,
    schedule: Schedule | None = None,
    budget: IntegerInput | None = None,
    tolerance: ScalarInput = 2e-3,
) -> Trace:
    """Find the noise level at which a sampler leaves the true path.

    An exact diffusion sampler passes its denoiser a draw of x + σε at each level σ, where x is a posterior draw.
    This records what `sampler` passes, and compares it with the gold standard's draws plus that noise.

    Args:
        key: A random key.
        sampler: A `Sampler`, or a `levyjax.torch.Sampler`.
        denoiser: The denoiser that `sampler` calls.
        problem: The inverse problem.
        y: Measurements of shape (..., m). The statistics are averaged over them.
        num_samples: The number of draws for each measurement, from 2 to 64.
        schedule: The noise levels. None is `Schedule.fit(problem)`.
        budget: If given, the most denoiser calls for one draw, as in `sample`.
        tolerance: The tolerance of `posterior` for the gold standard.

    Returns:
        The statistics by noise level. For a sampler that follows no such path, such as a split Gibbs sampler, there
        are no levels, and `str(trace)` gives the reason.

    Raises:
        TypeError: If an argument has the wrong type.
        ValueError: If `num_samples` is out of range, the draws have over 2**23 entries in total, or `sample` or
            `posterior` rejects its arguments.
    """
    check_positive("tolerance", tolerance)
    check_instance("problem", problem, Problem).prior.check_problem(problem)
    rows = check_signals("y", y, problem.operator.rows).reshape(-1, problem.operator.rows)
    recorder = record_paths(key, sampler, denoiser, problem, rows, num_samples, schedule=schedule, budget=budget)
    if not any(recorder.paths):
        return build_trace(recorder, np.zeros((len(rows), 0, problem.prior.length)), np.ones(len(rows), bool))
    result = posterior(key, problem, rows, tolerance, MAX_REFERENCE_DRAW_COUNT)
    reference = problem.prior.flatten_signals(np.asarray(result.samples))
    return build_trace(recorder, reference, np.asarray(result.converged))


def record_paths(
    key: PRNGKeyArray,
    sampler: Algorithm,
    denoiser: Denoiser | None,
    problem: Problem,
    y: ArrayInput,
    num_samples: IntegerInput,
    *,
    schedule: Schedule | None,
    budget: IntegerInput | None = None,
    progress: parallel.Progress = None,
) -> PathRecorder:
    """Run `sample` on the rows of `y`, and return the recorded inputs. The arguments are those of `trace_sampler`."""
    check_components(sampler, denoiser, problem)
    rows, draw_count = (
        check_signals("y", y, problem.operator.rows),
        check_integer("num_samples", num_samples, minimum=2),
    )
    if draw_count > MAX_DRAW_COUNT:
        raise ValueError(f"num_samples must be at most {MAX_DRAW_COUNT}, but got {draw_count}. Pass more measurements.")
    if (value_count := len(rows) * draw_count * problem.prior.length) > _MAX_VALUES_PER_LEVEL:
        raise ValueError(
            f"A trace holds at most {_MAX_VALUES_PER_LEVEL:,} values for each level, but {len(rows)} measurements with "
            f"num_samples={draw_count} have {value_count:,}. Reduce one of them."
        )
    recorder = PathRecorder(check_integer("The number of measurements in y", len(rows)), draw_count)
    recorder.has_denoising_draws = isinstance(sampler, DPnP | PnPDM)  # Their calls are those of denoising draws.
    if not sampler.uses_denoiser or recorder.has_denoising_draws:
        return recorder
    if budget is not None:
        sampler, denoiser, schedule, _ = plan_budget(
            sampler, denoiser, problem, resolve_schedule(schedule, problem), budget
        )
    if isinstance(sampler, Recordable):
        recorded = sampler.with_recorder(recorder)
    else:
        recorded = RecordedSampler(check_instance("sampler", sampler, Sampler), rows, recorder)
    sample(key, recorded, denoiser, problem, rows, draw_count, schedule=schedule, progress=progress)
    return recorder


def select_signal_count(length: int, draw_count: int) -> int:
    """Return how many signals of `length` entries to trace by default, with `draw_count` draws for each."""
    count = min(max(_DEFAULT_VALUES_PER_LEVEL // (length * draw_count), _MIN_SIGNAL_COUNT), _MAX_SIGNAL_COUNT)
    return min(count, _MAX_VALUES_PER_LEVEL // (length * draw_count))
