"""The twisted diffusion sampler (TDS)."""

from typing import ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from levyjax._arrays import tree_where
from levyjax._validation import IntegerInput, Scalar, ScalarInput, check_optional_positive
from levyjax.diffusion import Denoiser, Schedule, Step
from levyjax.diffusion.reverse import compute_initial_std
from levyjax.likelihoods.data_term import build_data_term
from levyjax.problem import Problem
from levyjax.samplers.parameters import check_optional_integer
from levyjax.samplers.steps.moments import compute_isotropic_variance, compute_tweedie_moments
from levyjax.samplers.steps.particles import ParticleSampler, run_particle_filter


class TDS(ParticleSampler):
    """The twisted diffusion sampler (Wu et al., arXiv:2306.17775).

    It runs sequential Monte Carlo on the chain of bridges. The proposal is the step of `PiGDM` in its variant
    "tweedie". With r² = vσ² / (v + σ²), the twisting function is

        N(y; A x̂, r²AAᵀ + σ_y²I),

    and at the last level the likelihood of x̂. Each draw is one particle of its own run, so draws are independent.
    Resampling is systematic, and occurs when the effective sample size falls below half of `particles`. A particle on
    which the denoiser fails is dropped; the draw is NaN only if all fail at one level.

    Under a non-linear likelihood, the twisting function is the paper's p(y | x̂), raised to the power
    σ_y² / (σ_y² + r²‖A‖²), which widens it as the Gaussian above is widened.

    Departure from the paper: r²I replaces the denoiser's covariance. That changes the variance of the weights, but not
    the limit of many particles.

    Args:
        variance: v > 0, the variance of the isotropic prior in the twisting function. None is
            10,000 · `schedule.unit`².
        particles: The number of particles for one draw. None is 16, or is derived from a budget.

    Raises:
        ValueError: If a parameter is not positive.
        TypeError: If `particles` is not an integer.
    """

    variance: Scalar | None
    particle_cost: ClassVar[int] = 2
    assumes_gaussian_noise: ClassVar[bool] = True
    has_nonlinear_form: ClassVar[bool] = True
    ignores_empty_rows: ClassVar[bool] = True

    def __init__(self, variance: ScalarInput | None = None, particles: IntegerInput | None = None) -> None:
        self.variance = check_optional_positive("TDS variance", variance)
        self.particles = check_optional_integer("TDS particles", particles)

    @property
    def _unit_defaults(self) -> dict[str, tuple[float, int]]:
        return {"variance": (1e4, 2)}

    def __call__(
        self, key: PRNGKeyArray, denoiser: Denoiser, problem: Problem, y: Float[Array, " m"], schedule: Schedule
    ) -> Float[Array, " d"]:
        """Draw one flat signal given `y`. See `Sampler.__call__`."""
        likelihood = build_data_term(problem.operator, problem.likelihood, y)
        prior_variance = self._resolve_parameter("variance", schedule)

        def weight_particle(noisy: Float[Array, " d"], step: Step) -> tuple[Scalar, tuple[Array, ...]]:
            mean, apply_covariance = compute_tweedie_moments(step.key, denoiser, noisy, step.sigma)
            signal_variance = jnp.where(step.next_sigma > 0, compute_isotropic_variance(prior_variance, step.sigma), 0)
            log_twist, gradient = jax.value_and_grad(likelihood.log_prob)(mean, signal_variance)
            return log_twist, (noisy, mean, apply_covariance(gradient), log_twist)

        def propagate_particle(proposal: tuple[Array, ...], step: Step) -> tuple[Float[Array, " d"], Scalar]:
            noisy, mean, guidance, log_twist = proposal
            shift = step.compute_bridge_mean(jnp.zeros_like(noisy), guidance) / step.bridge_std
            log_ratio = -jnp.sum(shift * (step.noise + shift / 2))  # Unguided over guided transition density.
            guided = step.sample_bridge(noisy, mean + guidance), log_ratio - log_twist
            return tree_where(step.next_sigma > 0, guided, (mean, jnp.zeros_like(log_twist)))

        initial_key, filter_key = jax.random.split(key)
        noise = jax.random.normal(initial_key, (self.particle_count, denoiser.length), y.dtype)
        initial = compute_initial_std(schedule) * noise
        return run_particle_filter(filter_key, initial, weight_particle, propagate_particle, schedule)
