"""Detect samples that were clamped, normalized or rounded by enough to change their scores."""

from collections.abc import Callable, Iterator
from pathlib import Path

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from levyjax.metrics import Truth
from levyjax.pipeline.exchange.checks.draws import Samples, count_finite_values

type Transform = Callable[[np.ndarray], np.ndarray]

_MAX_ROUNDING_VARIANCE = 0.02  # Relative to the posterior variance; half of the excess that the verdict tolerates.
_MIN_DISTINCT_VALUES = 8  # Fewer, as in a constant estimate, are no evidence of a number format.
_REFERENCE_DRAW_COUNT = 32
_NEIGHBOR_COUNT = 10


def check_range(
    path: Path, samples: Samples, centers: Float[np.ndarray, "n d"], variances: Float[np.ndarray, " n"]
) -> None:
    """Raise ValueError if `samples` were forced into an interval that excludes the posterior of some signal.

    A bound is forced if several signals share it as a point mass, which has probability 0 for continuous draws, or if
    the largest magnitude is 1, as after normalization.

    Args:
        path: The file of the samples, for the error message.
        samples: The submitted draws.
        centers: The posterior means, or the true signals.
        variances: The posterior variances, summed over the entries of a signal.
    """
    values, counts = count_finite_values(samples)
    if len(values) < 2:
        return
    is_normalized = 0.999 <= np.abs(values).max() <= 1
    low = values[0] if is_normalized or _is_point_mass(samples, values[0], counts) else -np.inf
    high = values[-1] if is_normalized or _is_point_mass(samples, values[-1], counts[::-1]) else np.inf
    excluded_count = np.sum(np.sum((centers - centers.clip(low, high)) ** 2, axis=-1) > variances)
    if excluded_count:
        raise ValueError(
            f"The samples in {path} are limited to the range [{low:.4g}, {high:.4g}], but {excluded_count} of "
            f"{len(samples)} signals lie outside it: they span [{centers.min():.4g}, {centers.max():.4g}]. Remove any "
            "clamping, such as clip_denoised or clip_sample, and undo any normalization."
        )


def _is_point_mass(samples: Samples, bound: float, counts: np.ndarray) -> bool:
    """Return whether `bound`, with `counts[0]` occurrences, outnumbers its neighbors and is in 2 varying signals."""
    is_bound = samples == bound
    signal_count = np.sum(is_bound.any((1, 2)) & (np.isfinite(samples) & ~is_bound).any((1, 2)))
    return bool(counts[0] > counts[1 : _NEIGHBOR_COUNT + 1].sum() and signal_count >= 2)


def check_rounding(path: Path, samples: Samples, truth: Truth, compute_features: Transform) -> None:
    """Raise ValueError if `samples` have a number format that is too coarse for the posterior.

    The format is inferred from the values, since a conversion to float32 does not undo rounding. Its error is measured
    by rounding the gold standard's draws, in the signals and in the prior's features, such as the jumps.
    """
    values, _ = count_finite_values(samples)
    if len(values) < _MIN_DISTINCT_VALUES or not truth.converged.any():
        return
    reference = truth.samples[truth.converged, :_REFERENCE_DRAW_COUNT].astype(float)
    errors = {
        description: max(
            _compute_relative_error(rounded, reference),
            _compute_relative_error(compute_features(rounded), compute_features(reference)),
        )
        for description, round_values in _iterate_formats(values)
        if not np.array_equal(rounded := round_values(reference), reference)
    }
    if max(errors.values(), default=0) > _MAX_ROUNDING_VARIANCE:
        description = max(errors, key=errors.__getitem__)
        raise ValueError(
            f"The samples in {path} were rounded to {description}, which is too coarse for this posterior: the squared "
            f"rounding error is {errors[description]:.3g} times its variance, and the limit is "
            f"{_MAX_ROUNDING_VARIANCE}. Compute and save the samples in {truth.samples.dtype}."
        )


def _iterate_formats(values: Float[np.ndarray, " count"]) -> Iterator[tuple[str, Transform]]:
    """Yield each number format that represents the sorted, distinct `values`, with the function that rounds to it."""
    for dtype in (np.dtype(jnp.bfloat16), np.dtype(np.float16), np.dtype(np.float32)):

        def round_to_dtype(array: np.ndarray, dtype: np.dtype = dtype) -> np.ndarray:
            largest = float(jnp.finfo(dtype).max)
            return array.clip(-largest, largest).astype(dtype).astype(float)

        if np.array_equal(round_to_dtype(values), values):
            yield dtype.name, round_to_dtype
    gaps = np.diff(values)
    smallest_gaps = gaps[gaps < 1.01 * gaps.min()]
    if len(smallest_gaps) >= max(_MIN_DISTINCT_VALUES, len(gaps) / 4):
        step = smallest_gaps.mean()
        yield f"multiples of {step:.3g}", lambda array: np.round(array / step) * step


def _compute_relative_error(rounded: np.ndarray, reference: np.ndarray) -> float:
    """Return the mean over signals of the squared rounding error, divided by the variance of the reference draws."""
    errors, variances = np.mean((rounded - reference) ** 2, axis=1).sum(-1), reference.var(1).sum(-1)
    return float(np.mean(np.divide(errors, variances, out=np.zeros_like(errors), where=variances > 0)))
