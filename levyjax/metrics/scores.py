"""The MMSE gap and the coverage of samples, per signal and averaged over signals."""

import dataclasses
import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from levyjax._validation import ArrayInput, check_instance
from levyjax.metrics.accuracy import (
    compute_ideal_gap_db,
    compute_mmse_gap_db,
    compute_relative_error,
    compute_squared_distance,
)
from levyjax.metrics.coverage import compute_fraction_above, compute_ideal_coverage, compute_log_posterior, is_covered
from levyjax.metrics.truth import Truth, flatten_signals
from levyjax.problem import Problem

# An algorithm is not ranked if more than this fraction of its samples is not finite.
MAX_FAILED_FRACTION = 0.01


class SignalScores(NamedTuple):
    """The scores of each signal, as arrays of shape (signals,). The first four are NaN if no sample is finite.

    Below, x is the true signal, m the posterior mean, and s the mean of the finite samples.

    Attributes:
        mmse_gap_db: 10 log₁₀(‖s − x‖² / ‖m − x‖²).
        mean_error: ‖s − m‖² divided by the sum of the posterior variances.
        density_rank: The fraction of samples with a higher posterior density than x. The coverage at any level is the
            fraction of signals whose rank is below that level.
        distance_rank: The fraction of samples that are closer to m than x is.
        failed_samples: The number of samples that are not finite.
        converged: Whether the gold standard met its tolerance.
    """

    mmse_gap_db: Float[np.ndarray, " n"]
    mean_error: Float[np.ndarray, " n"]
    density_rank: Float[np.ndarray, " n"]
    distance_rank: Float[np.ndarray, " n"]
    failed_samples: Int[np.ndarray, " n"]
    converged: Bool[np.ndarray, " n"]


@dataclasses.dataclass(frozen=True)
class Scores:
    """Means over signals for N samples per signal, with standard errors, ideal values and failure counts.

    The gap and `coverage_90` are those of Zach, Haouchat and Unser (arXiv:2509.12821), with unweighted samples.

    Attributes:
        mmse_gap_db: The mean of `SignalScores.mmse_gap_db`. Returning the posterior mean scores 0.
        mmse_gap_se: Its standard error.
        mean_error: The mean of `SignalScores.mean_error`. Exact draws score 1/N.
        mean_error_se: Its standard error.
        coverage_90: The fraction of true signals with at least the posterior density of the ⌈0.9 N⌉-th densest
            sample. It is low for underdispersed samples, and high for overdispersed or biased ones.
        coverage_90_se: Its standard error.
        ball_coverage_90: The fraction of true signals as close to the posterior mean as the ⌈0.9 N⌉-th closest sample.
        ball_coverage_90_se: Its standard error.
        ideal_gap_db: 10 log₁₀(1 + 1/N), the approximate gap of exact draws from a posterior without separate modes.
        ideal_coverage_90: ⌈0.9 N⌉ / (N + 1), both coverages of exact draws.
        failed_samples: The number of samples that are not finite. They are excluded from the scores.
        unscored_signals: The number of signals whose gap is NaN. They are excluded from the means.
        unconverged_references: The number of signals whose gold standard missed its tolerance. They are included.
        per_signal: The scores of each signal, for paired comparisons.
    """

    mmse_gap_db: float
    mmse_gap_se: float
    mean_error: float
    mean_error_se: float
    coverage_90: float
    coverage_90_se: float
    ball_coverage_90: float
    ball_coverage_90_se: float
    ideal_gap_db: float
    ideal_coverage_90: float
    failed_samples: int
    unscored_signals: int
    unconverged_references: int
    per_signal: SignalScores = dataclasses.field(repr=False, compare=False)

    @classmethod
    def from_signal_scores(cls, per_signal: SignalScores, num_samples: int) -> "Scores":
        """Average `per_signal` over signals. `num_samples` is N, including failed samples."""
        return cls(
            *compute_mean_and_error(per_signal.mmse_gap_db),
            *compute_mean_and_error(per_signal.mean_error),
            *compute_mean_and_error(is_covered(per_signal.density_rank, 0.9)),
            *compute_mean_and_error(is_covered(per_signal.distance_rank, 0.9)),
            ideal_gap_db=compute_ideal_gap_db(num_samples),
            ideal_coverage_90=compute_ideal_coverage(0.9, num_samples),
            failed_samples=int(per_signal.failed_samples.sum()),
            unscored_signals=int(np.isnan(per_signal.mmse_gap_db).sum()),
            unconverged_references=int((~per_signal.converged).sum()),
            per_signal=per_signal,
        )

    def summary(self) -> dict[str, float]:
        """Return all fields but `per_signal`, by name."""
        return {name: value for name, value in vars(self).items() if name != "per_signal"}


def score_samples(problem: Problem, truth: Truth, samples: ArrayInput) -> Scores:
    """Compute the MMSE gap and the coverage of samples from any source.

    Args:
        problem: The problem that `truth` was computed for. It supplies the posterior density.
        truth: The test signals and their posteriors.
        samples: An array of shape (signals, draws, *event_shape). Samples that are not finite are counted and excluded.

    Returns:
        The scores, which `Scores` and `SignalScores` define.

    Raises:
        TypeError: If `problem` is not a `Problem`, or `truth` is not a `Truth`.
        ValueError: If the shape of `samples` does not match `truth.x`, or that of `truth.x` does not match the prior.
    """
    check_instance("problem", problem, Problem)
    truth, samples = flatten_signals(check_instance("truth", truth, Truth), samples, problem.prior)
    x, mean, variance = (array.astype(float) for array in (truth.x, truth.mean, truth.variance))
    is_finite = np.isfinite(samples).all(-1)
    candidates = np.concatenate([x[:, None], samples], axis=1)
    with np.errstate(all="ignore"):
        estimate = samples.sum(1, where=is_finite[..., None]) / is_finite.sum(1, keepdims=True)
        log_density = np.asarray(
            compute_log_posterior(problem, jnp.asarray(candidates.astype(truth.x.dtype)), jnp.asarray(truth.y))
        )
        per_signal = SignalScores(
            mmse_gap_db=compute_mmse_gap_db(estimate, mean, x),
            mean_error=compute_relative_error(estimate, mean, variance),
            density_rank=compute_fraction_above(log_density, is_finite),
            distance_rank=compute_fraction_above(-compute_squared_distance(candidates, mean[:, None]), is_finite),
            failed_samples=(~is_finite).sum(1),
            converged=truth.converged,
        )
        return Scores.from_signal_scores(per_signal, samples.shape[1])


def compute_mean_and_error(values: Float[np.ndarray, " n"]) -> tuple[float, float]:
    """Return the mean of the `values` that are not NaN, and its standard error. Each is NaN if undefined."""
    valid = values[~np.isnan(values)]
    mean = valid.mean() if len(valid) else math.nan
    return float(mean), float(valid.std(ddof=1) / len(valid) ** 0.5) if len(valid) > 1 else math.nan
