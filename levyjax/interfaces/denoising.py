"""What a prior supplies to `ExactOracle` and `GibbsOracle`."""

import abc
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from levyjax._validation import Scalar


class DenoisingPosterior(eqx.Module):
    """The law of one flat signal x given noisy = x + σ · noise, with standard normal noise.

    No method needs to be differentiable: `ExactOracle` derives the derivatives from the moments.
    """

    @abc.abstractmethod
    def compute_mean(self) -> Float[Array, " d"]:
        """Return E[x | noisy], or NaN on failure."""

    @abc.abstractmethod
    def compute_covariance_product(self, vector: Float[Array, " d"]) -> Float[Array, " d"]:
        """Return Cov[x | noisy] times `vector`."""

    @abc.abstractmethod
    def compute_log_density(self) -> Scalar:
        """Return the marginal log density log p(noisy)."""

    @abc.abstractmethod
    def draw(self, key: PRNGKeyArray) -> Float[Array, " d"]:
        """Return one draw of x given noisy, from the random key `key`."""

    def get_failure_cause(self) -> Int[Array, ""]:
        """Return the `FailureCause` of a mean that is not finite. The default, `FailureCause.NONE`, reports none."""
        return jnp.zeros((), jnp.int32)


class ExactDenoiser[PriorType](eqx.Module):
    """The result of `Prior.build_exact_denoiser`. Its fields hold the precomputation that all signals share."""

    @abc.abstractmethod
    def compute_posterior(self, prior: PriorType, noisy: Float[Array, " d"], sigma: Scalar) -> DenoisingPosterior:
        """Return the denoising posterior of one signal.

        Args:
            prior: The prior, with its parameters in the dtype of `noisy`.
            noisy: The flat noisy signal.
            sigma: The standard deviation of the noise.
        """

    def get_working_set_size(self, length: int) -> int:
        """Return the element count of the largest intermediate array for one signal of `length` entries.

        It sets the batch size.
        """
        return length


class SweepCounts(NamedTuple):
    """The chain lengths of `GibbsOracle`, tabulated by noise level.

    Attributes:
        sigmas: Increasing noise levels. Counts are interpolated in log σ, and constant outside this range.
        burn_in: The sweeps discarded before averaging a mean.
        sweeps: The sweeps averaged for a mean.
        draw_burn_in: The sweeps discarded before a draw.
    """

    sigmas: Float[Array, " levels"]
    burn_in: Int[Array, " levels"]
    sweeps: Int[Array, " levels"]
    draw_burn_in: Int[Array, " levels"]

    def interpolate_count(self, sigma: Scalar, counts: Int[Array, " levels"]) -> Int[Array, ""]:
        """Return the value of `counts`, which is one of the fields, at the noise level `sigma`."""
        return jnp.round(jnp.interp(jnp.log(sigma), jnp.log(self.sigmas), counts)).astype(counts.dtype)
