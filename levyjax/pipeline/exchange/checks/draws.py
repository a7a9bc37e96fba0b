"""Summaries of the finite draws of each signal."""

import numpy as np
from jaxtyping import Float

type Samples = Float[np.ndarray, "n draws d"]


def compute_sample_means(samples: Samples) -> Float[np.ndarray, "n d"]:
    """Return the mean of each signal's finite draws, or NaN if it has none."""
    is_finite = np.isfinite(samples).all(-1, keepdims=True)
    with np.errstate(all="ignore"):
        return samples.sum(1, where=is_finite) / is_finite.sum(1)


def count_finite_values(samples: Samples) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct finite entries of `samples` in increasing order, and the number of occurrences of each."""
    return np.unique(samples[np.isfinite(samples)], return_counts=True)
