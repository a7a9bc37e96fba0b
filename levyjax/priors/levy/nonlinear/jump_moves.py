"""Metropolis moves that change one jump or two under the exact likelihood, at a cost of O(d + m) each."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from levyjax._arrays import matmul, tree_where
from levyjax._validation import Scalar
from levyjax.ops.scan import compute_running_sum
from levyjax.priors.levy.nonlinear.target import Target

_MAX_MOVED_JUMP_COUNT = 256
# The distance from a jump to the partner that compensates its change. At 0 there is no partner.
_SPARSE_DISTANCES, _CONTINUOUS_DISTANCES = [0, 1, 1, 1, 1, 2, 3, 8], [0, 1, 1, 2, 4, 7, 12, 20]
_SITE_BITS = 12


class _Move(NamedTuple):
    """Set jump `site` to `value`, and subtract its change from jump `partner`, unless that index is d."""

    site: Int[Array, ""]
    partner: Int[Array, ""]
    value: Scalar
    log_proposal_ratio: Scalar


def list_moved_sites(length: int) -> Int[Array, " sites"]:
    """Return the sites of the last jumps, which are changed one at a time under a mask."""
    return jnp.arange(max(length - _MAX_MOVED_JUMP_COUNT, 0), length)


def redraw_jumps(key: PRNGKeyArray, target: Target, jumps: Float[Array, " d"]) -> Float[Array, " d"]:
    """Under a mask, propose an independent value for each of the last jumps in turn, which shifts all later samples."""
    value_key, accept_key = jax.random.split(key)
    length, observed = len(jumps), target.problem.operator.observed
    sites = list_moved_sites(length)
    old, new = jumps[sites], 2 * target.scale * jax.random.cauchy(value_key, sites.shape, jumps.dtype)
    old_weights, new_weights = (
        target.compute_jump_log_probs(values, sites == 0) - _compute_log_proposal(values, 2 * target.scale)
        for values in (old, new)
    )
    thresholds = old_weights - new_weights - jax.random.exponential(accept_key, sites.shape, jumps.dtype)

    def update_jump(current: tuple, inputs: tuple) -> tuple:
        site, change, threshold = inputs
        ax = current[0] + jnp.where(observed >= site, change, 0)
        log_likelihood = target.compute_log_likelihood(ax)
        accept = threshold < log_likelihood - current[1]
        return tree_where(accept, (ax, log_likelihood), current), accept

    ax = compute_running_sum(jumps)[observed]
    accept: Array
    _, accept = jax.lax.scan(update_jump, (ax, target.compute_log_likelihood(ax)), (sites, new - old, thresholds))
    return jumps.at[length - len(sites) :].set(jnp.where(accept, new, old))


def move_jump_pairs(
    key: PRNGKeyArray, target: Target, step_responses: Float[Array, "d m"], jumps: Float[Array, " d"], power: Scalar
) -> Float[Array, " d"]:
    """Swap, redraw, create and delete jumps, with the likelihood raised to `power`.

    Row i of `step_responses` is the operator's response to a unit jump at site i.
    """
    choice_key, value_key, accept_key = jax.random.split(key, 3)
    length, has_atom = len(jumps), target.problem.prior.increment.has_atom
    count = max(length // 2, 6) if has_atom else length
    offset_draws, kind_draws, scale_draws = jax.random.uniform(choice_key, (3, count), jumps.dtype)
    choices = np.outer([1, -1], _SPARSE_DISTANCES if has_atom else _CONTINUOUS_DISTANCES).ravel()
    offsets = jnp.asarray(choices, jnp.int32)[(offset_draws * len(choices)).astype(jnp.int32)]
    scales = target.scale * (0.15 * 8**scale_draws if has_atom else 0.7 * 3**scale_draws)
    values = scales * jax.random.cauchy(value_key, (count,), jumps.dtype)
    threshold_key, site_key = jax.random.split(accept_key)
    thresholds = -jax.random.exponential(threshold_key, (count,), jumps.dtype)
    selectors = jax.random.bits(site_key, (count, length), jnp.uint32) if has_atom else jnp.arange(length)
    propose: Callable = _propose_sparse_move if has_atom else _propose_continuous_move
    responses, sites = jnp.pad(step_responses, ((0, 1), (0, 0))), jnp.arange(length)

    def apply_move(current: tuple, inputs: tuple) -> tuple:
        (jumps, ax, log_likelihood), (threshold, *draws) = current, inputs
        move, is_swap = propose(target, jumps, *draws)
        indices = jnp.stack([move.site, move.partner])
        old = jumps[jnp.minimum(indices, length - 1)]
        change = move.value - old[0]
        new = jnp.stack([move.value, jnp.where(is_swap, old[0], old[1] - change)])
        prior_changes = target.compute_jump_log_probs(new, indices == 0) - target.compute_jump_log_probs(
            old, indices == 0
        )
        ax += change * (responses[move.site] - responses[move.partner])
        new_log_likelihood = target.compute_log_likelihood(ax)
        log_ratio = power * (new_log_likelihood - log_likelihood) + jnp.where(indices < length, prior_changes, 0).sum()
        jumps = jnp.where(sites == move.site, new[0], jnp.where(sites == move.partner, new[1], jumps))
        accept = threshold < log_ratio + move.log_proposal_ratio
        return tree_where(accept, (jumps, ax, new_log_likelihood), current), None

    ax = matmul(jumps, step_responses)
    inputs = thresholds, selectors, kind_draws, offsets, values, scales
    return jax.lax.scan(apply_move, (jumps, ax, target.compute_log_likelihood(ax)), inputs)[0][0]


def find_active_jumps(target: Target, jumps: Float[Array, " d"]) -> Bool[Array, " d"]:
    """Return which jumps are not at the atom."""
    return (jumps != 0) | ((jnp.arange(len(jumps)) == 0) & (target.problem.prior.initial is not None))


def _propose_continuous_move(
    target: Target, jumps: Array, site: Array, kind: Array, offset: Array, value: Array, scale: Array
) -> tuple[_Move, Bool[Array, ""]]:
    """Swap a jump with a neighbour, or redraw it with or without a partner."""
    length = len(jumps)
    has_partner = (offset != 0) & (site + offset >= 0) & (site + offset < length)
    partner, is_swap = jnp.where(has_partner, site + offset, length), has_partner & (kind < 0.4)
    log_ratio = _compute_log_proposal(jumps[site], scale) - _compute_log_proposal(value, scale)
    return _Move(site, partner, jnp.where(is_swap, jumps[partner], value), jnp.where(is_swap, 0, log_ratio)), is_swap


def _propose_sparse_move(
    target: Target, jumps: Array, selector: Array, kind: Array, offset: Array, value: Array, scale: Array
) -> tuple[_Move, Bool[Array, ""]]:
    """Swap a random active jump with a neighbour, or create or delete one with an active partner."""
    length, sites, is_active = len(jumps), jnp.arange(len(jumps), dtype=jnp.int32), find_active_jumps(target, jumps)
    first = 0 if target.problem.prior.initial is None else 1
    is_swap, is_birth = kind < 0.4, kind >= 0.7
    is_candidate = (is_active != is_birth) & (sites >= first)
    ranks = (selector >> (_SITE_BITS + 1)).astype(jnp.int32) << _SITE_BITS | sites
    site = jnp.max(jnp.where(is_candidate, ranks, 0)) & (2**_SITE_BITS - 1)
    candidate_count = is_candidate.sum(dtype=jumps.dtype)

    # The partner is the nearest active jump from `site + offset` on. The move does not change which that is.
    distances = jnp.sign(offset) * (sites - site)
    distance = jnp.min(jnp.where(is_active & (distances >= jnp.maximum(jnp.abs(offset), 1)), distances, length))
    partner = jnp.where(distance < length, site + jnp.sign(offset) * distance, length)
    log_proposal = _compute_log_proposal(jnp.where(is_birth, value, jumps[site]), scale)
    log_ratio = jnp.log(candidate_count / (length - first - candidate_count + 1))
    resized = _Move(site, partner, jnp.where(is_birth, value, 0), log_ratio + jnp.where(is_birth, -1, 1) * log_proposal)

    neighbour = jnp.clip(site + offset, 0, length - 1)
    can_swap = (candidate_count > 0) & (offset != 0) & (site + offset >= first) & (site + offset < length)
    swapped = _Move(site, neighbour, jumps[neighbour], jnp.where(can_swap, 0, -jnp.inf).astype(jumps.dtype))
    return tree_where(is_swap, swapped, resized), is_swap


def _compute_log_proposal(value: Float[Array, "*shape"], scale: Scalar) -> Float[Array, "*shape"]:
    return jax.scipy.stats.cauchy.logpdf(value, 0, scale)
