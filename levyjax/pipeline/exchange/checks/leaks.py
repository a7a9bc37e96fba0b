"""Detect samples that depend on the true signals other than through the measurements.

Given y, the true signal is one more posterior draw, and is independent of anything that a sampler computes from y.
Both tests rest on this alone, so they hold for inaccurate samplers and for point estimates.
"""

__lazy_modules__ = ["scipy.spatial.distance", "scipy.special"]

from pathlib import Path

import numpy as np
from jaxtyping import Float
from scipy.spatial.distance import cdist
from scipy.special import betainc, ndtr

from levyjax.metrics import Truth
from levyjax.metrics.paired import compute_mean_change
from levyjax.pipeline.exchange.checks.draws import Samples, compute_sample_means

_SIGNIFICANCE_LEVEL = 1e-7
_CHECKED_DRAW_COUNT = 32
_MAX_AXIS_COUNT = 4
_RESOLUTION_ULPS = 100  # Shorter distances can be the gold standard's own rounding error.


def check_no_leak(path: Path, samples: Samples, truth: Truth, tolerance: float) -> None:
    """Raise ValueError if `samples` reveal much of a few true signals, or a little of many.

    Args:
        path: The file of the samples, for the error message.
        samples: The submitted draws.
        truth: The test signals and their gold standard.
        tolerance: The squared error of the gold standard's mean, relative to the posterior variance.
    """
    means = compute_sample_means(samples)
    resolutions = _RESOLUTION_ULPS * np.finfo(truth.x.dtype).eps * np.linalg.norm(truth.x.astype(float), axis=-1)
    is_resolved = truth.variance.sum(-1, dtype=float) > resolutions**2
    (indices,) = np.nonzero(truth.converged & is_resolved & np.isfinite(means).all(-1))
    error_prefix = f"The samples in {path} contain more information on the true signals than the measurements do"

    # Successive draws of a chain are correlated, so at most half of them count.
    effective_count = min(truth.samples.shape[1], 1 / tolerance) / 2
    p_values = np.ones(len(samples))
    for index in indices:
        p_values[index] = (
            2
            * min(  # A Bonferroni correction for the two sets of points.
                _compute_proximity_p_value(
                    points, truth.x[index], truth.samples[index], effective_count, resolutions[index]
                )
                for points in (means[index, None], samples[index, :_CHECKED_DRAW_COUNT])
            )
        )
    if leaked := _select_significant(p_values):
        raise ValueError(
            f"{error_prefix}: the true signal has leaked into {len(leaked)} of {len(samples)} signals (indices "
            f"{', '.join(map(str, leaked[:10]))}{', ...' * (len(leaked) > 10)}). Check that the sampler had no access "
            "to the test signals, and that the samples are for this operator and noise."
        )

    tested = Truth(*(field[indices] for field in truth))
    if _compute_correlation_p_value(means[indices], tested, tolerance) < _SIGNIFICANCE_LEVEL:
        raise ValueError(
            f"{error_prefix}: their errors correlate with those of the posterior mean. Check that the samples are for "
            "this operator and noise, and that the true signals have not leaked into the sampler."
        )


def _compute_proximity_p_value(
    points: Float[np.ndarray, "count d"],
    signal: Float[np.ndarray, " d"],
    reference: Float[np.ndarray, "draws d"],
    effective_count: float,
    resolution: float,
) -> float:
    """Return a bound on the probability that a posterior draw is as near to `points` as `signal` is.

    A draw is nearer than R others with probability 1 / (R + 1). If the nearest of those is at distance s, the
    probability of a distance r < s is smaller by r / s along the posterior's first principal axis, and by
    min(r, σ) / min(s, σ) for each further axis, where σ² is the variance along it and all later ones. Only as many axes
    count as the signal has continuous values, so an exact match at an atom, such as zero, counts by its rank alone.
    """
    points = points[np.isfinite(points).all(-1)]
    distance = max(cdist(points, signal[None]).min(initial=np.inf), resolution)
    reference_distance = cdist(points, reference).min(initial=np.inf)
    if not distance < reference_distance:
        return 1.0
    axis_count = min(len(np.setdiff1d(signal[signal != 0], reference)), _MAX_AXIS_COUNT)
    variances = np.linalg.svdvals(reference - reference.mean(0, dtype=float)) ** 2 / len(reference)
    stds = np.sqrt(variances[::-1].cumsum()[::-1])
    stds = np.append(np.inf, stds[1:][stds[1:] > distance])[:axis_count]
    return float(np.prod(distance / np.minimum(reference_distance, stds))) / effective_count


def _select_significant(p_values: Float[np.ndarray, " n"]) -> list[int]:
    """Return the indices of the k smallest `p_values`, for the most significant k; none if no k is significant.

    The k-th smallest of n uniform values follows Beta(k, n − k + 1). Its test gets the fraction 1 / (k (k + 1)) of the
    significance level, and these fractions sum to less than 1.
    """
    order, ranks = np.argsort(p_values), np.arange(1, len(p_values) + 1)
    adjusted = betainc(ranks, ranks[::-1], p_values[order].clip(max=1)) * ranks * (ranks + 1)
    best_rank = len(ranks) - int(adjusted[::-1].argmin())
    return sorted(order[:best_rank].tolist()) if adjusted.min() < _SIGNIFICANCE_LEVEL else []


def _compute_correlation_p_value(means: Float[np.ndarray, "n d"], truth: Truth, tolerance: float) -> float:
    """Test whether the sample means deviate from the posterior means in the direction of the true signals.

    A t-test alone is invalid under a skewed posterior: if no true signal is in a mode of low weight, the correlations
    share a sign and have a small sample variance. Their sum must therefore also be significant under the variance that
    the reference draws give.
    """
    deviations, variances = means - truth.mean, truth.variance.sum(-1, dtype=float)
    with np.errstate(all="ignore"):
        # Both factors contain the error of the gold standard's mean, whose expected square is subtracted twice.
        products = (deviations * (truth.x - truth.mean)).sum(-1) - 2 * tolerance * variances
        norms = np.sqrt((deviations**2).sum(-1) * variances)
        correlations = products / norms
        is_finite = np.isfinite(correlations)
        null_variance = sum(
            np.var((truth.samples[index] - truth.mean[index]) @ deviations[index] / norms[index])
            for index in np.flatnonzero(is_finite)
        )
        change = compute_mean_change(correlations[is_finite])
        if not change.mean > 0:
            return 1.0
        return max(change.p_value, float(ndtr(-correlations[is_finite].sum() / np.sqrt(null_variance))))
