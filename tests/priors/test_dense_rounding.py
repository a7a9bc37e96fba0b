"""The dense sweep in float32, where the Gram matrix is ill-conditioned."""

import jax
import numpy as np
import pytest

import levyjax as lj
from benchmarks.references.gaussian_walk import compute_gaussian_posterior
from tests.mcmc.helpers import assert_moments_match, compute_matrix, run_posterior


def test_dense_variance_is_accurate_when_pivots_underestimate_rounding(key):
    taps = np.exp(-(np.arange(-6, 7) ** 2) / 4)
    blur, y = lj.Convolution(taps / taps.sum(), 64), np.zeros(64, np.float32)

    def run_step(noise_scale):
        kernel = lj.gibbs.kernel(lj.Problem(lj.LevyProcess(lj.Gauss(), 64), blur, lj.Gauss(noise_scale)), y)
        return kernel.step(key, kernel.init(y, key))[1]

    noise_scales = np.geomspace(0.1, 0.003, 16, dtype=np.float32)
    info, matrix = jax.jit(jax.vmap(run_step))(noise_scales), blur.as_matrix()
    expected = [np.diag(compute_gaussian_posterior(1.0, matrix, float(scale), y)[1]) for scale in noise_scales]
    assert info.accurate.all()
    np.testing.assert_allclose(info.variance, expected, rtol=0.05)


@pytest.mark.exhaustive
def test_sparse_posterior_is_accurate_beside_very_large_jump(key, optimized_compilation):
    """The Laplace density is exponential, so a large jump's size changes the posterior only by that step."""
    length = 48
    blur = lj.Convolution([0.1, 0.25, 0.3, 0.25, 0.1], length)
    problem = lj.Problem(lj.LevyProcess(lj.BernoulliLaplace(), length), blur, lj.Gauss(0.1))
    _, y = problem.simulate(key)
    steps = np.outer([30, 2e4], np.arange(length) >= 20)
    result = run_posterior(key, problem, np.float32(np.asarray(y) + steps @ compute_matrix(blur).T))
    assert_moments_match(result, result.mean[0] - steps[0] + steps, result.variance[[0, 0]])
