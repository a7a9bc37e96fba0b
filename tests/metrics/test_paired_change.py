"""Paired tests of the change in a score."""

import numpy as np
import pytest
import scipy.stats

from levyjax.metrics.paired import compute_mean_change, compute_paired_change


@pytest.mark.parametrize(("increases", "decreases"), [(4, 0), (9, 2), (3, 3), (0, 15)])
def test_paired_tests_of_binary_scores_match_the_binomial_test(increases, decreases):
    changes = np.repeat([1.0, -1, 0], [increases, decreases, 100 - increases - decreases])
    expected = scipy.stats.binomtest(increases, increases + decreases).pvalue  # 0.125 for the first case.
    assert compute_paired_change(np.zeros(100), changes).p_value == pytest.approx(expected)
    assert compute_mean_change(changes).p_value == pytest.approx(expected)


def test_paired_change_with_tied_ranks_matches_enumeration():
    changes = np.array([1.0, 1, -1, 2, 2, 3, -3, 3, 5, 7, 0, 0])
    expected = scipy.stats.wilcoxon(changes, method=scipy.stats.PermutationMethod(n_resamples=np.inf)).pvalue
    assert compute_paired_change(0 * changes, changes).p_value == pytest.approx(expected)


def test_paired_change_of_many_signals_matches_the_normal_approximation():
    changes = np.random.default_rng(0).normal(0.05, 1, 2000).round(1)
    assert compute_paired_change(0 * changes, changes).p_value == pytest.approx(scipy.stats.wilcoxon(changes).pvalue)


def test_paired_change_skips_unscored_signals():
    before = np.array([10.0, 20, 30, 40, 50, 60, np.nan])
    change = compute_paired_change(before, before + np.arange(1, 8))
    # Six changes of one sign: two of the 2⁶ sign patterns are as extreme.
    np.testing.assert_allclose(change, (3.5, np.sqrt(3.5 / 6), 2 / 2**6))
    assert compute_paired_change(before, before) == (0, 0, 1)
