"""The closed-form posterior of a Gaussian random walk."""

import numpy as np


def compute_walk_covariance(scale, length):
    times = np.arange(1, length + 1)
    return scale**2 * np.minimum.outer(times, times)


def compute_gaussian_posterior(scale, matrix, noise_scale, y):
    """Return the posterior mean and covariance, in float64."""
    matrix = np.asarray(matrix, float)
    precision = np.linalg.inv(compute_walk_covariance(scale, matrix.shape[1])) + matrix.T @ matrix / noise_scale**2
    covariance = np.linalg.inv(precision)
    return np.asarray(y, float) @ matrix @ covariance / noise_scale**2, covariance
