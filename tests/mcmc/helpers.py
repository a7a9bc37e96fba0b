"""Reference moments and assertions for the tests of `lj.posterior`."""

import jax
import numpy as np

import levyjax as lj
from benchmarks.references.cases import compute_relative_error
from benchmarks.references.gaussian_walk import compute_gaussian_posterior

TOLERANCE = 5e-4


def run_posterior(key, problem, y, **options):
    """Return `lj.posterior` as NumPy arrays, by default at `TOLERANCE`."""
    return jax.device_get(lj.posterior(key, problem, y, **{"tolerance": TOLERANCE, **options}))


def assert_moments_match(result, mean, variance):
    """Assert convergence, a mean within 10 times `TOLERANCE`, and an average variance within 15%."""
    assert result.converged.all()
    assert compute_relative_error(result.mean, mean, variance).max() < 10 * TOLERANCE
    np.testing.assert_allclose(np.mean(result.variance, -1), np.mean(variance, -1), rtol=0.15)


def compute_matrix(operator):
    return np.asarray(jax.jit(lambda: operator.as_matrix())(), float)


def simulate_gaussian_problem(problem, shape=()):
    """Return a float32 `y` of a Gaussian `problem` with one law for all jumps, and its posterior mean and variance."""
    law, noise, matrix = problem.prior.increment, problem.noise, compute_matrix(problem.operator)
    generator, length = np.random.default_rng(0), problem.prior.length
    x = generator.normal(float(law.loc), float(law.scale), (*shape, length)).cumsum(-1)
    y = np.float32(generator.normal(x @ matrix.T + float(noise.loc), float(noise.scale)))
    drift = float(law.loc) * np.arange(1, length + 1)
    centered = y - matrix @ drift - float(noise.loc)
    mean, covariance = compute_gaussian_posterior(float(law.scale), matrix, float(noise.scale), centered)
    return y, drift + mean, np.broadcast_to(np.diag(covariance), mean.shape)
