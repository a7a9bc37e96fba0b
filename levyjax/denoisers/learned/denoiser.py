"""The learned denoiser: a network that parameterizes a Kalman smoother.

It operates on increments in units of σ, so its precision does not depend on the signal's magnitude or offset.
"""

from typing import cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from levyjax._arrays import compute_increments
from levyjax._validation import ArrayInput, Scalar, ScalarInput, cast_floats
from levyjax.denoisers.learned.scales import Scales, sample_finite_jumps
from levyjax.denoisers.learned.unet import UNet
from levyjax.diffusion import Denoiser, Schedule
from levyjax.diffusion.schedule import PUBLISHED_SIGMA_MIN
from levyjax.interfaces import Prior
from levyjax.ops import tridiagonal
from levyjax.ops.gaussian import Normal
from levyjax.parallel.segments import mark_segment
from levyjax.priors.levy.process import LevyProcess

_FEATURE_COUNT = 12
_PILOT_VARIANCES = 0.1, 0.003  # Smoothers with these variances average about 3 and 20 samples on each side.
_MAX_JUMP = 1e6  # In units of σ. A jump of this size already decouples the samples on its two sides.


class LearnedDenoiser(Denoiser):
    """A neural approximation of E[x | x + σ·n] for a Lévy process. `train`, `load` and `load_weights` return one.

    A U-Net predicts a mean and a variance for each jump, and the result is the posterior mean under the Gaussian random
    walk with those increments. It is deterministic and differentiable. Its Jacobian need not be symmetric. For a
    prior on images, those functions return a subclass with a two-dimensional U-Net.

    Args:
        key: A PRNG key for the initial weights.
        scales: The preconditioning constants.
        length: The signal length d.
        channels: The width of each level of the U-Net.

    Attributes:
        network: The U-Net.
        scales: The location and scale of the prior's jumps, and the range of σ in training.
        length: The signal length d.
    """

    network: UNet
    scales: Scales
    length: int = eqx.field(static=True)

    def __init__(self, key: PRNGKeyArray, scales: Scales, length: int, channels: tuple[int, ...]) -> None:
        self.network, self.scales, self.length = UNet(key, _FEATURE_COUNT, 2, channels), scales, length

    @property
    def footprint(self) -> int:
        """The working set size for one signal, in array elements. It determines the chunk size."""
        return self.length * self.network.channels[0] // 4  # On a CPU, about 128 signals of 64 samples run fastest.

    @property
    def default_schedule(self) -> Schedule:
        """The schedule of `sample_prior`: in units of the jump scale, up to the highest σ of the training."""
        unit = self.scales.spreads[1]
        return Schedule(sigma_min=PUBLISHED_SIGMA_MIN * unit, sigma_max=jnp.exp(self.scales.log_sigmas[-1]), unit=unit)

    def __call__(self, key: PRNGKeyArray, noisy: ArrayInput, sigma: ScalarInput) -> Float[Array, " d"]:
        """Return the estimate of x, shape (d,), given `noisy` = x + `sigma`·n of shape (d,). `key` is unused."""
        noisy, sigma = self._check_signal(noisy, sigma)
        with mark_segment():
            return noisy - sigma * cast_floats(self, noisy.dtype).predict_noise(self.encode_signal(noisy), sigma)

    def encode_signal(self, x: Float[Array, "*batch d"]) -> Float[Array, "*batch d"]:
        """Return the increments of `x`: the linear representation that `predict_noise` takes."""
        return compute_increments(x)

    def sample_encoded(self, key: PRNGKeyArray, prior: Prior, count: int) -> Float[Array, "count d"]:
        """Return `encode_signal` of `count` draws of `prior`, from the random key `key`."""
        return sample_finite_jumps(key, cast(LevyProcess, prior), count)

    def predict_noise(self, encoded: Float[Array, " d"], sigma: Scalar) -> Float[Array, " d"]:
        """Return the estimate of n, shape (d,), given the increments `encoded` of x + `sigma`·n."""
        is_first = np.arange(self.length) == 0
        centres, spreads = (
            jnp.where(is_first, pair[0], pair[1]) for pair in (self.scales.centres, self.scales.spreads)
        )
        jumps = jnp.clip((encoded - centres) / sigma, -_MAX_JUMP, _MAX_JUMP)
        # Outside the training range, σ is clipped, which is equivalent to rescaling the prior.
        prior_variance = jnp.minimum(spreads / jnp.exp(self.scales.clip_log_sigma(sigma)), _MAX_JUMP) ** 2

        outputs = self.network(
            _compute_features(jumps, prior_variance, is_first), self.scales.compute_noise_level(sigma)
        )
        variance = prior_variance * jnp.exp(30 * jnp.tanh(outputs[:, 0] / 15))
        mean = 0.1 * outputs[:, 1] * jnp.sqrt(variance / (1 + variance) + 1e-20)
        # A jump far outside the training distribution gets a large variance, so the estimate preserves it.
        increments = Normal(mean - jumps, variance + _compute_squared_excess(jumps, 6 * jnp.sqrt(2 + prior_variance)))
        backward = tridiagonal.run_backward_filter(increments, _build_unit_evidence(jumps))
        return -tridiagonal.run_smoother(increments, backward).mean


def _compute_features(
    jumps: Float[Array, " d"], prior_variance: Float[Array, " d"], is_first: np.ndarray
) -> Float[Array, "d f"]:
    """Return log-compressed z-scores of each jump: from its two samples, and from three fixed smoothers."""
    pilot_variances = jnp.stack(
        [prior_variance, *(jnp.full_like(prior_variance, variance) for variance in _PILOT_VARIANCES)]
    )
    estimates = jax.vmap(_estimate_jumps, (None, 0))(jumps, pilot_variances)
    scores = jnp.concatenate(
        [jumps[None] / 2**0.5, estimates.mean * jax.lax.rsqrt(estimates.variance + pilot_variances)]
    )
    magnitudes = jnp.log(1 + scores**2) / 2
    signed = scores * jax.lax.rsqrt(1 + scores**2) * (1 + magnitudes)
    return jnp.concatenate([signed / 2, magnitudes - 0.5, jnp.log(estimates.variance) / 2 + 0.5, is_first[None]]).T


def _estimate_jumps(jumps: Float[Array, " d"], variance: Float[Array, " d"]) -> Normal:
    """Return each jump's likelihood when the other jumps have prior `variance`, inflated for outliers."""
    increments = Normal(-jumps, variance + _compute_squared_excess(jumps, 3 * jnp.sqrt(2 + variance)))
    evidence = _build_unit_evidence(jumps)
    forward = tridiagonal.run_forward_filter(increments, evidence)
    backward = tridiagonal.run_backward_filter(increments, evidence)
    return Normal(
        jumps + backward.information / backward.precision - forward.mean, forward.variance + 1 / backward.precision
    )


def _compute_squared_excess(jumps: Float[Array, " d"], limit: Float[Array, " d"]) -> Float[Array, " d"]:
    return jax.nn.relu(jnp.abs(jumps) - limit) ** 2


def _build_unit_evidence(jumps: Float[Array, " d"]) -> tridiagonal.Evidence:
    return tridiagonal.Evidence(jnp.ones_like(jumps), jnp.zeros_like(jumps))
