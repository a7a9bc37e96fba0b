"""The error of the sample mean, with one value per signal."""

import numpy as np
from jaxtyping import Float


def compute_mmse_gap_db(
    estimate: Float[np.ndarray, "n d"], posterior_mean: Float[np.ndarray, "n d"], x: Float[np.ndarray, "n d"]
) -> Float[np.ndarray, " n"]:
    """Return 10 log₁₀(‖estimate − x‖² / ‖posterior_mean − x‖²), the excess error over the MMSE estimate in dB."""
    return 10 * np.log10(compute_squared_distance(estimate, x) / compute_squared_distance(posterior_mean, x))


def compute_ideal_gap_db(num_samples: int) -> float:
    """Return 10 log₁₀(1 + 1/N), the approximate MMSE gap of the mean of N = `num_samples` exact draws."""
    return float(10 * np.log10(1 + 1 / num_samples))


def compute_relative_error(
    estimate: Float[np.ndarray, "n d"], posterior_mean: Float[np.ndarray, "n d"], variance: Float[np.ndarray, "n d"]
) -> Float[np.ndarray, " n"]:
    """Return ‖estimate − posterior_mean‖² / Σ variance. Its expectation is 1/N for the mean of N exact draws."""
    return compute_squared_distance(estimate, posterior_mean) / variance.sum(-1)


def compute_squared_distance(a: Float[np.ndarray, "... d"], b: Float[np.ndarray, "... d"]) -> Float[np.ndarray, "..."]:
    """Return ‖a − b‖² along the last axis."""
    return np.sum((a - b) ** 2, axis=-1)
