"""Denoising posteriors in float64, from NumPy and SciPy alone. They share no code with the oracle."""

import itertools
from typing import NamedTuple

import numpy as np
import scipy.special
import scipy.stats

import levyjax as lj


class Reference(NamedTuple):
    mean: np.ndarray
    variance: np.ndarray
    log_density: float
    product: np.ndarray  # Cov[x | noisy] · probe.


def compute_reference(law, noisy, sigma, probe):
    """Return the posterior moments for a Gaussian mixture, Student-t, Laplace or Bernoulli–Laplace increment law."""
    noisy, sigma, probe = np.float64(noisy), float(sigma), np.float64(probe)
    if isinstance(law, lj.GaussianMixture):
        return _enumerate_components(law, noisy, sigma, probe)
    if isinstance(law, lj.StudentT):
        return _compute_student_reference(law, noisy, sigma, probe)
    return _compute_laplace_reference(law, noisy, sigma, probe)


def _enumerate_components(law, noisy, sigma, probe):
    """Sum the Gaussian posteriors of every assignment of components to jumps."""
    weights, locs, scales = (np.float64(values) for values in (law.weights, law.locs, law.scales))
    assignments = np.array(list(itertools.product(range(len(weights)), repeat=len(noisy))))
    differences, variances = np.eye(len(noisy)) - np.eye(len(noisy), k=-1), scales[assignments] ** 2
    precisions = differences.T @ (differences / variances[:, :, None]) + np.eye(len(noisy)) / sigma**2
    covariances, prior_means = np.linalg.inv(precisions), np.cumsum(locs[assignments], axis=1)
    shifts = np.einsum("nij,nj->ni", covariances, noisy - prior_means) / sigma**2
    means = prior_means + shifts
    energies = ((noisy - means) ** 2).sum(1) / sigma**2 + ((shifts @ differences.T) ** 2 / variances).sum(1)
    log_determinants = np.linalg.slogdet(precisions)[1] + np.log(2 * np.pi * sigma**2 * variances).sum(1)
    logs = np.log(weights[assignments]).sum(1) - (energies + log_determinants) / 2
    probabilities = scipy.special.softmax(logs)
    mean = probabilities @ means
    deviations = means - mean
    covariance = np.einsum("n,nij->ij", probabilities, covariances) + (probabilities * deviations.T) @ deviations
    return Reference(mean, np.diag(covariance), scipy.special.logsumexp(logs), covariance @ probe)


def _compute_laplace_reference(law, noisy, sigma, probe):
    """Sum on one grid, in logs. Both sides of the kernel are geometric, so a transition is two cumulative sums."""
    scale, p = float(law.scale), float(getattr(law, "p", 1.0))
    spacing = min(scale / 3, sigma / 16)
    low, high = min(noisy.min(), 0) - 8 * sigma, max(noisy.max(), 0) + 8 * sigma
    nodes = spacing * np.arange(np.floor(low / spacing), np.ceil(high / spacing) + 1)
    scaled_nodes, ratio = nodes / scale, spacing / scale
    log_weight = np.log(p * ratio / 2)
    log_zero_weight = np.log(
        1 - p * ratio / np.expm1(ratio)
    )  # The remaining mass, which cancels the O(spacing²) error.

    def propagate_logs(logs, *_):
        from_below = np.logaddexp.accumulate(logs + scaled_nodes)[:-1] - scaled_nodes[1:]
        from_above = np.logaddexp.accumulate((logs - scaled_nodes)[::-1])[-2::-1] + scaled_nodes[:-1]
        moved = np.logaddexp(np.append(-np.inf, from_below), np.append(from_above, -np.inf))
        return np.logaddexp(log_weight + moved, log_zero_weight + logs)

    first = np.where(nodes == 0, log_zero_weight, log_weight - np.abs(scaled_nodes))
    return _run_forward_backward([nodes] * len(noisy), first, propagate_logs, noisy, sigma, probe)


def _compute_student_reference(law, noisy, sigma, probe):
    """Use the trapezoid rule, in windows wide enough for a mode that omits two large jumps."""
    df, scale = float(law.df), float(law.scale)
    density = scipy.stats.t(df, scale=scale)
    spacing = min(scale * min(np.sqrt(df) / 2.5, 0.9), sigma / (1.5 * np.sqrt(len(noisy))))
    low, high = min(noisy.min(), 0) - 7 * sigma, max(noisy.max(), 0) + 7 * sigma
    radius = sigma * np.sqrt(4 * (density.logpdf(0) - density.logpdf(high - low)) + 64)
    windows = [np.arange(max(y - radius, low) // spacing, min(y + radius, high) // spacing + 1) for y in noisy]

    def propagate_logs(logs, source, target):
        lags = np.arange(windows[target][0] - windows[source][-1], windows[target][-1] - windows[source][0] + 1)
        kernel = np.log(spacing) + density.logpdf(spacing * lags)
        # Both factors peak at exp(340), which doubles the range that float64 leaves below their product.
        shifts = [values.max() - 340 for values in (kernel, logs)]
        factors = [
            np.exp(np.maximum(values - shift, -700)) for values, shift in zip((kernel, logs), shifts, strict=True)
        ]
        return np.log(np.convolve(*factors, "valid")) + sum(shifts)

    first = np.log(spacing) + density.logpdf(spacing * windows[0])
    return _run_forward_backward([spacing * window for window in windows], first, propagate_logs, noisy, sigma, probe)


def _run_forward_backward(nodes, first, propagate_logs, noisy, sigma, probe):
    """`propagate_logs(logs, source, target)` applies a symmetric kernel. The product is a finite difference."""

    def compute_moments(noisy):
        local = [scipy.stats.norm.logpdf(y, x, sigma) for y, x in zip(noisy, nodes, strict=True)]
        forward, backward = [first + local[0]], [np.zeros_like(nodes[-1])]
        for k in range(1, len(noisy)):
            forward.append(propagate_logs(forward[-1], k - 1, k) + local[k])
            backward.append(propagate_logs(backward[-1] + local[-k], -k, -k - 1))
        marginals = [scipy.special.softmax(a + b) for a, b in zip(forward, backward[::-1], strict=True)]
        mean = np.array([p @ x for p, x in zip(marginals, nodes, strict=True)])
        variance = np.array([p @ (x - m) ** 2 for p, x, m in zip(marginals, nodes, mean, strict=True)])
        return mean, variance, scipy.special.logsumexp(forward[-1])

    mean, variance, log_density = compute_moments(noisy)
    step = 1e-5 / np.abs(probe).max()
    shifted_mean = compute_moments(noisy + step * sigma * probe)[0]
    return Reference(mean, variance, log_density, (shifted_mean - mean) * sigma / step)
