"""Two-sample statistics between recorded inputs and noisy posterior draws, with their null distributions."""

import collections
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from levyjax.tracing.recorder import PathRecorder

MAX_REFERENCE_DRAW_COUNT = 128
_SPLIT_COUNT = 64
_MIN_VARIANCE_RATIO = 1e-12  # Bounds the logarithm for draws that are identical.


class LevelStatistics(NamedTuple):
    """The means over signals at one noise level. The statistics are squared bias, log spread and energy distance.

    Attributes:
        sigma: The geometric mean of the recorded levels.
        observed: The statistics of the sampler's draws.
        null: Those of equally many exact draws, for each random split of the reference draws.
        failed_fraction: The fraction of the sampler's draws that are not finite.
    """

    sigma: float
    observed: Float[np.ndarray, " 3"]
    null: Float[np.ndarray, "3 splits"]
    failed_fraction: float


def compare_levels(recorder: PathRecorder, reference: Float[np.ndarray, "n draws d"]) -> list[LevelStatistics]:
    """Compare the recorded inputs with the posterior draws `reference` plus noise, from the highest level down.

    A level is omitted if fewer than half of the signals have two draws there, as above most fitted schedules.
    """
    generator = np.random.default_rng(0)
    sigmas, statistics, failures = (collections.defaultdict(list) for _ in range(3))
    signal_indices = [index for index, paths in enumerate(recorder.paths) if paths]
    # Evenly spaced draws come from all chains of the gold standard.
    draw_count = min(reference.shape[1], MAX_REFERENCE_DRAW_COUNT)
    draw_indices = np.arange(draw_count) * reference.shape[1] // max(draw_count, 1)
    for signal_index in signal_indices:
        draws = reference[signal_index, draw_indices].astype(float)
        noise, ranks = generator.normal(size=draws.shape), generator.random((_SPLIT_COUNT, len(draws))).argsort()
        for band, calls in recorder.group_by_band(signal_index).items():
            if len(calls := calls[: len(draws) // 2]) < 2:
                continue
            inputs, levels = np.array([call.noisy for call in calls], float), np.array([call.sigma for call in calls])
            is_finite = np.isfinite(inputs).all(-1)
            sigmas[band].append(np.log(levels).mean())
            failures[band].append(1 - is_finite.mean())
            if is_finite.sum() > 1:
                noisy_draws = draws + np.resize(levels, len(draws))[:, None] * noise
                statistics[band].append(_compare_draws(inputs[is_finite], noisy_draws, ranks < is_finite.sum()))
    results = []
    for band in sorted(sigmas, reverse=True):
        if 2 * len(sigmas[band]) >= len(signal_indices):
            observed, null = np.mean(statistics[band] or np.full((1, 2, 3, _SPLIT_COUNT), np.nan), axis=0)
            sigma, failed_fraction = float(np.exp(np.mean(sigmas[band]))), float(np.mean(failures[band]))
            results.append(LevelStatistics(sigma, observed.mean(-1), null, failed_fraction))
    return results


def _compare_draws(
    inputs: Float[np.ndarray, "k d"], reference: Float[np.ndarray, "m d"], is_control: np.ndarray
) -> Float[np.ndarray, "2 3 splits"]:
    """Return the statistics of `inputs` and of each split's k control draws, both against the rest of `reference`.

    Every statistic is a quadratic form in the pairwise distances, so all splits share one distance matrix.
    """
    k, rest_count = len(inputs), len(reference) - len(inputs)
    points = np.concatenate([inputs, reference]) - reference.mean(0)
    # Otherwise the entries of large variance would hide an error in the others. A pooled scale preserves the null.
    points /= np.maximum(points.std(0), np.finfo(float).tiny)
    gram = points @ points.T
    squared_distances = np.maximum(gram.diagonal()[:, None] + gram.diagonal() - 2 * gram, 0)
    distances = np.stack([squared_distances, np.sqrt(squared_distances)])

    control, rest = (np.pad(mask, ((0, 0), (k, 0))).astype(float) for mask in (is_control, ~is_control))
    sampled = np.broadcast_to(np.arange(len(points)) < k, control.shape)
    groups, to_rest = np.stack([sampled, control])[:, None] / k, rest @ distances / rest_count
    # Mean pairwise values, with the axes (sampled or control, squared or plain distance, split).
    between, within = (groups * to_rest).sum(-1), (groups @ distances * groups).sum(-1)
    within_rest = (rest * to_rest).sum(-1) / rest_count
    discrepancy = np.maximum(between - within / 2 - within_rest / 2, 0)
    variance, rest_variance = within[:, 0] / 2 * k / (k - 1), within_rest[0] / 2 * rest_count / (rest_count - 1)
    log_spread = np.log(np.maximum(variance / rest_variance, _MIN_VARIANCE_RATIO)) / 2
    return np.stack([discrepancy[:, 0] / rest_variance, log_spread, discrepancy[:, 1] / between[:, 1]], axis=1)
