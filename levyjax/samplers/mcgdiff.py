"""Monte Carlo guided diffusion (MCGDiff)."""

from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from levyjax._validation import IntegerInput, Scalar, ScalarInput, check_optional_positive
from levyjax.diffusion import Denoiser, Schedule, Step
from levyjax.diffusion.reverse import compute_initial_std
from levyjax.likelihoods.linear_gaussian import LinearGaussian
from levyjax.problem import Problem
from levyjax.samplers.parameters import check_optional_integer, check_variant
from levyjax.samplers.steps.particles import ParticleSampler, run_particle_filter

_Particle = tuple[Float[Array, " d"], Scalar]  # A signal, and the log weight that is deferred to the last step.


class MCGDiff(ParticleSampler):
    """Monte Carlo guided diffusion (Cardoso et al., arXiv:2308.07983).

    A singular direction of A with the value s is measured as ȳ, with noise of standard deviation τ = σ_y / s, so ȳ is
    an observation of the diffusion at the level τ. At each level σ ≥ τ that direction has the potential

        N(ȳ; z, σ² − τ² + κ),

    which expires below τ. Sequential Monte Carlo runs on the chain of bridges, with the optimal proposal. Resampling
    and failed particles are handled as in `TDS`, and each draw is one particle of its own run.

    The variant "released" follows gabrielvc/mcg_diff: it divides the weights by each potential that expires, and
    multiplies the final weights by the likelihood, so the limit of many particles is the posterior of the discretized
    model. The variant "frozen" retains each expired potential in place of the likelihood, and so rounds σ_y.

    Departures from that code: resampling is adaptive, κ is not multiplied by 1 + τ², and a direction whose τ exceeds
    the highest level has no potential. τ is rounded to the nearest level in log σ.

    Args:
        kappa: κ > 0, the variance that is added to each potential. None is 0.0001 · `schedule.unit`², or ten times
            that for "frozen".
        particles: The number of particles for one draw. None is 64, or 16 for "frozen", or is derived from a budget.
        variant: "released" or "frozen".

    Raises:
        ValueError: If a parameter is not positive, or `variant` is unknown.
        TypeError: If `particles` is not an integer.
    """

    kappa: Scalar | None
    variant: str = eqx.field(static=True)
    assumes_gaussian_noise: ClassVar[bool] = True
    ignores_empty_rows: ClassVar[bool] = True

    def __init__(
        self, kappa: ScalarInput | None = None, particles: IntegerInput | None = None, variant: str = "released"
    ) -> None:
        self.kappa = check_optional_positive("MCGDiff kappa", kappa)
        self.particles = check_optional_integer("MCGDiff particles", particles)
        self.variant = check_variant("MCGDiff variant", variant, ("released", "frozen"))

    @property
    def default_particle_count(self) -> int:  # type: ignore[override]
        """64, or 16 for the variant "frozen"."""
        return 64 if self.variant == "released" else 16

    @property
    def _unit_defaults(self) -> dict[str, tuple[float, int]]:
        return {"kappa": (1e-4 if self.variant == "released" else 1e-3, 2)}

    def __call__(
        self, key: PRNGKeyArray, denoiser: Denoiser, problem: Problem, y: Float[Array, " m"], schedule: Schedule
    ) -> Float[Array, " d"]:
        """Draw one flat signal given `y`. See `Sampler.__call__`."""
        likelihood, sigmas = LinearGaussian(problem.operator, problem.likelihood, y), schedule.sigmas
        svd, tau = likelihood.svd, likelihood.direction_stds
        kappa = self._resolve_parameter("kappa", schedule)
        # τ rounds to a level if it exceeds the geometric mean of that level and the next lower one.
        lower_bounds = jnp.sqrt(sigmas * jnp.append(sigmas[0] ** 2 / sigmas[1], sigmas[:-1]))
        tau_indices = jnp.searchsorted(lower_bounds[1:], tau)

        def compute_potential_variance(sigma: Scalar) -> Float[Array, " k"]:
            """Return the variance in each direction, which is infinite where no potential applies."""
            is_active = (sigma > lower_bounds[tau_indices]) & (tau <= schedule.sigma_max)
            return jnp.where(is_active, jnp.maximum(sigma**2 - sigmas[tau_indices] ** 2, 0) + kappa, jnp.inf)

        def sample_proposal(
            mean: Float[Array, " d"], std: Scalar, sigma: Scalar, noise: Float[Array, " d"]
        ) -> Float[Array, " d"]:
            """Draw from N(mean, std² I) times the potential at `sigma`."""
            gain = std**2 / (std**2 + compute_potential_variance(sigma))
            noise_correction = (jnp.sqrt(1 - gain) - 1) * std * svd.project_signal(noise)
            correction = gain * likelihood.compute_signal_residual(mean) + noise_correction
            return mean + std * noise + svd.reconstruct_signal(correction)

        def weight_particle(particle: _Particle, step: Step) -> tuple[Scalar, _Particle]:
            noisy, deferred = particle
            mean = step.compute_bridge_mean(noisy, denoiser(step.key, noisy, step.sigma))
            predictive_variance = compute_potential_variance(step.next_sigma) + step.bridge_std**2
            next_energy = likelihood.compute_signal_residual(mean) ** 2 / predictive_variance
            energy = likelihood.compute_signal_residual(noisy) ** 2 / compute_potential_variance(step.sigma)
            is_active = jnp.isfinite(predictive_variance)
            increment = -jnp.sum(jnp.where(is_active, next_energy - energy, 0)) / 2
            if self.variant == "frozen":
                return increment, (mean, deferred)
            # The last potentials to expire stay in the weights until the likelihood replaces them.
            deferred += jnp.sum(jnp.where(is_active, 0, energy)) / 2
            is_last_step = step.level_index == 0
            is_due = is_active.any() | is_last_step
            increment += jnp.where(is_due, deferred, 0) + jnp.where(is_last_step, likelihood.log_prob(mean), 0)
            return increment, (mean, jnp.where(is_due, 0, deferred))

        def propagate_particle(proposal: _Particle, step: Step) -> tuple[_Particle, Scalar]:
            mean, deferred = proposal
            noisy = sample_proposal(mean, step.bridge_std, step.next_sigma, step.noise)
            return (noisy, deferred), jnp.zeros_like(deferred)

        def init_particle(noise: Float[Array, " d"]) -> _Particle:
            noisy = sample_proposal(jnp.zeros_like(noise), compute_initial_std(schedule), sigmas[-1], noise)
            return noisy, jnp.zeros((), y.dtype)

        initial_key, filter_key = jax.random.split(key)
        initial = jax.vmap(init_particle)(
            jax.random.normal(initial_key, (self.particle_count, denoiser.length), y.dtype)
        )
        return run_particle_filter(filter_key, initial, weight_particle, propagate_particle, schedule)
