"""A small Gaussian problem with closed-form answers, which the samplers' tests share."""

import numpy as np
import pytest

import levyjax as lj
from benchmarks.references.gaussian_walk import compute_walk_covariance

SCALE, LENGTH, NOISE_STD, NOISE_MEAN = 0.7, 4, 0.4, 3.0
# Asymmetric, to expose a wrong sign or transpose; of rank two, with a zero row; and with singular values far from 1.
MATRIX = np.array([[1.5, 0.9, 0, -0.3], [0, 0.1, -0.2, 0.5], [1.5, 1.0, -0.2, 0.2], [0, 0, 0, 0]])
Y = np.array([2.5, -0.6, 1.6, 0.3], np.float32)  # Without NOISE_MEAN.
PRIOR = lj.LevyProcess(lj.Gauss(SCALE), LENGTH)
PROBLEM = lj.Problem(PRIOR, lj.Matrix(MATRIX), lj.Gauss(NOISE_STD, loc=NOISE_MEAN))
COVARIANCE, EYE = compute_walk_covariance(SCALE, LENGTH), np.eye(LENGTH)
SCHEDULE = lj.Schedule(steps=10)
# The probability that any of a test's few hundred statistics exceeds this many standard errors is below 0.001.
MAX_Z_SCORE = 4.8

SAMPLER_TYPES = [
    value
    for value in vars(lj.samplers).values()
    if isinstance(value, type) and issubclass(value, lj.Sampler) and value is not lj.Sampler
]


def mark_exhaustive(*values, id=None):
    return pytest.param(*values, marks=pytest.mark.exhaustive, id=id)


def compute_max_z_score(draws, mean, covariance):
    """Return the largest error in the first two moments of the whitened draws, in standard errors."""
    whitened = np.linalg.solve(np.linalg.cholesky(covariance), (np.asarray(draws, float) - mean).T).T
    eye = np.eye(len(mean))
    errors = np.append(whitened.mean(0), (whitened.T @ whitened / len(whitened) - eye) / np.sqrt(1 + eye))
    return np.abs(errors).max() * np.sqrt(len(draws))


def condition_gaussian(factor, observed_factor, noise_variances, values):
    """Return the moments of factor · ε given observed_factor · ε + noise = values, for standard normal ε."""
    gain = factor @ observed_factor.T @ np.linalg.inv(observed_factor @ observed_factor.T + np.diag(noise_variances))
    return gain @ values, (factor - gain @ observed_factor) @ factor.T
