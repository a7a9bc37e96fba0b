"""The bundled scores of leaderboard-2, and the tables that are derived from them."""

import numpy as np
import pytest

from experiments.files import RESULTS_DIRECTORY
from experiments.leaderboard import scores, tables
from experiments.leaderboard.correlations import estimate_rank_correlation
from experiments.leaderboard.entries import PARTS, TEST_SET, Part, iterate_jobs
from experiments.leaderboard.ratios import estimate_ratio
from levyjax.pipeline.datasets import bundled
from levyjax.pipeline.report.formats import format_markdown


@pytest.fixture(scope="module")
def results():
    return scores.load_results()


def test_summary_page_matches_the_bundled_scores(results):
    page = (RESULTS_DIRECTORY / "leaderboard-summary.md").read_text("utf-8")
    assert format_markdown(tables.build_summary_table(results)) in page
    assert sum(file.stat().st_size for file in (bundled.DATA / TEST_SET).iterdir()) <= 25e6


def test_every_entry_is_within_its_budget_and_has_the_same_sizes(results):
    for name, part in results.items():
        jobs = [record.job for rows in part for records in rows.values() for record in records]
        assert all(job.denoiser_calls <= job.budget == PARTS[name].budget for job in jobs)
        assert {(job.num_signals, job.draw_count) for job in jobs} == {(30 if name == "photo" else 100, 5)}


def test_iterate_jobs_adds_the_defaults_and_skips_unsupported_likelihoods():
    jobs = iterate_jobs(Part(100, PARTS["nonlinear"].cells[:1], ("ddrm", "cdps")))
    assert [(job.names.algorithm, job.tuning is not None) for job in jobs] == [("cdps", True), ("cdps", False)]


def test_rank_correlation_interval_separates_equal_from_opposite_rankings():
    generator = np.random.default_rng(0)
    first, second = np.arange(18.0)[:, None] + 0.1 * generator.normal(size=(2, 18, 30))
    assert estimate_rank_correlation(first, second, is_paired=False) == pytest.approx((1, 1, 1))
    assert estimate_rank_correlation(first, -second, is_paired=True) == pytest.approx((-1, -1, -1))


def test_ratio_uses_the_best_other_sampler_and_pairs_the_signals():
    own = np.random.default_rng(0).exponential(size=100)
    assert estimate_ratio(own, np.array([8 * own, 4 * own])) == pytest.approx((0.25, 0.25, 0.25))


def test_ratio_is_nan_if_another_sampler_may_have_no_excess():
    assert np.isnan(estimate_ratio(np.ones(100), np.resize([1.0, -0.99], (1, 100)))).all()
