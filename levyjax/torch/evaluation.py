"""Score, judge and trace a PyTorch sampling function in one call."""

import dataclasses
import math
import os
import time
from typing import Any, NamedTuple

import jax
import numpy as np

from levyjax import diffusion
from levyjax._validation import IntegerInput, check_instance, check_integer, check_seed
from levyjax.denoisers.exact_oracle import ExactOracle
from levyjax.denoisers.gibbs_oracle import GibbsOracle
from levyjax.evaluate import Evaluation
from levyjax.metrics import Comparison, Scores, Truth, Verdict, compare_distributions, verdict
from levyjax.metrics.features import build_feature_map
from levyjax.pipeline.formatting import format_with_error
from levyjax.pipeline.jobs.job import Draws
from levyjax.problem import Problem
from levyjax.torch.sampler import Sampler
from levyjax.torch.stored_run import StoredRun
from levyjax.tracing import Trace
from levyjax.tracing.recorder import PathRecorder
from levyjax.tracing.run import MAX_DRAW_COUNT, select_signal_count
from levyjax.tracing.trace import build_trace

_DEFAULT_SIGNAL_COUNT, _DEFAULT_DRAW_COUNT, _TOLERANCE = 50, 10, 2e-3
_MIN_ZERO_FRACTION = 0.01  # Features that are exactly zero more often than this have an atom at zero.
_MAX_SIGMA_PER_POSTERIOR_STD = 0.5
_NARROW_ENTRY_QUANTILE = 0.1  # The mean variance would be that of the unmeasured entries.


@dataclasses.dataclass(frozen=True)
class Result:
    """What `evaluate` returns. `str(result)` is a summary of a few lines.

    Attributes:
        scores: The MMSE gap and the coverage.
        comparison: The distances from the gold standard, with their floors.
        verdict: Whether the draws can be distinguished from the posterior, and how.
        trace: The inputs of the denoiser against the true path, for the first signals.
        denoiser_calls: The mean number of calls for one draw, or None if the function did not call `Task.denoiser`.
        seconds: The wall time of sampling, with compilation.
        warnings: The text of each `SamplerWarning`.
        truth: The test signals and their gold standard, with flat signals.
        samples: The draws in the prior's units, of shape (signals, draws, d).
    """

    scores: Scores
    comparison: Comparison = dataclasses.field(repr=False)
    verdict: Verdict = dataclasses.field(repr=False)
    trace: Trace = dataclasses.field(repr=False)
    denoiser_calls: int | None
    seconds: float
    warnings: tuple[str, ...]
    truth: Truth = dataclasses.field(repr=False)
    samples: np.ndarray = dataclasses.field(repr=False)

    def __str__(self) -> str:
        scores, summary = self.scores, self.comparison.summary()
        energy = format_with_error(summary["energy"], summary["energy_se"], ".3f")
        lines = [
            f"gap: {format_with_error(scores.mmse_gap_db, scores.mmse_gap_se)} dB "
            f"(exact draws: {scores.ideal_gap_db:.2f})",
            f"energy distance: {energy} (exact draws: {summary['energy_floor']:.3f})",
            f"denoiser calls for one draw: {self.denoiser_calls or 'not counted'}",
            f"failed samples: {scores.failed_samples}, unconverged references: {scores.unconverged_references}",
            f"verdict: {self.verdict}",
            f"trace: {self.trace}",
        ]
        return "\n".join([*lines, *(f"warning: {warning}" for warning in self.warnings)])


class _Run(NamedTuple):
    draws: Draws
    trace: Trace


def evaluate(
    sample_function: Any,
    problem: Problem | str,
    denoiser: diffusion.Denoiser | None = None,
    *,
    num_signals: IntegerInput | None = None,
    num_samples: IntegerInput | None = None,
    seed: IntegerInput | None = None,
    store: str | os.PathLike | None = None,
    name: str | None = None,
    **options: Any,
) -> Result:
    """Score a PyTorch sampler against the true posterior, count its denoiser calls, and trace them.

    It issues a `SamplerWarning` if a clamp changes a signal, or if the sampler stops at a noise level that is not
    small against the posterior's standard deviation.

    Args:
        sample_function: Maps a `Task` to a tensor with one draw for each row of `task.y`.
        problem: A `Problem`, or the settings of one job as on the command line of `levyjax sweep`, such as
            "increment=laplace operator=inpainting preset=leaderboard".
        denoiser: The denoiser behind `task.denoiser`. None is the one in the settings, and otherwise the exact oracle,
            or the Gibbs oracle for a `Problem` whose prior has none.
        num_signals: The number of test signals. None is that of the preset, or 50 for a `Problem`.
        num_samples: The number of draws for each signal. None is that of the preset, or 10 for a `Problem`.
        seed: The seed of the test signals and of the sampler. None is that of the settings, or 0.
        store: A store in which to cache the gold standard, and to record the result and the trace for
            `levyjax report`. The table of `levyjax sweep` is then printed. It needs `problem` as settings.
        name: The sampler's name in the store. None is the function's. A later result replaces one of equal name.
        **options: `value_range`, `signal_range`, `batch_size` and `device`, as in `Sampler`.

    Raises:
        TypeError: If an argument has the wrong type.
        ValueError: If a setting or count is invalid, `store` is given with a `Problem`, or the function's result has
            the wrong shape.
    """
    sampler = Sampler(sample_function, **options)
    if denoiser is not None:
        check_instance("denoiser", denoiser, diffusion.Denoiser)
    if isinstance(problem, str):
        sizes = {"preset.num_signals": num_signals, "preset.num_samples": num_samples, "seed": seed}
        name = getattr(sample_function, "__name__", "external").strip("<_>") if name is None else name
        with StoredRun(problem, sizes, store, name, denoiser) as stored:
            job = stored.template
            evaluation, draw_count = job.gold_standard.evaluation, job.settings.preset.num_samples
            truth = stored.fetch_truth()
            run = _run_sampler(sampler, stored.resolve_denoiser(), evaluation, truth, draw_count, job.schedule)
            record = stored.record_result(run.draws, run.trace, sampler.statistics.warnings)
        return _build_result(sampler, run, truth, record.scores, record.comparison)

    check_instance("problem", problem, Problem).prior.check_problem(problem)
    if store is not None or name is not None:
        raise ValueError(
            "A store identifies a result by its settings, so store and name need problem as text, such as "
            '"increment=laplace operator=inpainting".'
        )
    evaluation = Evaluation(jax.random.key(check_seed("seed", 0 if seed is None else seed)), problem)
    draw_count = check_integer("num_samples", _DEFAULT_DRAW_COUNT if num_samples is None else num_samples)
    x, y = evaluation.simulate_signals(_DEFAULT_SIGNAL_COUNT if num_signals is None else num_signals)
    truth, prior = evaluation.compute_truth(x, y, tolerance=_TOLERANCE), problem.prior
    truth = truth._replace(
        **{field: prior.flatten_signals(getattr(truth, field)) for field in ("x", "mean", "variance", "samples")}
    )
    schedule = diffusion.Schedule.fit(problem, steps=100)
    run = _run_sampler(sampler, denoiser or _build_oracle(problem), evaluation, truth, draw_count, schedule)
    is_sparse = bool(np.mean(build_feature_map(prior).apply(truth.x) == 0) > _MIN_ZERO_FRACTION)
    samples = run.draws.samples
    comparison = compare_distributions(truth, samples, prior=prior, sparse=is_sparse, sigma_min=schedule.sigma_min)
    return _build_result(sampler, run, truth, evaluation.score_samples(truth, samples), comparison)


def _build_oracle(problem: Problem) -> diffusion.Denoiser:
    try:
        return ExactOracle(problem.prior)
    except NotImplementedError:
        return GibbsOracle(problem.prior)


def _run_sampler(
    sampler: Sampler,
    denoiser: diffusion.Denoiser,
    evaluation: Evaluation,
    truth: Truth,
    draw_count: int,
    schedule: diffusion.Schedule,
) -> _Run:
    """Draw for all of `truth.y`, and trace the first signals in the same pass."""
    prior, statistics, traced_count = evaluation.problem.prior, sampler.statistics, min(draw_count, MAX_DRAW_COUNT)
    recorder = PathRecorder(min(select_signal_count(prior.length, traced_count), len(truth.y)), traced_count)
    start_time = time.perf_counter()
    samples, _ = evaluation.draw_samples(
        sampler.with_recorder(recorder), denoiser, truth.y, draw_count, schedule=schedule
    )
    seconds, calls = time.perf_counter() - start_time, statistics.denoiser_calls or math.nan
    posterior_std = float(np.sqrt(np.median(np.quantile(truth.variance, _NARROW_ENTRY_QUANTILE, axis=-1))))
    if _MAX_SIGMA_PER_POSTERIOR_STD * posterior_std < statistics.min_sigma < math.inf:
        statistics.add_warning(
            f"The sampler stops at σ = {statistics.min_sigma:.3g} in the prior's units, but the posterior's standard "
            f"deviation is {posterior_std:.3g} in its narrowest entries, so the scores include the error of stopping "
            "early, which can dominate them. Lower its last noise level or add steps; or disable its clamps, and "
            "narrow signal_range or set value_range=None."
        )
    draws = Draws(prior.flatten_signals(np.asarray(samples)), seconds, float(calls))
    return _Run(draws, build_trace(recorder, truth.samples, truth.converged))


def _build_result(sampler: Sampler, run: _Run, truth: Truth, scores: Scores, comparison: Comparison) -> Result:
    statistics = sampler.statistics
    return Result(
        scores=scores,
        comparison=comparison,
        verdict=verdict(comparison),
        trace=run.trace,
        denoiser_calls=statistics.denoiser_calls,
        seconds=run.draws.seconds,
        warnings=tuple(statistics.warnings),
        truth=truth,
        samples=run.draws.samples,
    )
