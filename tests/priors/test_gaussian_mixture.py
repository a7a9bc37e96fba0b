"""`GaussianMixturePrior` against the textbook formulas, evaluated with NumPy and SciPy in float64."""

import itertools
from typing import NamedTuple

import equinox as eqx
import jax
import numpy as np
import pytest
import scipy.special
import scipy.stats

import levyjax as lj

LENGTH, COMPONENT_COUNT, DRAW_COUNT = 4, 9, 4000
EPSILON = np.finfo(np.float32).eps
KEY = jax.random.key(0)


class Mixture(NamedTuple):
    weights: np.ndarray
    means: np.ndarray
    covariances: np.ndarray


def build_random_mixture(min_eigenvalue):
    generator = np.random.default_rng(0)
    rotations = scipy.stats.ortho_group.rvs(LENGTH, COMPONENT_COUNT, random_state=generator)
    eigenvalues = np.geomspace(min_eigenvalue, 1, LENGTH) * generator.uniform(1, 3, (COMPONENT_COUNT, LENGTH))
    means = generator.normal(0, 2, (COMPONENT_COUNT, LENGTH)).astype(np.float32).astype(float)
    return Mixture(
        generator.dirichlet(np.full(COMPONENT_COUNT, 2)), means, rotations * eigenvalues[:, None] @ rotations.mT
    )


GRID_MEANS = np.tile(list(itertools.product([-8.0, 0, 8], repeat=2)), 2)
MIXTURES = {
    "random": build_random_mixture(0.1),
    "ill-conditioned": build_random_mixture(1e-7),
    "grid": Mixture(np.arange(1, 10) / 45, GRID_MEANS, np.tile(np.eye(LENGTH), (COMPONENT_COUNT, 1, 1))),
}
PRIORS = {name: lj.GaussianMixturePrior(*mixture) for name, mixture in MIXTURES.items()}


def draw_signal(mixture, generator):
    index = generator.choice(COMPONENT_COUNT, p=mixture.weights)
    return generator.multivariate_normal(mixture.means[index], mixture.covariances[index])


def compute_reference(mixture, matrix, y, sigma):
    """Return the posterior mean and covariance, and the log density of `y`."""
    log_joint, means, covariances = [], [], []
    for weight, mean, covariance in zip(*mixture, strict=True):
        marginal, residual = matrix @ covariance @ matrix.T + sigma**2 * np.eye(len(y)), y - matrix @ mean
        solution = np.linalg.solve(marginal, residual)
        log_joint.append(np.log(weight) - (residual @ solution + np.linalg.slogdet(2 * np.pi * marginal)[1]) / 2)
        means.append(mean + covariance @ matrix.T @ solution)
        covariances.append(np.linalg.inv(np.linalg.inv(covariance) + matrix.T @ matrix / sigma**2))
    weights = scipy.special.softmax(log_joint)
    mean = weights @ means
    deviations = means - mean
    covariance = np.tensordot(weights, covariances, 1) + deviations.T * weights @ deviations
    return mean, covariance, scipy.special.logsumexp(log_joint)


@eqx.filter_jit
def evaluate_oracle(oracle, noisy, sigma):
    """Return the mean, its Jacobian, and `DRAW_COUNT` draws."""
    draws = jax.vmap(lambda key: oracle.draw(key, noisy, sigma, lj.Schedule(8)))(jax.random.split(KEY, DRAW_COUNT))
    return oracle(KEY, noisy, sigma), jax.jacrev(lambda signal: oracle(KEY, signal, sigma))(noisy), draws


@eqx.filter_jit
def compute_log_density_and_score(oracle, noisy, sigma):
    return jax.value_and_grad(oracle.log_density)(noisy, sigma)


def assert_mean_matches(actual, mean, covariance):
    """Allow 0.1% of the posterior standard deviation, and the rounding of the result to float32."""
    assert np.all(np.abs(actual - mean) <= 1e-3 * np.sqrt(np.diag(covariance)) + 4 * EPSILON * np.abs(mean).max())


def assert_draws_match(draws, mean, covariance):
    """Compare the first two moments within 5 standard errors, with at least the error of a Gaussian."""
    count, deviations = len(draws), np.asarray(draws, float) - mean
    std, rounding = np.sqrt(np.diag(covariance)), 4 * EPSILON * np.abs(mean).max()
    assert np.all(np.abs(deviations.mean(0)) <= 5 * std / np.sqrt(count) + rounding)
    products = deviations[:, :, None] * deviations[:, None]
    standard_error = np.maximum(products.std(0), np.outer(std, std)) / np.sqrt(count)
    assert np.all(np.abs(products.mean(0) - covariance) <= 5 * standard_error + rounding * (std.max() + rounding))


def assert_oracle_matches(oracle, mixture, noisy, sigma):
    noisy, sigma = np.float32(noisy), np.array(sigma, np.float32)
    mean, covariance, log_density = compute_reference(mixture, np.eye(LENGTH), noisy.astype(float), float(sigma))
    actual_mean, jacobian, draws = map(np.asarray, evaluate_oracle(oracle, *jax.device_put((noisy, sigma))))
    assert actual_mean.dtype == np.float32
    assert_mean_matches(actual_mean, mean, covariance)
    np.testing.assert_allclose(jacobian * float(sigma) ** 2, covariance, atol=2e-3 * covariance.max())
    assert_draws_match(draws, mean, covariance)
    return mean, log_density


@pytest.mark.parametrize("sigma", [1e-6, 1e-3, 0.3, 3, 100, 1e7])
@pytest.mark.parametrize("name", MIXTURES)
def test_exact_oracle_matches_reference_in_float32(name, sigma):
    generator, oracle = np.random.default_rng(1), lj.ExactOracle(PRIORS[name])
    for _ in range(3):
        noisy = np.float32(draw_signal(MIXTURES[name], generator) + sigma * generator.normal(size=LENGTH))
        mean, log_density = assert_oracle_matches(oracle, MIXTURES[name], noisy, sigma)
        actual, score = compute_log_density_and_score(oracle, noisy, np.array(sigma, np.float32))
        # The input's rounding is 0.1% of the smallest standard deviation of the ill-conditioned mixture.
        assert float(actual) == pytest.approx(log_density, abs=1e-2 if name == "ill-conditioned" else 1e-4)
        if sigma >= 0.3:
            np.testing.assert_allclose(score, (mean - noisy) / sigma**2, atol=1e-4 / sigma)


@pytest.mark.parametrize("sigma", [1e-3, 1, 30])
@pytest.mark.parametrize("distance", [30, 1e3, 1e5])
def test_exact_oracle_resolves_tied_components_far_from_all_modes(distance, sigma):
    noisy = [distance, 4.03, distance, 3.99]
    assert_oracle_matches(lj.ExactOracle(PRIORS["grid"]), MIXTURES["grid"], noisy, sigma)
    assert_oracle_matches(lj.ExactOracle(PRIORS["random"]), MIXTURES["random"], noisy, sigma)


def test_gibbs_oracle_is_exact_at_default_sweep_counts():
    assert_oracle_matches(lj.GibbsOracle(PRIORS["random"]), MIXTURES["random"], [1, -2, 0.5, 3], 2.0)


def test_denoise_reports_overflow_as_insufficient_precision():
    _, info = lj.denoise(KEY, lj.ExactOracle(PRIORS["random"]), [[0, 0, 0, 0], [1e30] * 4], 1.0, return_info=True)
    assert info.cause.tolist() == [lj.FailureCause.NONE, lj.FailureCause.INSUFFICIENT_PRECISION]


def test_sample_matches_mixture_moments():
    mean, covariance, _ = compute_reference(MIXTURES["random"], np.zeros((1, LENGTH)), np.zeros(1), 1.0)
    draws = np.asarray(PRIORS["random"].sample(KEY, (4, DRAW_COUNT)))
    assert draws.shape == (4, DRAW_COUNT, LENGTH)
    assert_draws_match(draws.reshape(-1, LENGTH), mean, covariance)


def test_log_prob_matches_scipy_with_unnormalized_and_traced_parameters():
    (weights, means, covariances), x = MIXTURES["random"], np.random.default_rng(2).normal(0, 5, (2, 3, LENGTH))
    log_joint = [
        np.log(w) + scipy.stats.multivariate_normal(m, c).logpdf(x) for w, m, c in zip(*MIXTURES["random"], strict=True)
    ]
    traced = jax.jit(lambda *parameters: lj.GaussianMixturePrior(*parameters).log_prob(x))
    for actual in (PRIORS["random"].log_prob(x), traced(7 * weights, means, covariances)):
        np.testing.assert_allclose(actual, scipy.special.logsumexp(log_joint, axis=0), rtol=1e-4)
    np.testing.assert_allclose(PRIORS["random"].covariances, covariances, atol=1e-5)


MATRICES = {
    "wide": np.random.default_rng(3).normal(size=(2, LENGTH)),
    "rank-deficient": np.array([[1.0, 2, 0, -1], [2, 4, 0, -2]]),
    "tall": np.random.default_rng(3).normal(size=(6, LENGTH)),
}


def build_problem_and_measurement(name, matrix_name, sigma):
    matrix, generator = np.float32(MATRICES[matrix_name]), np.random.default_rng(4)
    y = np.float32(matrix @ draw_signal(MIXTURES[name], generator) + 0.5 + sigma * generator.normal(size=len(matrix)))
    problem = lj.Problem(PRIORS[name], lj.Matrix(matrix), lj.Gauss(sigma, loc=0.5))
    return problem, y, compute_reference(MIXTURES[name], matrix.astype(float), y.astype(float) - 0.5, sigma)[:2]


@pytest.mark.parametrize("sigma", [1e-3, 0.5, 20])
@pytest.mark.parametrize("matrix_name", MATRICES)
@pytest.mark.parametrize("name", ["random", "grid"])
def test_posterior_matches_reference(name, matrix_name, sigma):
    problem, y, (mean, covariance) = build_problem_and_measurement(name, matrix_name, sigma)
    result = jax.device_get(lj.posterior(KEY, problem, y, num_samples=DRAW_COUNT))
    assert result.converged
    assert_mean_matches(result.mean, mean, covariance)
    np.testing.assert_allclose(result.variance, np.diag(covariance), rtol=1e-3)
    assert_draws_match(result.samples, mean, covariance)


@eqx.filter_jit
def step_kernel(problem, y):
    kernel = lj.gibbs.kernel(problem, y)
    return kernel.step(KEY, kernel.init(np.zeros(LENGTH), KEY))[1]


@pytest.mark.parametrize("sigma", [1e-3, 0.5])
@pytest.mark.parametrize("name", ["random", "grid"])
def test_kernel_reports_posterior_moments_in_float32(name, sigma):
    problem, y, (mean, covariance) = build_problem_and_measurement(name, "wide", sigma)
    info = jax.device_get(step_kernel(problem, y))
    assert info.accurate
    assert_mean_matches(info.mean, mean, covariance)
    np.testing.assert_allclose(info.variance, np.diag(covariance), rtol=1e-3)


def test_kernel_flags_noise_below_float32_rounding():
    problem, y, _ = build_problem_and_measurement("grid", "wide", 0.5)
    assert not step_kernel(lj.Problem(problem.prior, problem.operator, lj.Gauss(1e-9)), y).accurate


def test_kernel_reports_prior_moments_without_measurements():
    mean, covariance, _ = compute_reference(MIXTURES["random"], np.zeros((1, LENGTH)), np.zeros(1), 1.0)
    info = jax.device_get(step_kernel(lj.Problem(PRIORS["random"], lj.Mask([], LENGTH), lj.Gauss()), np.zeros(0)))
    assert_mean_matches(info.mean, mean, covariance)
    np.testing.assert_allclose(info.variance, np.diag(covariance), rtol=1e-3)


@pytest.mark.parametrize("noise", [lj.Laplace(), lj.StudentT(2.0)])
def test_posterior_and_kernel_raise_on_non_gaussian_noise(noise):
    problem, message = lj.Problem(PRIORS["grid"], lj.Identity(LENGTH), noise), f"got {type(noise).__name__} noise"
    with pytest.raises(ValueError, match=message):
        lj.posterior(KEY, problem, np.zeros(LENGTH))
    with pytest.raises(ValueError, match=message):
        lj.gibbs.kernel(problem, np.zeros(LENGTH))


@pytest.mark.parametrize(
    ("weights", "means", "covariances", "message"),
    [
        ([1], [[0, 0]], [[[1, 0.5], [0, 1]]], r"covariances\[0\] must be symmetric, but entry \[0, 1\] is 0.5"),
        ([1, 1], [[0, 0]] * 2, [np.eye(2), [[1, 2], [2, 1]]], r"covariances\[1\] must be positive definite.* -1 to 3"),
        ([1], [[0, 0]], [[[1, 1], [1, 1]]], "must be positive definite"),
        ([1], [[0, 0]], [-np.eye(2)], "must be positive definite"),
        ([1], [[0, 0]], [[[1, np.nan], [np.nan, 1]]], "covariances must be finite"),
        ([1], [[0, 0]], np.eye(2), r"but got \(1,\), \(1, 2\) and \(2, 2\)"),
        ([1, 1], [[0, 0]], [np.eye(2)], r"but got \(2,\), \(1, 2\) and \(1, 2, 2\)"),
        ([], np.zeros((0, 2)), np.zeros((0, 2, 2)), "at least 1"),
        ([1, -1], [[0], [1]], [[[1]], [[1]]], "weights must be positive"),
        ([1], [0, 0], [np.eye(2)], "means must be a matrix"),
    ],
)
def test_constructor_raises_on_invalid_parameters(weights, means, covariances, message):
    with pytest.raises(ValueError, match=message):
        lj.GaussianMixturePrior(weights, means, covariances)
