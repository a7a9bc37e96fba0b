"""The feature map of the `jump` metrics."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from levyjax.interfaces import Prior

_MAX_MAGNITUDE = 1e30  # Signals are clipped to this, so that features that a prior computes in float32 are finite.


class FeatureMap(NamedTuple):
    """A map from flat signals to features."""

    apply: Callable[[np.ndarray], np.ndarray]  # From shape (draws, d) to (draws, features), in float64.
    noise_gain: float  # The standard deviation of a feature of unit white noise.


def build_feature_map(prior: Prior | None) -> FeatureMap:
    """Return the map of `prior.compute_features`, or first differences if `prior` is None.

    The noise gain is the norm of the impulse response, which is exact for a linear filter or an orthogonal transform.
    """
    if prior is None:
        return FeatureMap(lambda signals: np.diff(signals, prepend=0), math.sqrt(2))

    def compute_features(signals: Float[np.ndarray, "draws d"]) -> Float[np.ndarray, "draws features"]:
        return np.asarray(prior.compute_features(signals.clip(-_MAX_MAGNITUDE, _MAX_MAGNITUDE)), float)

    impulse_response = compute_features(np.eye(1, prior.length)) - compute_features(np.zeros((1, prior.length)))
    return FeatureMap(compute_features, float(np.linalg.norm(impulse_response)))
