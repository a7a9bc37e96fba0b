"""`GibbsOracle` for a Lévy process, against moments that were computed independently."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import levyjax as lj
from benchmarks.references.cases import build_case_problem, compute_relative_error, load_cases
from benchmarks.references.gaussian_walk import compute_gaussian_posterior
from levyjax import parallel
from tests.compilation import set_optimizations
from tests.marks import parametrize_reference_cases

pytestmark = pytest.mark.usefixtures("optimized_compilation")

LENGTH, REPEAT_COUNT, FALSE_POSITIVE_RATE = 64, 48, 1e-7
LAPLACE, CAUCHY, SPARSE = "Laplace-1.0", "StudentT-1.0-1.0", "BernoulliLaplace-0.1-1.0"


def parametrize_cases(groups, default_laws):
    cases = load_cases("posteriors", *groups)
    return parametrize_reference_cases(cases, lambda case: case["name"].split("/")[1] in default_laws)


def repeat_call(key, function, oracle, case, repeat_count=REPEAT_COUNT):
    """Return shape (repeats, signals, d). Every case has the same row count, and so shares the compiled code."""
    y = np.array(case["y"], np.float32)
    rows = np.resize(y, (3 * repeat_count, LENGTH))
    shared = oracle, jnp.float32(case["noise"]["scale"]), jnp.asarray(np.float32(case.get("probe", y[0])))
    result = parallel.map_items(function, shared, (jax.random.split(key, len(rows)), rows), working_set_size=LENGTH)
    return np.asarray(result, float).reshape(-1, len(y), LENGTH)


def compute_mean(shared, item):
    return shared[0](*item, shared[1])


def draw_signal(shared, item):
    return shared[0].draw(*item, shared[1], lj.Schedule())


def compute_covariance_product(shared, item):
    (oracle, sigma, probe), (key, noisy) = shared, item
    return sigma**2 * jax.vjp(lambda noisy: oracle(key, noisy, sigma), noisy)[1](probe)[0]


def assert_unbiased(estimates, expected, scale):
    """Compare the squared error of the average with its estimate. The ratio is at worst F-distributed with df 1."""
    error = np.mean((estimates.mean(0) - expected) ** 2, -1)
    expected_error = estimates.var(0, ddof=1).mean(-1) / len(estimates)
    assert (error < stats.f(1, len(estimates) - 1).isf(FALSE_POSITIVE_RATE) * expected_error + 1e-4 * scale).all()


@parametrize_cases(["denoising", "off-prior"], default_laws=[LAPLACE, CAUCHY, SPARSE])
def test_mean_is_unbiased_at_default_sweep_counts(key, case):
    means = repeat_call(key, compute_mean, lj.GibbsOracle(build_case_problem(case).prior), case)
    assert_unbiased(means, case["mean"], np.mean(case["variance"], -1))
    # On these cases, the errors of the published oracle range from 3e-3 to 6e-2.
    assert compute_relative_error(means, case["mean"], case["variance"]).mean() < 2e-2


@parametrize_cases(["denoising"], default_laws=[SPARSE])
def test_jacobian_matches_posterior_covariance(key, case):
    products = repeat_call(
        key, compute_covariance_product, lj.GibbsOracle(build_case_problem(case).prior, 20, 600), case
    )
    expected = np.array(case["covariance_times_probe"])
    assert_unbiased(products, expected, np.mean(expected**2, -1))


@parametrize_cases(["denoising", "off-prior"], default_laws=[CAUCHY])
def test_draws_have_posterior_mean_and_variance(key, case):
    draws = repeat_call(key, draw_signal, lj.GibbsOracle(build_case_problem(case).prior), case, repeat_count=350)
    assert_unbiased(draws, case["mean"], 0)
    squared_errors = np.mean((draws - case["mean"]) ** 2, -1, keepdims=True)
    assert_unbiased(squared_errors, np.mean(case["variance"], -1, keepdims=True), 0)


@set_optimizations(False)
def test_mean_and_jacobians_are_exact_for_gaussian_prior(key):
    oracle, sigma = lj.GibbsOracle(lj.LevyProcess(lj.Gauss(0.5), 9)), 0.7
    noisy = np.float32(1 + np.random.default_rng(0).normal(0, 0.5, 9).cumsum())

    def denoise_signal(signal):
        return lj.denoise(key, oracle, signal, sigma)

    results = jax.jit(lambda x: (denoise_signal(x), jax.jacfwd(denoise_signal)(x), jax.jacrev(denoise_signal)(x)))(
        noisy
    )
    mean, covariance = compute_gaussian_posterior(0.5, np.eye(9), sigma, noisy)
    for actual, expected in zip(results, (mean, covariance / sigma**2, covariance / sigma**2), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_unsupported_derivatives_raise(key):
    def sum_mean(noisy, sigma, scale):
        return lj.denoise(key, lj.GibbsOracle(lj.LevyProcess(lj.Laplace(scale), 4), 2, 3), noisy, sigma).sum()

    for derivative in (jax.grad(sum_mean, 1), jax.grad(sum_mean, 2), jax.hessian(sum_mean)):
        with pytest.raises(TypeError, match="one derivative"):
            jax.eval_shape(derivative, jnp.ones(4), 0.5, 1.0)


def test_nan_signal_does_not_affect_other_signals(key):
    case = load_cases("posteriors", "denoising")[10]
    oracle = lj.GibbsOracle(build_case_problem(case).prior)
    expected = repeat_call(key, compute_mean, oracle, case)
    actual = repeat_call(key, compute_mean, oracle, case | {"y": [[np.nan] * LENGTH, *case["y"][1:]]})
    assert np.isnan(actual[:, 0]).all()
    np.testing.assert_array_equal(actual[:, 1:], expected[:, 1:])


@pytest.mark.parametrize(("arguments", "error"), [({"sweeps": 0}, ValueError), ({"burn_in": 1.5}, TypeError)])
def test_constructor_raises_on_invalid_sweep_count(arguments, error):
    with pytest.raises(error, match=next(iter(arguments))):
        lj.GibbsOracle(lj.LevyProcess(lj.Laplace(), 4), **arguments)
