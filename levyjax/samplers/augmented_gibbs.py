"""Exact data augmentation, with the signal integrated out."""

from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from levyjax._validation import Scalar, ScalarInput, check_positive, check_values
from levyjax.diffusion import Denoiser, Schedule, Step
from levyjax.likelihoods.linear_gaussian import LinearGaussian
from levyjax.problem import Problem
from levyjax.samplers.base import Sampler

_CHAIN_FRACTION = 0.8  # Of all steps.
_ANNEALED_FRACTION = 0.8  # Of the chain's steps.
_REFERENCE_STEP_COUNT = 100
_MIN_RELATIVE_STD = 1e-3  # It avoids 0 / 0 where τ = ρ.


class _State(NamedTuple):
    noisy: Float[Array, " d"]
    momentum: Float[Array, " d"]
    previous_denoised: Float[Array, " d"]


class AugmentedGibbs(Sampler):
    """An asymptotically exact sampler of this project, which needs only the denoiser's mean.

    Let τ be the standard deviation with which a singular direction of A is measured, and ȳ its measured value. At
    ρ = min τ, the measurement is a function of z = x + ρε and of independent noise. Then p(x | z, y) = p(x | z), and
    with g = ρ² / τ², z given x and y has the mean x + g(ȳ − x) and the standard deviation s = ρ√(1 − g). That is
    the augmentation in the Gibbs samplers of Marnissi, Chouzenoux, Benazza-Benyahia and Pesquet (Entropy 20:110, 2018).

    Here x is integrated out. The score of p(z | y) is exactly (c − z) / s², with c = x̂ + g(ȳ − x̂). So four fifths
    of the steps run underdamped Langevin dynamics on z, in units of s, with the BAOAB integrator. The remaining steps
    draw x given z by a second-order reverse diffusion. If all directions have the same τ, then z = ȳ, and all steps
    are for the diffusion.

    To cross between modes, the chain anneals ρ geometrically down to min τ. While τ < ρ, c = ȳ and
    s = √(ρ² − τ²). Of the schedule it uses only the number of steps and the range.

    Args:
        step_size: The positive step of the dynamics, below 2. Beyond 100 steps it shrinks as steps^(−¼), so that the
            bias vanishes.
        friction: The positive rate at which the momentum is renewed.
        start: The first ρ, as a positive multiple of the signal's RMS value, which is estimated from y.

    Raises:
        ValueError: If a parameter is outside its range.
    """

    step_size: Scalar
    friction: Scalar
    start: Scalar
    assumes_gaussian_noise: ClassVar[bool] = True
    ignores_empty_rows: ClassVar[bool] = True

    def __init__(self, step_size: ScalarInput = 1.2, friction: ScalarInput = 0.35, start: ScalarInput = 2.0) -> None:
        self.step_size = check_positive("AugmentedGibbs step_size", step_size)
        self.friction = check_positive("AugmentedGibbs friction", friction)
        self.start = check_positive("AugmentedGibbs start", start)
        check_values("AugmentedGibbs step_size", self.step_size, lambda size: size < 2, "below 2")

    def __call__(
        self, key: PRNGKeyArray, denoiser: Denoiser, problem: Problem, y: Float[Array, " m"], schedule: Schedule
    ) -> Float[Array, " d"]:
        """Draw one flat signal given `y`. See `Sampler.__call__`."""
        likelihood = LinearGaussian(problem.operator, problem.likelihood, y)
        estimate, signal_rms = likelihood.estimate_signal()
        levels, chain_step_count = _plan_levels(likelihood, self.start * signal_rms, schedule)
        step_size = self.step_size * min(_REFERENCE_STEP_COUNT / schedule.steps, 1) ** 0.25
        retention = jnp.exp(-self.friction * step_size)

        def compute_center(denoised: Float[Array, " d"], level: Scalar) -> Float[Array, " d"]:
            gains = jnp.minimum((level / likelihood.direction_stds) ** 2, 1)
            return denoised + likelihood.svd.reconstruct_signal(gains * likelihood.compute_signal_residual(denoised))

        def scale_by_std(vector: Float[Array, " d"], level: Scalar, power: int) -> Float[Array, " d"]:
            gains = (level / likelihood.direction_stds) ** 2
            relative_stds = jnp.maximum(jnp.sqrt(1 - jnp.minimum(gains, 1 / gains)), _MIN_RELATIVE_STD)
            return level**power * (vector + likelihood.svd.filter_signal(vector, relative_stds**power - 1))

        def run_step(state: _State, inputs: tuple[Int[Array, ""], PRNGKeyArray]) -> tuple[_State, None]:
            (noisy, momentum, previous_denoised), (index, step_key) = state, inputs
            denoiser_key, noise_key = jax.random.split(step_key)
            step = Step(
                denoiser_key, levels[index], levels[index + 1], jax.random.normal(noise_key, noisy.shape, y.dtype)
            )
            denoised = denoiser(step.key, noisy, step.sigma)

            position = scale_by_std(noisy - compute_center(denoised, step.sigma), step.sigma, -1)
            momentum -= step_size * position
            next_momentum = retention * momentum + jnp.sqrt(1 - retention**2) * step.noise
            position += step_size / 2 * (momentum + next_momentum)
            chain_noisy = compute_center(denoised, step.next_sigma) + scale_by_std(position, step.next_sigma, 1)

            is_extrapolated = (index > chain_step_count) & (step.next_sigma > 0)
            clean = denoised + jnp.where(is_extrapolated, (denoised - previous_denoised) / 2, 0)
            noisy = jnp.where(index < chain_step_count, chain_noisy, step.sample_bridge(noisy, clean))
            return _State(noisy, next_momentum, denoised), None

        initial_key, loop_key = jax.random.split(key)
        position, momentum = jax.random.normal(initial_key, (2, denoiser.length), y.dtype)
        state = _State(compute_center(estimate, levels[0]) + scale_by_std(position, levels[0], 1), momentum, estimate)
        inputs = jnp.arange(schedule.steps), jax.random.split(loop_key, schedule.steps)
        return jax.lax.scan(run_step, state, inputs)[0].noisy

    def denoiser_calls(self, denoiser: Denoiser | None, schedule: Schedule) -> int:
        """Return `schedule.steps`."""
        return schedule.steps


def _plan_levels(
    likelihood: LinearGaussian, first_level: Scalar, schedule: Schedule
) -> tuple[Float[Array, " levels"], Int[Array, ""]]:
    """Return the noise level of each step and then 0, and the number of steps that belong to the chain."""
    stds, step_count = likelihood.direction_stds, schedule.steps
    exact_level = jnp.clip(stds.min(initial=jnp.inf), schedule.sigma_min, schedule.sigma_max)
    first_level = jnp.clip(first_level, exact_level, schedule.sigma_max)
    needs_chain = (stds > 1.0001 * exact_level).any() | (len(stds) < likelihood.svd.operator.length)
    chain_step_count = jnp.where(needs_chain, min(round(_CHAIN_FRACTION * step_count), step_count - 2), 0)
    indices, count = jnp.arange(step_count, dtype=stds.dtype), chain_step_count.astype(stds.dtype)
    annealed = (first_level / exact_level) ** jnp.maximum(1 - indices / jnp.maximum(_ANNEALED_FRACTION * count, 1), 0)
    diffused = (schedule.sigma_min / exact_level) ** ((indices - count) / (step_count - 1 - count))
    return jnp.pad(exact_level * jnp.where(indices < count, annealed, diffused), (0, 1)), chain_step_count
