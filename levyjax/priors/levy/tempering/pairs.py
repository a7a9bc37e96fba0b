"""Group adjacent sites into pairs, and sample which of a pair's two proposals to accept."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from levyjax._validation import Scalar

# Whether each of a pair's four outcomes accepts its first and its second proposal.
OUTCOMES = np.array([[False, False], [True, False], [False, True], [True, True]])


def group_pairs(sites: PyTree, parity: Int[Array, ""]) -> PyTree:
    """Reshape each leaf from (n, ...) to (n // 2 + 1, 2, ...), with `parity` zeros in front and zeros at the end."""

    def group_leaf(leaf: Array) -> Array:
        padded = jnp.pad(leaf, [(1, 2)] + [(0, 0)] * (leaf.ndim - 1))
        pair_count = len(leaf) // 2 + 1
        return jax.lax.dynamic_slice_in_dim(padded, 1 - parity, 2 * pair_count).reshape(pair_count, 2, *leaf.shape[1:])

    return jax.tree.map(group_leaf, sites)


def ungroup_outcomes(outcomes: Int[Array, " pairs"], parity: Int[Array, ""], site_count: int) -> Bool[Array, " n"]:
    """Return whether each of `site_count` sites accepts its proposal, given its pair's index into `OUTCOMES`."""
    accepted = jnp.stack([outcomes % 2 == 1, outcomes >= 2], axis=1)
    return jax.lax.dynamic_slice_in_dim(accepted.ravel(), parity, site_count)


def draw_outcome_scores(
    key: PRNGKeyArray, log_ratio: Float[Array, " n"], swapped: Bool[Array, " n"], parity: Int[Array, ""]
) -> Float[Array, "pairs 4"]:
    """Return each outcome's log ratio plus Gumbel noise, so that the argmax is a categorical draw."""
    log_ratios, swaps = group_pairs((log_ratio, swapped), parity)
    first, second = log_ratios.T
    single_log_weight = jnp.where(swaps[:, 0], -jnp.inf, 0)
    scores = jnp.stack(
        [jnp.zeros_like(first), first + single_log_weight, second + single_log_weight, first + second], axis=1
    )
    return scores + jax.random.gumbel(key, scores.shape, jnp.float32)


def select_outcome(scores: Float[Array, "4"], gains: Float[Array, "4"], beta: Scalar) -> Int[Array, ""]:
    """Return the argmax of `scores` plus `beta` times the log likelihood `gains`, ignoring NaN and infinity."""
    totals = scores + beta * gains
    return jnp.argmax(jnp.where(totals < jnp.inf, totals, -jnp.inf))
