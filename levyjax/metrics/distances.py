"""Distances from each of g groups of k draws to m reference draws, for one signal."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

_LARGE_JUMP_QUANTILE = 0.9


class EnergyDistances(NamedTuple):
    """Two estimates of the energy distance, which differ in the pairs that the within-sample means cover."""

    biased: Float[np.ndarray, " g"]  # All pairs.
    unbiased: Float[np.ndarray, " g"]  # Distinct pairs only. A single draw counts as a point mass.


def compute_energy_distances(
    groups: Float[np.ndarray, "g k d"], reference: Float[np.ndarray, "m d"]
) -> EnergyDistances:
    """Return 2 E‖s − r‖ − E‖s − s′‖ − E‖r − r′‖ divided by its first term, for draws s and reference draws r."""
    k, m = groups.shape[1], len(reference)
    between, within, within_reference = _sum_euclidean_distances(groups, reference)
    mean_between = between / (k * m)
    difference = mean_between - within / max(k * (k - 1), 1) - within_reference / (m * (m - 1))
    unbiased = compute_ratio(difference, mean_between).clip(-1, 1)
    return EnergyDistances(_normalize_energy(between, within, within_reference, k, m), unbiased)


def compute_sitewise_energy_distance(
    groups: Float[np.ndarray, "g k d"], reference: Float[np.ndarray, "m d"]
) -> Float[np.ndarray, " g"]:
    """Return the normalized energy distance in the 1-norm, which sums the distances between the sites' marginals."""
    pooled = np.array([_sum_pairwise_l1_distances(np.concatenate([group, reference])) for group in groups])
    within = np.array([_sum_pairwise_l1_distances(group) for group in groups])
    within_reference = _sum_pairwise_l1_distances(reference)
    between = pooled - within - within_reference
    return _normalize_energy(between, within, within_reference, groups.shape[1], len(reference))


def compute_sliced_wasserstein(
    groups: Float[np.ndarray, "g k d"], reference: Float[np.ndarray, "m d"], directions: Float[np.ndarray, "d p"]
) -> Float[np.ndarray, " g"]:
    """Return the mean 1-Wasserstein distance along unit `directions`, divided by the reference's RMS deviation."""
    k, m = groups.shape[1], len(reference)
    # Both quantile functions are constant between these levels, which are in units of 1/(k m).
    levels = np.union1d(np.arange(k) * m, np.arange(m) * k)
    quantiles, reference_quantiles = np.sort(groups @ directions, axis=1), np.sort(reference @ directions, axis=0)
    differences = np.abs(quantiles[:, levels // m] - reference_quantiles[levels // k]).mean(-1)
    return compute_ratio(differences @ np.diff(levels, append=k * m) / (k * m), np.sqrt(reference.var(0).mean()))


def compute_jump_position_error(
    groups: Float[np.ndarray, "g k d"], reference: Float[np.ndarray, "m d"]
) -> Float[np.ndarray, " g"]:
    """Return Σ (p − q)² / max(Σ (p + q), 1), for the probabilities p and q of a large jump at each site."""
    threshold = np.quantile(np.abs(reference), _LARGE_JUMP_QUANTILE)
    p, q = (np.abs(groups) > threshold).mean(1), (np.abs(reference) > threshold).mean(0)
    return ((p - q) ** 2).sum(-1) / np.maximum((p + q).sum(-1), 1)


def compute_ratio(numerator: Float[np.ndarray, " g"], denominator: np.ndarray | float) -> Float[np.ndarray, " g"]:
    """Return `numerator / denominator` with 0/0 = 0, which occurs for a posterior that is a point mass."""
    with np.errstate(all="ignore"):
        return np.where(numerator == 0, 0, numerator / denominator)


def _normalize_energy(between: np.ndarray, within: np.ndarray, within_reference: float, k: int, m: int) -> np.ndarray:
    """Return the normalized energy distance from sums of distances over unordered pairs."""
    mean_between = between / (k * m)
    return compute_ratio(mean_between - within / k**2 - within_reference / m**2, mean_between).clip(0, 1)


def _sum_euclidean_distances(
    groups: Float[np.ndarray, "g k d"], reference: Float[np.ndarray, "m d"]
) -> tuple[Float[np.ndarray, " g"], Float[np.ndarray, " g"], float]:
    """Return the sums over unordered pairs: between a group and `reference`, within a group, and within `reference`."""
    # Centring on a reference draw keeps equal draws at a distance of exactly 0 from it.
    groups, reference = groups - reference[0], reference - reference[0]
    between = np.array([_sum_distances(group, reference) for group in groups])
    within = np.array([_sum_distances(group, group) / 2 for group in groups])
    return between, within, _sum_distances(reference, reference) / 2


def _sum_distances(first: Float[np.ndarray, "k d"], second: Float[np.ndarray, "m d"]) -> float:
    """Return Σ ‖a − b‖ over all pairs, by one matrix product. A term's error is about 1e-8 of the norms of a and b."""
    squares = first @ second.T
    squares *= -2
    squares += np.einsum("kd,kd->k", first, first)[:, None]
    squares += np.einsum("md,md->m", second, second)
    if first is second:
        np.fill_diagonal(squares, 0)
    return float(np.sqrt(squares.clip(min=0, out=squares), out=squares).sum())


def _sum_pairwise_l1_distances(draws: Float[np.ndarray, "k d"]) -> float:
    """Return Σ ‖a − b‖₁ over unordered pairs. The i-th spacing of a site's sorted values is in i (k − i) terms."""
    index = np.arange(1, len(draws))
    return float(np.diff(np.sort(draws, axis=0), axis=0).sum(1) @ (index * (len(draws) - index)))
