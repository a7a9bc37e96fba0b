"""`lj.posterior` of a Lévy process under non-linear likelihoods, against moments that were computed without chains."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import levyjax as lj
from benchmarks.references.cases import build_case_problem, load_cases
from levyjax.evaluate import find_truth
from levyjax.likelihoods import Clipped, Magnitude, Nonlinear, Poisson, Quantized
from levyjax.mcmc.plateaus import require_plateau_visits
from levyjax.mcmc.rounds import RoundSummary
from tests.mcmc.helpers import assert_moments_match, run_posterior

pytestmark = pytest.mark.usefixtures("optimized_compilation")

EXHAUSTIVE = pytest.mark.exhaustive
NOISE = lj.Gauss(0.3)
DEFAULT_NAMES = {"pointwise/BernoulliLaplace-0.1-1.0/Magnitude", "blurred/BernoulliLaplace-0.1-1.0/Quantized"}


def sum_on_grid(grid, increment, likelihoods, initial=None):
    """Return each sample's moments by forward-backward sums. `likelihoods` has one row for each sample."""
    transitions = increment.pdf(grid[None] - grid[:, None])
    forward, backward = [(initial or increment).pdf(grid) * likelihoods[0]], [np.ones(len(grid))]
    for earlier, later in zip(likelihoods[1:], likelihoods[:0:-1], strict=True):
        forward.append(forward[-1] / forward[-1].sum() @ transitions * earlier)
        backward.append(transitions @ (later * backward[-1] / backward[-1].sum()))
    marginals = np.array(forward) * backward[::-1]
    marginals /= marginals.sum(1, keepdims=True)
    mean = marginals @ grid
    return mean, np.sum(marginals * (grid - mean[:, None]) ** 2, 1)


@pytest.mark.parametrize(
    "case",
    [
        pytest.param(case, id=case["name"], marks=() if case["name"] in DEFAULT_NAMES else EXHAUSTIVE)
        for case in load_cases("likelihoods")
    ],
)
def test_posterior_matches_reference_case(key, case):
    result = run_posterior(key, build_case_problem(case), np.float32(case["y"]))
    assert result.mean.dtype == np.float32
    assert_moments_match(result, case["mean"], case["variance"])


@EXHAUSTIVE
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_posterior_weights_distant_signs_under_cauchy_jumps(key, dtype):
    indices, y = [0, 1, 4, 5, 7], np.array([0.8, 2.0, 301.0, 303.5, 302.0])
    grid = np.concatenate([np.arange(center - 40, center + 40, 0.1) for center in (-300, 0, 300)])
    likelihoods = np.ones((8, len(grid)))
    likelihoods[indices] = stats.norm.pdf(y[:, None], np.abs(grid - 1), 0.3)
    with jax.enable_x64(dtype == "float64"):
        prior = lj.LevyProcess(lj.StudentT(1), 8)
        problem = lj.Problem(prior, lj.Mask(indices, 8), likelihood=Magnitude(lj.Gauss(0.3), 1))
        result = run_posterior(key, problem, y.astype(dtype))
    assert_moments_match(result, *sum_on_grid(grid, stats.cauchy(), likelihoods))


@EXHAUSTIVE
@pytest.mark.parametrize("is_pointwise", [True, False])
def test_posterior_finds_all_branches_of_custom_function(key, is_pointwise):
    y, grid = np.array([0.3, -0.9, 0.1, 0.8], np.float32), np.arange(-25, 25, 0.02)
    function = jnp.sin if is_pointwise else lambda ax: jnp.eye(4) @ jnp.sin(ax)
    problem = lj.Problem(lj.LevyProcess(lj.Laplace(), 4), lj.Identity(4), likelihood=Nonlinear(function, NOISE))
    expected = sum_on_grid(grid, stats.laplace(), stats.norm.pdf(y[:, None], np.sin(grid), 0.3))
    assert_moments_match(run_posterior(key, problem, y), *expected)


@EXHAUSTIVE
def test_posterior_resolves_small_noise_at_large_offset(key):
    y, grid = np.array([500.0, 500.01, 500.03, 500.02]), np.arange(499.9, 500.1, 1e-4)
    prior = lj.LevyProcess(lj.Laplace(0.01), 4, initial=lj.Gauss(10, 490))
    problem = lj.Problem(prior, lj.Identity(4), likelihood=Quantized(lj.Gauss(0.002), 0.01))
    likelihoods = np.diff(stats.norm.cdf(y[:, None, None] + [-0.005, 0.005], grid[:, None], 0.002))[..., 0]
    expected = sum_on_grid(grid, stats.laplace(0, 0.01), likelihoods, stats.norm(490, 10))
    assert_moments_match(run_posterior(key, problem, np.float32(y)), *expected)


@EXHAUSTIVE
@pytest.mark.parametrize(
    ("operator", "expected"), [(lj.Identity(3), [True, False]), (lj.Matrix(np.eye(3)), [False, False])]
)
def test_posterior_is_unconverged_if_variance_may_be_infinite(key, operator, expected):
    problem = lj.Problem(lj.LevyProcess(lj.StudentT(1), 3), operator, likelihood=Clipped(NOISE, -30, 30))
    result = run_posterior(key, problem, np.float32([[1, 30, 0], [1, 0, 30]]), tolerance=2e-3)
    assert result.converged.tolist() == expected


@EXHAUSTIVE
def test_posterior_is_unconverged_if_nodes_miss_a_narrow_component(key):
    prior = lj.LevyProcess(lj.GaussianMixture([0.9, 0.1], [0, 0], [1e-5, 1]), 3)
    problem = lj.Problem(prior, lj.Identity(3), likelihood=Poisson(5))
    assert not run_posterior(key, problem, np.float32([3, 4, 9]), tolerance=2e-3).converged


@pytest.mark.parametrize(
    ("law", "operator"),
    [
        (lj.Laplace(), lj.Convolution([0.5, 0.5], 513)),
        (lj.BernoulliLaplace(), lj.Identity(1025)),
        (lj.Laplace(), lj.Identity(8193)),
    ],
)
def test_posterior_raises_beyond_length_limit(key, law, operator):
    problem = lj.Problem(lj.LevyProcess(law, operator.length), operator, likelihood=Poisson())
    with pytest.raises(ValueError, match=f"beyond the limit of {operator.length - 1:,} for .*Poisson"):
        lj.posterior(key, problem, np.zeros(operator.rows))


@EXHAUSTIVE
def test_posterior_finds_both_narrow_signs_far_from_zero(key):
    prior = lj.LevyProcess(lj.Laplace(), 2, initial=lj.Gauss(10.3, 25))
    problem = lj.Problem(prior, lj.Identity(2), likelihood=Magnitude(lj.Gauss(0.03), 25))
    y = np.float32([11.382, 9.166])
    assert_moments_match(run_posterior(key, problem, y), np.full(2, 25), y**2)  # The posterior is symmetric about 25.


@EXHAUSTIVE
@pytest.mark.parametrize("gain", [1.0, 1000.0])
def test_posterior_is_unconverged_before_visiting_rare_saturated_region(key, gain):
    likelihood = Clipped(lj.Gauss(0.01 * gain), -gain, gain)
    problem = lj.Problem(lj.LevyProcess(lj.Laplace(), 2), lj.Matrix(gain * np.eye(2)), likelihood=likelihood)
    y = gain * np.float32([[0, 0.955], [0, 0.5]])
    assert run_posterior(key, problem, y, tolerance=2e-3, max_sweeps=20_000).converged.tolist() == [False, True]


def test_plateau_check_detects_saturation_if_function_overflows_on_other_side():
    likelihood = Nonlinear(lambda ax: jnp.where(ax < -1e5, jnp.nan, jnp.minimum(ax, 1)), lj.Gauss(0.01))
    problem = lj.Problem(lj.LevyProcess(lj.Laplace(), 1), lj.Identity(1), likelihood=likelihood)
    for y, expected in ((jnp.array([0.955]), -np.inf), (jnp.array([0.5]), 1)):
        summary = RoundSummary(y, 0 * y, jnp.array([1e-4]), 0.0, 100.0, 1.0, y[None])
        assert require_plateau_visits(problem, y, y, jnp.array(1.0), summary).round_trips == expected


@EXHAUSTIVE
def test_posterior_is_unconverged_before_wide_first_sample_reaches_saturation(key):
    # At y = 0.45, saturation has a probability of 1.3e-4, and two thirds of the variance. At y = 0 it is negligible.
    prior, matrix = lj.LevyProcess(lj.Gauss(), 4, initial=lj.Gauss(100.0)), np.full((1, 4), 0.25)
    problem = lj.Problem(prior, lj.Matrix(matrix), likelihood=Clipped(lj.Gauss(0.1), -1, 1))
    result = run_posterior(key, problem, np.float32([[0.45], [0]]), max_sweeps=20_000)
    assert result.converged.tolist() == [False, True]
    covariance = 1e4 + np.minimum.outer(np.arange(4), np.arange(4))
    variance = np.diag(np.linalg.inv(np.linalg.inv(covariance) + matrix.T @ matrix / 0.1**2))
    np.testing.assert_allclose(result.variance[1].mean(), variance.mean(), rtol=0.15)


@EXHAUSTIVE
def test_posterior_converges_on_long_saturated_runs(key):
    indices, grid = np.arange(0, 64, 2), np.arange(-10, 70, 0.1)
    y = np.float32([0.4, *[3] * 20, 0.4, -1, 0.3, *[3] * 7, 2.2])
    likelihoods = np.ones((64, len(grid)))
    likelihoods[indices] = stats.norm.pdf(y[:, None], grid.clip(-2, 3), 0.3)
    problem = lj.Problem(lj.LevyProcess(lj.Laplace(), 64), lj.Mask(indices, 64), likelihood=Clipped(NOISE, -2, 3))
    for chain_key in jax.random.split(key, 8):
        result = run_posterior(chain_key, problem, y, max_sweeps=3000)
        assert_moments_match(result, *sum_on_grid(grid, stats.laplace(), likelihoods))


@EXHAUSTIVE
def test_posterior_variance_includes_heavy_tail_of_jump_into_saturation(key):
    y, grid = np.float32([0, -0.6, 1, 1, 1, 1]), np.arange(-5, 100, 0.05)
    prior, likelihood = lj.LevyProcess(lj.StudentT(4, 0.4), 6), Clipped(lj.Gauss(0.1), -1, 1)
    result = run_posterior(
        key, lj.Problem(prior, lj.Matrix(np.eye(6)), likelihood=likelihood), np.tile(y, (32, 1)), tolerance=2e-3
    )
    _, variance = sum_on_grid(grid, stats.t(4, 0, 0.4), stats.norm.pdf(y[:, None], grid.clip(-1, 1), 0.1))
    ratios = result.variance.mean(1) / variance.mean()
    # The mean over runs is unbiased even without the tail, which a few runs then make up for. The median is not.
    assert abs(np.median(ratios) - 1) < 4 * 1.25 * stats.median_abs_deviation(ratios, scale="normal") / np.sqrt(32)


@EXHAUSTIVE
@pytest.mark.parametrize("operator", [lj.Identity(2), lj.Matrix(np.eye(2))], ids=["mask", "dense"])
@pytest.mark.parametrize("df", [2.3, 3.0])
def test_posterior_variance_counts_the_whole_tail_once(key, operator, df):
    y, grid, law = np.float32([0.4, 1]), np.arange(-1, 1, 0.002) + 0.001, stats.t(df, 0, 0.5)
    # The moments of the last sample given the first: by quadrature below the level, and in closed form above it.
    distances, standard = (1 - grid) / 0.5, stats.t(df)
    mass, first = standard.sf(distances), 0.5 * (df + distances**2) / (df - 1) * standard.pdf(distances)
    second = 0.25 * df * ((df - 1) / (df - 2) * stats.t(df - 2).sf(distances * np.sqrt(1 - 2 / df)) - mass)
    tails = np.array([mass, grid * mass + first, grid**2 * mass + 2 * grid * first + second])
    kernel = 0.002 * law.pdf(grid[None] - grid[:, None]) * np.exp(-50 * (grid - 1) ** 2)
    moments = (tails + grid ** np.arange(3)[:, None] @ kernel.T) @ (law.pdf(grid) * stats.norm.pdf(0.4, grid, 0.1))
    variance = moments[2] / moments[0] - (moments[1] / moments[0]) ** 2

    problem = lj.Problem(lj.LevyProcess(lj.StudentT(df, 0.5), 2), operator, likelihood=Clipped(lj.Gauss(0.1), -1, 1))
    ratios = run_posterior(key, problem, np.tile(y, (32, 1)), tolerance=2e-3).variance[:, 1] / variance
    truncated_fraction = 8.0 ** (-7 * (df - 2))  # Beyond the largest multiple of a jump.
    standard_error = 1.25 * stats.median_abs_deviation(ratios, scale="normal") / np.sqrt(32)
    assert abs(np.median(ratios) - 1) < 4 * standard_error + 2 * truncated_fraction


@EXHAUSTIVE
def test_posterior_converges_on_heavy_tailed_signal_that_ends_in_saturation(key):
    y, grid = np.float32(np.r_[0.2, 1.5, 3 + 0.3 * np.cos(np.arange(30))]), np.arange(-5, 400, 0.1)
    problem = lj.Problem(lj.LevyProcess(lj.StudentT(3), 32), lj.Identity(32), likelihood=Clipped(NOISE, -2, 3))
    result = run_posterior(key, problem, np.tile(y, (4, 1)), tolerance=2e-3)
    assert_moments_match(result, *sum_on_grid(grid, stats.t(3), stats.norm.pdf(y[:, None], grid.clip(-2, 3), 0.3)))


@EXHAUSTIVE
def test_verdict_rejects_draws_that_have_only_one_sign(key):
    problem = lj.Problem(lj.LevyProcess(lj.Laplace(), 64), lj.Identity(64), likelihood=Magnitude(NOISE, 1))
    x, y = problem.simulate(key, (16,))
    truth = find_truth(key, problem, x, y)
    draws = np.asarray(lj.posterior(jax.random.fold_in(key, 1), problem, y).samples[:, :20])
    one_sign = 1 + (draws - 1) * np.sign(np.sum(draws - 1, -1, keepdims=True))
    exact_label, one_sign_label = (
        lj.metrics.verdict(lj.metrics.compare_distributions(truth, samples)).label for samples in (draws, one_sign)
    )
    assert exact_label == "not distinguishable from the posterior"
    assert "biased" in one_sign_label and "overconfident" in one_sign_label
