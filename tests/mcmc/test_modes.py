"""`lj.posterior` on posteriors with separate modes, against sums over every mode."""

import numpy as np
import pytest
from scipy import stats

import levyjax as lj
from benchmarks.references.cases import build_case_problem, compute_relative_error, load_cases
from benchmarks.references.multimodal_problems import PROBLEM_GENERATORS
from levyjax.priors.levy import methods
from levyjax.priors.levy.tempering.ladder import BETAS, compute_level_log_weights
from tests.marks import mark_exhaustive, mark_exhaustive_except
from tests.mcmc.helpers import compute_matrix, run_posterior

pytestmark = pytest.mark.usefixtures("optimized_compilation")

MODE_CASES = {case["name"].removeprefix("modes/"): case for case in load_cases("modes")}


def assert_converges_to(key, problem, y, mean, variance):
    """The bounds are 10 times the default tolerance, and 4.5 standard errors of the variance when a run stops."""
    result = run_posterior(key, problem, np.float32(y), tolerance=2e-3)
    assert result.converged.all()
    assert result.mean.dtype == result.samples.dtype == np.float32
    assert compute_relative_error(result.mean, mean, variance).max() < 0.02
    assert np.abs(np.log(result.variance.mean(-1) / np.mean(variance))).max() < np.log(1.5)


def convert_to_square_matrix(problem, y):
    """Return an equivalent problem and `y` with a zero-padded square `Matrix`, to share compilations."""
    matrix = compute_matrix(problem.operator)
    padding = (0, problem.prior.length - len(matrix))
    operator = lj.Matrix(np.pad(matrix, (padding, (0, 0))))
    return lj.Problem(problem.prior, operator, problem.noise), np.pad(y, ((0, 0), padding))


def load_problem(name):
    """Return the problem and y of a case. The spike under a blur shares a compilation with the random problems."""
    problem, y = build_case_problem(MODE_CASES[name]), MODE_CASES[name]["y"]
    return convert_to_square_matrix(problem, y) if name == "spike-under-blur" else (problem, y)


@pytest.mark.parametrize(
    "name",
    mark_exhaustive_except({name: name for name in MODE_CASES}, "spike-under-blur", "spike-in-a-gap", "rare-outlier"),
)
def test_posterior_finds_every_mode_of_reference_case(key, name):
    assert_converges_to(key, *load_problem(name), MODE_CASES[name]["mean"], MODE_CASES[name]["variance"])


@pytest.mark.parametrize(
    "kind",
    [
        "mixture jumps, blur",
        "mixture jumps, gap",
        *mark_exhaustive("sparse jumps, blur", "sparse jumps, gap", "outliers, blur"),
    ],
)
def test_posterior_matches_enumeration_of_random_problems(key, kind):
    generator = np.random.default_rng(0)
    for _ in range(2):
        problem, y, mean, variance = PROBLEM_GENERATORS[kind](generator)
        assert_converges_to(key, problem, y[None], mean, variance)


@pytest.mark.exhaustive
@pytest.mark.parametrize("initial_df", [3.0, 1.0])
def test_posterior_splits_offset_between_first_sample_and_unmeasured_jump(key, initial_df):
    """Only their sum is measured. With `initial_df` 1, a rare mode with a large jump dominates the variance."""
    first, offset = np.linspace(-3000, 4000, 700_001), 1000.0
    weights = stats.t.pdf(first, initial_df) * stats.t.pdf(offset - first, 3)
    mean = np.average(first, weights=weights)
    variance = np.average((first - mean) ** 2, weights=weights)
    prior = lj.LevyProcess(lj.StudentT(3.0), 2, initial=lj.StudentT(initial_df))
    problem = lj.Problem(prior, lj.Mask([1], 2), lj.Gauss(0.01))
    assert_converges_to(key, problem, [[offset]], [mean, offset], [variance, 1e-4])


def test_tempered_samples_are_distinct_and_weight_modes_correctly(key):
    """The unobserved first sample is −1 or +1. The second jump is its negative, and is +1 with probability 0.8."""
    law = lj.GaussianMixture([0.2, 0.8], [-1.0, 1.0], [0.01, 0.01])
    prior = lj.LevyProcess(law, 2, initial=lj.GaussianMixture([0.5, 0.5], [-1.0, 1.0], [0.01, 0.01]))
    problem = lj.Problem(prior, lj.Mask([1], 2), lj.Gauss(0.01))
    result = run_posterior(key, problem, [0.0], tolerance=2e-3, num_samples=1000)
    assert result.converged
    assert len(np.unique(result.samples, axis=0)) == 1000
    # The stopping rule gives an effective sample size of at least half the sample count.
    assert abs(np.mean(result.samples[:, 0] < 0) - 0.8) < stats.norm.isf(1e-6) * np.sqrt(0.16 / 500)


def test_posterior_is_unconverged_without_round_trips(key, monkeypatch):
    def exclude_prior_level(visits, energy_sums):
        return np.where(BETAS == 0, -np.inf, compute_level_log_weights(visits, energy_sums))

    monkeypatch.setattr("levyjax.priors.levy.tempering.rounds.compute_level_log_weights", exclude_prior_level)
    result = lj.posterior(key, *load_problem("spike-under-blur"), max_sweeps=70_000)
    assert result.error < 2e-3
    assert not result.converged


def test_posterior_is_unconverged_beyond_max_tempered_length(key):
    length = methods.MAX_TEMPERED_MASK_LENGTH + 1
    problem = lj.Problem(lj.LevyProcess(lj.Gauss(), length), lj.Identity(length), lj.StudentT(5.0))
    result = lj.posterior(key, problem, np.zeros(length))
    assert result.error < 2e-3
    assert not result.converged


def test_level_weights_cancel_normalizing_constants():
    """With Z(β) ∝ (1 + 100 β)⁻³, the mean energy is 300 / (1 + 100 β), and the length is about √3 per e-fold of β."""
    log_weights = compute_level_log_weights(np.ones((1, 1, len(BETAS))), 300 / (1 + 100 * BETAS[None, None]))[0, 0]
    visit_rates = np.exp(log_weights) * ((1 + 100 * BETAS) / 101) ** -3
    expected = np.sqrt(3) * -np.diff(np.log1p(100 * BETAS))
    np.testing.assert_allclose(visit_rates[1:25], expected[:24], rtol=0.05)


@pytest.mark.parametrize(
    "operator",
    [
        pytest.param(lj.Mask(range(4), 12), id="mask"),
        pytest.param(lj.Matrix(np.eye(12)[:4]), id="matrix", marks=pytest.mark.exhaustive),
    ],
)
def test_samples_have_independent_tails_after_last_measurement(key, operator):
    run_count, draw_count = 48, 1000
    problem = lj.Problem(lj.LevyProcess(lj.StudentT(1.0), 12), operator, lj.Gauss(0.01))
    result = lj.posterior(key, problem, np.tile([0.3, 0.1, 0.9, 1.0], (run_count, 1)), num_samples=draw_count)
    # The sum of eight Cauchy jumps is Cauchy with scale 8.
    counts = np.sum(np.abs(np.asarray(result.samples)[..., -1] - 1) > 8 * stats.cauchy.isf(0.05), axis=1)
    assert np.sum((counts - 100) ** 2) / 90 < min(2 * run_count, stats.chi2.isf(1e-4, run_count))
