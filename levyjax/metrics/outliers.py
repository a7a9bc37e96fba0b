"""Per-signal tests for outlying draws and for mode collapse, which means over signals would not detect."""

import math

import numpy as np
from jaxtyping import Bool, Float

# A draw is an outlier beyond this multiple of a reference draw's distance from the posterior mean. The factor allows
# for the autocorrelation of the reference draws.
RADIUS_FACTOR = 2.0
_TAIL_FRACTION = 0.1


def find_outliers(
    distances: Float[np.ndarray, " draws"], reference_distances: Float[np.ndarray, " m"], reference_rank: int = 1
) -> Bool[np.ndarray, " draws"]:
    """Return a mask of the `distances` above `RADIUS_FACTOR` times the `reference_rank`-th largest reference."""
    return distances > RADIUS_FACTOR * np.sort(reference_distances)[-reference_rank]


def compute_outlier_p_value(
    distances: Float[np.ndarray, " draws"], reference_distances: Float[np.ndarray, " m"], variance: float
) -> float:
    """Return an upper bound on the probability that exact draws have such `distances` from the posterior mean.

    It is the Bonferroni minimum of three distribution-free tests. Two exceedance tests detect several outliers, and
    Markov's inequality for the summed posterior `variance` detects a single extreme one.
    """
    mean_square = float(np.mean(distances**2))
    p_values = [variance / mean_square if mean_square > variance else 1.0]
    for rank in (1, math.ceil(_TAIL_FRACTION * len(reference_distances))):
        outlier_count = int(find_outliers(distances, reference_distances, rank).sum())
        p_values.append(_compute_exceedance_p_value(outlier_count, len(distances), len(reference_distances), rank))
    return min(1.0, len(p_values) * min(p_values))


def compute_collapse_p_value(draws: Float[np.ndarray, "draws d"], reference: Float[np.ndarray, "m d"]) -> float:
    """Return a p-value for the number of disjoint pairs of `draws` that are closer than pairs of `reference`."""
    distances, reference_distances = _compute_pair_distances(draws), _compute_pair_distances(reference)
    rank = math.ceil(_TAIL_FRACTION * len(reference_distances))
    close_count = int(np.sum(RADIUS_FACTOR * distances < np.sort(reference_distances)[rank - 1]))
    return _compute_exceedance_p_value(close_count, len(distances), len(reference_distances), rank)


def _compute_pair_distances(draws: Float[np.ndarray, "draws d"]) -> Float[np.ndarray, " pairs"]:
    first, second = np.random.default_rng(0).permutation(len(draws))[: len(draws) // 2 * 2].reshape(2, -1)
    return np.linalg.norm(draws[first] - draws[second], axis=1)


def _compute_exceedance_p_value(count: int, draw_count: int, reference_count: int, reference_rank: int) -> float:
    """Return P(at least `count` exchangeable draws exceed the `reference_rank`-th largest reference draw)."""
    if not count:
        return 1.0
    pooled_count, top_count = draw_count + reference_count, count + reference_rank - 1
    # The hypergeometric tail, as the ways to select at most `reference_rank` − 1 reference draws among the top ones.
    ways = sum(
        math.comb(reference_count, selected) * math.comb(draw_count, top_count - selected)
        for selected in range(reference_rank)
    )
    return ways / math.comb(pooled_count, top_count)
