"""The posterior of a Gaussian random walk in closed form, with NumPy alone."""

import numpy as np


def compute_posterior(matrix, y, noise_level, increment_scale=1.0):
    """Return the posterior means, of shape (signals, d), and their common covariance."""
    differences = np.diff(np.eye(matrix.shape[1]), axis=0, prepend=0) / increment_scale
    covariance = np.linalg.inv(matrix.T @ matrix / noise_level**2 + differences.T @ differences)
    return y @ matrix @ covariance / noise_level**2, covariance


def draw_gaussian_samples(generator, means, covariance, draw_count):
    """Return an array of shape (signals, draws, d)."""
    noise = generator.standard_normal((len(means), draw_count, len(covariance)))
    return means[:, None] + noise @ np.linalg.cholesky(covariance).T
