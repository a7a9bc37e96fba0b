"""Paired tests and mean ranks over cells."""

import numpy as np
import scipy.stats

from levyjax.metrics.paired import apply_holm_correction, is_difference_significant
from levyjax.metrics.ranking import compute_mean_ranks


def test_is_difference_significant_matches_scipy_t_test():
    first, second = np.random.default_rng(0).normal(size=(2, 200, 5))
    actual = [is_difference_significant(a, b) for a, b in zip(first, second, strict=True)]
    assert actual == list(scipy.stats.ttest_rel(first, second, axis=1).pvalue < 0.05)


def test_holm_correction_matches_hand_computed_values():
    np.testing.assert_allclose(apply_holm_correction(np.array([0.04, 0.01, 0.03, 0.6])), [0.09, 0.04, 0.09, 0.6])


def test_mean_ranks_use_shared_signals_and_put_unranked_methods_last():
    losses = np.array([[0.0, 0, 9, 9], [1, 1, np.nan, np.nan], [2, 2, 10, 10], [-5, -5, -5, -5]])[:, None]
    has_result, is_ranked = np.ones((4, 1), bool), np.array([[True], [True], [True], [False]])
    np.testing.assert_allclose(compute_mean_ranks(losses, has_result, is_ranked), [[1, 2, 3, 4]] * 3)


def test_rank_interval_width_matches_variation_over_independent_runs():
    rng, has_result = np.random.default_rng(0), np.ones((6, 8), bool)
    runs = [
        compute_mean_ranks(rng.normal(0.1 * np.arange(6)[:, None, None], 1, (6, 8, 100)), has_result, has_result)
        for _ in range(200)
    ]
    mean, low, high = np.array(runs).swapaxes(0, 1)
    ratio = np.mean(high - low) / (2 * 1.96 * mean.std(0).mean())
    # A standard deviation from 200 runs has a 5% error. The bootstrap is only approximate for a discrete statistic.
    assert abs(ratio - 1) < 3 * 0.05 + 0.1
