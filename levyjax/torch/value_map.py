"""The affine map between the values of a prior and those that a PyTorch sampler or network expects."""

import dataclasses
import math
from typing import Any

import jax
import numpy as np

from levyjax._validation import check_instance
from levyjax.evaluate import simulate_signals
from levyjax.interfaces import Prior
from levyjax.laws import Gauss
from levyjax.operators import Identity
from levyjax.problem import Problem

_SIGNAL_FRACTION = 0.999
_VALUE_COUNT, _MIN_SIGNAL_COUNT, _MAX_SIGNAL_COUNT = 2**21, 16, 4096


@dataclasses.dataclass(frozen=True)
class ValueMap:
    """The map u = `offset` + `scale` · x, from a signal x of the prior to a tensor u. Noise levels scale with it.

    Args:
        scale: A positive factor.
        offset: The value of u at x = 0.

    Raises:
        ValueError: If `scale` is not positive, or a parameter is not finite.
    """

    scale: float | int = 1.0
    offset: float | int = 0.0

    def __post_init__(self) -> None:
        if not (0 < self.scale < math.inf and math.isfinite(self.offset)):
            raise ValueError(f"scale must be positive and offset finite, but got {self.scale} and {self.offset}.")

    @classmethod
    def fit(cls, prior: Prior, value_range: Any, signal_range: Any = None) -> "ValueMap":
        """Return the map of `signal_range` onto `value_range`.

        Args:
            prior: The prior.
            value_range: The (low, high) that the tensors are to span. None gives the identity.
            signal_range: The (low, high) of the signals. The default contains 99.9% of the prior's draws entirely,
                and is symmetric about the median of their values.

        Raises:
            ValueError: If a range is not two increasing finite numbers, or only `signal_range` is given.
        """
        check_instance("prior", prior, Prior)
        if value_range is None:
            if signal_range is not None:
                raise ValueError("signal_range has no effect with value_range=None. Pass both or neither.")
            return cls()
        low, high = check_range("value_range", value_range)
        lower, upper = _measure_range(prior) if signal_range is None else check_range("signal_range", signal_range)
        scale = (high - low) / (upper - lower)
        return cls(scale, low - scale * lower)

    def apply[Values](self, x: Values) -> Values:
        """Return u for an array, tensor or number `x`."""
        return self.offset + self.scale * x  # type: ignore[operator, return-value, unused-ignore]

    def invert[Values](self, u: Values) -> Values:
        """Return x for an array, tensor or number `u`."""
        return (u - self.offset) / self.scale  # type: ignore[operator, return-value, unused-ignore]


def check_range(name: str, bounds: Any) -> tuple[float, float]:
    """Return `bounds` as two floats, or raise ValueError unless they are finite and increasing."""
    try:
        low, high = map(float, bounds)
    except (TypeError, ValueError):
        low = high = math.nan
    if not -math.inf < low < high < math.inf:
        raise ValueError(f"{name} must be two finite numbers (low, high) with low < high, but got {bounds!r:.60}.")
    return low, high


def resolve_value_map(value_map: object) -> ValueMap:
    """Return `value_map`, or the identity if it is None."""
    return ValueMap() if value_map is None else check_instance("value_map", value_map, ValueMap)


def _measure_range(prior: Prior) -> tuple[float, float]:
    count = min(max(_VALUE_COUNT // prior.length, _MIN_SIGNAL_COUNT), _MAX_SIGNAL_COUNT)
    signals, _ = simulate_signals(jax.random.key(0), Problem(prior, Identity(prior.length), Gauss()), count)
    values = np.asarray(signals, float).reshape(count, -1)
    center = float(np.median(values))
    radius = float(np.quantile(np.abs(values - center).max(-1), _SIGNAL_FRACTION))
    return center - radius, center + radius
