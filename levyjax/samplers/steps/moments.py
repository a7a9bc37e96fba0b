"""Gaussian approximations of the denoising posterior, and their conditioning on the measurement."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from levyjax._arrays import matmul
from levyjax._validation import Scalar
from levyjax.diffusion import Denoiser
from levyjax.likelihoods.linear_gaussian import LinearGaussian

# A search direction is discarded as rounding error if orthogonalisation leaves less than this fraction of its norm.
_MIN_ORTHOGONAL_FRACTION = 1e-3


class _SolverState(NamedTuple):
    residual: Float[Array, " k"]
    correction: Float[Array, " d"]
    directions: Float[Array, "iterations d"]
    images: Float[Array, "iterations k"]  # The orthonormal images of the directions under the system matrix.


def compute_tweedie_moments(
    key: PRNGKeyArray, denoiser: Denoiser, noisy: Float[Array, " d"], sigma: Scalar
) -> tuple[Float[Array, " d"], Callable[[Array], Array]]:
    """Return E[x | noisy], and a function that multiplies a vector by the covariance C = σ²Jᵀ."""
    mean, pullback = jax.vjp(lambda noisy: denoiser(key, noisy, sigma), noisy)
    return mean, lambda vector: sigma**2 * pullback(vector)[0]


def compute_isotropic_variance(prior_variance: Scalar, sigma: Scalar) -> Scalar:
    """Return the variance of x given x + sigma · ε, under the prior N(0, prior_variance · I)."""
    return sigma**2 / (1 + sigma**2 / prior_variance)


def sample_conditioned(
    likelihood: LinearGaussian, mean: Float[Array, " d"], std: Scalar, noise: Float[Array, " d"]
) -> Float[Array, " d"]:
    """Map standard normal `noise` to a draw from N(mean, std² I) times the likelihood. `std` may be zero."""
    svd, variance = likelihood.svd, likelihood.compute_residual_variance(std**2)
    shift = std**2 / variance * svd.singular_values * likelihood.compute_residual(mean)
    noise_correction = (likelihood.noise.scale * jax.lax.rsqrt(variance) - 1) * std * svd.project_signal(noise)
    return mean + std * noise + svd.reconstruct_signal(shift + noise_correction)


def compute_mean_correction(
    likelihood: LinearGaussian,
    x: Float[Array, " d"],
    apply_covariance: Callable[[Array], Array],
    signal_variance: Scalar,
    iteration_count: int,
) -> Float[Array, " d"]:
    """Return CAᵀ(ACAᵀ + σ_y²I)⁻¹(y − Ax) by conjugate residuals, preconditioned with C ≈ `signal_variance` · I.

    Unlike conjugate gradients, this never increases the residual, even if C is neither symmetric nor positive definite.
    """
    svd, scale = likelihood.svd, jax.lax.rsqrt(likelihood.compute_residual_variance(signal_variance))

    def run_iteration(index: Int[Array, ""], state: _SolverState) -> _SolverState:
        residual, correction, directions, images = state
        direction = apply_covariance(likelihood.backproject(scale * residual))
        noise_term = likelihood.noise.scale**2 * scale * residual
        image = scale * (svd.singular_values * svd.project_signal(direction) + noise_term)
        overlaps, initial_norm = matmul(images, image), jnp.linalg.norm(image)
        image, direction = image - matmul(overlaps, images), direction - matmul(overlaps, directions)
        norm = jnp.linalg.norm(image)
        norm = jnp.where(norm > _MIN_ORTHOGONAL_FRACTION * initial_norm, norm, jnp.inf)
        image, direction = image / norm, direction / norm
        step_size = matmul(image, residual)
        return _SolverState(
            residual - step_size * image,
            correction + step_size * direction,
            directions.at[index].set(direction),
            images.at[index].set(image),
        )

    directions, images = (jnp.zeros((iteration_count, size), x.dtype) for size in (len(x), len(scale)))
    initial = _SolverState(scale * likelihood.compute_residual(x), jnp.zeros_like(x), directions, images)
    return jax.lax.fori_loop(0, iteration_count, run_iteration, initial).correction
