"""Decoupled diffusion sequential Monte Carlo (DDSMC)."""

from typing import ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from levyjax._arrays import tree_where
from levyjax._validation import IntegerInput, Scalar, ScalarInput, check_fraction, check_positive
from levyjax.diffusion import Denoiser, Schedule, Step
from levyjax.diffusion.reverse import compute_initial_std
from levyjax.likelihoods.linear_gaussian import LinearGaussian
from levyjax.problem import Problem
from levyjax.samplers.parameters import check_optional_integer
from levyjax.samplers.steps.moments import sample_conditioned
from levyjax.samplers.steps.particles import ParticleSampler, run_particle_filter

_Proposal = tuple[Float[Array, " d"], Float[Array, " d"], Scalar]  # z, x̂, and the log of the twisting function.


class DDSMC(ParticleSampler):
    """Decoupled diffusion sequential Monte Carlo, with Tweedie's estimate of x, as in devzhk/InverseBench.

    With Δ = σ² − σ′², f = Δ / (Δ + ησ′²) and ρ = `spread` · σ, the model's step and the twisting function are

        N(f x̂ + (1 − f) z, fσ′²I)    and    N(y; A x̂, σ_y²I + ρ²AAᵀ).

    The proposal replaces x̂ by a draw from p(y | x) N(x; x̂, ρ²I), and reduces the added noise by the prior variance of
    that draw. The last step returns the mean of that law, weighted by its likelihood.

    Departures from that code: ρ is proportional to σ, where theirs has its own range, with the ratio 0.47 at the
    highest level; in the proposal, fρ² is at most σ′², so that its variance is never negative; and resampling is
    adaptive, as in `TDS`.

    Args:
        spread: ρ / σ, positive.
        eta: η in [0, 1]: 0 adds new noise to x̂ as `DAPS` does, and 1 is the bridge.
        particles: The number of particles for one draw. None is 16, or is derived from a budget.

    Raises:
        ValueError: If a parameter is outside its range.
        TypeError: If `particles` is not an integer.
    """

    spread: Scalar
    eta: Scalar
    assumes_gaussian_noise: ClassVar[bool] = True
    ignores_empty_rows: ClassVar[bool] = True

    def __init__(
        self, spread: ScalarInput = 0.47, eta: ScalarInput = 0.5, particles: IntegerInput | None = None
    ) -> None:
        self.spread = check_positive("DDSMC spread", spread)
        self.eta = check_fraction("DDSMC eta", eta)
        self.particles = check_optional_integer("DDSMC particles", particles)

    def __call__(
        self, key: PRNGKeyArray, denoiser: Denoiser, problem: Problem, y: Float[Array, " m"], schedule: Schedule
    ) -> Float[Array, " d"]:
        """Draw one flat signal given `y`. See `Sampler.__call__`."""
        likelihood = LinearGaussian(problem.operator, problem.likelihood, y)

        def weight_particle(noisy: Float[Array, " d"], step: Step) -> tuple[Scalar, _Proposal]:
            denoised = denoiser(step.key, noisy, step.sigma)
            log_twist = likelihood.log_prob(denoised, (self.spread * step.sigma) ** 2)
            return log_twist, (noisy, denoised, log_twist)

        def propagate_particle(proposal: _Proposal, step: Step) -> tuple[Float[Array, " d"], Scalar]:
            noisy, denoised, log_twist = proposal
            final = sample_conditioned(likelihood, denoised, self.spread * step.sigma, jnp.zeros_like(noisy))
            particle, log_ratio = tree_where(
                jnp.asarray(step.level_index > 0),
                self._propose_particle(likelihood, noisy, denoised, step),
                (final, likelihood.log_prob(final)),
            )
            return particle, log_ratio - log_twist

        initial_key, filter_key = jax.random.split(key)
        noise = jax.random.normal(initial_key, (self.particle_count, denoiser.length), y.dtype)
        initial = compute_initial_std(schedule) * noise
        return run_particle_filter(filter_key, initial, weight_particle, propagate_particle, schedule)

    def _propose_particle(
        self, likelihood: LinearGaussian, noisy: Float[Array, " d"], denoised: Float[Array, " d"], step: Step
    ) -> tuple[Float[Array, " d"], Scalar]:
        """Return the next z, and the log of the model's density over the proposal's, up to a constant."""
        svd, ratio = likelihood.svd, step.variance_ratio
        fraction = (1 - ratio) / (1 - ratio + self.eta * ratio)
        model_std = jnp.sqrt(fraction) * step.next_sigma
        # The fraction of the model's variance that comes from the draw of x.
        draw_fraction = jnp.minimum(fraction * self.spread**2 / ratio, 1)
        signal_variance = draw_fraction * step.next_sigma**2 / fraction
        gains = signal_variance * svd.singular_values**2 / likelihood.compute_residual_variance(signal_variance)
        noise = svd.project_signal(step.noise)
        shift = fraction * gains * likelihood.compute_signal_residual(denoised) / model_std
        deviation = shift + jnp.sqrt(jnp.maximum(1 - draw_fraction * gains, 0)) * noise
        model_mean = noisy + fraction * (denoised - noisy)
        particle = model_mean + model_std * (step.noise + svd.reconstruct_signal(deviation - noise))
        return particle, jnp.sum(noise**2 - deviation**2) / 2
