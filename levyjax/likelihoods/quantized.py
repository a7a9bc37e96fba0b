"""Measurements that are rounded to a grid."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from levyjax._validation import Scalar, ScalarInput, check_instance, check_positive, check_values, is_traced
from levyjax.laws import Law
from levyjax.likelihoods.additive import gaussian_stand_in
from levyjax.likelihoods.base import PointwiseLikelihood

_GRID_TOLERANCE = 1e-3  # In steps, for values that were stored as decimal text.
_MAX_NARROW_WIDTH = 0.02  # In stds of the noise. Below it, a difference of two tail probabilities would cancel.
_ASYMPTOTIC_RANGE = 10.0
_LOG_SQRT_TWO_PI = math.log(2 * math.pi) / 2


class Quantized(PointwiseLikelihood):
    """y = step · round((Ax + n) / step), where the entries of n are independent draws of `noise`.

    Args:
        noise: A Gaussian law.
        step: The positive spacing of the quantizer's grid.

    Raises:
        TypeError: If `noise` is not a `Law`.
        ValueError: If `noise` is not Gaussian, or `step` is not a positive scalar.
    """

    noise: Law
    step: Scalar

    def __init__(self, noise: Law, step: ScalarInput) -> None:
        if not check_instance("noise", noise, Law).gaussian:
            raise ValueError(f"Quantized noise must be Gaussian, but got {type(noise).__name__}. Use Gauss(scale).")
        self.noise = noise
        self.step = check_positive("Quantized step", step)

    @property
    def is_unimodal(self) -> bool:
        """True: the likelihood is log-concave."""
        return True

    @property
    def has_light_tails(self) -> bool:
        """True."""
        return True

    def sample(self, key: PRNGKeyArray, ax: Float[Array, "*batch m"]) -> Float[Array, "*batch m"]:
        """Add noise to `ax`, and round each entry to the nearest multiple of `step`."""
        return (self.step * jnp.round((ax + self.noise.sample(key, ax.shape)) / self.step)).astype(ax.dtype)

    def compute_entry_log_probs(self, y: Float[Array, "... m"], ax: Float[Array, "... m"]) -> Float[Array, "... m"]:
        """Return the log probability that each entry of `ax`, plus noise, is within half a step of that of `y`."""
        noise = gaussian_stand_in(self.noise)
        distance, width = jnp.abs(y - noise.loc - ax) / noise.scale, self.step / noise.scale
        log_near, log_far = _compute_log_tail(distance - width / 2), _compute_log_tail(distance + width / 2)
        # The true ratio of the tails is below this bound, which prevents log(0) after rounding.
        log_ratio = jnp.minimum(log_far - log_near, -width * jnp.maximum(distance, 0.5))
        # The density is log-linear over a narrow bin: the integral is its central value times a sinh ratio.
        half_range = jnp.maximum(width * distance / 2, 1e-10)
        log_sinh_ratio = half_range + jnp.log(-jnp.expm1(-2 * half_range) / (2 * half_range))
        narrow = jnp.log(width) - distance**2 / 2 - _LOG_SQRT_TWO_PI - width**2 / 24 + log_sinh_ratio
        return jnp.where(width < _MAX_NARROW_WIDTH, narrow, log_near + jnp.log(-jnp.expm1(log_ratio)))

    def check_measurements(self, y: Float[Array, "... m"]) -> None:
        """Raise ValueError if an entry of `y` is not a multiple of `step`."""
        if is_traced(self.step):
            return
        step = float(np.asarray(self.step))

        def is_on_grid(values: np.ndarray) -> np.ndarray:
            indices = values.astype(float) / step
            return np.abs(indices - np.round(indices)) <= _GRID_TOLERANCE + 2.5e-7 * np.abs(indices)

        check_values("y", y, is_on_grid, f"on the quantizer's grid, a multiple of step={step:g}")

    def compute_residual(self, y: Float[Array, " m"], ax: Float[Array, " m"]) -> Float[Array, " m"]:
        """Return `y` minus `ax` and the mean of `noise`. It omits the rounding, whose derivative is zero."""
        return y - gaussian_stand_in(self.noise).loc - ax

    def estimate_noise_scale(self) -> Scalar:
        """Return the std of `noise`, which is the width of the edges of a bin."""
        return gaussian_stand_in(self.noise).scale


def _compute_log_tail(z: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """Return log P(normal > z). Unlike that of `log_ndtr`, its derivative is accurate for large z in float32."""
    is_far = z > _ASYMPTOTIC_RANGE
    near, far = jnp.where(is_far, 0, z), jnp.where(is_far, z, _ASYMPTOTIC_RANGE)
    inverse_square = far**-2
    series = 1 - inverse_square * (1 - 3 * inverse_square * (1 - 5 * inverse_square * (1 - 7 * inverse_square)))
    factor = jnp.where(is_far, series / far, jax.lax.erfc(near / math.sqrt(2)) / 2)
    return jnp.log(factor) - jnp.where(is_far, far**2 / 2 + _LOG_SQRT_TWO_PI, 0)
