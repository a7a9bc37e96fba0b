"""The non-linear likelihoods against SciPy, and their input checks."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special
import scipy.stats

import levyjax as lj
from levyjax.likelihoods import Clipped, Magnitude, Nonlinear, Poisson, Quantized
from tests.gaussian_denoiser import create_walk_oracle

NOISE = lj.Gauss(0.3, 0.1)
OUTPUTS = np.array([-3000.0, -40.0, -2.5, -0.2, 0.0, 0.9, 3.1, 5.2, 60.0, 1e4])


def build_problem(likelihood, length=3):
    return lj.Problem(lj.LevyProcess(lj.Laplace(), length), lj.Identity(length), likelihood=likelihood)


def compute_bin_log_prob(y, ax, step):
    distance = np.abs(y - ax - 0.1)
    near, far = (scipy.special.log_ndtr((side * step / 2 - distance) / 0.3) for side in (1, -1))
    return near + np.log(-np.expm1(far - near))


def compute_count_log_prob(y, ax, gain):
    rate = gain * np.logaddexp(0, ax)
    log_rate = np.where(ax < -30, np.log(gain) + ax, np.log(np.maximum(rate, 1e-300)))
    return y * log_rate - rate - scipy.special.gammaln(y + 1)


@pytest.mark.parametrize(
    ("likelihood", "y", "compute_expected"),
    [
        (Clipped(NOISE, -2, 3), 2.7, lambda y, ax: scipy.stats.norm.logpdf(y, np.clip(ax, -2, 3) + 0.1, 0.3)),
        (Clipped(NOISE, -np.inf, 3), 2.7, lambda y, ax: scipy.stats.norm.logpdf(y, np.minimum(ax, 3) + 0.1, 0.3)),
        (Magnitude(NOISE, 1), 2.7, lambda y, ax: scipy.stats.norm.logpdf(y, np.abs(ax - 1) + 0.1, 0.3)),
        (Nonlinear(jnp.tanh, NOISE), 0.7, lambda y, ax: scipy.stats.norm.logpdf(y, np.tanh(ax) + 0.1, 0.3)),
        (Quantized(NOISE, 2), 2.0, lambda y, ax: compute_bin_log_prob(y, ax, 2)),
        (Quantized(NOISE, 0.01), 1.0, lambda y, ax: compute_bin_log_prob(y, ax, 0.01)),
        (Quantized(NOISE, 1e-5), 1.0, lambda y, ax: compute_bin_log_prob(y, ax, 1e-5)),
        (Poisson(5), 0.0, lambda y, ax: compute_count_log_prob(y, ax, 5)),
        (Poisson(5), 7.0, lambda y, ax: compute_count_log_prob(y, ax, 5)),
        (Poisson(100), 1001000.0, lambda y, ax: compute_count_log_prob(y, ax, 100)),
    ],
)
def test_log_prob_and_gradient_match_scipy_in_float32(likelihood, y, compute_expected):
    measurement, ax = jnp.full(len(OUTPUTS), y, jnp.float32), jnp.asarray(OUTPUTS, jnp.float32)
    values = jax.jit(type(likelihood).compute_entry_log_probs)(likelihood, measurement, ax)
    gradient = jax.jit(jax.grad(type(likelihood).log_prob, 2))(likelihood, measurement, ax)
    np.testing.assert_allclose(values, compute_expected(y, OUTPUTS), rtol=1e-4, atol=1e-4)
    expected_gradient = (compute_expected(y, OUTPUTS + 1e-3) - compute_expected(y, OUTPUTS - 1e-3)) / 2e-3
    np.testing.assert_allclose(gradient, expected_gradient, rtol=2e-3, atol=2e-3 + 1e-7 * y)


@pytest.mark.parametrize(
    ("likelihood", "y", "message"),
    [
        (Poisson(5), [1, -1, 0], r"counts y must be non-negative, but got -1.0 at index \[1\]"),
        (Poisson(5), [1, 2, 0.5], r"counts y must be integers, not fractional, but got 0.5 at index \[2\]"),
        (Quantized(NOISE, 2), [2, 1, 0], r"quantizer's grid, a multiple of step=2, but got 1.0"),
    ],
)
def test_entry_points_raise_on_measurement_outside_support(likelihood, y, message):
    problem, key = build_problem(likelihood), jax.random.key(0)
    for call in (
        lambda: lj.posterior(key, problem, y),
        lambda: lj.gibbs.kernel(problem, y),
        lambda: lj.sample(key, lj.samplers.CDPS(), create_walk_oracle(problem.prior), problem, y),
        lambda: problem.log_prob(np.zeros(3), y),
    ):
        with pytest.raises(ValueError, match=message):
            call()


def test_quantized_accepts_grid_values_after_float32_rounding():
    y = np.float32(0.1) * np.array([3, -7, 123456], np.float32)
    np.testing.assert_array_equal(build_problem(Quantized(NOISE, 0.1)).check_measurements(y), y)


@pytest.mark.parametrize(
    ("build_likelihood", "error", "message"),
    [
        (lambda: Clipped(NOISE, 3, -2), ValueError, "low must be below high, but got low=3 and high=-2"),
        (lambda: Clipped(NOISE, np.nan, 1), ValueError, "Clipped low must be finite"),
        (lambda: Magnitude(lj.BernoulliLaplace()), ValueError, "noise must have a density"),
        (lambda: Poisson(0), ValueError, "Poisson gain must be positive"),
        (lambda: Quantized(NOISE, -1), ValueError, "Quantized step must be positive"),
        (lambda: Quantized(lj.Laplace(), 1), ValueError, "noise must be Gaussian, but got Laplace"),
        (lambda: Nonlinear(3, NOISE), TypeError, "function must be callable"),
        (lambda: Nonlinear(jnp.sqrt, NOISE), ValueError, "returned NaN where Ax is -"),
        (lambda: Nonlinear(jnp.sum, NOISE), ValueError, r"\(3,\), but returned shape \(\)"),
        (lambda: Nonlinear(jnp.fft.fft, NOISE), ValueError, "must return real values"),
        (lambda: Nonlinear(np.tanh, NOISE), TypeError, "use jax.numpy"),
    ],
)
def test_problem_raises_on_invalid_likelihood(build_likelihood, error, message):
    with pytest.raises(error, match=message):
        build_problem(build_likelihood())


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (jnp.tanh, True),
        (jnp.cumsum, False),
        (lambda ax: ax / jnp.maximum(1, abs(ax).max() / 20), False),
        (lambda ax: ax - ax.mean(), False),
        (lambda ax: jnp.eye(3) @ ax, False),
    ],
)
def test_nonlinear_detects_elementwise_function(function, expected):
    assert build_problem(Nonlinear(function, NOISE)).likelihood.is_pointwise == expected


def test_nonlinear_accepts_traced_parameter():
    def compute_log_prob(gain):
        return build_problem(Nonlinear(lambda ax: gain * ax, lj.Gauss())).log_prob(jnp.ones(3), jnp.zeros(3))

    assert jax.jit(jax.grad(compute_log_prob))(2.0) == pytest.approx(-6)


def test_poisson_sample_has_correct_variance_at_large_rate_in_float32(key):
    counts = np.asarray(Poisson(1e6).sample(key, jnp.full(4000, 100.0)), float)
    assert counts.var() / 1e8 == pytest.approx(1, abs=5 * np.sqrt(2 / len(counts)))
