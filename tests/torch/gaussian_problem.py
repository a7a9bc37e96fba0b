"""A small Gaussian problem, whose denoiser and posterior are closed forms."""

import numpy as np

import levyjax as lj
from benchmarks.references.gaussian_walk import compute_walk_covariance
from tests.gaussian_denoiser import WalkDenoiser

LENGTH, NOISE_STD = 8, 0.5
COVARIANCE = compute_walk_covariance(1.0, LENGTH)
MATRIX = np.eye(LENGTH)[[0, 2, 3, 7]]


def build_problem():
    return lj.Problem(lj.LevyProcess(lj.Gauss(1.0), LENGTH), lj.Matrix(MATRIX), lj.Gauss(NOISE_STD))


def build_denoiser():
    return WalkDenoiser(1.0, LENGTH)


def compute_gain(sigma):
    """Return the symmetric matrix G for which E[x | noisy] = G noisy."""
    return COVARIANCE @ np.linalg.inv(COVARIANCE + sigma**2 * np.eye(LENGTH))
