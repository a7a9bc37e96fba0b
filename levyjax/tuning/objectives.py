"""The tuning objectives: one loss per signal, computed from its finite samples."""

__lazy_modules__ = ["scipy.spatial"]

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.spatial
from jaxtyping import Float

from levyjax.metrics.distances import compute_energy_distances

DISTANCE = "distance"  # The objective that compares with draws of the posterior, and not with the true signal.


class Losses(NamedTuple):
    """The loss of each signal, which is NaN if all its samples failed, and its fraction of failed samples."""

    loss: Float[np.ndarray, " n"]
    failed: Float[np.ndarray, " n"]


def compute_losses(
    objective: str, samples: Float[np.ndarray, "n draws *event"], x: Float[np.ndarray, "n ..."]
) -> Losses:
    """Evaluate `objective` on the finite `samples` of each signal in `x`. Both are flattened first.

    For `DISTANCE`, `x` has reference draws, with the axes of `samples`.
    """
    length = math.prod(samples.shape[2:])
    flat_samples = samples.reshape(*samples.shape[:2], length)
    flat_x = x.reshape(*x.shape[: 2 if objective == DISTANCE else 1], length)
    is_finite = np.isfinite(flat_samples).all(-1)
    loss, has_draws = np.full(len(x), np.nan), is_finite.any(1)
    finite_draws = [
        draws[mask].astype(float) for draws, mask in zip(flat_samples, is_finite, strict=True) if mask.any()
    ]
    function = compute_distance if objective == DISTANCE else OBJECTIVES[objective]
    loss[has_draws] = function(finite_draws, flat_x[has_draws].astype(float))
    return Losses(loss, 1 - is_finite.mean(1))


def compute_mse(samples: list[np.ndarray], x: Float[np.ndarray, "n d"]) -> Float[np.ndarray, " n"]:
    """Return the mean squared error of each signal's sample mean."""
    return np.mean((np.reshape([draws.mean(0) for draws in samples], x.shape) - x) ** 2, axis=1)


def compute_mse_db(samples: list[np.ndarray], x: Float[np.ndarray, "n d"]) -> Float[np.ndarray, " n"]:
    """Return the MSE in dB. It differs from the MMSE gap by a term that is the same for every candidate."""
    return convert_to_decibels(compute_mse(samples, x))


def convert_to_decibels(loss: Float[np.ndarray, "..."] | float) -> Float[np.ndarray, "..."]:
    """Return 10 log₁₀ `loss`, clamped to a finite value where `loss` is not positive."""
    return np.asarray(10 * np.log10(np.maximum(loss, np.finfo(float).tiny)))


def compute_energy_score(samples: list[np.ndarray], x: Float[np.ndarray, "n d"]) -> Float[np.ndarray, " n"]:
    """Return the unbiased estimate of E‖s − x‖ − ½ E‖s − s′‖. Draws s from the posterior minimize its expectation."""
    errors = [np.linalg.norm(draws - signal, axis=1).mean() for draws, signal in zip(samples, x, strict=True)]
    distances = [scipy.spatial.distance.pdist(draws).mean() if len(draws) > 1 else 0.0 for draws in samples]
    return np.array(errors) - np.array(distances) / 2


def compute_distance(samples: list[np.ndarray], references: Float[np.ndarray, "n m d"]) -> Float[np.ndarray, " n"]:
    """Return `Comparison.unbiased_energy` of each signal."""
    pairs = zip(samples, references, strict=True)
    return np.array([compute_energy_distances(draws[None], reference).unbiased[0] for draws, reference in pairs])


# Each maps the finite draws of n signals, of shape (draws, d) each, and the true signals to n losses.
OBJECTIVES: dict[str, Callable[[list[np.ndarray], np.ndarray], np.ndarray]] = {
    "mse": compute_mse,
    "gap": compute_mse_db,
    "energy": compute_energy_score,
}
