"""Swap large jumps with a neighbour under the exact likelihood, for long signals under any operator.

A swap changes one sample. Augmented steps score it as if that sample were measured with the operator's largest gain,
and so never move a large jump across a sample that is measured weakly or not at all.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from levyjax._arrays import tree_where
from levyjax.diffusion.problem_scales import measure_law_scale
from levyjax.ops.gaussian import Draw, Normal
from levyjax.priors.levy.kernels.state import State, get_first_swappable_index
from levyjax.priors.levy.kernels.sweep import Sweep
from levyjax.priors.levy.sensitivity import probe_operator
from levyjax.problem import Problem

_MOVE_COUNT = 4
_DETECTABLE_CHANGE = 4.0  # In standard deviations of the noise. Swaps that change Ax by more are rarely proposed.


class SwapSweep(Sweep):
    """Random swaps of adjacent jumps, with their latents, for a law without an atom. Alone, it is not ergodic.

    Attributes:
        sample_precisions: A rough estimate of ‖A eᵢ‖² over the noise variance. It affects only the proposals.
    """

    sample_precisions: Float[Array, " d"]

    def __init__(self, problem: Problem, y: Float[Array, " m"]) -> None:
        self.problem, self.y = problem, y
        sample_norms = probe_operator(problem.operator)[0]
        self.sample_precisions = ((sample_norms / measure_law_scale(problem.noise)) ** 2).astype(y.dtype)

    def move_latents_and_draw_signal(self, key: PRNGKeyArray, state: State, noise: Normal) -> tuple[State, Draw]:
        def swap_pair(current: tuple, uniforms: Float[Array, "2"]) -> tuple[tuple, None]:
            state, residual, totals = current
            site = jnp.minimum(jnp.sum(totals <= uniforms[0] * totals[-1]), len(totals) - 1)
            pair, previous = site + jnp.arange(2), jnp.where(site == 0, 0, state.position[site - 1])
            first, second = state.jumps[pair]
            # Adding the smaller jump to its neighbouring sample has the least rounding error.
            sample = jnp.where(jnp.abs(second) < jnp.abs(first), previous + second, state.position[site + 1] - first)
            jumps, latents = (array.at[pair].set(array[pair[::-1]]) for array in (state.jumps, state.latents.increment))
            proposal = state._replace(
                position=state.position.at[site].set(sample),
                jumps=jumps,
                latents=state.latents._replace(increment=latents),
            )
            change = self.problem.operator(jnp.zeros_like(jumps).at[site].set(second - first))
            proposal_totals = self._accumulate_pair_weights(jumps)
            # The swapped pair keeps its weight, so the proposal ratio is that of the total weights.
            log_ratio = jnp.sum(change * (residual - change / 2) / noise.variance)
            log_ratio += jnp.log(totals[-1] / proposal_totals[-1])
            # Barker's rule, because certain acceptance would undo a swap with each second move.
            is_accepted = uniforms[1] < jax.nn.sigmoid(log_ratio)
            return tree_where(is_accepted, (proposal, residual - change, proposal_totals), current), None

        initial = state, self.compute_residual(state) - noise.mean, self._accumulate_pair_weights(state.jumps)
        state = jax.lax.scan(swap_pair, initial, jax.random.uniform(key, (_MOVE_COUNT, 2), self.y.dtype))[0][0]
        return state, Draw(state.position, state.jumps, state.position, jnp.zeros_like(state.position), jnp.array(True))

    def _accumulate_pair_weights(self, jumps: Float[Array, " d"]) -> Float[Array, " d-1"]:
        """Return the running sum of the proposal weights: each swap's squared change, unless the data detect it."""
        squared_changes = jnp.diff(jumps) ** 2
        weights = squared_changes / (1 + squared_changes * self.sample_precisions[:-1] / _DETECTABLE_CHANGE**2) ** 2
        return jnp.cumsum(weights.at[: get_first_swappable_index(self.problem.prior)].set(0))
