"""Detect samples that belong to other measurements: of another cell or split, or along other axes."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from levyjax.pipeline.exchange.checks.draws import Samples

_MAX_GOOD_RESIDUAL = 10  # In noise variances. A signal that is unrelated to the data has over 300 at 25 dB.
_CHECKED_DRAW_COUNT = 4


class Measurements(NamedTuple):
    """One split of an exported cell.

    Attributes:
        description: Names the split and the cell in an error message.
        matrix: The operator.
        y: The measurements of each signal.
        noise_level: The standard deviation of the noise, or of its Gaussian approximation. If the noise is not
            additive, the root mean square of the residuals of true signals.
        distort: The non-linear map from Ax to the expected value of `y`, or None if the noise is additive.
    """

    description: str
    matrix: Float[np.ndarray, "m d"]
    y: Float[np.ndarray, "n m"]
    noise_level: float
    distort: Callable[[np.ndarray], np.ndarray] | None = None

    def predict_measurements(self, signals: Float[np.ndarray, "*batch d"]) -> Float[np.ndarray, "*batch m"]:
        """Return the measurements of `signals` without noise."""
        outputs = signals @ self.matrix.T
        return outputs if self.distort is None else self.distort(outputs)


def check_fit(path: Path, samples: Samples, measurements: Measurements, alternatives: Iterable[Measurements]) -> None:
    """Raise ValueError if `samples` miss `measurements`, but fit them in another layout or fit an alternative."""
    residual = _compute_median_residual(samples, measurements)
    if residual <= _MAX_GOOD_RESIDUAL:
        return
    max_residual = min(_MAX_GOOD_RESIDUAL, residual / _MAX_GOOD_RESIDUAL)
    error_prefix = f"The samples in {path} do not fit {measurements.description}."
    for description, rearranged in _iterate_layouts(samples):
        if _compute_median_residual(rearranged, measurements) < max_residual:
            raise ValueError(f"{error_prefix} They fit {description}.")
    for other in alternatives:
        if samples.shape[::2] != (len(other.y), other.matrix.shape[1]):
            continue
        # Cells with one seed share their signals, so noisier measurements also fit samples that never saw them.
        # Those have the residual 1 + squared_error, and samples that were drawn for them have about 1.
        squared_error = residual * (measurements.noise_level / other.noise_level) ** 2
        if _compute_median_residual(samples, other) < min(max_residual, 0.9 + squared_error / 2):
            raise ValueError(f"{error_prefix} They fit {other.description}.")


def _iterate_layouts(samples: Samples) -> Iterator[tuple[str, Samples]]:
    """Yield the rearrangements that correct a wrong transpose or reshape."""
    for axes in itertools.permutations(range(3)):
        if samples.transpose(axes).shape == samples.shape:
            yield f"after transpose{axes}", samples.transpose(axes)
    signal_count, draw_count, length = samples.shape
    yield (
        "if read draw by draw, as after y.repeat(draws, 1) in PyTorch",
        samples.reshape(draw_count, signal_count, length).swapaxes(0, 1),
    )
    yield "if read signal by signal, as after repeat_interleave", samples.swapaxes(0, 1).reshape(samples.shape)


def _compute_median_residual(samples: Samples, measurements: Measurements) -> float:
    """Return the median over draws of the mean squared residual, in noise variances."""
    with np.errstate(all="ignore"):
        predictions = measurements.predict_measurements(samples[:, :_CHECKED_DRAW_COUNT])
        residuals = np.mean((predictions - measurements.y[:, None]) ** 2, axis=-1) / measurements.noise_level**2
    return float(np.median(np.where(np.isfinite(residuals), residuals, np.inf)))
