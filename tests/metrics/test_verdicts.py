"""The verdict on exact samples and on samples with an injected fault."""

import functools

import jax
import numpy as np
import pytest
import scipy.stats

import levyjax as lj
from benchmarks.references.injected_faults import (
    build_gaussian_truths,
    inject_dependence,
    inject_distribution_faults,
    inject_outliers,
    split_comparison,
)
from levyjax.evaluate import find_truth
from levyjax.metrics import Comparison, dependence, outliers, verdict, verdicts
from levyjax.metrics.verdicts import CLEAN, DEPENDENT, FAR_OFF, UNDECIDED
from tests.metrics.bulk_comparison import compare_distributions, select_signals

pytestmark = pytest.mark.usefixtures("optimized_compilation")

SIGNAL_COUNT, DRAW_COUNT = 100, 20
FAULTS = ["Spread × 0.8", "Spread × 1.25", "Shift of 0.3", "Mean repeated"]
STRICT_LEVEL = 0.001  # A significance level at which a false positive is improbable for any seed.


@pytest.fixture(scope="module")
def gaussian():
    return build_gaussian_truths(np.random.default_rng(0), SIGNAL_COUNT, 16, draws=80)


@pytest.fixture(scope="module")
def long_gaussian():
    return build_gaussian_truths(np.random.default_rng(0), 40, 64, draws=40)


@pytest.fixture(scope="module")
def sparse():
    """Two independent runs of the gold standard, with the benchmark's noise."""
    rng, length = np.random.default_rng(0), 32
    problem = lj.Problem(lj.LevyProcess(lj.BernoulliLaplace(), length), lj.Identity(length), lj.Gauss(0.095))
    shape = 2 * SIGNAL_COUNT, length
    x = np.cumsum(rng.laplace(size=shape) * (rng.random(shape) < 0.1), axis=-1)
    x, y = (jax.numpy.asarray(a, np.float32) for a in (x, x + rng.normal(0, 0.095, x.shape)))
    return tuple(find_truth(jax.random.key(seed), problem, x, y) for seed in (1, 2))


class Case:
    """A posterior with exact samples, which caches comparisons since they dominate the test time."""

    def __init__(self, runs, sparse=False):
        self.truth, self.source = (select_signals(run, slice(SIGNAL_COUNT)) for run in runs)
        self.sparse = sparse
        self.faults = inject_distribution_faults(np.random.default_rng(1), self.source, DRAW_COUNT)
        self.compare_fault = functools.cache(self._compare_fault)

    def get_samples(self, fault=None):
        return (self.faults[fault][1] if fault else self.source.samples[:, :DRAW_COUNT]).copy()

    def _compare_fault(self, fault):
        return compare_distributions(self.truth, self.get_samples(fault), sparse=self.sparse)

    def compare_samples(self, samples, base_fault=None):
        """Compute only the signals that differ from `base_fault`; `test_comparison` shows they are independent."""
        is_changed = (samples != self.get_samples(base_fault)).any((1, 2))
        changed = compare_distributions(select_signals(self.truth, is_changed), samples[is_changed], sparse=self.sparse)
        comparison = Comparison(*map(np.copy, self.compare_fault(base_fault)))
        for field, values in zip(comparison, changed, strict=True):
            field[is_changed] = values
        return comparison


@pytest.fixture(scope="module")
def gaussian_case(gaussian):
    return Case(gaussian)


@pytest.fixture(scope="module")
def sparse_case(sparse):
    return Case(sparse, sparse=True)


@pytest.fixture(params=["gaussian_case", "sparse_case"])
def case(request):
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize("fault", FAULTS)
def test_verdict_labels_injected_fault(case, fault):
    assert verdict(case.compare_fault(fault), STRICT_LEVEL).label == case.faults[fault][0]


def test_verdict_is_wrong_shape_for_moment_matched_gaussian(sparse):
    truth, source = sparse
    _, samples = inject_distribution_faults(np.random.default_rng(1), source, DRAW_COUNT)["Matched Gaussian"]
    assert verdict(compare_distributions(truth, samples, sparse=True), STRICT_LEVEL).label == "wrong shape"


def test_verdict_accepts_exact_samples_and_residual_noise_if_sparse(sparse):
    truth, source = sparse
    exact = source.samples[:, :50]
    noisy = exact + np.random.default_rng(1).normal(0, 0.01, exact.shape)
    assert verdict(compare_distributions(truth, exact, sparse=True), STRICT_LEVEL).label == CLEAN
    assert verdict(compare_distributions(truth, noisy, sparse=True), STRICT_LEVEL).label == CLEAN
    assert verdict(compare_distributions(truth, noisy), STRICT_LEVEL).label != CLEAN


def test_false_positive_rate_is_below_level_without_margins(monkeypatch):
    for name, value in {"BIAS_MARGIN": 0, "SPREAD_MARGIN": 1, "ENERGY_MARGIN": 0}.items():
        monkeypatch.setattr(verdicts, name, value)
    run_count, level = 150, 0.2
    truth, source = build_gaussian_truths(np.random.default_rng(2), 12 * run_count, 4, draws=16)
    comparison = compare_distributions(truth, source.samples[:, :5])
    false_positive_count = sum(verdict(run, level).label != CLEAN for run in split_comparison(comparison, 12))
    assert 0 < false_positive_count <= scipy.stats.binom.ppf(0.999, run_count, level)


def test_verdict_ignores_bias_within_gold_standard_tolerance(gaussian):
    truth, _ = gaussian
    offset_mean = truth.mean + np.sqrt(2 * 2e-3 * truth.variance)
    assert verdict(compare_distributions(truth, np.repeat(offset_mean[:, None], 2, axis=1))).label == "overconfident"


def test_verdict_reports_effect_sizes_of_two_faults(gaussian):
    truth, source = gaussian
    _, narrow = inject_distribution_faults(np.random.default_rng(1), source, DRAW_COUNT)["Spread × 0.8"]
    comparison = compare_distributions(truth, narrow + 0.5 * np.sqrt(truth.variance[:, None]))
    result, summary = verdict(comparison), comparison.summary()
    bias, spread = result.reasons
    assert abs(bias.effect**2 - 0.25) < 4 * summary["squared_bias_se"]
    assert abs(spread.effect**2 - 0.64) < 4 * 2**0.5 * summary["variance_ratio_se"]
    assert str(result) == f"biased, overconfident ({bias}; {spread})"


def test_verdict_reports_outlier_signal_and_another_fault(gaussian_case):
    samples = gaussian_case.get_samples("Spread × 0.8")
    samples[0] *= 1e30
    comparison = gaussian_case.compare_samples(samples, base_fault="Spread × 0.8")
    assert verdict(comparison, STRICT_LEVEL).label == "overconfident, 1 signal far off"


@pytest.mark.parametrize(("signal_count", "label"), [(1, "1 signal"), (2, "2 signals"), (8, "8 signals")])
def test_verdict_counts_outlier_signals(case, signal_count, label):
    comparison = case.compare_samples(inject_outliers(case.source, DRAW_COUNT, signal_count))
    assert verdict(comparison, STRICT_LEVEL).label == f"{label} far off"


@pytest.mark.parametrize("repeated", ["mean", "draw"])
def test_verdict_counts_signals_with_collapsed_draws(case, repeated):
    samples = case.get_samples()
    samples[:2] = case.source.mean[:2, None] if repeated == "mean" else samples[:2, :1]
    result = verdict(case.compare_samples(samples))
    assert (result.label, result.reasons[0].effect) == ("overconfident", 2)


def test_verdict_counts_signals_without_two_finite_samples(gaussian_case):
    samples = gaussian_case.get_samples()
    samples[:3] = np.nan
    assert verdict(gaussian_case.compare_samples(samples), STRICT_LEVEL).label == "3 signals failed"
    samples[0, 0] = 1e6
    assert verdict(gaussian_case.compare_samples(samples), STRICT_LEVEL).label == "1 signal far off, 3 signals failed"


def test_verdict_detects_single_outlier_draw(gaussian_case):
    samples = gaussian_case.get_samples()
    samples[3, 7] = 1e5
    assert verdict(gaussian_case.compare_samples(samples), STRICT_LEVEL).label == "1 signal far off"


def test_outlier_p_value_matches_permutation_distribution():
    reference, distances = np.arange(1.0, 31), np.array([1.0, 2, 3, 61, 62, 63])
    labels = np.random.default_rng(0).permuted(np.tile(np.arange(36) < 6, (200_000, 1)), axis=1)
    expected = labels[:, :3].all(1).mean()  # The three largest of the pooled draws are all samples.
    actual = outliers.compute_outlier_p_value(distances, reference, variance=1e4) / 3
    assert abs(actual - expected) < 4 * np.sqrt(expected / len(labels))


def test_verdict_uses_draws_beyond_first_block(gaussian):
    truth, source = gaussian
    truth, deviations = truth._replace(samples=truth.samples[:, :40]), source.samples - source.mean[:, None]
    narrow_tail = source.mean[:, None] + deviations * np.where(np.arange(80) < 60, 1, 0.5)[:, None]
    zero_tail = source.samples.copy()
    zero_tail[:, 40:] = inject_outliers(source, 80, 2)[:, 40:]
    for samples, label in [(source.samples, CLEAN), (narrow_tail, "overconfident"), (zero_tail, "2 signals far off")]:
        assert verdict(compare_distributions(truth, samples), STRICT_LEVEL).label == label


@pytest.mark.parametrize(
    "fault",
    [
        *("Antithetic", "Recentred", "Each draw twice", "Jittered copies", "Resampled particles"),
        *("Chain, 0.5", "Shuffled chain, 0.9"),
    ],
)
def test_verdict_detects_dependent_draws(long_gaussian, fault):
    truth, source = long_gaussian
    samples = inject_dependence(np.random.default_rng(1), source, DRAW_COUNT)[fault]
    assert verdict(compare_distributions(truth, samples)).label == DEPENDENT


@pytest.mark.parametrize("fault", ["Antithetic", "Each draw twice"])
def test_verdict_counts_signals_with_dependent_draws(case, fault):
    samples = case.get_samples()
    samples[:2] = inject_dependence(np.random.default_rng(1), case.source, DRAW_COUNT)[fault][:2]
    result = verdict(case.compare_samples(samples), STRICT_LEVEL)
    assert (result.label, result.reasons[0].effect) == (DEPENDENT, 2)


@pytest.mark.parametrize("kind", ["rank 1", "rank 5", "two modes", "sorted"])
def test_verdict_reports_no_dependence_for_independent_draws_from_wrong_distribution(long_gaussian, kind):
    (truth, source), rng = long_gaussian, np.random.default_rng(1)
    exact = source.samples[:, :DRAW_COUNT] - source.mean[:, None]
    weights = rng.standard_normal((len(exact), DRAW_COUNT, 5))
    deviations = {
        "rank 1": weights[..., :1] * exact[:, :1],
        "rank 5": weights @ exact[:, :5] / np.sqrt(5),
        "two modes": np.sign(weights[..., :1]) * np.sqrt(truth.variance[:, None]) + 0.1 * exact,
        "sorted": np.take_along_axis(exact, np.argsort(np.sum(exact**2, -1, keepdims=True), axis=1), axis=1),
    }[kind]
    assert not verdict(compare_distributions(truth, source.mean[:, None] + deviations)).has_fault(DEPENDENT)


def test_dependence_statistics_of_independent_draws_match_their_expectations():
    draws = np.random.default_rng(0).standard_normal((400, DRAW_COUNT, 4))
    expected_squared_t = scipy.stats.f(1, DRAW_COUNT - 1).expect(lambda value: min(value, 4))
    for compute, expected in [
        (dependence.compute_squared_t, expected_squared_t),
        (lambda signal: dependence.compute_serial_correlation(dependence.compute_standardized_ranks(signal)), 0),
    ]:
        values = np.array([compute(signal) for signal in draws])
        assert abs(values.mean() - expected) < 4 * scipy.stats.sem(values)


def test_verdict_omits_checks_with_nan_statistics(gaussian_case):
    comparison = gaussian_case.compare_fault("Spread × 0.8")
    missing = np.full(SIGNAL_COUNT, np.nan)
    full, partial = verdict(comparison), verdict(comparison._replace(far_off_p_value=missing, squared_t=missing))
    assert {check.fault for check in full.checks} - {check.fault for check in partial.checks} == {FAR_OFF, DEPENDENT}
    assert partial.reasons[0].p_value / full.reasons[0].p_value == pytest.approx(6 / 8)


def test_verdict_is_undecided_for_too_few_draws_or_signals(gaussian):
    truth, source = (select_signals(run, slice(12)) for run in gaussian)
    assert verdict(compare_distributions(truth, source.samples[:, :1])).label == UNDECIDED
    comparison = compare_distributions(truth, source.samples[:, :DRAW_COUNT] + np.sqrt(truth.variance[:, None]))
    for converged, label in [(0, UNDECIDED), (7, UNDECIDED), (8, "biased")]:
        result = verdict(comparison._replace(converged=np.arange(12) < converged))
        assert (result.label, result.num_signals) == (label, converged)
    with pytest.raises(ValueError, match="level must be between 0 and 1"):
        verdict(comparison, level=5.0)
