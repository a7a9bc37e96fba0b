"""The steps that several samplers share."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

from levyjax.likelihoods.linear_gaussian import LinearGaussian
from levyjax.samplers.steps.moments import compute_mean_correction, sample_conditioned
from levyjax.samplers.steps.particles import resample_particles
from tests.samplers.small_problem import EYE, LENGTH, MATRIX, MAX_Z_SCORE, NOISE_MEAN, NOISE_STD, PROBLEM, Y


@jax.jit
def correct_zero_mean(covariance):
    likelihood = LinearGaussian(PROBLEM.operator, PROBLEM.likelihood, jnp.asarray(Y + NOISE_MEAN))
    return compute_mean_correction(likelihood, jnp.zeros(LENGTH), covariance.dot, jnp.ones(()), 4)


@given(st.integers(0, 2**31))
def test_mean_correction_is_exact_for_an_asymmetric_indefinite_covariance(seed):
    covariance = np.random.default_rng(seed).normal(size=(LENGTH, LENGTH)) / 4 + np.diag([3, 3, -3, -3])
    expected = covariance @ MATRIX.T @ np.linalg.solve(MATRIX @ covariance @ MATRIX.T + NOISE_STD**2 * EYE, Y)
    np.testing.assert_allclose(
        correct_zero_mean(covariance.astype(np.float32)), expected, atol=1e-3 * np.abs(expected).max()
    )


def test_prior_times_likelihood_over_proposal_is_the_weight_of_fps_for_any_draw():
    std, generator = 0.8, np.random.default_rng(0)

    @jax.jit
    def propose_particle(mean, noise):
        likelihood = LinearGaussian(PROBLEM.operator, PROBLEM.likelihood, jnp.asarray(Y + NOISE_MEAN))
        return sample_conditioned(likelihood, mean, jnp.asarray(std), noise), likelihood.log_prob(mean, std**2)

    differences = []
    for mean, noise in generator.normal(size=(8, 2, LENGTH)):
        draw, log_weight = jax.device_get(propose_particle(mean, noise))
        log_target = scipy.stats.norm.logpdf([draw, Y], [mean, MATRIX @ draw], [[std], [NOISE_STD]]).sum()
        # The draw is affine in `noise`, so its density is that of `noise` times a constant.
        differences.append(log_target - scipy.stats.norm.logpdf(noise).sum() - log_weight)
    assert np.ptp(differences) < 1e-3


def test_resampling_is_unbiased_and_skips_failed_particles(key):
    weights = np.array([0, 0.5, 0.07, 0, 0.43, 0])

    @jax.jit
    def resample_repeatedly(key, weights):
        return jax.vmap(resample_particles, (0, None))(jax.random.split(key, 4096), jnp.log(weights) - 1000)

    ancestors, log_weights = jax.device_get(resample_repeatedly(key, weights))
    copy_counts = (ancestors[..., None] == np.arange(6)).sum(1)
    assert not copy_counts[:, weights == 0].any() and not log_weights.any()
    np.testing.assert_allclose(copy_counts.mean(0), 6 * weights, atol=MAX_Z_SCORE * 0.5 / 64)


@pytest.mark.parametrize(("log_weights", "expected"), [([0.0, -50.0], [0, 0]), ([0.0, -0.5], [0, 1])])
def test_two_particles_are_resampled_if_their_weights_differ_widely(key, log_weights, expected):
    assert resample_particles(key, jnp.array(log_weights))[0].tolist() == expected
