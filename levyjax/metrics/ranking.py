"""Mean ranks of methods over cells, where a method may lack some cells or signals."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

_BOOTSTRAP_COUNT = 1000


class Ranks(NamedTuple):
    """Each method's mean rank, and the bounds of its 95% interval. NaN for a method that shares no cell."""

    mean: Float[np.ndarray, " methods"]
    low: Float[np.ndarray, " methods"]
    high: Float[np.ndarray, " methods"]


def compute_mean_ranks(
    losses: Float[np.ndarray, "methods cells signals"],
    has_result: Bool[np.ndarray, "methods cells"],
    is_ranked: Bool[np.ndarray, "methods cells"],
) -> Ranks:
    """Rank the methods in each cell by pairwise comparisons on the signals where neither loss is NaN.

    A method whose `is_ranked` is False ranks below all others. A rank depends only on the methods in its cell, and
    ties share their mean rank. The interval comes from a Bayesian bootstrap that gives signal i the same weight in
    all cells, since the cells use common random numbers.
    """
    method_count, cell_count, signal_count = losses.shape
    weights = np.random.default_rng(0).exponential(size=(signal_count, 1 + _BOOTSTRAP_COUNT))
    weights[:, 0] = 1
    rank_sums, cell_counts = np.zeros((method_count, 1 + _BOOTSTRAP_COUNT)), np.zeros(method_count)
    for cell in range(cell_count):
        methods = np.flatnonzero(has_result[:, cell])
        if len(methods) < 2:
            continue
        cell_losses, ranked = losses[methods, cell], is_ranked[methods, cell].astype(float)
        loss_signs = np.sign(np.nan_to_num(cell_losses[:, None] - cell_losses[None], nan=0) @ weights)
        signs = np.where(np.outer(ranked, ranked)[..., None], loss_signs, (ranked[None] - ranked[:, None])[..., None])
        rank_sums[methods] += (len(methods) + 1 + signs.sum(1)) / 2
        cell_counts[methods] += 1
    ranks = rank_sums / np.where(cell_counts, cell_counts, np.nan)[:, None]
    return Ranks(ranks[:, 0], *np.quantile(ranks[:, 1:], [0.025, 0.975], axis=1))
