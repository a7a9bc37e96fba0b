"""A prior from outside the package, with a two-dimensional `event_shape`, in each call that takes a prior."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats

import levyjax as lj
from tests.user_prior import LENGTH, MEAN, SHAPE, STD, IndependentPixels, compute_pixel_posterior

PRIOR, SIGMA, SIGNAL_COUNT = IndependentPixels(), 0.8, 4
MATRIX = np.random.default_rng(0).normal(0, 0.5, (4, LENGTH))
PROBLEM = lj.Problem(PRIOR, lj.Matrix(MATRIX), lj.Gauss(SIGMA, loc=1.0))
Y = np.random.default_rng(1).normal(2, 2, (SIGNAL_COUNT, 4)).astype(np.float32)
MAX_Z_SCORE = 5


def assert_gaussian_draws(draws, mean, covariance):
    """Compare independent flat `draws` with a Gaussian, by the Kolmogorov–Smirnov test on their whitened entries."""
    whitened = np.linalg.solve(np.linalg.cholesky(covariance), (np.asarray(draws) - mean).T)
    assert min(scipy.stats.kstest(entries, "norm").pvalue for entries in whitened) > 1e-6


def test_problem_takes_and_returns_event_shape(key):
    x, y = jax.jit(lambda: PROBLEM.simulate(key, (5,)))()
    assert (x.shape, y.shape) == ((5, *SHAPE), (5, 4))
    measured, log_prob = jax.jit(lambda: (PROBLEM.measure(x), PROBLEM.log_prob(x, y)))()
    ax = np.reshape(x, (5, LENGTH)) @ MATRIX.T
    np.testing.assert_allclose(measured, ax, atol=1e-5)
    expected = scipy.stats.norm.logpdf(x, MEAN, STD).sum((1, 2)) + scipy.stats.norm.logpdf(y, ax + 1, SIGMA).sum(1)
    np.testing.assert_allclose(log_prob, expected, rtol=1e-5)
    with pytest.raises(ValueError, match=r"event_shape \(2, 3\), but has shape \(3, 2\)"):
        PROBLEM.measure(np.zeros((3, 2)))


def test_posterior_matches_closed_form_in_event_shape(key):
    result = jax.device_get(lj.posterior(key, PROBLEM, Y))
    mean, covariance = compute_pixel_posterior(MATRIX, Y - 1, SIGMA)
    assert np.all(result.converged)
    assert result.mean.shape == result.variance.shape == (SIGNAL_COUNT, *SHAPE)
    assert result.samples.shape == (SIGNAL_COUNT, 200, *SHAPE)
    std = np.sqrt(np.diag(covariance))
    assert np.mean((np.reshape(result.mean, mean.shape) - mean) ** 2) / np.mean(std**2) < MAX_Z_SCORE * 2e-3
    np.testing.assert_allclose(np.reshape(result.variance, mean.shape) / std**2, 1, rtol=0.36)
    # The median of at least 100 effective draws has a standard error of 0.125 standard deviations.
    assert np.abs((np.asarray(result.quantile(0.5)).reshape(mean.shape) - mean) / std).max() < MAX_Z_SCORE * 0.125


def test_kernel_run_samples_posterior_in_event_shape(key):
    def run_chain(key):
        kernel = lj.gibbs.kernel(PROBLEM, Y[0])
        return kernel.run(key, kernel.init(np.zeros(SHAPE), key), 60)

    states = jax.jit(jax.vmap(run_chain))(jax.random.split(key, 2000))
    assert states.position.shape == (2000, *SHAPE)
    assert np.all(np.asarray(states.flat_state.step_count) == 60)
    assert_gaussian_draws(np.reshape(states.position, (-1, LENGTH)), *compute_pixel_posterior(MATRIX, Y[0] - 1, SIGMA))
    with pytest.raises(ValueError, match="position must have the prior's event_shape"):
        jax.eval_shape(lambda: lj.gibbs.kernel(PROBLEM, Y[0]).init(np.zeros(LENGTH), key))


def test_gibbs_oracle_mean_and_jacobian_match_closed_form(key):
    sweep_count, noisy = 4000, np.arange(6, 0, -1, np.float32).reshape(SHAPE)
    oracle = lj.GibbsOracle(PRIOR, sweeps=sweep_count)
    mean, tangent = jax.jit(
        lambda: jax.jvp(lambda x: lj.denoise(key, oracle, x, SIGMA), (noisy,), (np.ones_like(noisy),))
    )()
    expected, covariance = compute_pixel_posterior(np.eye(LENGTH), noisy.ravel(), SIGMA)
    variance = np.diag(covariance)
    assert mean.shape == SHAPE
    # The posterior is diagonal, so successive sweeps are independent.
    assert np.all(np.abs(np.ravel(mean) - expected) < MAX_Z_SCORE * np.sqrt(variance / sweep_count))
    standard_error = np.sqrt(variance * (variance.sum() + variance) / sweep_count)
    assert np.all(np.abs(SIGMA**2 * np.ravel(tangent) - variance) < MAX_Z_SCORE * standard_error)


def test_default_conditional_kernel_conditions_on_both_observations(key):
    noisy, sigma = np.linspace(-1, 4, LENGTH, dtype=np.float32), 1.5

    def run_chain(key):
        kernel = PRIOR.build_conditional_kernel(PROBLEM, jnp.asarray(Y[0]), jnp.asarray(noisy), jnp.float32(sigma))
        return kernel.run(key, kernel.resume_chain(key, kernel.init_chain(key, jnp.zeros(LENGTH))), 60).position

    matrix, y = np.vstack([MATRIX / SIGMA, np.eye(LENGTH) / sigma]), np.append((Y[0] - 1) / SIGMA, noisy / sigma)
    draws = jax.jit(jax.vmap(run_chain))(jax.random.split(key, 2000))
    assert_gaussian_draws(draws, *compute_pixel_posterior(matrix, y, 1.0))


def test_evaluate_scores_reference_sampler_near_zero_gap(key):
    scores = lj.evaluate(key, lj.Reference(), None, PROBLEM, num_signals=SIGNAL_COUNT, num_samples=200)
    # The mean of 200 draws deviates by about 10% of the error norm, which changes it by at most 1 dB.
    assert np.abs(scores.per_signal.mmse_gap_db).max() < 2


def test_missing_optional_methods_raise_named_errors():
    with pytest.raises(NotImplementedError, match="build_exact_denoiser, which IndependentPixels does not implement"):
        lj.ExactOracle(PRIOR)
    problem = lj.Problem(PRIOR, PROBLEM.operator, lj.Laplace())
    with pytest.raises(ValueError, match=r"Implement IndependentPixels\.build_conditional_kernel"):
        PRIOR.build_conditional_kernel(problem, jnp.asarray(Y[0]), jnp.zeros(LENGTH), jnp.float32(1))


def test_kernel_raises_if_build_kernel_returns_no_kernel():
    class NoKernel(IndependentPixels):
        def build_kernel(self, problem, y):
            return None

    with pytest.raises(TypeError, match="init and step methods, but got None"):
        lj.gibbs.kernel(lj.Problem(NoKernel(), PROBLEM.operator, lj.Gauss()), Y[0])


def test_covariance_product_raises_if_only_advance_chain_is_overridden():
    class MomentKernel(lj.gibbs.Kernel):
        init = step = advance_chain = None

    with pytest.raises(NotImplementedError, match="requires compute_covariance_product"):
        MomentKernel().compute_covariance_product(None, jnp.zeros(LENGTH))


def test_prior_subclass_may_declare_length_as_a_field():
    class FlatPrior(lj.Prior):
        length: int
        scale: float = eqx.field(static=True)
        event_shape = property(lambda self: (self.length,))
        sample = log_prob = build_kernel = None

    assert (FlatPrior(5, 1.0).event_shape, PRIOR.length) == ((5,), LENGTH)
