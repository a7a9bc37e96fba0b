"""Sequential Monte Carlo over the noise levels of a schedule."""

from collections.abc import Callable
from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from levyjax.diffusion import Denoiser, Schedule, Step, scan_noise_levels
from levyjax.problem import Problem
from levyjax.samplers.base import Sampler
from levyjax.samplers.parameters import replace_fields, split_budget

_State = tuple[PyTree, Float[Array, " particles"]]  # The particles and their log weights.


class ParticleSampler(Sampler):
    """A sampler that calls the denoiser once for each particle at each level.

    Attributes:
        particles: The number of particles for one draw. None is `default_particle_count`, or is derived from a budget.
        default_particle_count: The authors' number of particles.
        particle_cost: The calls and Jacobian products for one particle at one level.
    """

    particles: int | None = eqx.field(static=True)
    default_particle_count: ClassVar[int] = 16
    particle_cost: ClassVar[int] = 1

    @property
    def particle_count(self) -> int:
        """The number of particles for one draw."""
        return self.particles or self.default_particle_count

    def apply_budget(self, budget: int) -> "ParticleSampler":
        """Return the sampler with `particles` derived from `budget`, unless it is given."""
        derived = split_budget(budget // self.particle_cost, self.particle_count)
        return replace_fields(self, particles=self.particles or derived)

    def denoiser_calls(self, denoiser: Denoiser | None, schedule: Schedule) -> int:
        """Return `schedule.steps` · `particle_count`."""
        return schedule.steps * self.particle_count

    def get_working_set_size(self, denoiser: Denoiser | None, problem: Problem) -> int:
        """Return the working-set size of all particles of one draw."""
        return self.particle_count * super().get_working_set_size(denoiser, problem)


def run_particle_filter(
    key: PRNGKeyArray,
    initial: PyTree,
    weight_particle: Callable[[PyTree, Step], tuple[Array, PyTree]],
    propagate_particle: Callable[[PyTree, Step], tuple[PyTree, Array]],
    schedule: Schedule,
) -> Float[Array, " d"]:
    """Weight, resample and propagate the particles at each level. A particle with a non-finite value gets zero weight.

    Args:
        key: A random key.
        initial: The particles at the highest level. The first leaf is their signals, of shape (particles, d).
        weight_particle: Maps a particle and a `Step` to its log-weight increment and the parameters of its proposal.
        propagate_particle: Maps those parameters, after resampling, and a `Step` to the particle at the next level and
            a second log-weight increment.
        schedule: The noise levels.

    Returns:
        The signal of one final particle, selected in proportion to its weight, or NaN if all failed at some level.
    """
    signals = jax.tree.leaves(initial)[0]
    particle_count, length = signals.shape
    step_axes = Step(key=0, sigma=None, next_sigma=None, noise=0, unit=None, level_index=None)  # type: ignore[arg-type]

    def update_particles(state: _State, step: Step) -> _State:
        particles, log_weights = state
        weight_key, resample_key, noise_key = jax.random.split(step.key, 3)
        noise = jax.random.normal(noise_key, signals.shape, signals.dtype)
        steps = step._replace(key=jax.random.split(weight_key, particle_count), noise=noise)
        increments, proposals = jax.vmap(weight_particle, (0, step_axes))(particles, steps)
        ancestors, log_weights = resample_particles(resample_key, _mask_failures(log_weights + increments, proposals))
        proposals = jax.tree.map(lambda leaf: leaf[ancestors], proposals)
        particles, increments = jax.vmap(propagate_particle, (0, step_axes))(proposals, steps)
        return particles, _mask_failures(log_weights + increments, particles)

    loop_key, selection_key = jax.random.split(key)
    particles, log_weights = scan_noise_levels(
        loop_key, update_particles, length, schedule, lambda _: (initial, jnp.zeros_like(signals[:, 0]))
    )
    selected = jax.tree.leaves(particles)[0][jax.random.categorical(selection_key, log_weights)]
    return jnp.where(jnp.isfinite(log_weights).any(), selected, jnp.nan)


def resample_particles(
    key: PRNGKeyArray, log_weights: Float[Array, " n"]
) -> tuple[Int[Array, " n"], Float[Array, " n"]]:
    """Return the ancestor indices and the new log weights.

    Resampling is systematic. It occurs only if a particle has failed or the effective sample size is below n / 2.
    That size is at least 1, so for two particles the threshold is 1.5.
    """
    count, is_valid = len(log_weights), jnp.isfinite(log_weights)
    log_weights -= jnp.where(is_valid.any(), log_weights.max(), 0)
    weights, indices = jnp.exp(log_weights), jnp.arange(count)
    threshold = 1.5 if count == 2 else count / 2
    needs_resampling = is_valid.any() & (~is_valid.all() | (weights.sum() ** 2 < threshold * jnp.sum(weights**2)))
    cumulative_weights = jnp.cumsum(weights)
    quantiles = (indices.astype(weights.dtype) + jax.random.uniform(key, (), weights.dtype)) / count
    ancestors = jnp.searchsorted(cumulative_weights, quantiles * cumulative_weights[-1], side="right")
    ancestors = jnp.minimum(ancestors, count - 1)
    # Rounding in the cumulative sum can select a particle of zero weight.
    ancestors = jnp.where(weights[ancestors] > 0, ancestors, jnp.argmax(weights))
    return jnp.where(needs_resampling, ancestors, indices), jnp.where(needs_resampling, 0, log_weights)


def _mask_failures(log_weights: Float[Array, " n"], values: PyTree) -> Float[Array, " n"]:
    """Set the log weight to −∞ for each particle whose weight or `values` are not finite."""
    is_finite = [jnp.isfinite(leaf).reshape(len(leaf), -1).all(1) for leaf in jax.tree.leaves((log_weights, values))]
    return jnp.where(jnp.stack(is_finite).all(0), log_weights, -jnp.inf)
