"""The Gibbs sweep that reduces any operator to denoising, and so to several O(d) sweeps with all their moves."""

from collections.abc import Callable, Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from levyjax.interfaces import run_chain
from levyjax.laws import Gauss
from levyjax.operators import Identity
from levyjax.operators.augmentation import Augmentation
from levyjax.ops.gaussian import Draw, Normal, can_resolve_noise
from levyjax.priors.levy.kernels.dense import DenseSweep
from levyjax.priors.levy.kernels.direct import DirectSweep
from levyjax.priors.levy.kernels.state import State
from levyjax.priors.levy.kernels.sweep import Sweep
from levyjax.problem import Problem

_OVER_RELAXATION_CORRELATION = -0.9


class AugmentedSweep(Sweep):
    """A sweep that alternates between a noisy copy z of the signal, and a `DirectSweep` given z.

    Those steps are cheap, but slow in the directions where the operator is weak and the prior is wide. The
    `inner_sweeps`, which precede them, move in those directions.

    Attributes:
        augmentation: The law of z given the signal.
        inner_sweeps: Further sweeps for the same problem.
        step_count: The number of steps in one sweep.
        skip_mode_moves: Whether to omit `inner_sweeps`. None disables that option statically.
    """

    augmentation: Augmentation
    inner_sweeps: tuple[Sweep, ...]
    step_count: int = eqx.field(static=True)
    skip_mode_moves: Bool[Array, ""] | None

    def __init__(
        self, problem: Problem, y: Float[Array, " m"], inner_sweeps: Sequence[Callable] = (), step_count: int = 2
    ) -> None:
        """`inner_sweeps` are the constructors of the sweeps."""
        self.problem, self.y, self.step_count, self.skip_mode_moves = problem, y, step_count, None
        self.augmentation = Augmentation(problem.operator, y.dtype, problem.noise.gaussian)
        self.inner_sweeps = tuple(build_sweep(problem, y) for build_sweep in inner_sweeps)

    def move_latents_and_draw_signal(self, key: PRNGKeyArray, state: State, noise: Normal) -> tuple[State, Draw]:
        inner_key, step_key = jax.random.split(key)
        state, accurate = jax.lax.cond(
            False if self.skip_mode_moves is None else self.skip_mode_moves,
            lambda: (state, jnp.array(True)),
            lambda: self._run_inner_sweeps(inner_key, state, noise),
        )
        next_state, mean, variance = self._run_steps(step_key, state._replace(noise_latents=None), noise)
        power = jnp.sum((self.y - noise.mean) ** 2 / noise.variance) / max(len(self.y), 1)
        draw = Draw(next_state.position, next_state.jumps, mean, variance, accurate & can_resolve_noise(power))
        return next_state._replace(noise_latents=state.noise_latents), draw

    def _run_inner_sweeps(self, key: PRNGKeyArray, state: State, noise: Normal) -> tuple[State, Bool[Array, ""]]:
        accurate = jnp.array(True)
        for index, sweep in enumerate(self.inner_sweeps):
            state, draw = sweep.move_latents_and_draw_signal(jax.random.fold_in(key, index), state, noise)
            state, accurate = state._replace(position=draw.position, jumps=draw.jumps), accurate & draw.accurate
        return state, accurate

    def _run_steps(
        self, key: PRNGKeyArray, state: State, noise: Normal
    ) -> tuple[State, Float[Array, " d"], Float[Array, " d"]]:
        """Return the last state, and the mean and variance of the mixture of the steps' conditional laws."""
        augmentation, prior, reference = self.augmentation, self.problem.prior, state.position
        denoising = Problem(
            prior, Identity(prior.length), Gauss(jnp.sqrt(augmentation.compute_variance(noise.variance)))
        )
        direct_sweep = DirectSweep(denoising, reference)

        def run_step(step_key: PRNGKeyArray, index: Int[Array, ""], carry: tuple) -> tuple:
            state, noisy, shift, second_moment = carry
            noise_key, sweep_key = jax.random.split(step_key)
            residual = self.y - noise.mean - augmentation.operator(state.position)
            center = state.position + augmentation.compute_gradient_step(residual, noise.variance)
            correlation = jnp.where(index == 0, 0, _OVER_RELAXATION_CORRELATION).astype(center.dtype)
            innovation = jnp.sqrt(1 - correlation**2) * augmentation.draw_noise(noise_key, noise.variance)
            noisy = center + (correlation * (noisy - center) + innovation)
            state, draw = eqx.tree_at(lambda s: (s.y, s.anchor), direct_sweep, (noisy, noisy))(sweep_key, state)
            offset = draw.mean - reference
            return state, noisy, shift + offset, second_moment + offset**2 + draw.variance

        zeros = jnp.zeros_like(reference)
        state, _, shift, second_moment = run_chain(key, run_step, (state, reference, zeros, zeros), 0, self.step_count)
        shift /= self.step_count
        return state, reference + shift, jnp.maximum(second_moment / self.step_count - shift**2, 0)


class AugmentedDenseSweep(AugmentedSweep):
    """For short signals on which augmentation mixes well, so that a `DenseSweep` is needed only between modes."""

    def __init__(self, problem: Problem, y: Float[Array, " m"]) -> None:
        super().__init__(problem, y, [DenseSweep], step_count=8)

    def configure_mode_moves(self, skip_mode_moves: Bool[Array, ""]) -> Sweep:
        return eqx.tree_at(lambda sweep: sweep.skip_mode_moves, self, skip_mode_moves, is_leaf=lambda x: x is None)
