"""`lj.posterior` beyond the length at which an operator is stored as a matrix."""

import numpy as np
import pytest

import levyjax as lj
from levyjax.mcmc.method import select_chain_method
from levyjax.operators import structure
from levyjax.pipeline import compose_job
from tests.mcmc.helpers import assert_moments_match, compute_matrix, run_posterior

pytestmark = pytest.mark.usefixtures("optimized_compilation")


@pytest.mark.exhaustive
@pytest.mark.parametrize("law", [lj.BernoulliLaplace(), lj.StudentT(1.5, 0.1)], ids=str)
def test_long_kernel_matches_dense_kernel_under_blur(key, monkeypatch, law):
    length = 140
    blur = lj.Convolution([0.1, 0.25, 0.3, 0.25, 0.1], length)
    problem = lj.Problem(lj.LevyProcess(law, length), blur, lj.Gauss(0.2))
    _, y = problem.simulate(key)
    dense_problem = lj.Problem(problem.prior, lj.Matrix(compute_matrix(blur)), problem.noise)
    expected = run_posterior(key, dense_problem, y)
    monkeypatch.setattr(structure, "MAX_DENSE_LENGTH", length - 1)
    assert_moments_match(run_posterior(key, problem, y), expected.mean, expected.variance)


@pytest.mark.exhaustive
def test_long_kernel_moves_a_large_jump_across_an_unmeasured_sample(key, monkeypatch):
    length, gap = 24, 10
    mask = lj.Mask(np.delete(np.arange(length), gap), length)
    prior, y = lj.LevyProcess(lj.StudentT(3.0), length), np.float32(300 * (np.asarray(mask.indices) > gap))
    expected = run_posterior(key, lj.Problem(prior, mask, lj.Gauss(0.5)), y)
    np.testing.assert_allclose(expected.variance[gap], 150**2, rtol=0.02)  # Both sides are equally probable.
    monkeypatch.setattr(structure, "MAX_DENSE_LENGTH", length - 1)
    problem = lj.Problem(prior, mask @ lj.Convolution([1.0], length), lj.Gauss(0.5))
    assert_moments_match(run_posterior(key, problem, np.tile(y, (8, 1))), expected.mean, expected.variance)


def test_long_sparse_posterior_cannot_converge_before_unmeasured_jumps_are_sampled():
    length = 520
    operator = lj.Mask(range(length - 10), length) @ lj.Convolution([1.0], length)
    method = select_chain_method(
        lj.Problem(lj.LevyProcess(lj.BernoulliLaplace(0.002), length), operator, lj.Gauss(0.2))
    )
    assert method.min_sweeps > method.default_max_sweeps


@pytest.mark.exhaustive
@pytest.mark.parametrize("operator", ["deconvolution", "fourier"])
def test_sparse_posterior_converges_and_is_calibrated_at_length_4096(key, operator):
    problem = compose_job("increment=bernoulli_laplace", f"operator={operator}", "length=4096").problem
    x, y = problem.simulate(key)
    result = run_posterior(key, problem, y, tolerance=2e-3)
    assert result.converged
    # The true signal is one more draw of the posterior, so its error is typical of the samples' errors.
    errors = np.mean((np.vstack([x, result.samples]) - result.mean) ** 2, axis=1)
    assert abs(errors[0] - errors[1:].mean()) < 5 * errors[1:].std()
