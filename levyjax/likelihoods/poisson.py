"""Photon counts."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from levyjax._keys import as_threefry_key
from levyjax._validation import Scalar, ScalarInput, check_positive, check_values
from levyjax.likelihoods.base import PointwiseLikelihood

_EXPONENTIAL_RANGE = -30.0  # Below it, softplus equals exp to 1e-13.
_MIN_STIRLING_COUNT = 16
_MAX_EXACT_RATE = 1e4  # Well above it, `jax.random.poisson` has the wrong variance in float32.


class Poisson(PointwiseLikelihood):
    """y ~ Poisson(gain · softplus(Ax)), independently for each entry. Counts are stored as floats.

    Args:
        gain: The positive expected count per unit of Ax, where Ax is well above 0.

    Raises:
        ValueError: If `gain` is not a positive scalar.
    """

    gain: Scalar

    def __init__(self, gain: ScalarInput = 1.0) -> None:
        self.gain = check_positive("Poisson gain", gain)

    @property
    def is_unimodal(self) -> bool:
        """True: the likelihood is log-concave."""
        return True

    def sample(self, key: PRNGKeyArray, ax: Float[Array, "*batch m"]) -> Float[Array, "*batch m"]:
        """Draw a count for each entry of `ax`."""
        key, rate = as_threefry_key(key), self.gain * jax.nn.softplus(ax)
        counts = jax.random.poisson(key, jnp.minimum(rate, _MAX_EXACT_RATE)).astype(ax.dtype)
        normal = jax.random.normal(jax.random.fold_in(key, 2**31 - 1), ax.shape, ax.dtype)
        cornish_fisher = jnp.round(rate + jnp.sqrt(rate) * normal + (normal**2 - 1) / 6)
        return jnp.where(rate > _MAX_EXACT_RATE, cornish_fisher, counts).astype(ax.dtype)

    def compute_entry_log_probs(self, y: Float[Array, "... m"], ax: Float[Array, "... m"]) -> Float[Array, "... m"]:
        """Return the log probability of each count in `y`."""
        # The terms are relative to the maximum over the rate, so that large counts cause no cancellation.
        count, bounded = jnp.maximum(y, 1), jnp.where(ax < _EXPONENTIAL_RANGE, _EXPONENTIAL_RANGE, ax)
        ratio = self.gain * jax.nn.softplus(bounded) / count
        log_ratio = jnp.log(ratio) + (ax - bounded)
        return jnp.where(y > 0, count * (log_ratio - (ratio - 1)) + _compute_max_log_prob(count), -ratio)

    def check_measurements(self, y: Float[Array, "... m"]) -> None:
        """Raise ValueError if a count in `y` is negative or fractional."""
        check_values("Poisson counts y", y, lambda counts: counts >= 0, "non-negative")
        check_values("Poisson counts y", y, lambda counts: counts == np.round(counts), "integers, not fractional")

    def compute_residual(self, y: Float[Array, " m"], ax: Float[Array, " m"]) -> Float[Array, " m"]:
        """Return `y` / `gain` − softplus(`ax`)."""
        return y / self.gain - jax.nn.softplus(ax)

    def estimate_noise_scale(self) -> Scalar:
        """Return 1 / √`gain`, which is about the std of y / `gain` where Ax is 1."""
        return jax.lax.rsqrt(self.gain)


def _compute_max_log_prob(count: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """Return log Poisson(count; rate = count)."""
    series = -jnp.log(2 * jnp.pi * count) / 2 - 1 / (12 * count) + 1 / (360 * count**3) - 1 / (1260 * count**5)
    return jnp.where(count < _MIN_STIRLING_COUNT, count * (jnp.log(count) - 1) - jax.lax.lgamma(count + 1), series)
