"""At extreme sizes and parameters, `lj.posterior` is either correct or reports `converged=False`."""

import numpy as np
import pytest
from scipy import stats

import levyjax as lj
from benchmarks.references.cases import compute_relative_error
from levyjax.priors.levy.rare_events import count_sweeps_for_tails
from levyjax.priors.levy.sensitivity import estimate_sensitivity
from tests.compilation import set_optimizations
from tests.marks import mark_exhaustive, mark_exhaustive_except
from tests.mcmc.helpers import assert_moments_match, compute_matrix, run_posterior
from tests.user_law import Contaminated, compute_contaminated_density

OPERATORS = {"length-1": lj.Identity(1), "direct": lj.Identity(2), "dense": lj.Matrix([[1.0, 0.5], [0.5, -1.0]])}
NOISE_SCALE = 0.4


def run_levy_posterior(key, law, operator, noise_scale, y, initial=None):
    problem = lj.Problem(lj.LevyProcess(law, operator.length, initial), operator, lj.Gauss(noise_scale))
    return run_posterior(key, problem, y, max_sweeps=200_000)


def integrate_moments(density, atom, operator, y, noise=None):
    """Return the posterior mean and variance of a signal of length 1 or 2, by quadrature over its jumps."""
    grid, noise = np.linspace(-15, 15, 1501), noise or stats.norm(0, NOISE_SCALE)
    mass = (1 - atom) * density(grid) * (grid[1] - grid[0]) + atom * (np.abs(grid) < 1e-9)
    length = operator.length
    x = np.cumsum(np.stack(np.meshgrid(*[grid] * length, indexing="ij"), -1), -1).reshape(-1, length)
    weights = np.prod(np.meshgrid(*[mass] * length), 0).ravel() * noise.pdf(y - x @ compute_matrix(operator).T).prod(-1)
    mean = weights @ x / weights.sum()
    return mean, weights @ (x - mean) ** 2 / weights.sum()


def parametrize_operators(*default_names):
    return pytest.mark.parametrize("operator", mark_exhaustive_except(OPERATORS, *default_names))


@parametrize_operators("direct", "dense")
@pytest.mark.parametrize("df", [0.5, 1e4])
def test_shortest_signals_match_quadrature_at_extreme_df(key, operator, df):
    y = np.array([2, -1])[: operator.length]
    result = run_levy_posterior(key, lj.StudentT(df), operator, NOISE_SCALE, y)
    assert_moments_match(result, *integrate_moments(stats.t(df).pdf, 0, operator, y))


@parametrize_operators("length-1")
def test_shortest_signals_match_quadrature_with_empty_atom(key, operator):
    y = np.array([2, -1])[: operator.length]
    result = run_levy_posterior(key, lj.BernoulliLaplace(1.0), operator, NOISE_SCALE, y)
    assert_moments_match(result, *integrate_moments(stats.laplace.pdf, 0, operator, y))


@parametrize_operators("direct")
def test_shortest_signals_match_quadrature_with_rare_jumps(key, operator):
    y = np.array([2, -1])[: operator.length]
    result = run_levy_posterior(key, lj.BernoulliLaplace(1e-4), operator, NOISE_SCALE, y)
    mean, variance = integrate_moments(stats.laplace.pdf, 1 - 1e-4, operator, y)
    assert compute_relative_error(result.mean, mean, variance) < 5e-3
    if result.converged:
        assert_moments_match(result, mean, variance)


def test_posterior_variance_includes_jumps_too_rare_to_sample(key):
    y, operator = np.array([0.1, -0.2]), OPERATORS["direct"]
    result = run_levy_posterior(key, lj.BernoulliLaplace(1e-9), operator, NOISE_SCALE, y)
    assert_moments_match(result, *integrate_moments(stats.laplace.pdf, 1 - 1e-9, operator, y))


@pytest.mark.exhaustive
def test_untempered_posterior_is_unconverged_with_unsampled_rare_jumps(key):
    problem = lj.Problem(lj.LevyProcess(lj.BernoulliLaplace(1e-9), 513), lj.Identity(513), lj.Gauss(NOISE_SCALE))
    assert not lj.posterior(key, problem, np.zeros(513), max_sweeps=2000).converged


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "operator",
    [pytest.param(lj.Mask([], 4), id="mask"), pytest.param(lj.Matrix(np.zeros((2, 4))), id="matrix")],
)
def test_posterior_equals_prior_without_measurements(key, operator):
    result = run_levy_posterior(key, lj.Laplace(1.0, loc=0.5), operator, 1.0, np.zeros(operator.rows))
    assert_moments_match(result, 0.5 * np.arange(1, 5), 2.0 * np.arange(1, 5))


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "operator",
    [pytest.param(lj.Mask([], 2), id="mask"), pytest.param(lj.Matrix(np.zeros((1, 2))), id="matrix")],
)
@set_optimizations(True)
def test_posterior_without_measurements_covers_each_component_of_initial_law(key, operator):
    initial = lj.GaussianMixture([0.8, 0.2], [0, 10], [0.1, 0.1])
    result = run_levy_posterior(key, lj.Laplace(), operator, 1.0, np.zeros(operator.rows), initial)
    assert_moments_match(result, np.array([2.0, 2.0]), np.array([16.01, 18.01]))


@pytest.mark.parametrize(
    ("df", "observed", "has_variance"),
    [(1, [0, 1, 2], 0), (2, [0, 1, 2], 0), (5, [0, 1, 2], 1), (0.5, [0, 1, 3], 0), (1, [0, 1, 3], 1)],
)
@pytest.mark.exhaustive
def test_posterior_converges_only_if_variance_is_finite(key, df, observed, has_variance):
    law, operator = lj.StudentT(df), lj.Mask(observed, 4)
    assert run_levy_posterior(key, law, operator, NOISE_SCALE, [0.5, 1.0, 2.0]).converged == has_variance
    # The result must follow from the problem alone, so that no run can pass by chance.
    problem = lj.Problem(lj.LevyProcess(law, 4), operator, lj.Gauss(NOISE_SCALE))
    assert np.isfinite(count_sweeps_for_tails(problem, estimate_sensitivity(problem))) == has_variance


@pytest.mark.parametrize("name", ["direct", "dense"])
def test_posterior_is_correct_or_unconverged_at_extreme_noise(key, name):
    y, operator, law = np.array([0.02, -0.01]), OPERATORS[name], lj.StudentT(5)
    inverse = np.linalg.inv(compute_matrix(operator))
    assert_moments_match(run_levy_posterior(key, law, operator, 1e-6, y), inverse @ y, 1e-12 * (inverse**2).sum(1))
    assert_moments_match(run_levy_posterior(key, law, operator, 1e6, y), np.zeros(2), np.array([1, 2]) * 5 / 3)
    # Most of this variance comes from jumps that are too rare to sample.
    assert not run_levy_posterior(key, lj.StudentT(2), operator, 1e6, y).converged
    # Float32 cannot distinguish 100 from 100 + 1e-6.
    assert not run_levy_posterior(key, law, operator, 1e-6, y + 100).converged


@pytest.mark.parametrize("name", ["direct", *mark_exhaustive("dense")])
def test_posterior_is_equivariant_under_large_offset(key, name):
    def run_at_offset(offset):
        y = compute_matrix(OPERATORS[name]) @ (offset + np.array([2, -1]))
        return run_levy_posterior(key, lj.Laplace(4.0), OPERATORS[name], 8.0, y, initial=lj.Gauss(10.0, loc=offset))

    expected = run_at_offset(0)
    assert_moments_match(run_at_offset(1e6), expected.mean.astype(float) + 1e6, expected.variance)


@pytest.mark.exhaustive
@set_optimizations(True)
def test_posterior_variance_includes_rare_unobserved_jumps(key):
    p, length, observed_count = 2e-4, 12, 4
    prior = lj.LevyProcess(lj.BernoulliLaplace(p), length)
    problem = lj.Problem(prior, lj.Mask(range(observed_count), length), lj.Gauss(0.02))
    result = run_posterior(key, problem, np.ones((8, observed_count)), tolerance=2e-3, max_sweeps=10**6)
    assert result.converged.all()
    # The tolerance is four times the standard error at which a run stops.
    expected = 0.02**2 / observed_count + (length - observed_count) * 2 * p
    np.testing.assert_allclose(result.variance[:, -1], expected, rtol=0.36)


@pytest.mark.exhaustive
@set_optimizations(True)
def test_posterior_matches_quadrature_if_outlier_may_be_jump(key):
    y, operator = np.tile([0.0, 12.0], (8, 1)), OPERATORS["direct"]
    problem = lj.Problem(lj.LevyProcess(lj.StudentT(3), 2), operator, lj.StudentT(3, 0.35))
    expected = integrate_moments(stats.t(3).pdf, 0, operator, y[0], noise=stats.t(3, 0, 0.35))
    assert_moments_match(run_posterior(key, problem, y, max_sweeps=2 * 10**6), *expected)


@pytest.mark.parametrize(
    "operator", [lj.Identity(2), *mark_exhaustive(lj.Matrix([[1, 0.5], [0, 1]]))], ids=["direct", "dense"]
)
def test_posterior_of_user_law_matches_quadrature(key, operator):
    probability, scale, y, tolerance = 0.2, 0.3, np.array([0.5, 3.0]), 1e-3
    problem = lj.Problem(lj.LevyProcess(Contaminated(probability, scale), 2), operator, lj.Gauss(1.0))
    result = run_posterior(key, problem, y, tolerance=tolerance)
    mean, variance = integrate_moments(
        lambda jump: compute_contaminated_density(jump, probability, scale), 0, operator, y, noise=stats.norm()
    )
    assert result.converged
    # The tolerance is the expected squared error, so these bounds are five standard errors.
    assert compute_relative_error(result.mean, mean, variance) < 5**2 * tolerance
    assert result.variance.mean() == pytest.approx(variance.mean(), rel=5 * np.sqrt(4 * tolerance))
