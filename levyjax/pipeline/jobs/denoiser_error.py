"""Measure how far a denoiser is from the exact oracle at each noise level."""

import jax
import numpy as np
import pandas as pd
from scipy.optimize import minimize_scalar

import levyjax as lj
from levyjax._keys import Stream, derive_key
from levyjax.metrics.accuracy import compute_squared_distance
from levyjax.metrics.scores import compute_mean_and_error
from levyjax.samplers import gaussian_stand_in

_SIGMA_COUNT, _VALUE_COUNT, _MIN_SIGNAL_COUNT = 13, 2**15, 32
_MIN_RELATIVE_DRIFT = 0.03


def measure_denoiser_error(denoiser: lj.Denoiser, oracle: lj.ExactOracle, schedule: lj.Schedule) -> pd.DataFrame:
    """Return the squared distance from `oracle`, as a fraction of the oracle's own squared error.

    Returns:
        One row for each `sigma` across the range of `schedule`. The column `network` is for `denoiser`, and `linear`
        is for the best linear denoiser, or NaN unless the prior is a Lévy process or a wavelet tree. `network_se` and
        `linear_se` are their standard errors.
    """
    key, signal_key, noise_key = jax.random.split(derive_key(jax.random.key(0), Stream.DENOISER_ERROR), 3)
    prior = oracle.prior
    x = prior.sample(signal_key, (max(_VALUE_COUNT // prior.length, _MIN_SIGNAL_COUNT),))
    noise = jax.random.normal(noise_key, x.shape)

    def flatten_signals(signals: jax.Array) -> np.ndarray:
        return np.asarray(signals, float).reshape(len(x), prior.length)

    def compute_row(sigma: float) -> dict[str, float]:
        noisy = x + sigma * noise
        oracle_mean = flatten_signals(lj.denoise(key, oracle, noisy, sigma))
        oracle_error = np.nanmean(compute_squared_distance(oracle_mean, flatten_signals(x)))
        means = {
            "network": lj.denoise(key, denoiser, noisy, sigma),
            "linear": _denoise_linearly(key, prior, noisy, sigma, oracle_mean),
        }
        row = {"sigma": sigma}
        for name, mean in means.items():
            distances = compute_squared_distance(flatten_signals(mean), oracle_mean)
            row[name], row[f"{name}_se"] = compute_mean_and_error(distances / oracle_error)
        return row

    return pd.DataFrame(map(compute_row, np.geomspace(schedule.sigma_min, schedule.sigma_max, _SIGMA_COUNT).tolist()))


def _denoise_linearly(
    key: jax.Array, prior: lj.Prior, noisy: jax.Array, sigma: float, oracle_mean: np.ndarray
) -> jax.Array:
    """Apply a wavelet tree's Wiener filter, or the smoother of the Gaussian random walk nearest to `oracle_mean`."""
    if isinstance(prior, lj.WaveletTree):
        gains = prior.feature_variances / (prior.feature_variances + sigma**2)
        return prior.invert_features(gains[None] * prior.compute_features(prior.flatten_signals(noisy)))
    if not isinstance(prior, lj.LevyProcess):
        return noisy * np.nan
    increment = gaussian_stand_in(prior.increment)
    # The location is an estimate, whose error would accumulate along the signal.
    drift = increment.loc if abs(increment.loc) > _MIN_RELATIVE_DRIFT * increment.scale else 0

    def smooth_signals(log_ratio: float) -> jax.Array:
        random_walk = lj.LevyProcess(lj.Gauss(sigma * np.exp(log_ratio), drift), prior.length)
        return lj.denoise(key, lj.ExactOracle(random_walk), noisy, sigma)

    def compute_loss(log_ratio: float) -> float:
        return np.nanmean(compute_squared_distance(np.asarray(smooth_signals(log_ratio), float), oracle_mean))

    return smooth_signals(minimize_scalar(compute_loss, bounds=(-12, 12), options={"xatol": 0.01}).x)
