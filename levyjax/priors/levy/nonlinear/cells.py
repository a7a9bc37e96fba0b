"""The kernel for a pointwise likelihood under a mask, and a jump law with an atom.

All sites share one partition into cells, so that a zero jump stays in its cell. Forward-backward sums over the cells
give an independence proposal that has every mode, and the Metropolis rule removes its discretization error.
"""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from levyjax._arrays import compute_increments, matmul, tree_where
from levyjax._validation import Scalar
from levyjax.diffusion.problem_scales import create_fixed_key
from levyjax.interfaces import GibbsInfo
from levyjax.laws import Law
from levyjax.ops.matvec import apply_matrix, apply_transpose
from levyjax.ops.random_streams import create_stream
from levyjax.priors.levy.nonlinear import tables
from levyjax.priors.levy.nonlinear.messages import Nodes, build_cell_nodes, compute_log_transitions
from levyjax.priors.levy.nonlinear.target import (
    LOG_ZERO,
    SignalState,
    Target,
    TargetKernel,
    count_entries_below,
    may_have_many_modes,
)
from levyjax.problem import Problem

_PROPOSAL_COUNT = 4  # In one sweep, so that consecutive sweeps rarely return the same signal.
_MIN_LOG_TRANSITION = -70.0  # Relative to 1 / scale. It keeps the sums from underflowing.


class Proposal(NamedTuple):
    """A hidden Markov chain. State 0 is the value zero, before any jump, and state k + 1 is the cell of point k.

    Attributes:
        points: The points whose nearest values are the cells.
        log_likelihoods: The log likelihood of each state at each site.
        messages: The weight of each state at each site, from that site's measurement and all later ones.
        stay_probabilities: The probability of a zero jump at each site, given the previous state.
        mean: The mean of a proposed signal.
        variance: Its variance.
        is_reliable: Whether the cells resolve the posterior.
    """

    points: Float[Array, "*batch n"]
    log_likelihoods: Float[Array, "*batch d states"]
    messages: Float[Array, "*batch d states"]
    stay_probabilities: Float[Array, "*batch d states"]
    mean: Float[Array, "*batch d"]
    variance: Float[Array, "*batch d"]
    is_reliable: Bool[Array, "*batch"]


class CellState(NamedTuple):
    """Each chain has its own random cells, so that chains disagree if those miss a mode."""

    position: Float[Array, "*batch d"]
    proposal: Proposal


class CellKernel(TargetKernel):
    """An independence sampler. `proposal` serves `step`."""

    target: Target
    proposal: Proposal

    def __init__(self, target: Target) -> None:
        self.target, self.proposal = target, _build_proposal(create_fixed_key(), target)

    def step(self, key: PRNGKeyArray, state: SignalState) -> tuple[SignalState, GibbsInfo]:
        (position, _), info = self.advance_chain(create_stream(key), CellState(state.position, self.proposal))
        moments = GibbsInfo(position, jnp.zeros_like(position), info.accurate)
        return SignalState(position, compute_increments(position)), moments

    def init_chain(self, key: PRNGKeyArray, position: Float[Array, " d"]) -> CellState:
        return CellState(position, _build_proposal(key, self.target))

    def advance_chain(
        self, key: PRNGKeyArray, state: CellState, skip_mode_moves: Bool[Array, ""] | None = None
    ) -> tuple[CellState, GibbsInfo]:
        """The moments are the proposal's, corrected by the rejections. Only their average is a valid variance."""
        (position, proposal), (path_key, accept_key) = state, jax.random.split(key)
        path_keys = jax.random.split(path_key, _PROPOSAL_COUNT)
        candidates = jax.vmap(lambda key: _draw_signal(key, self.target, proposal))(path_keys)
        signals = jnp.vstack([position, candidates])
        log_weights = jax.vmap(lambda signal: _compute_log_weight(self.target, proposal, signal))(signals)

        def apply_metropolis_rule(current: tuple, inputs: tuple) -> tuple:
            candidate, uniform = inputs
            acceptance = jnp.exp(jnp.minimum(candidate[1] - current[1], 0))
            old, new = current[0] - proposal.mean, candidate[0] - proposal.mean
            corrections = (1 - acceptance) * jnp.stack([old - new, old**2 - new**2])
            return tree_where(uniform < acceptance, candidate, current), corrections

        inputs = (candidates, log_weights[1:]), jax.random.uniform(accept_key, (_PROPOSAL_COUNT,), position.dtype)
        corrections: Array
        (position, _), corrections = jax.lax.scan(apply_metropolis_rule, (position, log_weights[0]), inputs)
        shift, square_shift = corrections.mean(0)
        info = GibbsInfo(proposal.mean + shift, proposal.variance + square_shift - shift**2, proposal.is_reliable)
        return CellState(position, proposal), info


def get_cell_count(problem: Problem) -> int:
    """Return the number of states of the proposal."""
    return 384 if may_have_many_modes(problem.likelihood) else min(max(problem.prior.length // 8 * 64, 128), 384)


def _build_states(target: Target, points: Float[Array, " n"]) -> tuple[Nodes, Float[Array, " states"]]:
    """Return the centre and the width of each state."""
    edges, widths = tables.compute_cell_edges(points), jnp.pad(tables.compute_cell_widths(points), (1, 0))
    return build_cell_nodes(jnp.pad((edges[1:] + edges[:-1]) / 2, (1, 0)), widths, target.scale), widths


def _compute_jump_densities(target: Target, law: Law, sources: Nodes, destinations: Nodes) -> Float[Array, "..."]:
    is_increment = law is target.problem.prior.increment
    log_densities = compute_log_transitions(law, sources if is_increment else Nodes(sources.values), destinations)
    return jnp.exp(jnp.maximum(log_densities, _MIN_LOG_TRANSITION - jnp.log(target.scale)))


def _compute_next_densities(
    target: Target, sources: Nodes, destinations: Nodes, is_first: Array
) -> Float[Array, "..."]:
    prior = target.problem.prior
    densities = [_compute_jump_densities(target, law, sources, destinations) for law in prior.laws]
    return jnp.where(is_first, densities[-1], densities[0])


def _sum_over_paths(
    target: Target, points: Float[Array, " n"], log_likelihoods: Float[Array, "d states"]
) -> tuple[Float[Array, "d states"], Float[Array, "d states"], Float[Array, "d states"]]:
    """Return the messages, the stay probabilities and the marginal probabilities of the states."""
    prior, (nodes, widths) = target.problem.prior, _build_states(target, points)
    atom, tiny = prior.increment.atom, jnp.finfo(points.dtype).tiny
    sources, destinations = nodes.select_entries((slice(None), None)), nodes.select_entries(None)
    transitions = _compute_jump_densities(target, prior.increment, sources, destinations) * widths[None]
    likelihoods = jnp.exp(log_likelihoods - log_likelihoods.max(1, keepdims=True))

    def pass_backward(totals: Float[Array, " states"], likelihood: Float[Array, " states"]) -> tuple:
        message = totals * likelihood
        message /= message.max()
        totals = jnp.maximum(atom * message + apply_matrix(transitions, message), tiny)
        return totals / totals.max(), (message, totals)

    def pass_forward(previous: Float[Array, " states"], site: tuple) -> tuple:
        ratios = previous / site[1]
        return (site[0] * (atom * ratios + apply_transpose(transitions, ratios)),) * 2

    messages: Array
    totals: Array
    _, (messages, totals) = jax.lax.scan(pass_backward, jnp.ones_like(widths), likelihoods, reverse=True)
    first_atom = atom if prior.initial is None else 0
    first = _compute_jump_densities(target, prior.laws[-1], nodes.select_entries(0), nodes) * widths
    first = first.at[0].set(first_atom) * messages[0]
    first /= first.sum()
    rest: Array = jax.lax.scan(pass_forward, first, (messages[1:], totals[1:]))[1]
    return messages, (atom * messages / totals).at[0].set(first[0]), jnp.vstack([first, rest])


@eqx.filter_jit
def _build_proposal(key: PRNGKeyArray, target: Target) -> Proposal:
    likelihood_key, posterior_key = jax.random.split(create_stream(key))
    length = target.problem.prior.length

    def evaluate_likelihoods(values: Float[Array, " k"]) -> Float[Array, "d k"]:
        return jnp.nan_to_num(target.compute_site_log_likelihoods(jnp.tile(values, (length, 1))), nan=LOG_ZERO)

    def compute_scores(points: Float[Array, "1 n"], log_likelihoods: Float[Array, "d n"]) -> Float[Array, "d n"]:
        at_zero = evaluate_likelihoods(jnp.zeros(1, points.dtype))
        *_, probabilities = _sum_over_paths(target, points[0], jnp.hstack([at_zero, log_likelihoods]))
        return tables.convert_to_scores(tables.compute_cell_widths(points), probabilities[:, 1:])

    points = tables.tabulate_likelihoods(likelihood_key, target, 1, get_cell_count(target.problem) - 1).points
    table = tables.refine_table(posterior_key, target, points, compute_scores)
    points = table.points[0]
    (values, _), widths = _build_states(target, points)
    # In a wide cell, the centre's likelihood could be so far below that of a start that the chain never leaves it.
    at_edges = evaluate_likelihoods(tables.compute_cell_edges(points))
    bounds = jnp.pad(jnp.maximum(at_edges[:, 1:], at_edges[:, :-1]) - 1, ((0, 0), (1, 0)), constant_values=LOG_ZERO)
    log_likelihoods = jnp.maximum(evaluate_likelihoods(values), bounds)
    messages, stay_probabilities, probabilities = _sum_over_paths(target, points, log_likelihoods)
    probabilities /= probabilities.sum(1, keepdims=True)
    mean = matmul(probabilities, values)
    variance = jnp.sum(probabilities * ((values[None] - mean[:, None]) ** 2 + widths[None] ** 2 / 12), 1)
    is_reliable = tables.is_table_reliable(table)
    return Proposal(points, log_likelihoods, messages, stay_probabilities, mean, variance, is_reliable)


def _draw_signal(key: PRNGKeyArray, target: Target, proposal: Proposal) -> Float[Array, " d"]:
    """Draw from the proposal, one non-zero jump at a time."""
    nodes, widths = _build_states(target, proposal.points)
    length, sites = len(proposal.mean), jnp.arange(len(proposal.mean))
    stay_draws, cell_draws, offset_draws = jax.random.uniform(key, (3, length), widths.dtype)

    def find_next_jump(start: Array, state: Array) -> Array:
        is_jump = (sites >= start) & (stay_draws >= proposal.stay_probabilities[:, state])
        return jnp.min(jnp.where(is_jump, sites, length))

    def draw_segment(carry: tuple) -> tuple:
        site, state, signal = carry
        densities = _compute_next_densities(target, nodes.select_entries(state), nodes, site == 0)
        cumulative = jnp.cumsum(densities * widths * proposal.messages[site])
        state = count_entries_below(cumulative[:-1], cell_draws[site] * cumulative[-1]).astype(state.dtype)
        value = nodes.values[state] + (offset_draws[site] - 0.5) * widths[state]
        return find_next_jump(site + 1, state), state, jnp.where(sites >= site, value, signal)

    zero = jnp.zeros_like(sites[0])
    carry = find_next_jump(zero, zero), zero, jnp.zeros_like(proposal.mean)
    return jax.lax.while_loop(lambda carry: carry[0] < length, draw_segment, carry)[2]


def _compute_log_weight(target: Target, proposal: Proposal, signal: Float[Array, " d"]) -> Scalar:
    """Return the log of the posterior density of `signal` over its proposal density, up to a constant."""
    nodes, _ = _build_states(target, proposal.points)
    edges, jumps, sites = (
        tables.compute_cell_edges(proposal.points),
        compute_increments(signal),
        jnp.arange(len(signal)),
    )
    is_jump = (jumps != 0) | ((sites == 0) & (target.problem.prior.initial is not None))
    has_jumped = sites >= jnp.min(jnp.where(is_jump, sites, len(signal)))
    states = jnp.where(has_jumped, 1 + jnp.searchsorted(edges[1:-1], signal, method="scan_unrolled"), 0)
    sources, destinations = nodes.select_entries(jnp.pad(states[:-1], (1, 0))), nodes.select_entries(states)
    log_densities = jnp.log(_compute_next_densities(target, sources, destinations, sites == 0))
    prior_terms = jnp.where(is_jump, target.compute_jump_log_probs(jumps) - log_densities, 0)
    log_likelihoods = target.compute_site_log_likelihoods(signal[:, None])[:, 0]
    log_weight = jnp.sum(prior_terms + (log_likelihoods - proposal.log_likelihoods[sites, states]))
    return jnp.where((jnp.abs(signal).max() <= edges[-1]) & jnp.isfinite(log_weight), log_weight, LOG_ZERO)
