"""`lj.posterior` against the closed form of Gaussian problems, with each kernel."""

import numpy as np
import pytest
from scipy import stats

import levyjax as lj
from benchmarks.references.cases import compute_relative_error
from tests.compilation import set_optimizations
from tests.marks import mark_exhaustive
from tests.mcmc.helpers import (
    assert_moments_match,
    compute_matrix,
    run_posterior,
    simulate_gaussian_problem,
)

pytestmark = pytest.mark.usefixtures("optimized_compilation")

FALSE_POSITIVE_RATE = 1e-6
MATRIX_FREE_LENGTH = 600


@pytest.mark.parametrize(
    "operator",
    [
        pytest.param(lj.Mask([9, 2, 3], 12), id="mask"),
        pytest.param(lj.Matrix(np.ones((4, 12))), id="rank-one"),
        pytest.param(lj.PartialFourier([0, 1, 6], 12), id="fourier", marks=pytest.mark.exhaustive),
    ],
)
@set_optimizations(False)
def test_posterior_moments_and_quantiles_match_closed_form(key, operator):
    problem = lj.Problem(lj.LevyProcess(lj.Gauss(0.5, loc=0.1), 12), operator, lj.Gauss(0.2, loc=-1))
    y, mean, variance = simulate_gaussian_problem(problem, (2, 3))
    result = run_posterior(key, problem, y, tolerance=2e-3, num_samples=2000)
    assert result.converged.all()
    assert compute_relative_error(result.mean, mean, variance).max() < 1e-8
    np.testing.assert_allclose(result.variance, variance, rtol=1e-3)

    levels = np.array([0.05, 0.5, 0.9])
    actual_levels = stats.norm.cdf(result.quantile(levels), mean, np.sqrt(variance)).reshape(3, -1).T
    z_scores = (actual_levels - levels) / np.sqrt(levels * (1 - levels) / 2000)
    assert np.abs(z_scores).max() < stats.norm.isf(FALSE_POSITIVE_RATE)


@pytest.mark.parametrize(("noise_scale", "should_converge"), [(1e-3, True), (1e-6, False)])
@set_optimizations(False)
def test_ill_conditioned_posterior_is_correct_or_unconverged(key, noise_scale, should_converge):
    problem = lj.Problem(lj.LevyProcess(lj.Gauss(1.0), 32), lj.PartialFourier([0, 1, 2, 5], 32), lj.Gauss(noise_scale))
    y, mean, variance = simulate_gaussian_problem(problem)
    result = run_posterior(key, problem, y)
    assert result.converged == should_converge
    if should_converge:
        assert_moments_match(result, mean, variance)


@pytest.mark.parametrize(
    "operator",
    [
        lj.Mask(np.arange(1, MATRIX_FREE_LENGTH, 2), MATRIX_FREE_LENGTH)
        @ lj.Convolution([0.5, 0.3, 0.2], MATRIX_FREE_LENGTH, causal=True),
        *mark_exhaustive(
            lj.PartialFourier([frequency for frequency in range(301) if frequency % 3 != 1], MATRIX_FREE_LENGTH)
        ),
    ],
    ids=["subsampled-blur", "missing-low-frequencies"],
)
def test_matrix_free_kernel_matches_closed_form(key, operator):
    problem = lj.Problem(lj.LevyProcess(lj.Gauss(0.5), MATRIX_FREE_LENGTH), operator, lj.Gauss(0.2))
    y, mean, variance = simulate_gaussian_problem(problem)
    assert_moments_match(run_posterior(key, problem, y), mean, variance)


@pytest.mark.parametrize("length", [2, *mark_exhaustive(513)], ids=["dense", "matrix-free"])
def test_posterior_is_unconverged_if_noise_is_below_rounding_of_y(key, length):
    # The blur widens the posterior so much that the rounding error of the mean alone is within the tolerance.
    operator, generator = lj.Convolution([0.501, 0.499], length), np.random.default_rng(0)
    problem = lj.Problem(lj.LevyProcess(lj.Gauss(1.0), length, lj.Gauss(1.0, loc=1e4)), operator, lj.Gauss(1e-3))
    y = generator.normal(compute_matrix(operator) @ (1e4 + generator.normal(size=length).cumsum()), 1e-3)
    result = run_posterior(key, problem, y, tolerance=2e-3, max_sweeps=1000)
    assert not result.converged
    assert result.error == np.inf
