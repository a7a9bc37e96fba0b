"""Measurements that saturate."""

import numbers

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from levyjax._validation import Scalar, ScalarInput, as_scalar, is_traced
from levyjax.laws import Law, check_continuous_law
from levyjax.likelihoods.distortion import Distortion


class Clipped(Distortion):
    """y = clip(Ax, low, high) + n, where the entries of n are independent draws of `noise`.

    Args:
        noise: A law with a density.
        low: The lower saturation level. None or −∞ disables it.
        high: The upper saturation level. None or ∞ disables it.

    Raises:
        TypeError: If `noise` is not a `Law`.
        ValueError: If `noise` has an atom, a level is NaN, or `low` is not below `high`.
    """

    noise: Law
    low: Scalar | None
    high: Scalar | None

    def __init__(self, noise: Law, low: ScalarInput | None, high: ScalarInput | None) -> None:
        self.noise = check_continuous_law("noise", noise)
        self.low, self.high = _check_level("Clipped low", low, -np.inf), _check_level("Clipped high", high, np.inf)
        if self.low is None or self.high is None or is_traced((self.low, self.high)):
            return
        if np.asarray(self.low) >= np.asarray(self.high):
            raise ValueError(f"Clipped low must be below high, but got low={low} and high={high}.")

    @property
    def is_unimodal(self) -> bool:
        """Whether `noise` is log-concave."""
        return self.noise.log_concave

    def distort_output(self, ax: Float[Array, "*batch m"]) -> Float[Array, "*batch m"]:
        """Return `ax`, clipped to [`low`, `high`]."""
        return jnp.clip(ax, self.low, self.high)


def _check_level(name: str, level: ScalarInput | None, disabled_value: float) -> Scalar | None:
    is_disabled = level is None or (isinstance(level, numbers.Real) and level == disabled_value)
    return None if is_disabled else as_scalar(name, level)  # type: ignore[arg-type]
