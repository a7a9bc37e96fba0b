"""Maximum-likelihood parameters of a wavelet tree, by expectation-maximization on clean images."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from levyjax._precision import copy_to_default_device, enable_float64_on_cpu
from levyjax._validation import ArrayInput, as_float_array, cast_floats
from levyjax.priors.wavelet_tree.model import (
    Coefficients,
    WaveletTreeModel,
    add_padding,
    compute_approximation_log_density,
    compute_clean_log_likelihoods,
    condition_states,
)
from levyjax.priors.wavelet_tree.states import LOG_ZERO, MIN_SCALED_PROBABILITY

_PARAMETER_NAMES = "scales", "root_probs", "transition_probs", "approximation_scale", "channel_scales"
_MAX_ITERATIONS = 300
_TOLERANCE = 1e-6  # On the gain in log likelihood of one iteration, for each entry of the images.
# Relative to the standard deviation of the pixels. Without it, a scale collapses onto the flat regions of a photograph.
_MIN_RELATIVE_SCALE = 1e-3
_MIN_PROBABILITY = 10 * MIN_SCALED_PROBABILITY
_BATCH_ELEMENTS = 2**15

type _Parameters = dict[str, np.ndarray]


class _Statistics(NamedTuple):
    """Expected sufficient statistics."""

    log_likelihood: Float[Array | np.ndarray, "..."]
    root_counts: Float[Array | np.ndarray, "... states"]
    transition_counts: Float[Array | np.ndarray, "... steps states states"]
    node_counts: Float[Array | np.ndarray, "... levels states"]
    energies: Float[Array | np.ndarray, "... channels levels states"]  # Sums of squared coefficients.
    approximation_energies: Float[Array | np.ndarray, "... channels"]


def fit_tree[Tree: WaveletTreeModel](prior: Tree, signals: ArrayInput, fixed: set[str]) -> Tree:
    """Implement `WaveletTree.fit_parameters`."""
    if not fixed < set(_PARAMETER_NAMES):
        raise ValueError(f"fixed must name some, but not all, of {list(_PARAMETER_NAMES)}, but got {sorted(fixed)}.")

    def build_tree(parameters: _Parameters) -> Tree:
        return type(prior)(prior.shape, prior.wavelet, **parameters)

    default_dtype = jnp.result_type(float)
    with enable_float64_on_cpu():
        images = as_float_array("signals", copy_to_default_device(signals))
        images = prior.flatten_signals(images, "signals").reshape(-1, prior.length)
        pixel_std = np.std(np.asarray(images), dtype=float) if len(images) else 0.0
        if pixel_std == 0:
            raise ValueError("signals must contain at least one image, and at least two distinct pixel values.")
        parameters = {name: np.asarray(getattr(prior, name), float) for name in _PARAMETER_NAMES}
        # The features are computed in the dtype of the images, whose rounding error decides what is exactly zero.
        features = cast_floats(build_tree(parameters), images.dtype).compute_features(images).astype(jnp.float64)
        parameters, previous = _rescale_parameters(parameters, build_tree(parameters), features, fixed), -np.inf
        for _ in range(_MAX_ITERATIONS):
            statistics = jax.device_get(_compute_statistics(build_tree(parameters), features))
            if not statistics.log_likelihood > LOG_ZERO / 2:
                raise ValueError(
                    "signals have probability zero under the initial prior. Give it positive scales and probabilities."
                )
            parameters = _update_parameters(parameters, statistics, fixed, _MIN_RELATIVE_SCALE * pixel_std)
            if statistics.log_likelihood - previous < _TOLERANCE * images.size:
                break
            previous = statistics.log_likelihood
    return build_tree({name: value.astype(min(images.dtype, default_dtype)) for name, value in parameters.items()})


def _rescale_parameters(
    parameters: _Parameters, prior: WaveletTreeModel, features: Float[Array, "n d"], fixed: set[str]
) -> _Parameters:
    """Match the power of the details to the data, so that the initial scales may be in any units."""
    details = slice(len(prior.channel_scales) * prior.root_count, None)
    with np.errstate(all="ignore"):
        ratio = np.mean(np.asarray(features)[:, details] ** 2) / np.mean(np.asarray(prior.feature_variances)[details])
    is_usable = "scales" not in fixed and 0 < ratio < np.inf
    return parameters | {"scales": parameters["scales"] * np.sqrt(ratio)} if is_usable else parameters


@eqx.filter_jit
def _compute_statistics(prior: WaveletTreeModel, features: Float[Array, "n d"]) -> _Statistics:
    batch_size = max(_BATCH_ELEMENTS // prior.length, 1)
    statistics = jax.lax.map(
        lambda row: _compute_image_statistics(prior, add_padding(prior, row)), features, batch_size=batch_size
    )
    return jax.tree.map(lambda field: field.sum(0), statistics)


def _compute_image_statistics(prior: WaveletTreeModel, coefficients: Coefficients) -> _Statistics:
    """The expected counts are the derivatives of the log evidence with respect to the logarithms of its factors."""

    def compute_log_evidence(tables: tuple[Array, Array], log_likelihoods: Array) -> Array:
        tree = eqx.tree_at(lambda tree: (tree.root_probs, tree.transition_probs), prior, tables)
        return condition_states(tree, log_likelihoods).log_evidence

    tables = prior.root_probs, prior.transition_probs
    log_evidence, (gradients, marginals) = jax.value_and_grad(compute_log_evidence, (0, 1))(
        tables, compute_clean_log_likelihoods(prior, coefficients)
    )
    approximation, energies = jnp.split(jnp.sum(coefficients**2, axis=1), [prior.root_count], axis=1)
    boundaries = np.cumsum(prior.root_count * 4 ** np.arange(len(prior.scales) - 1))

    def sum_levels(values: Array) -> Array:
        return jnp.stack([level.sum(-1) for level in jnp.split(values, boundaries, axis=-1)], axis=-2)

    return _Statistics(
        log_evidence + compute_approximation_log_density(prior, coefficients, jnp.zeros(())),
        tables[0] * gradients[0],
        tables[1] * gradients[1],
        sum_levels(marginals),
        sum_levels(energies[:, None] * marginals[None]),
        approximation.sum(1),
    )


def _update_parameters(old: _Parameters, statistics: _Statistics, fixed: set[str], min_scale: float) -> _Parameters:
    """Maximize over each free parameter in turn. Zeros stay zero, and a state with no weight retains its values."""
    new = dict(old)

    def update_parameter(name: str, value: np.ndarray | np.floating) -> None:
        new[name] = old[name] if name in fixed else np.where(np.isfinite(value) & (old[name] > 0), value, old[name])

    channel_count, root_count = len(old["channel_scales"]), statistics.root_counts.sum()
    node_counts, is_positive = np.maximum(statistics.node_counts, 0), old["scales"] > 0
    with np.errstate(all="ignore"):
        for name, counts in ("root_probs", statistics.root_counts), ("transition_probs", statistics.transition_counts):
            update_parameter(name, np.maximum(counts / counts.sum(-1, keepdims=True), _MIN_PROBABILITY))
            new[name] = new[name] / new[name].sum(-1, keepdims=True)
        weights = old["channel_scales"] ** -2 / channel_count
        min_scale = min_scale / old["channel_scales"].max()
        variances = np.tensordot(weights, statistics.energies, 1) / (3 * node_counts)
        update_parameter("scales", np.maximum(np.sqrt(variances), min_scale))
        approximation_variance = weights @ statistics.approximation_energies / root_count
        update_parameter("approximation_scale", np.maximum(np.sqrt(approximation_variance), min_scale))
        energies = (statistics.energies[:, is_positive] / new["scales"][is_positive] ** 2).sum(-1)
        energies = energies + statistics.approximation_energies / new["approximation_scale"] ** 2
        channel_scales = np.sqrt(energies / (3 * node_counts[is_positive].sum() + root_count))
    if channel_count > 1:
        update_parameter("channel_scales", np.maximum(channel_scales, _MIN_RELATIVE_SCALE * channel_scales.max()))
    return new
