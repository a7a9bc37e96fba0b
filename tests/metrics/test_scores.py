"""The MMSE gap and the coverages, against closed forms."""

import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special

import levyjax as lj
from benchmarks.references.gaussian_walk import compute_gaussian_posterior
from levyjax.metrics import Truth, score_samples
from levyjax.metrics.coverage import compute_log_posterior
from tests.metrics.image_prior import IndependentImagePrior, build_denoising_truth

SCALE, LENGTH, NOISE_SCALE, SIGNAL_COUNT, DRAW_COUNT = 0.5, 8, 0.4, 4000, 10
PROBLEM = lj.Problem(lj.LevyProcess(lj.Gauss(SCALE), LENGTH), lj.Mask([7, 0, 3], LENGTH), lj.Gauss(NOISE_SCALE))


@pytest.fixture(scope="module")
def truth():
    """Test signals and exact posterior draws, computed with NumPy."""
    rng, matrix = np.random.default_rng(0), np.eye(LENGTH)[[7, 0, 3]]
    x = np.cumsum(rng.normal(0, SCALE, (SIGNAL_COUNT, LENGTH)), axis=-1)
    y = x @ matrix.T + rng.normal(0, NOISE_SCALE, (SIGNAL_COUNT, 3))
    mean, covariance = compute_gaussian_posterior(SCALE, matrix, NOISE_SCALE, y)
    draws = mean[:, None] + rng.multivariate_normal(np.zeros(LENGTH), covariance, (SIGNAL_COUNT, DRAW_COUNT))
    arrays = x, y, mean, np.tile(np.diag(covariance), (SIGNAL_COUNT, 1)), draws
    return Truth(*(array.astype(np.float32) for array in arrays), np.ones(SIGNAL_COUNT, bool))


def test_score_samples_returns_ideal_values_for_exact_draws(truth):
    scores = score_samples(PROBLEM, truth, truth.samples)
    assert scores.ideal_coverage_90 == 9 / 11
    assert scores.coverage_90_se == pytest.approx(np.sqrt(9 / 11 * 2 / 11 / SIGNAL_COUNT), rel=0.1)
    assert abs(scores.coverage_90 - 9 / 11) < 4 * scores.coverage_90_se
    assert abs(scores.ball_coverage_90 - 9 / 11) < 4 * scores.ball_coverage_90_se
    assert abs(scores.mean_error - 1 / DRAW_COUNT) < 4 * scores.mean_error_se
    assert abs(scores.mmse_gap_db - scores.ideal_gap_db) < 4 * scores.mmse_gap_se
    assert scores.ideal_gap_db == pytest.approx(0.4139, abs=1e-4)


def test_coverage_of_underdispersed_draws_matches_chi_squared(truth):
    narrow = truth.mean[:, None] + 0.7 * (truth.samples - truth.mean[:, None])
    scores = score_samples(PROBLEM, truth, narrow)
    ninth_smallest = np.sort(np.random.default_rng(1).chisquare(LENGTH, (200_000, DRAW_COUNT)))[:, 8]
    expected = scipy.special.chdtr(LENGTH, 0.7**2 * ninth_smallest).mean()
    assert abs(scores.coverage_90 - expected) < 4 * scores.coverage_90_se
    assert scores.ball_coverage_90 < 9 / 11 - 4 * scores.ball_coverage_90_se


def test_mmse_gap_is_6_db_for_doubled_error(truth):
    scores = score_samples(PROBLEM, truth, np.repeat((2 * truth.mean - truth.x)[:, None], DRAW_COUNT, axis=1))
    np.testing.assert_allclose(scores.per_signal.mmse_gap_db, 20 * np.log10(2), atol=1e-3)


def test_score_samples_counts_and_excludes_non_finite_samples(truth):
    samples = truth.samples.copy()
    samples[:, 0, 2], samples[:, 1, 5], samples[0] = np.nan, np.inf, np.nan
    scores = score_samples(PROBLEM, truth._replace(converged=np.arange(SIGNAL_COUNT) >= 3), samples)
    remaining = Truth(*(array[1:] for array in truth))
    expected = score_samples(PROBLEM, remaining, remaining.samples[:, 2:])
    assert (scores.failed_samples, scores.unscored_signals, scores.unconverged_references) == (
        2 * SIGNAL_COUNT + 8,
        1,
        3,
    )
    for name in ["mmse_gap_db", "mmse_gap_se", "mean_error", "coverage_90", "ball_coverage_90"]:
        assert getattr(scores, name) == pytest.approx(getattr(expected, name))


@pytest.mark.filterwarnings("error")
def test_score_samples_returns_nan_without_finite_samples(truth):
    scores = score_samples(PROBLEM, truth, truth.samples * np.nan)
    assert np.isnan([scores.mmse_gap_db, scores.mean_error, scores.coverage_90, scores.ball_coverage_90]).all()


def test_score_samples_includes_samples_whose_density_overflows(truth):
    scores = score_samples(PROBLEM, truth, truth.samples * 1e30)
    assert scores.mmse_gap_db > 500 and scores.failed_samples == scores.unscored_signals == 0


def test_log_posterior_rounds_jumps_below_tolerance_to_the_atom():
    prior = lj.LevyProcess(lj.BernoulliLaplace(p=0.1), 3)
    problem = lj.Problem(prior, lj.Mask([0], 3), lj.Gauss(1.0))
    x = jnp.array([[[1, 1, 1], [1, 1 + 2e-5, 1], [1, 1, 1 + 1e-4]]], np.float32)
    zero_jump, below_tolerance, above_tolerance = np.asarray(
        compute_log_posterior(problem, x, jnp.asarray(np.ones((1, 1))))
    )[0]
    assert below_tolerance == zero_jump
    assert zero_jump - above_tolerance == pytest.approx(np.log(0.9 / 0.05), abs=1e-3)


def test_score_samples_raises_on_wrong_sample_shape(truth):
    with pytest.raises(ValueError, match=r"must have shape \(4000, draws, 8\), but has \(4000, 8\)"):
        score_samples(PROBLEM, truth, truth.mean)


@pytest.mark.parametrize("prior_name", ["custom", "gaussian_mixture"])
def test_density_rank_matches_closed_form_for_other_priors(prior_name):
    prior = IndependentImagePrior() if prior_name == "custom" else lj.GaussianMixturePrior([1], [[0] * 6], [np.eye(6)])
    truth, samples = build_denoising_truth(prior.event_shape)
    scores = score_samples(lj.Problem(prior, lj.Identity(6), lj.Gauss(1.0)), truth, samples)
    # The posterior is isotropic, so its density decreases with the distance from its mean.
    distances = np.linalg.norm((samples - truth.mean[:, None]).reshape(*samples.shape[:2], 6), axis=-1)
    errors = np.linalg.norm((truth.x - truth.mean).reshape(-1, 1, 6), axis=-1)
    np.testing.assert_array_equal(scores.per_signal.density_rank, (distances < errors).mean(1))
    np.testing.assert_array_equal(scores.per_signal.distance_rank, scores.per_signal.density_rank)


def test_score_samples_raises_on_truth_of_another_prior():
    truth, samples = build_denoising_truth((2, 3))
    with pytest.raises(ValueError, match=r"event_shape \(8,\), but has \(8, 2, 3\)"):
        score_samples(PROBLEM, truth, samples)
