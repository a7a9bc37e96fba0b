"""The location and scale of a prior's jumps, and its range of noise levels, estimated from samples."""

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from levyjax._validation import Scalar
from levyjax.priors.levy.process import LevyProcess

_JUMP_SAMPLE_SIZE, _MIN_SIGNAL_COUNT = 2**17, 256
_HALF_NORMAL_NINTH_DECILE = 1.645


class Scales(eqx.Module):
    """The preconditioning constants. Weights files store them under these field names.

    Attributes:
        centres: The median of the first jump, and that of the other jumps.
        spreads: A robust standard deviation of the first jump, and that of the other jumps.
        log_sigmas: The log of the minimum training σ, of both ends of the most sampled range, and of the maximum.
    """

    centres: Float[Array, "2"]
    spreads: Float[Array, "2"]
    log_sigmas: Float[Array, "4"]

    def clip_log_sigma(self, sigma: Scalar) -> Scalar:
        """Return log `sigma`, clipped to the training range."""
        return jnp.clip(jnp.log(sigma), self.log_sigmas[0], self.log_sigmas[-1])

    def compute_noise_level(self, sigma: Scalar) -> Scalar:
        """Return the position of log `sigma` in the training range, from 0 to 1."""
        return (self.clip_log_sigma(sigma) - self.log_sigmas[0]) / (self.log_sigmas[-1] - self.log_sigmas[0])


def measure_scales(key: PRNGKeyArray, prior: LevyProcess) -> Scales:
    """Estimate the scales from quantiles of samples of `prior`, whose moments may not exist."""
    jumps = np.asarray(
        sample_finite_jumps(key, prior, max(_JUMP_SAMPLE_SIZE // prior.length, _MIN_SIGNAL_COUNT)), float
    )
    later_jumps = jumps[:, 1:] if prior.length > 1 else jumps
    groups = later_jumps if prior.initial is None else jumps[:, 0], later_jumps
    centres, spreads = np.transpose([_estimate_location_and_scale(group) for group in groups])
    detrended = np.cumsum(jumps - np.where(np.arange(prior.length) == 0, *centres), axis=1)
    amplitude = max(np.quantile(np.abs(detrended).max(axis=1), 0.9), spreads.max())
    log_sigmas = np.log([0.002 * spreads[1], 0.02 * spreads[1], 2 * amplitude, 200 * amplitude])
    return Scales(*(jnp.asarray(values, jnp.float32) for values in (centres, spreads, log_sigmas)))


@eqx.filter_jit
def sample_finite_jumps(key: PRNGKeyArray, prior: LevyProcess, count: int) -> Float[Array, "count d"]:
    """Sample the jumps of `count` signals, clipped because a heavy tail can overflow float32."""
    return jnp.clip(prior.sample_jumps(key, (count,)), -1e30, 1e30)


def _estimate_location_and_scale(jumps: np.ndarray) -> tuple[float, float]:
    """Return the median, and a scale that excludes an atom there and equals the standard deviation of a Gaussian."""
    median = np.median(jumps)
    distances = np.abs(jumps[jumps != median] - median)
    if distances.size == 0 or np.isnan(median):
        raise ValueError(f"The prior's samples must vary in float32, but all {jumps.size} sampled jumps are {median}.")
    first_decile, ninth_decile = np.quantile(distances, [0.1, 0.9])
    # Under tails much heavier than Cauchy's, the ninth decile overestimates the scale of the small jumps.
    return median, min(ninth_decile / _HALF_NORMAL_NINTH_DECILE, 30 * first_decile)
