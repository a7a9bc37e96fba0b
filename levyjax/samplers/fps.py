"""Filtering posterior sampling with sequential Monte Carlo (FPS-SMC)."""

from typing import ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from levyjax._validation import IntegerInput, Scalar, ScalarInput, check_fraction
from levyjax.diffusion import Denoiser, Schedule, Step
from levyjax.diffusion.reverse import compute_initial_std
from levyjax.likelihoods.linear_gaussian import LinearGaussian
from levyjax.problem import Problem
from levyjax.samplers.parameters import check_optional_integer
from levyjax.samplers.steps.moments import sample_conditioned
from levyjax.samplers.steps.particles import ParticleSampler, run_particle_filter

_Particle = tuple[Float[Array, " d"], Float[Array, " d"]]  # A signal, and u, which is the same for all particles.


class FPS(ParticleSampler):
    """Filtering posterior sampling (Dou and Song, ICLR 2024).

    It draws one path of noisy measurements y_σ = y + σAu, where u is standard normal and each step resamples the
    fraction c of its variance. With μ = x̂ + √(1 − c) (σ′ / σ) (z − x̂), a particle moves to

        z ∝ N(z; μ, cσ′²I) N(y_σ′; Az, σ_y²I),    with the weight N(y_σ′; Aμ, σ_y²I + cσ′²AAᵀ).

    The defaults are those of ZehaoDou-official/FPS-SMC-2023. Departures from that code: the weight does not depend on
    the new z, so resampling precedes the move; it is adaptive, as in `TDS`; the last step is weighted too; and x̂ is not
    clipped.

    Args:
        noise_fraction: c in [0, 1].
        particles: The number of particles for one draw. None is 5, or is derived from a budget.

    Raises:
        ValueError: If a parameter is outside its range.
        TypeError: If `particles` is not an integer.
    """

    noise_fraction: Scalar
    default_particle_count: ClassVar[int] = 5
    assumes_gaussian_noise: ClassVar[bool] = True
    ignores_empty_rows: ClassVar[bool] = True

    def __init__(self, noise_fraction: ScalarInput = 0.95, particles: IntegerInput | None = None) -> None:
        self.noise_fraction = check_fraction("FPS noise_fraction", noise_fraction)
        self.particles = check_optional_integer("FPS particles", particles)

    def __call__(
        self, key: PRNGKeyArray, denoiser: Denoiser, problem: Problem, y: Float[Array, " m"], schedule: Schedule
    ) -> Float[Array, " d"]:
        """Draw one flat signal given `y`. See `Sampler.__call__`."""
        likelihood = LinearGaussian(problem.operator, problem.likelihood, y)
        initial_key, path_key, filter_key = jax.random.split(key, 3)
        new_std, retained_std = jnp.sqrt(self.noise_fraction), jnp.sqrt(1 - self.noise_fraction)

        # The likelihood of y_σ at z is that of y at z − σu, so both functions work with that difference.
        def weight_particle(particle: _Particle, step: Step) -> tuple[Scalar, _Particle]:
            noisy, path = particle
            path_noise = jax.random.normal(jax.random.fold_in(path_key, step.level_index), path.shape, path.dtype)
            path, denoised = retained_std * path + new_std * path_noise, denoiser(step.key, noisy, step.sigma)
            mean = denoised + step.next_sigma * (retained_std * (noisy - denoised) / step.sigma - path)
            return likelihood.log_prob(mean, (new_std * step.next_sigma) ** 2), (mean, path)

        def propagate_particle(proposal: _Particle, step: Step) -> tuple[_Particle, Scalar]:
            mean, path = proposal
            difference = sample_conditioned(likelihood, mean, new_std * step.next_sigma, step.noise)
            return (difference + step.next_sigma * path, path), jnp.zeros((), y.dtype)

        noise = jax.random.normal(initial_key, (self.particle_count + 1, denoiser.length), y.dtype)
        offset = schedule.sigma_max * noise[0]

        def init_particle(particle_noise: Float[Array, " d"]) -> _Particle:
            difference = sample_conditioned(likelihood, -offset, compute_initial_std(schedule), particle_noise)
            return difference + offset, noise[0]

        initial = jax.vmap(init_particle)(noise[1:])
        return run_particle_filter(filter_key, initial, weight_particle, propagate_particle, schedule)
