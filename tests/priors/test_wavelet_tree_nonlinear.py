"""The kernel of a wavelet tree under non-linear likelihoods: Geweke's test, and importance sampling."""

import equinox as eqx
import jax
import numpy as np
import pytest
from scipy import stats

import levyjax as lj
from tests.mcmc.helpers import assert_moments_match, run_posterior
from tests.priors.test_joint_distribution import FALSE_POSITIVE_RATE
from tests.priors.test_nonlinear_kernels import (
    LIKELIHOODS,
    assert_transforms_are_uniform,
    run_chains,
    simulate_measurements,
    transform_measurements,
)

pytestmark = [pytest.mark.usefixtures("optimized_compilation"), pytest.mark.exhaustive]

SHAPE, CHAIN_COUNT = (4, 4), 16_000
OPERATOR = lj.Mask([0, 5, 6, 11, 15], 16) @ lj.Convolution([0.2, 0.5, 0.4], 16)


def build_problem(likelihood_name, smallest_scale=0.1):
    scales, transitions = [[0.5, 3.0], [smallest_scale, 1.5]], [[[0.9, 0.1], [0.4, 0.6]]]
    prior = lj.WaveletTree(SHAPE, "db2", scales, [0.5, 0.5], transitions, 4.0)
    return lj.Problem(prior, OPERATOR, likelihood=LIKELIHOODS[likelihood_name][0])


@pytest.mark.parametrize(("likelihood_name", "smallest_scale"), [("clipped", 0.1), ("poisson", 0.0)])
def test_kernel_preserves_joint_distribution(key, likelihood_name, smallest_scale):
    problem, rng = build_problem(likelihood_name, smallest_scale), np.random.default_rng(0)
    draw_key, chain_key = jax.random.split(key)
    start, independent = np.asarray(problem.prior.sample(draw_key, (2, CHAIN_COUNT)))
    y = simulate_measurements(likelihood_name, np.asarray(problem.measure(start), float), rng)
    images = run_chains(jax.random.split(chain_key, CHAIN_COUNT), problem, start, np.float32(y), 20).position

    assert np.mean((images - start) ** 2) > 0.3 * start.var()
    actual, expected = (problem.prior.compute_features(x.reshape(CHAIN_COUNT, -1)) for x in (images, independent))
    for statistic in (lambda features: features, lambda features: np.abs(features).mean(1, keepdims=True)):
        assert stats.ks_2samp(statistic(actual), statistic(expected)).pvalue.min() > FALSE_POSITIVE_RATE
    # The start and the end have the same law, so each statistic changes by zero on average.
    initial = problem.prior.compute_features(start.reshape(CHAIN_COUNT, -1))
    assert stats.ttest_rel(np.abs(actual).mean(1), np.abs(initial).mean(1)).pvalue > FALSE_POSITIVE_RATE
    transforms = transform_measurements(likelihood_name, y, np.asarray(problem.measure(images), float), rng)
    assert_transforms_are_uniform(transforms)


def test_posterior_matches_importance_sampling(key):
    problem, y = build_problem("clipped"), np.float32([2.1, 1.0, 0.3, -1.2, 0.0])
    draws = np.asarray(eqx.filter_jit(problem.prior.sample)(key, (2**21,)), float).reshape(-1, 16)
    outputs = draws @ np.asarray(OPERATOR.as_matrix()).T
    weights = np.exp(LIKELIHOODS["clipped"][1](outputs).logpdf(y).sum(1))
    assert weights.sum() ** 2 / np.sum(weights**2) > 1000
    mean = np.average(draws, 0, weights)
    result = run_posterior(key, problem, y)
    flat_result = result._replace(mean=result.mean.ravel(), variance=result.variance.ravel())
    assert_moments_match(flat_result, mean, np.average((draws - mean) ** 2, 0, weights))


def test_posterior_is_unconverged_under_likelihood_with_separate_modes(key):
    assert not run_posterior(key, build_problem("magnitude"), np.ones(5, np.float32), max_sweeps=2000).converged


def test_posterior_is_unconverged_if_states_are_persistent(key):
    problem = build_problem("clipped")
    prior = lj.WaveletTree(SHAPE, "db2", problem.prior.scales, [0.5, 0.5], [np.eye(2)], 4.0)
    problem = lj.Problem(prior, OPERATOR, likelihood=problem.likelihood)
    assert not run_posterior(key, problem, np.zeros(5, np.float32), tolerance=1e-2).converged
