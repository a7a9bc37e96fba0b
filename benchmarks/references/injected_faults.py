"""Closed-form posteriors, and functions that inject a known fault into exact samples."""

import numpy as np

from benchmarks.references.gaussian_walk import compute_gaussian_posterior
from levyjax.metrics import Comparison, Truth


def build_gaussian_truths(rng, num_signals, length, draws=200):
    """Return two `Truth`s for inpainting of a Gaussian random walk, which differ only in their exact draws."""
    matrix, scale, noise = np.eye(length)[::2], 0.5, 0.3
    x = np.cumsum(rng.normal(0, scale, (num_signals, length)), axis=-1)
    y = x @ matrix.T + rng.normal(0, noise, (num_signals, len(matrix)))
    mean, covariance = compute_gaussian_posterior(scale, matrix, noise, y)
    variance, converged = np.tile(np.diag(covariance), (num_signals, 1)), np.ones(num_signals, bool)
    draw_sets = mean[:, None] + rng.standard_normal((2, num_signals, draws, length)) @ np.linalg.cholesky(covariance).T
    return tuple(Truth(x, y, mean, variance, samples, converged) for samples in draw_sets)


def inject_distribution_faults(rng, source, num_samples):
    """Return each fault's expected label and samples, by name. `source` must be independent of the reference."""
    mean, exact = source.mean[:, None], source.samples[:, :num_samples]
    deviations = source.samples - mean
    mixing = rng.standard_normal((len(mean), num_samples, deviations.shape[1])) / np.sqrt(deviations.shape[1])
    return {
        "Spread × 0.8": ("overconfident", mean + 0.8 * (exact - mean)),
        "Spread × 1.25": ("underconfident", mean + 1.25 * (exact - mean)),
        "Shift of 0.3": ("biased", exact + 0.3 * np.sqrt(source.variance[:, None])),
        "Mean repeated": ("overconfident", mean + 0 * exact),
        "Matched Gaussian": ("wrong shape", mean + mixing @ deviations),
    }


def inject_outliers(source, num_samples, signal_count):
    """Return exact draws with zeros on the `signal_count` signals whose posterior means are furthest from zero."""
    samples = source.samples[:, :num_samples].copy()
    samples[np.argsort(-np.sum(source.mean**2, axis=-1) / source.variance.sum(-1))[:signal_count]] = 0
    return samples


def inject_dependence(rng, source, num_samples):
    """Return dependent draws by name. All but the jittered ones and the chains have the posterior as their marginal."""
    mean, exact = source.mean[:, None], source.samples[:, :num_samples]
    half = exact[:, : num_samples // 2]
    jitter = 0.1 * np.sqrt(source.variance.mean(-1))[:, None, None] * rng.standard_normal(exact.shape)

    def shuffle_draws(samples):
        order = rng.permuted(np.tile(np.arange(num_samples), (len(samples), 1)), axis=1)
        return np.take_along_axis(samples, order[..., None], axis=1)

    def run_chain(correlation):
        chain = exact - mean
        for step in range(1, num_samples):
            chain[:, step] = correlation * chain[:, step - 1] + np.sqrt(1 - correlation**2) * chain[:, step]
        return mean + chain

    return {
        "Antithetic": shuffle_draws(np.concatenate([half, 2 * mean - half], axis=1)),
        "Recentred": exact - exact.mean(1, keepdims=True) + mean,
        "Each draw twice": shuffle_draws(np.repeat(half, 2, axis=1)),
        "Jittered copies": shuffle_draws(np.repeat(half, 2, axis=1) + jitter),
        "Resampled particles": exact[:, rng.integers(num_samples, size=num_samples)],
        "Chain, 0.5": run_chain(0.5),
        "Shuffled chain, 0.9": shuffle_draws(run_chain(0.9)),
    }


def split_comparison(comparison, num_signals):
    """Return disjoint slices of `comparison` with `num_signals` signals each."""
    starts = range(0, len(comparison.energy) - num_signals + 1, num_signals)
    return [Comparison(*(field[start : start + num_signals] for field in comparison)) for start in starts]
