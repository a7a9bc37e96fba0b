"""Paired tests of two methods on the same signals, which cancel the variation between signals."""

__lazy_modules__ = ["scipy.special"]

import math
from typing import NamedTuple

import numpy as np
import scipy.special
from jaxtyping import Float

from levyjax.metrics.coverage import is_covered
from levyjax.metrics.scores import SignalScores, compute_mean_and_error

SIGNIFICANCE_LEVEL = 0.05
_MAX_EXACT_OPERATIONS = 10**8  # For the null distribution of the signed-rank sum.
_MAX_ENUMERATED_SIGNS = 20


class Change(NamedTuple):
    """The mean of paired differences, its standard error, and a two-sided p-value."""

    mean: float
    standard_error: float
    p_value: float


def compute_mean_ranks(values: Float[np.ndarray, "n ..."]) -> Float[np.ndarray, "n ..."]:
    """Return `scipy.stats.rankdata(values, axis=0)`, without the half second that importing that module takes."""
    order = np.argsort(values, axis=0)
    ordered = np.take_along_axis(values, order, axis=0)
    indices = np.arange(len(values)).reshape(-1, *[1] * (values.ndim - 1))
    starts_tie = (ordered != np.roll(ordered, 1, axis=0)) | (indices == 0)
    first = np.maximum.accumulate(np.where(starts_tie, indices, 0), axis=0)
    last = np.minimum.accumulate(np.where(np.roll(starts_tie, -1, axis=0), indices, len(values))[::-1], axis=0)[::-1]
    ranks = np.empty(values.shape)
    np.put_along_axis(ranks, order, (first + last) / 2 + 1, axis=0)
    return ranks


def compute_paired_change(before: Float[np.ndarray, " n"], after: Float[np.ndarray, " n"]) -> Change:
    """Return the mean of `after − before` where neither is NaN, with the p-value of Wilcoxon's signed-rank test."""
    change = after - before
    change = change[~np.isnan(change)]
    return Change(*compute_mean_and_error(change), _compute_signed_rank_p_value(change[change != 0]))


def _compute_signed_rank_p_value(changes: Float[np.ndarray, " n"]) -> float:
    """Return Wilcoxon's p-value for non-zero `changes`, from the exact distribution given their tied ranks.

    Where that exceeds `_MAX_EXACT_OPERATIONS`, there are hundreds of changes, and the normal approximation is used.
    """
    if not len(changes):
        return 1.0
    weights = (2 * compute_mean_ranks(np.abs(changes))).astype(np.int64)
    weights //= np.gcd.reduce(weights)
    smaller_sum = int(min(weights[changes > 0].sum(), weights[changes < 0].sum()))
    if len(weights) * smaller_sum > _MAX_EXACT_OPERATIONS:
        return math.erfc((weights.sum() - 2 * smaller_sum) / np.linalg.norm(weights) / math.sqrt(2))
    probabilities = np.zeros(smaller_sum + 1)
    probabilities[0] = 1
    for weight in weights:
        probabilities[weight:] += probabilities[:-weight]  # NumPy buffers the overlap.
        probabilities /= 2
    return min(1.0, 2 * float(probabilities.sum()))


def compute_gap_and_coverage_changes(before: SignalScores, after: SignalScores) -> dict[str, Change]:
    """Return the paired changes of the MMSE gap and of the 90% density coverage, under "gap" and "coverage"."""
    return {
        "gap": compute_paired_change(before.mmse_gap_db, after.mmse_gap_db),
        "coverage": compute_paired_change(is_covered(before.density_rank, 0.9), is_covered(after.density_rank, 0.9)),
    }


def compute_mean_change(changes: Float[np.ndarray, " n"]) -> Change:
    """Return the mean of the `changes` that are not NaN, with the p-value of a two-sided t-test.

    The t-test is invalid for a few non-zero `changes` with ties, so the exact sign-flip test is used for those.
    """
    mean, error = compute_mean_and_error(changes)
    if not mean or np.isnan(error):
        return Change(mean, error, 1.0)
    changes = changes[~np.isnan(changes)]
    nonzero = changes[changes != 0]
    if len(nonzero) <= _MAX_ENUMERATED_SIGNS and len(np.unique(np.abs(changes))) < len(changes):
        return Change(mean, error, _enumerate_sign_flips(nonzero))
    if not error:
        return Change(mean, error, 2 * 0.5 ** len(nonzero))
    return Change(mean, error, float(2 * scipy.special.stdtr(len(changes) - 1, -abs(mean) / error)))


def _enumerate_sign_flips(changes: Float[np.ndarray, " n"]) -> float:
    """Return the fraction of sign assignments to `changes` whose sum is as far from zero as the observed sum."""
    sums = np.zeros(1)
    for change in changes:
        sums = np.concatenate([sums + change, sums - change])
    return float(np.mean(np.abs(sums) >= abs(sums[0]) - 1e-12 * np.abs(changes).sum()))


def is_difference_significant(first: Float[np.ndarray, " n"], second: Float[np.ndarray, " n"]) -> bool:
    """Return whether the paired test of `compute_mean_change` rejects equal means at `SIGNIFICANCE_LEVEL`."""
    return compute_mean_change(first - second).p_value < SIGNIFICANCE_LEVEL


def apply_holm_correction(p_values: Float[np.ndarray, " tests"]) -> Float[np.ndarray, " tests"]:
    """Return Holm's adjusted p-values, which control the family-wise error rate."""
    order = np.argsort(p_values)
    adjusted = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1)[np.argsort(order)]
