"""Apply the dense sweep to disjoint windows of a long signal under a convolution, with all other samples fixed.

The windows are farther apart than the kernel is long, so they are independent. The sample after a window is fixed,
which determines one jump, the pivot, from the others. Its prior therefore acts as one more measurement, of their sum.
For sparse jumps, the pivot is the last active jump, and the window ends before it.
"""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from levyjax._arrays import matmul
from levyjax.operators import Convolution, Operator
from levyjax.ops.gaussian import Draw, Normal
from levyjax.ops.scan import compute_running_sum_adjoint
from levyjax.priors.levy.kernels.dense import update_latents_and_draw
from levyjax.priors.levy.kernels.dense_solver import WhitenedLikelihood
from levyjax.priors.levy.kernels.state import Latents, State, compute_jump_gaussians, get_first_swappable_index
from levyjax.priors.levy.kernels.sweep import Sweep
from levyjax.problem import Problem

_WINDOW_SIZE, _MAX_TAP_COUNT = 64, 128


def supports_windows(operator: Operator) -> bool:
    return type(operator) is Convolution and len(operator.kernel) <= _MAX_TAP_COUNT  # A subclass may be another map.


class WindowSweep(Sweep):
    """A sweep over equally spaced windows at a random offset. Alone, it does not reach every state.

    Attributes:
        operator: The problem's operator.
        step_responses: Column i is the response to a step from site i to the end of the window. The last one is zero.
    """

    operator: Convolution
    step_responses: Float[Array, "rows sites"]

    def __init__(self, problem: Problem, y: Float[Array, " m"], window_size: int = _WINDOW_SIZE) -> None:
        assert isinstance(problem.operator, Convolution)
        self.problem, self.y, self.operator = problem, y, problem.operator
        kernel = self.operator.kernel.astype(y.dtype)
        delays = np.subtract.outer(np.arange(window_size + len(kernel) - 1), np.arange(window_size))
        responses = jnp.pad(kernel, window_size)[delays + window_size]
        self.step_responses = jnp.pad(compute_running_sum_adjoint(responses), ((0, 0), (0, 1)))

    def move_latents_and_draw_signal(self, key: PRNGKeyArray, state: State, noise: Normal) -> tuple[State, Draw]:
        offset_key, window_key = jax.random.split(key)
        length, (row_count, site_count) = len(state.position), self.step_responses.shape
        starts = self._draw_starts(offset_key)
        sites, rows = (starts[:, None] + jnp.arange(count)[None] for count in (site_count, row_count))
        rows = rows if self.operator.causal else (rows - len(self.operator.kernel) // 2) % length

        # A window that ends with the signal is followed by a pivot of infinite variance.
        jump_prior = compute_jump_gaussians(self.problem.prior, state.latents)
        weights, free_sites = jax.lax.rsqrt(noise.variance), sites[:, :-1]
        latents, draw, is_free, pivot_jump = jax.vmap(self._update_window)(
            jax.random.split(window_key, len(starts)),
            jax.tree.map(lambda values: values[free_sites], state.latents._replace(initial=None)),
            _gather(state.jumps, sites),
            Normal(_gather(jump_prior.mean, sites), _gather(jump_prior.variance, sites, np.inf)),
            _gather(weights, rows),
            _gather(weights * (self.compute_residual(state) - noise.mean), rows),
        )
        previous_samples = jnp.where(starts == 0, 0, state.position[starts - 1])
        position, jumps, latents = jax.tree.map(
            lambda old, new: old.at[jnp.where(is_free, free_sites, length)].set(new, mode="drop"),
            (state.position, state.jumps, state.latents._replace(initial=None)),
            (previous_samples[:, None] + draw.position, draw.jumps, latents),
        )
        jumps = jumps.at[starts + is_free.sum(1)].set(pivot_jump, mode="drop")
        state = state._replace(latents=latents._replace(initial=state.latents.initial))
        return state, Draw(position, jumps, position, jnp.zeros_like(position), draw.accurate.all())

    def _draw_starts(self, key: PRNGKeyArray) -> Int[Array, " windows"]:
        """Draw the first site of each window. Clipping the offset lets the windows often reach the signal's ends."""
        first_index, window_size = get_first_swappable_index(self.problem.prior), self.step_responses.shape[1] - 1
        length, stride = self.problem.prior.length - first_index, window_size + len(self.operator.kernel)
        window_count = length // stride - 1
        max_offset = length - (window_count - 1) * stride - window_size
        offset = jnp.clip(jax.random.randint(key, (), -stride // 2, max_offset + stride // 2), 0, max_offset)
        return first_index + offset + stride * jnp.arange(window_count)

    def _update_window(
        self,
        key: PRNGKeyArray,
        latents: Latents,
        jumps: Float[Array, " sites"],
        jump_prior: Normal,
        weights: Float[Array, " rows"],
        whitened_residual: Float[Array, " rows"],
    ) -> tuple[Latents, Draw, Bool[Array, " size"], Float[Array, ""]]:
        """Return the window's new latents and draw, which of its sites precede the pivot, and the pivot's new jump."""
        sites = jnp.arange(len(jumps))
        pivot = jnp.where(jump_prior.variance > 0, sites, 0).max()
        is_free = sites[:-1] < pivot
        pivot_weight = jnp.where(pivot > 0, jax.lax.rsqrt(jump_prior.variance[pivot]), 0)
        responses = weights[:, None] * (self.step_responses[:, :-1] - self.step_responses[:, pivot][:, None])
        design = jnp.where(is_free[None], jnp.pad(responses, ((0, 1), (0, 0)), constant_values=pivot_weight), 0)
        residual = jnp.append(whitened_residual, pivot_weight * (jumps - jump_prior.mean)[pivot])
        center = jnp.where(is_free, jumps[:-1], 0)
        latents, draw = update_latents_and_draw(
            key,
            eqx.tree_at(lambda prior: prior.initial, self.problem.prior, None, is_leaf=lambda x: x is None),
            latents if latents.active is None else latents._replace(active=latents.active & is_free),
            WhitenedLikelihood(design, matmul(design.T, design), center, residual),
            is_free=is_free,
        )
        return latents, draw, is_free, jumps[pivot] - jnp.sum(draw.jumps - center)


def _gather(
    values: Float[Array, " n"], indices: Int[Array, "*shape"], fill_value: float = 0.0
) -> Float[Array, "*shape"]:
    return values.at[indices].get(mode="fill", fill_value=fill_value)
