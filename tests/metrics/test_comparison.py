"""`compare_distributions` against closed forms, and its handling of priors and invalid samples."""

import numpy as np
import pytest
import scipy.stats

import levyjax as lj
from benchmarks.references.injected_faults import build_gaussian_truths, split_comparison
from levyjax.metrics import Comparison, Truth, compare_distributions, distances, verdict
from tests.metrics import bulk_comparison
from tests.metrics.image_prior import IndependentImagePrior, build_denoising_truth

SIGNAL_COUNT, LENGTH, DRAW_COUNT = 300, 6, 19
pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(scope="module")
def exact_case():
    truth, source = build_gaussian_truths(np.random.default_rng(0), SIGNAL_COUNT, LENGTH, draws=60)
    return truth, source.samples[:, :DRAW_COUNT]


@pytest.fixture(scope="module")
def exact_comparison(exact_case):
    return bulk_comparison.compare_distributions(*exact_case)


@pytest.fixture
def small_case(exact_case):
    truth, samples = exact_case
    return Truth(*(array[:8] for array in truth)), samples[:8].copy()


def assert_comparisons_close(first, second, **tolerances):
    for name, a, b in zip(Comparison._fields, first, second, strict=True):
        np.testing.assert_allclose(a, b, err_msg=name, **tolerances)


def test_metrics_of_exact_samples_match_their_floors(exact_comparison):
    summary = exact_comparison.summary()
    assert len(summary) == 33
    for name in (name.removesuffix("_floor") for name in summary if name.endswith("_floor")):
        assert abs(summary[name] - summary[f"{name}_floor"]) < 4 * 2**0.5 * summary[f"{name}_se"], name
    assert abs(summary["squared_bias"]) < 4 * summary["squared_bias_se"]
    assert abs(summary["variance_ratio"] - 1) < 4 * summary["variance_ratio_se"]
    for curve in (exact_comparison.rank_histogram(), exact_comparison.tarp_curve()):
        for values in (curve.value, curve.floor):
            assert (np.abs(values - curve.ideal) <= 4 * curve.standard_error + 1e-12).all()


def test_metrics_of_biased_underdispersed_samples_match_closed_forms(exact_case, exact_comparison):
    truth, samples = exact_case
    mean, shift = truth.mean[:, None], 0.5 * np.sqrt(truth.variance[:, None])
    comparison = bulk_comparison.compare_distributions(truth, mean + shift + 0.6 * (samples - mean))
    summary, histogram = comparison.summary(), comparison.rank_histogram()
    assert abs(summary["squared_bias"] - 0.25) < 4 * summary["squared_bias_se"]
    assert abs(summary["variance_ratio"] - 0.36) < 4 * summary["variance_ratio_se"]
    fraction_below = scipy.stats.norm.cdf((scipy.stats.norm.ppf((np.arange(2000) + 0.5) / 2000) - 0.5) / 0.6)
    expected = (
        scipy.stats.binom.pmf(np.arange(DRAW_COUNT + 1)[:, None], DRAW_COUNT, fraction_below)
        .mean(1)
        .reshape(10, 2)
        .sum(1)
    )
    assert (np.abs(histogram.value - expected) < 4 * histogram.standard_error).all()
    assert summary["rank_error"] == pytest.approx(np.abs(histogram.value - 0.1).sum() / 2)
    np.testing.assert_array_equal(comparison.energy_floor, exact_comparison.energy_floor)


def test_tarp_curve_of_repeated_mean_matches_closed_form():
    # At length 1, the mean is nearer than x to a point r if x (x − 2r) > 0, with probability 1/2 + asin(5^-½)/π.
    truth, _ = build_gaussian_truths(np.random.default_rng(1), SIGNAL_COUNT, 1, draws=120)
    comparison = bulk_comparison.compare_distributions(truth, np.repeat(truth.mean[:, None], DRAW_COUNT, axis=1))
    curve = comparison.tarp_curve()
    assert (np.abs(curve.value - (0.5 - np.arcsin(5**-0.5) / np.pi)) < 4 * curve.standard_error)[1:-1].all()
    assert comparison.summary()["tarp_error"] == pytest.approx(np.abs(curve.value - curve.ideal)[1:-1].mean())


def test_jump_metrics_use_first_differences_without_prior(small_case):
    truth, samples = small_case
    of_signals = compare_distributions(truth, samples)
    of_sums = compare_distributions(truth._replace(samples=truth.samples.cumsum(-1)), samples.cumsum(-1))
    np.testing.assert_allclose(of_sums.jump_energy, of_signals.energy)
    np.testing.assert_allclose(of_sums.jump_wasserstein, of_signals.wasserstein)


def test_metrics_are_invariant_to_scale_and_to_other_signals(small_case, exact_comparison):
    (x, y, mean, variance, draws, converged), samples = small_case
    scaled = Truth(1e6 * x, y, 1e6 * mean, 1e12 * variance, 1e6 * draws, converged)
    reversed_comparison = compare_distributions(Truth(*(array[::-1] for array in scaled)), 1e6 * samples[::-1])
    assert_comparisons_close(
        [field[::-1] for field in reversed_comparison], split_comparison(exact_comparison, 8)[0], atol=1e-12
    )


def test_comparison_round_trips_through_npz(exact_comparison, tmp_path):
    np.savez(tmp_path / "comparison.npz", **exact_comparison._asdict())
    with np.load(tmp_path / "comparison.npz") as arrays:
        assert Comparison(**arrays).summary() == exact_comparison.summary()


def test_compare_distributions_excludes_non_finite_samples(small_case):
    truth, samples = small_case
    expected = compare_distributions(truth, samples[:, 2:])
    samples[:, 0, 1], samples[:, 1, 2], samples[0], samples[1, 3:] = np.nan, np.inf, np.nan, np.nan
    comparison = compare_distributions(truth, samples)
    assert_comparisons_close([field[2:] for field in comparison], [field[2:] for field in expected])
    assert np.isnan([comparison.energy[0], *comparison.ranks[0], *comparison.variance_ratio[:2]]).all()
    assert np.isfinite([comparison.energy[1], *comparison.summary().values()]).all()
    assert np.isnan(list(compare_distributions(truth, samples * np.nan).summary().values())).all()


def test_metrics_depend_on_every_draw_of_every_block():
    truth, source = build_gaussian_truths(np.random.default_rng(0), 1, LENGTH, draws=11)
    truth = truth._replace(samples=truth.samples[:, :8])  # Three blocks of four draws, one of which is read twice.
    unchanged = compare_distributions(truth, source.samples)
    assert unchanged.block_count == 3
    for index in range(11):
        samples = source.samples.copy()
        samples[0, index] += 3
        changed = compare_distributions(truth, samples)
        assert changed.energy != unchanged.energy and changed.variance_ratio > unchanged.variance_ratio


def test_interval_coverage_matches_its_closed_form(exact_case, exact_comparison):
    truth, samples = exact_case
    narrow = bulk_comparison.compare_distributions(truth, truth.mean[:, None] + 0.5 * (samples - truth.mean[:, None]))
    # Of 19 draws, the central 80% interval runs from the second to the eighteenth.
    bounds = np.sort(0.5 * np.random.default_rng(1).standard_normal((100_000, DRAW_COUNT)))[:, [1, 17]]
    for comparison, expected in [(exact_comparison, 0.8), (narrow, np.diff(scipy.stats.norm.cdf(bounds)).mean())]:
        coverage, standard_error = comparison.compute_interval_coverage()
        assert abs(coverage - expected) < 4 * standard_error


@pytest.mark.parametrize("length", [1, 3])
@pytest.mark.parametrize("magnitude", [0, 1, 1e30, 1e307])
@pytest.mark.parametrize("posterior_scale", [0, 1])
def test_metrics_are_bounded_for_degenerate_input(length, magnitude, posterior_scale):
    truth, source = build_gaussian_truths(np.random.default_rng(2), 8, length, draws=8)
    truth = truth._replace(samples=posterior_scale * truth.samples, variance=posterior_scale * truth.variance)
    comparison = compare_distributions(truth, magnitude * source.samples[:, :4], sparse=True)
    dependence_start = Comparison._fields.index("neighbour_gap_p_value")  # These are NaN if all draws are far off.
    assert all((np.abs(field) <= 10).all() for field in comparison[:dependence_start])
    assert not any((np.abs(field) > 10).any() for field in comparison[dependence_start:])
    assert all(0 <= check.p_value <= 1 for check in verdict(comparison).checks)


def test_compare_distributions_raises_on_invalid_arguments(small_case):
    truth, samples = small_case
    with pytest.raises(ValueError, match=r"samples must have shape \(8, draws, 6\)"):
        compare_distributions(truth, samples[:, 0])
    with pytest.raises(ValueError, match=r"draws in truth\.samples must be at least 4"):
        compare_distributions(truth._replace(samples=truth.samples[:, :3]), samples)
    with pytest.raises(ValueError, match="sigma_min must be finite and at least 0"):
        compare_distributions(truth, samples, sigma_min=-1)
    with pytest.raises(TypeError, match="prior must be an instance of Prior"):
        compare_distributions(truth, samples, prior=lj.Gauss())
    with pytest.raises(ValueError, match=r"event_shape \(5,\), but has \(8, 6\)"):
        compare_distributions(truth, samples, prior=lj.LevyProcess(lj.Gauss(), 5))


@pytest.mark.parametrize("sparse", [False, True])
def test_levy_prior_gives_same_metrics_as_no_prior(small_case, sparse):
    actual = compare_distributions(*small_case, prior=lj.LevyProcess(lj.Gauss(), LENGTH), sparse=sparse)
    assert_comparisons_close(actual, compare_distributions(*small_case, sparse=sparse), rtol=0)


def test_jump_metrics_use_identity_features_for_image_prior():
    truth, samples = build_denoising_truth((2, 3))
    actual = compare_distributions(truth, samples, prior=IndependentImagePrior())
    np.testing.assert_array_equal(actual.jump_energy, actual.energy)
    np.testing.assert_array_equal(actual.jump_wasserstein, actual.wasserstein)
    np.testing.assert_array_equal(actual.energy, compare_distributions(*build_denoising_truth((6,))).energy)
    with pytest.raises(ValueError, match=r"shape \(8, draws, 2, 3\), but has \(8, 10, 3, 2\)"):
        compare_distributions(truth, samples.swapaxes(-1, -2))


def test_sparse_threshold_scales_with_noise_gain_of_custom_features():
    class SubsampledPrior(IndependentImagePrior):
        def compute_features(self, x):
            return 3 * x[..., :4]

    truth, samples = build_denoising_truth((2, 3))
    actual = compare_distributions(truth, samples, prior=SubsampledPrior(), sparse=True, sigma_min=0.1)
    draws, reference = (array[0].reshape(-1, 6)[:, :4] for array in (samples, truth.samples[:, 10:]))
    draws, reference = (np.sign(array) * np.maximum(np.abs(array) - 4 * 0.1, 0) for array in (draws, reference))
    expected = distances.compute_sitewise_energy_distance(draws[None], reference)
    assert actual.sitewise_jump_energy[0] == pytest.approx(expected.item())
