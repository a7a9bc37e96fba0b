"""The model y = Ax + Gaussian noise in the singular directions of A, as the samplers use it."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, PRNGKeyArray

from levyjax._validation import Scalar
from levyjax.laws import Gauss
from levyjax.likelihoods.base import Likelihood
from levyjax.operators import Operator
from levyjax.operators.svd import SVD, compute_svd


class Proximal(eqx.Module):
    """The proximal operator of the data term ‖y − Ax‖².

    Build it outside a loop: one singular value decomposition serves every weight.

    Args:
        operator: A.
        dtype: The floating-point type of the decomposition.

    Raises:
        ValueError: If `operator` is not linear, or needs a dense decomposition of over 4096 × 4096 entries.
    """

    svd: SVD

    def __init__(self, operator: Operator, dtype: DTypeLike) -> None:
        self.svd = compute_svd(operator, dtype)

    def __call__(self, x: Float[Array, " d"], y: Float[Array, " m"], weight: Scalar) -> Float[Array, " d"]:
        """Return the p that minimizes ‖y − Ap‖² + weight ‖p − x‖².

        Args:
            x: A flat signal, of shape (d,).
            y: A measurement, of shape (m,).
            weight: The positive weight of the distance from `x`.
        """
        singular_values, residual = self.svd.singular_values, self.svd.project_measurement(y - self.svd.operator(x))
        return x + self.svd.reconstruct_signal(singular_values / (singular_values**2 + weight) * residual)


class LinearGaussian(eqx.Module):
    """The Gaussian approximation of a likelihood, for one measurement y.

    With A = U S Vᵀ, vectors of length k are in the singular directions. Build it outside a loop.
    """

    proximal: Proximal
    noise: Gauss
    y: Float[Array, " m"]

    def __init__(self, operator: Operator, likelihood: Likelihood, y: Float[Array, " m"]) -> None:
        self.proximal, self.noise, self.y = Proximal(operator, y.dtype), likelihood.approximate_noise(), y

    @property
    def svd(self) -> SVD:
        return self.proximal.svd

    @property
    def direction_stds(self) -> Float[Array, " k"]:
        """σ_y / S: the standard deviation with which each direction of x is measured, infinite in the null space."""
        return self.noise.scale / self.svd.singular_values

    def compute_residual(self, x: Float[Array, " d"]) -> Float[Array, " k"]:
        """Return Uᵀ(y − Ax), with zeros outside the range of A."""
        residual = self.svd.project_measurement(self.y - self.noise.loc - self.svd.operator(x))
        return jnp.where(self.svd.singular_values > 0, residual, 0)

    def compute_signal_residual(self, x: Float[Array, " d"]) -> Float[Array, " k"]:
        """Return S⁺Uᵀ(y − Ax): the residual in the units of x."""
        return self.compute_residual(x) / jnp.where(self.svd.singular_values > 0, self.svd.singular_values, 1)

    def backproject(self, residual: Float[Array, " k"]) -> Float[Array, " d"]:
        """Return V S · residual, which applies Aᵀ to a result of `compute_residual`."""
        return self.svd.reconstruct_signal(self.svd.singular_values * residual)

    def compute_residual_variance(self, signal_variance: Scalar | float) -> Float[Array, " k"]:
        """Return the variance of the residual, if x has an isotropic error of variance `signal_variance`."""
        return signal_variance * self.svd.singular_values**2 + self.noise.scale**2

    def log_prob(self, x: Float[Array, " d"], signal_variance: Scalar | float = 0.0) -> Scalar:
        """Return log N(y; Ax, signal_variance · AAᵀ + σ_y²I), up to terms that do not depend on x."""
        return -jnp.sum(self.compute_residual(x) ** 2 / self.compute_residual_variance(signal_variance)) / 2

    def sample_posterior(
        self, x_key: PRNGKeyArray, y_key: PRNGKeyArray, prior_mean: Float[Array, " d"], prior_std: Scalar
    ) -> Float[Array, " d"]:
        """Draw x given y under the prior N(prior_mean, prior_std² I), by perturb-and-MAP."""
        perturbed_mean = prior_mean + prior_std * jax.random.normal(x_key, prior_mean.shape, prior_mean.dtype)
        perturbed_y = self.y - self.noise.sample(y_key, self.y.shape)
        return self.proximal(perturbed_mean, perturbed_y, (self.noise.scale / prior_std) ** 2)

    def perturb_measurement(self, key: PRNGKeyArray) -> "LinearGaussian":
        """Return a copy with independent zero-mean noise added to y."""
        noise = self.noise.scale * jax.random.normal(key, self.y.shape, self.y.dtype)
        return eqx.tree_at(lambda likelihood: likelihood.y, self, self.y + noise)

    def estimate_signal(self) -> tuple[Float[Array, " d"], Scalar]:
        """Return a regularized pseudo-inverse of y, and the RMS value of a white signal with the same energy in y."""
        zeros, gain = jnp.zeros(self.svd.operator.length, self.y.dtype), jnp.sum(self.svd.singular_values**2)
        power = (jnp.sum(self.compute_residual(zeros) ** 2) + self.noise.scale**2) / jnp.where(gain > 0, gain, 1)
        return self.proximal(zeros, self.y - self.noise.loc, self.noise.scale**2 / power), jnp.sqrt(power)
