"""Statistics of one signal's draws that detect dependence between them.

Each has a bound that independent draws meet whether or not they follow the posterior, so that a biased, narrow or
low-rank sampler is not reported as dependent. All need at least `MIN_DRAWS` draws.
"""

__lazy_modules__ = ["scipy.spatial.distance", "scipy.special"]

import math

import numpy as np
import scipy.special
from jaxtyping import Float
from scipy.spatial.distance import cdist

from levyjax.metrics.distances import compute_ratio
from levyjax.metrics.paired import compute_mean_ranks

MIN_DRAWS = 4
MAX_PAIRED_DRAWS = 100  # Bounds one side of each pairwise comparison, so the cost is not quadratic in the draws.
_MAX_SQUARED_T = 4.0
_DISTANCE_RESOLUTION = 1e-3  # Relative to the typical distance between two draws.


def compute_squared_t(deviations: Float[np.ndarray, "draws d"]) -> float:
    """Return the mean over sites of min(t², 4), for the t-statistic of the draws against the posterior mean.

    Independent draws average about 0.92 if unbiased, and more otherwise. Antithetic, stratified or recentred draws
    cancel each other's errors, and average less.
    """
    squared_t = compute_ratio(len(deviations) * deviations.mean(0) ** 2, deviations.var(0, ddof=1))
    return float(np.where(np.ptp(deviations, axis=0) > 0, squared_t, np.inf).clip(max=_MAX_SQUARED_T).mean())


def compute_standardized_ranks(draws: Float[np.ndarray, "draws d"]) -> Float[np.ndarray, "draws d"]:
    """Return the rank of each draw at each site, scaled to mean 0 and variance 1. Ties get their mean rank."""
    return _standardize_columns(compute_mean_ranks(draws))


def compute_serial_correlation(ranks: Float[np.ndarray, "draws d"]) -> float:
    """Return the lag-1 autocorrelation of standardized `ranks`, averaged over sites. It is 0 for exchangeable draws."""
    return float(np.mean(ranks[1:] * ranks[:-1]) + np.mean(ranks**2) / (len(ranks) - 1))


def compute_neighbour_gap(draws: Float[np.ndarray, "draws d"]) -> float:
    """Return the mean log ratio by which a draw's copies, or its mirror image, are nearer than its other neighbours.

    Copies are a cluster of at most a quarter of the draws, or of half if they are equal. A larger cluster is a mode.
    The mirror image is taken about the mean of the draws. Independent draws score at most about 1.2, in 1D.
    """
    points, draw_count = _standardize_columns(draws), len(draws)
    anchors = points[np.random.default_rng(0).permutation(draw_count)[:MAX_PAIRED_DRAWS]]
    resolution = _DISTANCE_RESOLUTION * math.sqrt(2 * points.shape[1])
    distances = np.sort(cdist(anchors, points), axis=1)[:, 1 : draw_count // 2 + 1]
    log_distances = np.log(distances + resolution)
    is_cluster_edge = (np.arange(1, distances.shape[1]) <= draw_count // 4) | (distances[:, :-1] == 0)
    copy_gaps = np.diff(log_distances).max(1, where=is_cluster_edge, initial=0)
    mirror_gaps = log_distances[:, 0] - np.log(cdist(-anchors, points).min(1) + resolution)
    return float(max(copy_gaps.mean(), mirror_gaps.mean()))


def compute_neighbour_gap_p_value(excess_gap: float, draw_count: int) -> float:
    """Return the p-value of one signal's neighbour gap, which exceeds its floor by `excess_gap`.

    For independent draws from a smooth density in D dimensions, the log ratio of the distances to the two nearest
    neighbours is exponential with mean 1/D. This takes the worst case, D = 1, and one independent ratio per two draws.
    """
    pair_count = min(draw_count, MAX_PAIRED_DRAWS) / 2
    return float(scipy.special.gammaincc(pair_count, pair_count * max(excess_gap, 0)))


def compute_pair_kurtosis(ranks: Float[np.ndarray, "draws d"]) -> float:
    """Return the kurtosis, over pairs of draws, of the cosine similarity of their whitened, standardized `ranks`.

    Independent Gaussian draws of any covariance have a rotation-invariant Gram matrix, and score at most about 3. With
    jittered copies, antithetic pairs or a Markov chain, each draw is related to only a few others, which scores more.
    """
    eigenvalues, eigenvectors = np.linalg.eigh(ranks @ ranks.T)
    eigenvalues = eigenvalues.clip(min=0)
    # The ridge keeps directions with almost no variance, which hold only noise, from being amplified.
    whitened = eigenvectors * np.sqrt(compute_ratio(eigenvalues, eigenvalues + eigenvalues.mean()))
    whitened /= np.linalg.norm(whitened, axis=1, keepdims=True).clip(min=1e-6)
    cosines = (whitened @ whitened.T)[np.triu_indices(len(ranks), 1)]
    return float(np.mean(_standardize_columns(cosines[:, None]) ** 4))


def _standardize_columns(values: Float[np.ndarray, "rows columns"]) -> Float[np.ndarray, "rows columns"]:
    """Scale each column to mean 0 and variance 1. A constant column becomes 0."""
    shifted = values - values[0]  # Exactly 0 in a constant column, whose mean may be rounded.
    scale = shifted.std(0)
    return (shifted - shifted.mean(0)) / np.where(scale > 0, scale, np.inf)
