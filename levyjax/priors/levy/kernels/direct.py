"""The O(d) Gibbs sweep for operators that observe samples directly: the identity and masks."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from levyjax._arrays import compute_increments, tree_where
from levyjax.ops import tridiagonal
from levyjax.ops.gaussian import Draw, Normal
from levyjax.ops.scan import scan_sites
from levyjax.ops.tridiagonal import Evidence
from levyjax.priors.levy.kernels.collapsed import (
    accept_latents,
    accept_steps_and_noise,
    propose_jump_latents,
    update_collapsed_latents,
)
from levyjax.priors.levy.kernels.metropolis import draw_swap_thresholds
from levyjax.priors.levy.kernels.state import (
    Latents,
    State,
    compute_gaussians,
    compute_jump_gaussians,
    get_first_swappable_index,
)
from levyjax.priors.levy.kernels.sweep import Sweep
from levyjax.priors.levy.model import LevyModel
from levyjax.problem import Problem


class DirectSweep(Sweep):
    """A sweep that draws the signal by backward filtering and forward sampling.

    Attributes:
        row_indices: Each sample's index in `y`, or m if the sample is not observed.
        anchor: The measurement of each sample, forward-filled where there is none. The filters use offsets from it.
        use_collapsed_moves: Whether each sweep updates the latents with the signal integrated out.
    """

    row_indices: Int[Array, " d"]
    anchor: Float[Array, " d"]
    use_collapsed_moves: bool = eqx.field(static=True)

    def __init__(self, problem: Problem, y: Float[Array, " m"], enable_collapsed_moves: bool = False) -> None:
        """`enable_collapsed_moves` extends the collapsed moves to heavy-tailed laws, for mixing at high noise."""
        self.problem, self.y = problem, y
        row_count, sites = len(y), jnp.arange(problem.prior.length)
        self.row_indices = jnp.full_like(sites, row_count).at[problem.operator.observed].set(jnp.arange(row_count))
        last_observed = jax.lax.cummax(jnp.where(self.row_indices < row_count, sites, 0))
        self.anchor = self.index_by_sample(y)[last_observed]
        self.use_collapsed_moves = any(
            law.has_separate_modes or (enable_collapsed_moves and not law.log_concave) for law in problem.prior.laws
        )

    def move_latents_and_draw_signal(self, key: PRNGKeyArray, state: State, noise: Normal) -> tuple[State, Draw]:
        swap_key, outlier_key, collapsed_key, draw_key = jax.random.split(key, 4)
        prior, evidence = self.problem.prior, self.build_evidence(noise)
        if not prior.increment.gaussian and prior.length - get_first_swappable_index(prior) > 1:
            gradient = evidence.information - evidence.precision * (state.position - self.anchor)
            shift_evidence = Evidence(evidence.precision, gradient)
            state = state._replace(latents=_swap_adjacent_jumps(swap_key, prior, state, shift_evidence))
        if state.noise_latents is not None and not self.problem.noise.log_concave:
            state, evidence = self._update_outliers(outlier_key, state, evidence)
        latents = state.latents
        if self.use_collapsed_moves:
            latents, backward = update_collapsed_latents(collapsed_key, prior, latents, self.anchor, evidence)
        else:
            backward = tridiagonal.run_backward_filter(self.compute_steps(latents), evidence)
        draw = tridiagonal.draw_signal(draw_key, self.anchor, compute_jump_gaussians(prior, latents), backward)
        return state._replace(latents=latents), draw

    def compute_steps(self, latents: Latents) -> Normal:
        """Return the prior of the change between consecutive offsets from `anchor`, given `latents`."""
        return tridiagonal.compute_offset_steps(self.anchor, compute_jump_gaussians(self.problem.prior, latents))

    def build_evidence(self, noise: Normal) -> Evidence:
        """Return the likelihood of each sample's offset from `anchor`, given the law of each measurement's noise."""
        return Evidence(self.index_by_sample(1 / noise.variance), self.index_by_sample(-noise.mean / noise.variance))

    def index_by_sample(self, row_values: Float[Array, " m"]) -> Float[Array, " d"]:
        """Scatter one value per measurement to its sample. Unobserved samples get zero."""
        return jnp.append(row_values, jnp.zeros(1, row_values.dtype))[self.row_indices]

    def _update_outliers(self, key: PRNGKeyArray, state: State, evidence: Evidence) -> tuple[State, Evidence]:
        """Propose each noise latent, with probability 1/2 jointly with the jump's latent at the same site.

        The joint proposal lets an outlier and a large jump replace each other.
        """
        assert state.noise_latents is not None
        noise_key, jump_key, with_jump_key, accept_key = jax.random.split(key, 4)
        prior, law = self.problem.prior, self.problem.noise
        max_variance = 4 * jnp.max(compute_increments(self.anchor)[min(1, prior.length - 1) :] ** 2)
        proposed_noise, noise_log_ratio = law.propose_latent(noise_key, state.noise_latents, max_variance)
        proposed_evidence = self.build_evidence(compute_gaussians(law, proposed_noise))
        proposed, jump_log_ratio = propose_jump_latents(jump_key, prior, state.latents, max_variance)
        with_jump = jax.random.bernoulli(with_jump_key, shape=self.anchor.shape)
        proposed = accept_latents(with_jump, proposed, state.latents)
        log_ratio = self.index_by_sample(jnp.zeros_like(self.y) + noise_log_ratio)
        log_ratio += jnp.where(with_jump, jump_log_ratio, 0)
        steps, proposed_steps = self.compute_steps(state.latents), self.compute_steps(proposed)
        accept = accept_steps_and_noise(accept_key, (steps, evidence), (proposed_steps, proposed_evidence), log_ratio)
        noise_latents = jnp.where(accept[self.problem.operator.observed], proposed_noise, state.noise_latents)
        state = state._replace(latents=accept_latents(accept, proposed, state.latents), noise_latents=noise_latents)
        return state, tree_where(accept, proposed_evidence, evidence)


def _swap_adjacent_jumps(key: PRNGKeyArray, prior: LevyModel, state: State, shift_evidence: Evidence) -> Latents:
    """Propose to swap each jump with the next, in order, and return the permuted latents.

    A swap leaves the prior density unchanged and shifts one sample. `shift_evidence` is the likelihood of that shift.
    """

    def swap_with_next(current: tuple, site: tuple) -> tuple[tuple, tuple]:
        following, evidence, threshold = site
        shift = following[0] - current[0]
        accept = threshold < shift * (evidence.information - evidence.precision * shift / 2)
        return tree_where(accept, current, following), tree_where(accept, following[1:], current[1:])

    def index_tree(tree: tuple, index: int | slice) -> tuple:
        return jax.tree.map(lambda array: array[index], tree)

    first = get_first_swappable_index(prior)
    jumps = (state.jumps, state.latents.increment, state.latents.active)
    thresholds = draw_swap_thresholds(key, prior.length - first - 1, state.jumps.dtype)
    sites = (index_tree(jumps, slice(first + 1, None)), index_tree(shift_evidence, slice(first, -1)), thresholds)
    last, permuted = scan_sites(swap_with_next, index_tree(jumps, first), sites)
    increment, active = jax.tree.map(
        lambda old, middle, end: jnp.concatenate([old[:first], middle, end[None]]), jumps[1:], permuted, last[1:]
    )
    return state.latents._replace(increment=increment, active=active)
