"""The reference that samples are scored against, and the conversion of both to flat signals."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from levyjax._validation import ArrayInput, check_instance
from levyjax.interfaces import Prior


class Truth(NamedTuple):
    """Test signals, their measurements, and the gold standard's posterior for each.

    Attributes:
        x: The true signals, of shape (signals, *event_shape).
        y: Their measurements, of shape (signals, m).
        mean: The posterior means, with the shape of `x`.
        variance: The posterior variance of each entry, with the shape of `x`.
        samples: Reference draws from each posterior, of shape (signals, draws, *event_shape).
        converged: Whether the gold standard met its tolerance, of shape (signals,).
    """

    x: Float[np.ndarray, "n ..."]
    y: Float[np.ndarray, "n m"]
    mean: Float[np.ndarray, "n ..."]
    variance: Float[np.ndarray, "n ..."]
    samples: Float[np.ndarray, "n draws ..."]
    converged: Bool[np.ndarray, " n"]


def flatten_signals(
    truth: Truth, samples: ArrayInput, prior: Prior | None
) -> tuple[Truth, Float[np.ndarray, "n draws d"]]:
    """Validate the shapes, and return `truth` in NumPy arrays and `samples` in float64, both with flat signals."""
    x, y, mean, variance, reference, converged = map(np.asarray, check_instance("truth", truth, Truth))
    samples, event_shape = np.asarray(samples, float), x.shape[1:]
    length = math.prod(event_shape)
    if prior is not None and event_shape not in (prior.event_shape, (prior.length,)):
        raise ValueError(
            f"truth.x must have shape (signals, *event_shape) for the prior's event_shape {prior.event_shape}, "
            f"but has {x.shape}."
        )
    if samples.shape[:1] + samples.shape[2:] != x.shape or not samples.size:
        expected_shape = ", ".join(map(str, (len(x), "draws", *event_shape)))
        raise ValueError(f"samples must have shape ({expected_shape}), but has {samples.shape}.")
    x, mean, variance = (array.reshape(len(array), length) for array in (x, mean, variance))
    reference, samples = (array.reshape(*array.shape[:2], length) for array in (reference, samples))
    return Truth(x, y, mean, variance, reference, converged), samples
