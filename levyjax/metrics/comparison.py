"""Distances between the distributions of the samples and of the gold standard's draws."""

import functools
import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from levyjax._validation import ArrayInput, ScalarInput, check_instance, check_integer, check_values
from levyjax.interfaces import Prior
from levyjax.metrics import dependence, distances, outliers
from levyjax.metrics.calibration import (
    BIN_EDGES,
    Curve,
    build_curve,
    compute_distance_from_ideal,
    compute_rank_fractions,
    compute_tarp_fractions,
)
from levyjax.metrics.features import FeatureMap, build_feature_map
from levyjax.metrics.scores import compute_mean_and_error
from levyjax.metrics.truth import Truth, flatten_signals

INTERVAL_LEVEL = 0.8  # The probability of all bins of the rank histogram but the first and the last.
_MAX_METRIC_VALUE = 10.0  # Per signal, for the metrics that are otherwise unbounded.
_MAX_SAMPLE_MAGNITUDE = 1e100  # Its square, summed over any signal, is finite.
_MIN_REFERENCE_DRAWS, _MAX_REFERENCE_DRAWS = 4, 1000
_DIRECTION_COUNT, _TARP_POINT_COUNT = 64, 64
_THRESHOLD_STDS = 4  # The soft threshold of sparse features, in standard deviations of their residual noise.
_HISTOGRAM_FIELDS = ("ranks", "tarp")
_SCALAR_METRICS = (
    *("squared_bias", "variance_ratio", "energy", "jump_energy", "sitewise_jump_energy"),
    *("wasserstein", "jump_wasserstein", "jump_position_error", "unbiased_energy"),
)


class Comparison(NamedTuple):
    """The distribution metrics of each signal. Every field has a leading axis of signals.

    Each metric `name` has a field `name_floor`: the same metric for as many reference draws, so the value that exact
    samples score. Below, s and s′ are samples, r and r′ reference draws, m is the posterior mean, and V the sum of the
    posterior variances. The `jump` metrics are computed on the prior's features, which are the jumps of a Lévy process.
    Values are clipped to ±10, and are NaN if no sample is finite; the first two metrics need two finite samples.

    Attributes:
        squared_bias: The mean of ⟨s − m, s′ − m⟩ / V over distinct samples. Its expectation is 0 if they are unbiased.
        variance_ratio: The sum of the sample variances, divided by V.
        energy: The energy distance 2 E‖s − r‖ − E‖s − s′‖ − E‖r − r′‖, divided by its first term.
        jump_energy: `energy` of the features.
        sitewise_jump_energy: `jump_energy` in the 1-norm, which compares the marginals of each feature.
        wasserstein: The 1-Wasserstein distance averaged over 64 fixed directions, divided by the RMS deviation of r.
        jump_wasserstein: `wasserstein` of the features.
        jump_position_error: Σ (p − q)² / max(Σ (p + q), 1), where p and q are the probabilities under s and r that a
            feature exceeds the 90th percentile of the reference magnitudes.
        ranks: The histogram over sites of the true value's rank among the samples, of shape (signals, 10).
        tarp: The histogram of the true signal's rank by distance to reference draws, of shape (signals, 10).
        excused_variance: The part of `variance_ratio` that noise of `sigma_min` explains; 0 unless `sparse`.
        converged: Whether the gold standard met its tolerance.
        block_count: The number of blocks of samples that the metrics above are averaged over.
        far_off_p_value: The p-value of the test for outlying samples.
        collapse_p_value: The p-value of the test for samples that are too close to each other.
        neighbour_gap_p_value: The p-value of the test for copied or antithetic samples.
        neighbour_gap: The log ratio of nearest-neighbour distances, which is large for copied or antithetic samples.
        pair_kurtosis: The kurtosis of the similarities between samples, which is at most about 3 if independent.
        serial_correlation: The lag-1 rank autocorrelation of the samples.
        squared_t: The mean squared t-statistic of the samples against m, which is small if their errors cancel.
        unbiased_energy: `energy` over distinct pairs only. Exact samples score about 0, however few they are,
            whereas `energy` of a few samples is lowest if they are too narrow.
    """

    squared_bias: Float[np.ndarray, " n"]
    squared_bias_floor: Float[np.ndarray, " n"]
    variance_ratio: Float[np.ndarray, " n"]
    variance_ratio_floor: Float[np.ndarray, " n"]
    energy: Float[np.ndarray, " n"]
    energy_floor: Float[np.ndarray, " n"]
    jump_energy: Float[np.ndarray, " n"]
    jump_energy_floor: Float[np.ndarray, " n"]
    sitewise_jump_energy: Float[np.ndarray, " n"]
    sitewise_jump_energy_floor: Float[np.ndarray, " n"]
    wasserstein: Float[np.ndarray, " n"]
    wasserstein_floor: Float[np.ndarray, " n"]
    jump_wasserstein: Float[np.ndarray, " n"]
    jump_wasserstein_floor: Float[np.ndarray, " n"]
    jump_position_error: Float[np.ndarray, " n"]
    jump_position_error_floor: Float[np.ndarray, " n"]
    ranks: Float[np.ndarray, "n bins"]
    ranks_floor: Float[np.ndarray, "n bins"]
    tarp: Float[np.ndarray, "n bins"]
    tarp_floor: Float[np.ndarray, "n bins"]
    excused_variance: Float[np.ndarray, " n"]
    converged: Bool[np.ndarray, " n"]
    block_count: Float[np.ndarray, " n"]
    far_off_p_value: Float[np.ndarray, " n"]
    collapse_p_value: Float[np.ndarray, " n"]
    neighbour_gap_p_value: Float[np.ndarray, " n"]
    neighbour_gap: Float[np.ndarray, " n"]
    neighbour_gap_floor: Float[np.ndarray, " n"]
    pair_kurtosis: Float[np.ndarray, " n"]
    pair_kurtosis_floor: Float[np.ndarray, " n"]
    serial_correlation: Float[np.ndarray, " n"]
    serial_correlation_floor: Float[np.ndarray, " n"]
    squared_t: Float[np.ndarray, " n"]
    squared_t_floor: Float[np.ndarray, " n"]
    unbiased_energy: Float[np.ndarray, " n"]
    unbiased_energy_floor: Float[np.ndarray, " n"]

    def summary(self) -> dict[str, float]:
        """Return each scalar metric's mean over signals as `name`, with `name_se` and `name_floor`.

        It includes `rank_error`, the total variation between `rank_histogram()` and the uniform distribution, and
        `tarp_error`, the mean distance of `tarp_curve()` from the diagonal at levels 0.1 to 0.9.
        """
        metrics = {name: (getattr(self, name), getattr(self, f"{name}_floor")) for name in _SCALAR_METRICS}
        inner_levels = BIN_EDGES[1:-1]
        metrics["rank_error"] = tuple(
            compute_distance_from_ideal(histograms, BIN_EDGES[1]) / 2 for histograms in (self.ranks, self.ranks_floor)
        )
        metrics["tarp_error"] = tuple(
            compute_distance_from_ideal(_compute_cdf(histograms)[:, 1:-1], inner_levels) / len(inner_levels)
            for histograms in (self.tarp, self.tarp_floor)
        )
        summary = {}
        for name, (values, floors) in metrics.items():
            summary[name], summary[f"{name}_se"] = compute_mean_and_error(values)
            summary[f"{name}_floor"] = compute_mean_and_error(floors)[0]
        return summary

    def compute_interval_coverage(self) -> tuple[float, float]:
        """Return the fraction of true values in the central 80% interval of their samples, and its standard error."""
        return compute_mean_and_error(self.ranks[:, 1:-1].sum(1))

    def rank_histogram(self) -> Curve:
        """Return the histogram of the true values' ranks, with the bin centres as `levels`.

        It is uniform for exact samples, U-shaped for underdispersed ones, and sloped for biased ones. The curve has
        the arrays `levels`, `value`, `standard_error`, `floor` and `ideal`.
        """
        return build_curve((BIN_EDGES[1:] + BIN_EDGES[:-1]) / 2, self.ranks, self.ranks_floor, np.diff(BIN_EDGES))

    def tarp_curve(self) -> Curve:
        """Return the TARP coverage curve (Lemos et al., 2023, arXiv:2302.03026), with the fields of `rank_histogram`.

        Its value is the probability that a ball around a reference draw contains the true signal, if it contains the
        fraction `level` of the samples. Exact samples give the diagonal.
        """
        return build_curve(BIN_EDGES.copy(), _compute_cdf(self.tarp), _compute_cdf(self.tarp_floor), BIN_EDGES.copy())


class _Draws(NamedTuple):
    """Draws for one posterior, and their features."""

    signals: Float[np.ndarray, "... d"]
    features: Float[np.ndarray, "... features"]

    def select_rows(self, indices: np.ndarray) -> "_Draws":
        return _Draws(self.signals[indices], self.features[indices])


def compare_distributions(
    truth: Truth,
    samples: ArrayInput,
    *,
    prior: Prior | None = None,
    sparse: bool = False,
    sigma_min: ScalarInput = 0.01,
) -> Comparison:
    """Compare samples with `truth.samples` as distributions, without using a density.

    Each signal's reference draws, at most 1,000, are split into a control of the same size as the samples, and a
    remainder. Every metric is computed against the remainder for the samples and, as its floor, for the control. If
    there are more samples than half the reference draws, the metrics are averaged over blocks of samples.

    Args:
        truth: The test signals and their posteriors, with at least 4 reference draws each.
        samples: An array of shape (signals, draws, *event_shape). Samples that are not finite are excluded.
        prior: The prior whose `compute_features` the `jump` metrics use. None uses the first differences of the
            flattened signal, which are the features of a Lévy process.
        sparse: Whether the features have an atom at zero, which a diffusion that stops at `sigma_min` cannot
            reproduce. If True, `sitewise_jump_energy` and `jump_position_error` soft-threshold the features at four
            standard deviations of that noise, and `verdict` allows for its variance.
        sigma_min: The standard deviation of the residual noise in the samples. It is used only if `sparse`.

    Returns:
        The metrics of each signal, which `Comparison` defines.

    Raises:
        TypeError: If `truth` is not a `Truth`, or `prior` is neither a `Prior` nor None.
        ValueError: If the shapes of `samples`, `truth.x` and `prior` do not match, there are fewer than 4 reference
            draws, or `sigma_min` is negative or not finite.
    """
    if prior is not None:
        check_instance("prior", prior, Prior)
    truth, samples = flatten_signals(check_instance("truth", truth, Truth), samples, prior)
    num_signals, _, length = samples.shape
    reference_count = min(truth.samples.shape[1], _MAX_REFERENCE_DRAWS)
    check_integer("The number of draws in truth.samples", reference_count, _MIN_REFERENCE_DRAWS)
    sigma_min = float(np.asarray(sigma_min))
    check_values("sigma_min", sigma_min, lambda sigma: (sigma >= 0) & (sigma < np.inf), "finite and at least 0")
    noise_std, feature_map = sigma_min if sparse else 0.0, build_feature_map(prior)

    variance = truth.variance.sum(-1, dtype=float)
    fields = {
        name: np.full((num_signals, len(BIN_EDGES) - 1) if name.startswith(_HISTOGRAM_FIELDS) else num_signals, np.nan)
        for name in Comparison._fields
    }
    for index, draws in enumerate(samples):
        x, mean, reference = (
            np.asarray(array[index], float) for array in (truth.x, truth.mean, truth.samples[:, :reference_count])
        )
        if np.isfinite(draws).all(-1).any() and np.isfinite(reference).all():
            metrics = _compare_signal(draws, reference, x, mean, variance[index], feature_map, noise_std)
            for name, value in metrics.items():
                fields[name][index] = value
    noise_variance_ratio = distances.compute_ratio(np.full(num_signals, length * noise_std**2), variance)
    fields["excused_variance"] = noise_variance_ratio.clip(max=_MAX_METRIC_VALUE)
    return Comparison(**fields | {"converged": np.array(truth.converged, bool)})


def _compare_signal(
    samples: Float[np.ndarray, "draws d"],
    reference_samples: Float[np.ndarray, "m d"],
    x: Float[np.ndarray, " d"],
    mean: Float[np.ndarray, " d"],
    variance: float,
    feature_map: FeatureMap,
    noise_std: float,
) -> dict[str, np.ndarray | float]:
    """Return one signal's entries of `Comparison`, without those that its number of finite samples does not define."""
    is_finite = np.isfinite(samples).all(-1)
    samples = samples.clip(-_MAX_SAMPLE_MAGNITUDE, _MAX_SAMPLE_MAGNITUDE)
    # Failed samples are removed after the feature map, so that a map written in JAX compiles for one shape.
    draws = _Draws(samples, feature_map.apply(samples)).select_rows(is_finite)
    reference = _Draws(reference_samples, feature_map.apply(reference_samples))
    threshold = _THRESHOLD_STDS * feature_map.noise_gain * noise_std

    blocks, block_metrics = _split_into_blocks(len(draws.signals), len(reference_samples) // 2), []
    for index, block in enumerate(blocks):
        order = np.roll(np.arange(len(reference_samples)), -index * len(block))
        control, remainder = reference.select_rows(order[: len(block)]), reference.select_rows(order[len(block) :])
        groups = _Draws(*map(np.stack, zip(draws.select_rows(block), control, strict=True)))
        block_metrics.append(
            _compute_distances(groups, remainder, threshold)
            | _compute_moments(groups.signals - mean, variance)
            | {
                "ranks": compute_rank_fractions(groups.signals, x),
                "tarp": compute_tarp_fractions(groups.signals, x, remainder.signals[-_TARP_POINT_COUNT:]),
            }
        )
    metrics: dict[str, np.ndarray | float] = {"block_count": float(len(blocks))}
    for name in block_metrics[0]:
        values = np.clip([by_name[name] for by_name in block_metrics], -_MAX_METRIC_VALUE, _MAX_METRIC_VALUE)
        metrics[name], metrics[f"{name}_floor"] = values.mean(0)
    statistics = _compute_test_statistics(draws.signals - mean, reference_samples - mean, variance, noise_std)
    return metrics | {name: min(value, _MAX_METRIC_VALUE) for name, value in statistics.items()}


def _split_into_blocks(draw_count: int, max_block_size: int) -> Int[np.ndarray, "blocks size"]:
    """Return indices that cover all draws in equal blocks. The last block wraps around to the first.

    The order is shuffled, so that each block represents all draws however they are sorted.
    """
    block_count = math.ceil(draw_count / max_block_size)
    order = np.random.default_rng(0).permutation(draw_count) if block_count > 1 else np.arange(draw_count)
    return np.resize(order, (block_count, math.ceil(draw_count / block_count)))


def _compute_test_statistics(
    deviations: Float[np.ndarray, "draws d"],
    reference_deviations: Float[np.ndarray, "m d"],
    variance: float,
    noise_std: float,
) -> dict[str, float]:
    """Return the statistics for outlying, collapsed and dependent draws. Deviations are from the posterior mean."""
    noise_variance = deviations.shape[1] * noise_std**2
    radii = np.linalg.norm(deviations, axis=1)
    reference_radii = np.sqrt(np.sum(reference_deviations**2, axis=1) + noise_variance)
    statistics = {
        "far_off_p_value": outliers.compute_outlier_p_value(radii, reference_radii, variance + noise_variance),
        "collapse_p_value": outliers.compute_collapse_p_value(deviations, reference_deviations),
    }
    # A repeated placeholder, such as zeros, counts as an outlier and not as dependence.
    inliers = deviations[~outliers.find_outliers(radii, reference_radii)]
    if len(inliers) < dependence.MIN_DRAWS:
        return statistics
    for suffix, group in {"": inliers, "_floor": reference_deviations[: len(inliers)]}.items():
        ranks = dependence.compute_standardized_ranks(group)
        blocks = _split_into_blocks(len(group), dependence.MAX_PAIRED_DRAWS)
        block_ranks = [ranks] if len(blocks) == 1 else map(dependence.compute_standardized_ranks, group[blocks])
        statistics |= {
            f"neighbour_gap{suffix}": dependence.compute_neighbour_gap(group),
            f"pair_kurtosis{suffix}": float(np.mean([*map(dependence.compute_pair_kurtosis, block_ranks)])),
            f"serial_correlation{suffix}": dependence.compute_serial_correlation(ranks),
            f"squared_t{suffix}": dependence.compute_squared_t(group),
        }
    excess_gap = statistics["neighbour_gap"] - statistics["neighbour_gap_floor"]
    return statistics | {"neighbour_gap_p_value": dependence.compute_neighbour_gap_p_value(excess_gap, len(inliers))}


def _compute_moments(deviations: Float[np.ndarray, "g k d"], variance: float) -> dict[str, np.ndarray]:
    """Return each group's squared bias and variance, divided by `variance`; nothing for groups of one draw."""
    k = deviations.shape[1]
    if k < 2:
        return {}
    # Inner products of distinct draws estimate the squared bias, whatever their variance.
    products = (deviations[:, 1:] * deviations[:, :-1].cumsum(1)).sum((1, 2)) / (k * (k - 1) / 2)
    return {
        "squared_bias": distances.compute_ratio(products, variance),
        "variance_ratio": distances.compute_ratio(deviations.var(1, ddof=1).sum(-1), variance),
    }


def _compute_distances(groups: _Draws, reference: _Draws, threshold: float) -> dict[str, np.ndarray]:
    """Return the distances from each group to `reference`. Features are soft-thresholded at `threshold`."""
    signals, features = (groups.signals, reference.signals), (groups.features, reference.features)
    # Unlike hard thresholding, this is continuous, so that small noise changes each feature only slightly.
    thresholded = [values - values.clip(-threshold, threshold) for values in features]
    energy = distances.compute_energy_distances(*signals)
    return {
        "energy": energy.biased,
        "unbiased_energy": energy.unbiased,
        "jump_energy": distances.compute_energy_distances(*features).biased,
        "sitewise_jump_energy": distances.compute_sitewise_energy_distance(*thresholded),
        "wasserstein": distances.compute_sliced_wasserstein(*signals, _build_directions(groups.signals.shape[-1])),
        "jump_wasserstein": distances.compute_sliced_wasserstein(
            *features, _build_directions(groups.features.shape[-1])
        ),
        "jump_position_error": distances.compute_jump_position_error(*thresholded),
    }


@functools.lru_cache(maxsize=2)
def _build_directions(dimension: int) -> Float[np.ndarray, "dimension directions"]:
    """Return the fixed unit vectors of the sliced Wasserstein distance."""
    directions = np.random.default_rng(0).standard_normal((dimension, _DIRECTION_COUNT))
    return directions / np.linalg.norm(directions, axis=0)


def _compute_cdf(histograms: Float[np.ndarray, "n bins"]) -> Float[np.ndarray, "n levels"]:
    """Return the cumulative sums at `BIN_EDGES`. A row of NaN stays NaN at the first edge too."""
    return np.concatenate([0 * histograms[:, :1], histograms.cumsum(1)], axis=1)
