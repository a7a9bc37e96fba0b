"""Denoising diffusion restoration models (DDRM)."""

from typing import ClassVar

import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from levyjax._validation import Scalar, ScalarInput, check_fraction
from levyjax.diffusion import Denoiser, Schedule, Step, scan_noise_levels
from levyjax.likelihoods.linear_gaussian import LinearGaussian
from levyjax.problem import Problem
from levyjax.samplers.base import Sampler


class DDRM(Sampler):
    """Denoising diffusion restoration models (Kawar et al., arXiv:2201.11793).

    A singular direction of A with the value s is measured as ȳ, with noise of standard deviation τ = σ_y / s. In each
    direction, the next z is

        x̂ + σ′ (√(1 − η²) (z − x̂) / σ + ηε)        if s = 0,
        x̂ + σ′ (√(1 − η²) (ȳ − x̂) / τ + ηε)        if τ > σ′,
        x̂ + η_b (ȳ − x̂) + √(σ′² − η_b² τ²) ε      if τ ≤ σ′.

    DDNM+ without time travel is the case η_b = 1.

    Departure from the paper: a direction whose τ is below the lowest level takes the third rule in the last step too,
    where σ′ = 0.

    Args:
        eta: η in [0, 1], the standard deviation of the new noise relative to σ′.
        eta_b: η_b in [0, 1], the weight of the measurement in directions with τ ≤ σ′.

    Raises:
        ValueError: If a parameter is outside [0, 1].
    """

    eta: Scalar
    eta_b: Scalar
    assumes_gaussian_noise: ClassVar[bool] = True
    ignores_empty_rows: ClassVar[bool] = True

    def __init__(self, eta: ScalarInput = 0.85, eta_b: ScalarInput = 1.0) -> None:
        self.eta = check_fraction("DDRM eta", eta)
        self.eta_b = check_fraction("DDRM eta_b", eta_b)

    def __call__(
        self, key: PRNGKeyArray, denoiser: Denoiser, problem: Problem, y: Float[Array, " m"], schedule: Schedule
    ) -> Float[Array, " d"]:
        """Draw one flat signal given `y`. See `Sampler.__call__`."""
        likelihood = LinearGaussian(problem.operator, problem.likelihood, y)
        svd, tau = likelihood.svd, likelihood.direction_stds

        def init_signal(noisy: Float[Array, " d"]) -> Float[Array, " d"]:
            noise = svd.project_signal(noisy)
            measured = likelihood.compute_signal_residual(jnp.zeros_like(noisy))
            measured += _subtract_stds(1.0, tau / schedule.sigma_max) * noise
            return noisy + svd.reconstruct_signal(jnp.where(tau <= schedule.sigma_max, measured - noise, 0))

        def update_signal(noisy: Float[Array, " d"], step: Step) -> Float[Array, " d"]:
            denoised = denoiser(step.key, noisy, step.sigma)
            residual, noise = likelihood.compute_signal_residual(denoised), svd.project_signal(step.noise)
            high_noise_offset = step.next_sigma * (_subtract_stds(1.0, self.eta) * residual / tau + self.eta * noise)
            low_noise_offset = self.eta_b * residual + _subtract_stds(step.next_sigma, self.eta_b * tau) * noise
            is_low_noise = tau <= jnp.maximum(step.next_sigma, schedule.sigma_min)
            offset = jnp.where(is_low_noise, low_noise_offset, high_noise_offset)
            unguided = step.sample_ddim(noisy, denoised, self.eta * step.next_sigma)
            correction = jnp.where(svd.singular_values > 0, offset - svd.project_signal(unguided - denoised), 0)
            return unguided + svd.reconstruct_signal(correction)

        return scan_noise_levels(key, update_signal, denoiser.length, schedule, init_signal)

    def denoiser_calls(self, denoiser: Denoiser | None, schedule: Schedule) -> int:
        """Return `schedule.steps`."""
        return schedule.steps


def _subtract_stds(total_std: Scalar | float, std: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """Return √(total_std² − std²), or 0 if `std` is the larger."""
    return jnp.sqrt(jnp.maximum(total_std**2 - std**2, 0))
