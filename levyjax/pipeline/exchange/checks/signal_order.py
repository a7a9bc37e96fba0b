"""Detect samples whose signals are in another order than the measurements.

The draws at index i are independent of the measurement at any other index j, however inaccurate the sampler is. So
y[j] is nearer to them than N fresh simulations of y with probability 1 / (N + 1). If s of the n indices miss their own
measurement, the number of measurements that are matched in this way is Poisson with a mean of at most s n / N.
"""

__lazy_modules__ = ["scipy.spatial.distance", "scipy.special"]

from collections.abc import Callable
from pathlib import Path

import numpy as np
from jaxtyping import Float
from scipy.spatial.distance import cdist
from scipy.special import pdtrc

from levyjax.pipeline.exchange.checks.draws import Samples, compute_sample_means
from levyjax.pipeline.exchange.checks.measurements import Measurements

_SIGNIFICANCE_LEVEL = 1e-6  # For the test after the last batch, and again for all earlier tests together.
_MIN_MISS_RESIDUAL = 2  # In noise variances. It affects the power of the test, and not its validity.
_MAX_SIMULATED_ENTRIES = 2**24
_MAX_SIMULATION_COUNT = 2**18
_BATCH_COUNT = 64


def check_signal_order(
    path: Path,
    samples: Samples,
    measurements: Measurements,
    simulate_measurements: Callable[[int, int], Float[np.ndarray, "count m"]],
) -> None:
    """Raise ValueError if the draws of several indices fit the measurements of other indices.

    Args:
        path: The file of the samples, for the error message.
        samples: The submitted draws.
        measurements: The measurements that they should belong to.
        simulate_measurements: Maps `(batch_index, count)` to `count` independent draws of y from the cell.
    """
    signal_count, _, length = samples.shape
    with np.errstate(all="ignore"):
        predictions = compute_sample_means(measurements.predict_measurements(samples))
        own_distances = np.sum((predictions - measurements.y) ** 2, axis=-1)
    min_miss_distance = _MIN_MISS_RESIDUAL * measurements.y.shape[1] * measurements.noise_level**2
    (missed,) = np.nonzero(np.isfinite(own_distances) & (own_distances > min_miss_distance))
    distances = cdist(predictions[missed], measurements.y, "sqeuclidean")
    nearest, nearest_distances = distances.argmin(1), distances.min(1)
    is_matched = _MIN_MISS_RESIDUAL * nearest_distances < own_distances[missed]

    batch_size = max(min(_MAX_SIMULATION_COUNT, _MAX_SIMULATED_ENTRIES // length) // _BATCH_COUNT, 1)

    def compute_p_value(batch_count: int) -> float:
        match_count = len(np.unique(nearest[is_matched]))
        expected_count = len(missed) * signal_count / (batch_count * batch_size)
        return pdtrc(match_count - 1, expected_count) if match_count else 1.0

    for batch_index in range(_BATCH_COUNT):
        if compute_p_value(_BATCH_COUNT) >= _SIGNIFICANCE_LEVEL:  # Further simulations can only remove matches.
            return
        simulated = simulate_measurements(batch_index, batch_size)
        simulated_distances = cdist(predictions[missed[is_matched]], simulated, "sqeuclidean").min(1)
        is_matched[is_matched] = nearest_distances[is_matched] < simulated_distances
        is_last = batch_index + 1 == _BATCH_COUNT
        if compute_p_value(batch_index + 1) < _SIGNIFICANCE_LEVEL / (1 if is_last else _BATCH_COUNT):
            pairs = zip(missed[is_matched][:3], nearest[is_matched], strict=False)
            examples = ", ".join(f"samples[{index}] fits y[{other_index}]" for index, other_index in pairs)
            raise ValueError(
                f"The signals in {path} are in another order than {measurements.description}: at least "
                f"{is_matched.sum()} of {signal_count} fit the measurement at another index ({examples}). Restore the "
                "exported order, which a shuffling data loader, distributed sampling or sorted file names can change."
            )
