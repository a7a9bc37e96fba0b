"""The moments of each sample, and the scores of the blocks, from the log-domain messages."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from levyjax.priors.levy.lattice.fallback.grid import BLOCK_SIZE
from levyjax.priors.levy.lattice.fallback.log_weights import LOG_ZERO
from levyjax.priors.levy.lattice.fallback.messages import Index, Message, Messages, Sites, split_fields
from levyjax.priors.levy.lattice.reductions import reduce_arrays


class Marginals(NamedTuple):
    """Lengths are in cells, and `mean` is relative to the anchors.

    Attributes:
        mean: The posterior mean.
        variance: The posterior variance.
        product: The covariance with the statistic, if there is one.
        log_totals: The log of each sample's sum of weights, relative to its largest weight.
        scores: For each block, the score of its first node, the maximum over its lower and over its upper half, and the
            score of its last node. A node's score is the log of its probability plus its fraction of the variance.
    """

    mean: Float[Array, " d"]
    variance: Float[Array, " d"]
    product: Float[Array, " d"] | None
    log_totals: Float[Array, " d"]
    scores: Float[Array, "4 d capacity"]


def compute_marginals(sites: Sites, messages: Messages) -> Marginals:
    """Return the marginals that `messages` give."""
    zeros, centers = jnp.zeros_like(sites.centers), sites.centers[:, None, None]

    def read_joint(start: Index) -> tuple[Array, Message]:
        def add_messages(terms: Array, tiles: Array) -> Array:
            forward, backward = tiles
            is_active = local.logs > 1.5 * LOG_ZERO
            return jnp.where(is_active, forward + (terms + backward), terms)

        nodes, local = sites.evaluate_tile(start)
        return nodes, jax.tree.map(add_messages, local, split_fields(sites.get_tile(messages, start)))

    def update_maxima(start: Index, maxima: Array) -> Array:
        return jnp.maximum(maxima, read_joint(start)[1].logs.max((1, 2)))

    maxima = sites.fold_tiles(update_maxima, zeros - jnp.inf)[:, None, None]

    def add_sums(start: Index, totals: list[Array]) -> list[Array]:
        nodes, (logs, statistics) = read_joint(start)
        weights, offsets = jnp.exp(logs - maxima), nodes - centers
        factors: list = [1, offsets, offsets**2, *([] if statistics is None else [statistics, statistics * offsets])]
        sums = reduce_arrays(1, [(weights * factor).reshape(len(zeros), -1) for factor in factors])
        return list(map(jnp.add, totals, sums))

    total, *sums = sites.fold_tiles(add_sums, [zeros] * (3 if sites.slopes is None else 5))
    offset, square, *statistic = (value / total for value in sums)
    mean, variance, log_totals = sites.centers + offset, jnp.maximum(square - offset**2, 0), jnp.log(total)
    precision = 1 / jnp.maximum(variance.mean(), 1e-12)

    def write_scores(start: Index, summaries: Array) -> Array:
        nodes, (logs, _) = read_joint(start)
        scores = logs - maxima - log_totals[:, None, None] + jnp.log1p((nodes - mean[:, None, None]) ** 2 * precision)
        # Each half includes the adjacent node, which may be an isolated maximum.
        ranges = np.array([[0, 0], [0, BLOCK_SIZE // 2], [BLOCK_SIZE // 2 - 1, BLOCK_SIZE - 1], [BLOCK_SIZE - 1] * 2])
        masks = (ranges[:, :1] <= np.arange(BLOCK_SIZE)) & (np.arange(BLOCK_SIZE) <= ranges[:, 1:])
        values = jnp.where(masks[:, None, None], jax.lax.optimization_barrier(scores)[None], -jnp.inf).max(3)
        return jax.lax.dynamic_update_slice_in_dim(summaries, values, start, 2, allow_negative_indices=False)

    scores = sites.fold_tiles(write_scores, jnp.full((4, *sites.blocks.shape), LOG_ZERO, zeros.dtype))
    return Marginals(mean, variance, statistic[1] - offset * statistic[0] if statistic else None, log_totals, scores)
