"""The parameters of the wavelet tree, its transform, its draws and its density. Inference is in the other modules."""

__lazy_modules__ = ["scipy.fft"]

import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy.fft
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from levyjax._validation import (
    ArrayInput,
    Scalar,
    ScalarInput,
    ShapeInput,
    as_float_array,
    check_instance,
    check_positive,
    check_shape,
    check_values,
    is_traced,
    match_dtype,
)
from levyjax.interfaces import Prior
from levyjax.operators.image import check_image_shape
from levyjax.ops.wavelet import analyze_image, get_filters, synthesize_image
from levyjax.priors.wavelet_tree.states import LOG_ZERO, MIN_SCALED_PROBABILITY, StatePosterior, run_upward_pass

type Coefficients = Float[Array, "channels 3 nodes"]  # In the layout of `levyjax.ops.wavelet`.

_MAX_STATE_COUNT = 32
_PROBABILITY_TOLERANCE = 1e-3  # Of each sum, which is then normalized.
_ROUNDING_ULPS = 16


class WaveletTreeModel(Prior):
    """The fields of `WaveletTree`, and the methods that do not depend on a measurement."""

    shape: tuple[int, ...] = eqx.field(static=True)
    wavelet: str = eqx.field(static=True)
    scales: Float[Array, "levels states"]
    root_probs: Float[Array, " states"]
    transition_probs: Float[Array, "steps states states"]
    approximation_scale: Scalar
    channel_scales: Float[Array, " channels"]
    has_rare_transitions: bool = eqx.field(static=True)

    def __init__(
        self,
        shape: ShapeInput,
        wavelet: str,
        scales: ArrayInput,
        root_probs: ArrayInput,
        transition_probs: ArrayInput,
        approximation_scale: ScalarInput,
        channel_scales: ArrayInput | None = None,
    ) -> None:
        self.shape, self.wavelet = check_image_shape(shape), check_instance("wavelet", wavelet, str)
        get_filters(wavelet)
        self.scales = as_float_array("scales", scales, ndim=2)
        check_values("scales", self.scales, lambda values: values >= 0, "non-negative")
        depth, state_count = self.scales.shape
        if depth < 1 or not 1 <= state_count <= _MAX_STATE_COUNT:
            raise ValueError(
                f"scales must have shape (levels, states), with at least 1 level and 1 to {_MAX_STATE_COUNT} states, "
                f"but has shape {self.scales.shape}."
            )
        if any(side % 2**depth for side in self.shape[-2:]):
            raise ValueError(
                f"scales has {depth} levels, so the height and width must be multiples of {2**depth}, "
                f"but shape is {self.shape}."
            )
        self.root_probs = _check_probabilities("root_probs", root_probs, (state_count,))
        self.transition_probs = _check_probabilities(
            "transition_probs", transition_probs, (depth - 1, state_count, state_count)
        )
        self.approximation_scale = check_positive("approximation_scale", approximation_scale)
        channel_count = math.prod(self.shape[:-2])
        channel_scales = np.ones(channel_count, self.scales.dtype) if channel_scales is None else channel_scales
        self.channel_scales = check_positive("channel_scales", channel_scales, ndim=1)
        if len(self.channel_scales) != channel_count:
            raise ValueError(
                f"channel_scales must have one entry for each of the {channel_count} channels of shape {self.shape}, "
                f"but has {len(self.channel_scales)}."
            )
        tables = self.root_probs, self.transition_probs
        self.has_rare_transitions = is_traced(tables) or any(
            bool(np.any(np.asarray(table) < MIN_SCALED_PROBABILITY)) for table in tables
        )

    @property
    def event_shape(self) -> tuple[int, ...]:
        """`shape`."""
        return self.shape

    @property
    def is_gaussian(self) -> bool:
        """Whether there is a single state."""
        return len(self.root_probs) == 1

    @property
    def root_shape(self) -> tuple[int, int]:
        """The height and width of the coarsest level, and of the approximation."""
        return self.shape[-2] >> len(self.scales), self.shape[-1] >> len(self.scales)

    @property
    def root_count(self) -> int:
        """The number of nodes of the coarsest level."""
        return math.prod(self.root_shape)

    @property
    def feature_variances(self) -> Float[Array, " d"]:
        """The prior variance of each entry of `compute_features`."""
        level_variances = jnp.sum(compute_state_probs(self) * self.scales**2, axis=1)
        return remove_padding(self, expand_variances(self, repeat_for_nodes(self, level_variances)))

    def sample(self, key: PRNGKeyArray, shape: ShapeInput = ()) -> Float[Array, "..."]:
        """Draw independent images.

        Args:
            key: A random key.
            shape: The batch shape.

        Returns:
            An array of shape `(*shape, *event_shape)`.
        """
        batch_shape = check_shape(shape)
        return _draw_images(key, self, math.prod(batch_shape)).reshape(*batch_shape, *self.shape)

    def log_prob(self, x: ArrayInput) -> Float[Array, "..."]:
        """Return the log density of images `x` of shape `(..., *event_shape)`, with the states summed out.

        A state of scale 0 is a point mass. On a level that has one, a node that is zero up to rounding contributes its
        probability, and any other node its density.

        Raises:
            ValueError: If the shape of `x` does not end in `event_shape`.
        """
        images, prior = match_dtype(x, self)
        return _compute_log_densities(prior, self.flatten_signals(images))

    def compute_features(self, x: Float[Array | np.ndarray, "*batch d"]) -> Float[Array, "*batch d"]:
        """Return the orthonormal wavelet coefficients of flat images `x`.

        The approximation comes first. The details follow by channel, then orientation, then level from coarse to fine.
        A node that is on a point mass up to rounding is exactly zero.
        """
        return _compute_features(self, match_dtype(x, None)[0])

    def round_to_atoms(self, x: Float[Array, "*batch d"], tolerance: float) -> Float[Array, "*batch d"]:
        """Set to zero the nodes of flat images `x` that are within `tolerance` of a state of scale 0."""
        return jnp.where((self.scales == 0).any(), _invert_features(self, _compute_features(self, x, tolerance)), x)

    def invert_features(self, features: Float[Array | np.ndarray, "*batch d"]) -> Float[Array, "*batch d"]:
        """Return the flat images whose `compute_features` are `features`."""
        return _invert_features(self, match_dtype(features, None)[0])


def analyze(prior: WaveletTreeModel, x: Float[Array, " d"]) -> Coefficients:
    """Return the orthonormal coefficients of the flat image `x`. They are not divided by `channel_scales`."""
    image = x.reshape(-1, *prior.shape[-2:])
    return analyze_image(_mix_channels(image, inverse=False), prior.wavelet, len(prior.scales))


def synthesize(prior: WaveletTreeModel, coefficients: Coefficients) -> Float[Array, " d"]:
    """Invert `analyze`."""
    image = synthesize_image(coefficients, prior.wavelet, len(prior.scales), prior.shape[-2:])
    return _mix_channels(image, inverse=True).ravel()


def remove_padding(prior: WaveletTreeModel, coefficients: Coefficients) -> Float[Array, " d"]:
    count = prior.root_count
    return jnp.concatenate([coefficients[:, 0, :count].ravel(), coefficients[..., count:].ravel()])


def add_padding(prior: WaveletTreeModel, features: Float[Array, " d"]) -> Coefficients:
    channel_count = len(prior.channel_scales)
    approximation, details = jnp.split(features, [channel_count * prior.root_count])
    padded = jnp.pad(approximation.reshape(channel_count, 1, -1), ((0, 0), (0, 2), (0, 0)))
    return jnp.concatenate([padded, details.reshape(channel_count, 3, -1)], axis=-1)


def repeat_for_nodes(prior: WaveletTreeModel, values: Float[Array, "*batch levels"]) -> Float[Array, "*batch tree"]:
    """Repeat the value of each level for each of its nodes."""
    shapes = [(*values.shape[:-1], prior.root_count * 4**level) for level in range(values.shape[-1])]
    return jnp.concatenate([jnp.broadcast_to(values[..., i, None], shape) for i, shape in enumerate(shapes)], axis=-1)


def get_state_variances(prior: WaveletTreeModel) -> Float[Array, "states tree"]:
    """Return the variance of each state at each node of the tree, without `channel_scales`."""
    return jax.lax.optimization_barrier(repeat_for_nodes(prior, prior.scales.T**2))


def get_node_variances(prior: WaveletTreeModel, states: Int[Array, " tree"]) -> Float[Array, " tree"]:
    return jax.lax.select_n(states, *get_state_variances(prior))


def expand_variances(prior: WaveletTreeModel, node_variances: Float[Array, " tree"]) -> Coefficients:
    """Return the variance of each coefficient. The padding gets that of the approximation."""
    variances = jnp.concatenate([jnp.full(prior.root_count, prior.approximation_scale**2), node_variances])
    variances = prior.channel_scales[:, None, None] ** 2 * jax.lax.optimization_barrier(variances)[None, None]
    return jnp.broadcast_to(variances, (len(variances), 3, variances.shape[-1]))


def compute_state_probs(prior: WaveletTreeModel) -> Float[Array, "levels states"]:
    """Return the prior probability of each state on each level."""
    levels = [prior.root_probs]
    for transition in prior.transition_probs:
        levels.append(jnp.sum(levels[-1][:, None] * transition, axis=0))
    return jnp.stack(levels)


def condition_states(prior: WaveletTreeModel, log_likelihoods: Float[Array, "states tree"]) -> StatePosterior:
    """Return the law of the states, given the log likelihood of each state at each node."""
    tables = prior.root_probs, prior.transition_probs
    return run_upward_pass(*tables, log_likelihoods, prior.root_shape, prior.has_rare_transitions)


def compute_clean_log_likelihoods(prior: WaveletTreeModel, coefficients: Coefficients) -> Float[Array, "states tree"]:
    """Return the log density of each node's noise-free coefficients under each state, as `log_prob` defines it."""
    details, variances = coefficients[..., prior.root_count :], get_state_variances(prior)
    energy = jnp.sum((details / prior.channel_scales[:, None, None]) ** 2, axis=(0, 1))
    is_atom, positive_variances = variances == 0, jnp.where(variances == 0, 1, variances)
    log_determinant = 3 * jnp.sum(jnp.log(2 * np.pi * prior.channel_scales**2))
    log_determinant = log_determinant + 3 * len(details) * jnp.log(positive_variances)
    log_densities = -(energy[None] / positive_variances + log_determinant) / 2
    is_on_atom = _find_atoms(prior, coefficients)[None, prior.root_count :]
    return jnp.where(is_atom == is_on_atom, jnp.where(is_atom, 0, log_densities), LOG_ZERO)


def compute_approximation_log_density(prior: WaveletTreeModel, coefficients: Coefficients, sigma: Scalar) -> Scalar:
    """Return the log density of the approximation coefficients, with added noise of standard deviation `sigma`."""
    stds = jnp.hypot(prior.approximation_scale * prior.channel_scales, sigma)[:, None]
    return jax.scipy.stats.norm.logpdf(coefficients[:, 0, : prior.root_count], scale=stds).sum()


def _find_atoms(
    prior: WaveletTreeModel, coefficients: Coefficients, tolerance: Scalar | float = 0.0
) -> Bool[Array, " nodes"]:
    """Return which nodes have a state of scale 0, and are within `tolerance` of zero after allowing for rounding."""
    # The rounding error of a coefficient is proportional to the pixel values and to the width of its wavelet.
    widths = jnp.asarray(2.0 ** np.arange(len(prior.scales), 0, -1), coefficients.dtype)
    rounding_errors = _ROUNDING_ULPS * jnp.finfo(widths.dtype).eps * jnp.sqrt(jnp.mean(coefficients**2)) * widths
    thresholds = repeat_for_nodes(prior, jnp.where((prior.scales == 0).any(1), rounding_errors + tolerance, -1))
    return jnp.abs(coefficients).max(axis=(0, 1)) <= jnp.pad(thresholds, (prior.root_count, 0), constant_values=-1)


def _mix_channels(image: Float[Array, "channels h w"], inverse: bool) -> Float[Array, "channels h w"]:
    """Apply the orthonormal DCT-II along the channels, or its inverse."""
    if len(image) == 1:
        return image
    matrix = scipy.fft.dct(np.eye(len(image)), axis=0, norm="ortho").astype(image.dtype)
    columns = matrix if inverse else matrix.T
    return sum((columns[i, :, None, None] * image[i, None] for i in range(len(image))), jnp.zeros_like(image))


def _check_probabilities(name: str, value: ArrayInput, shape: tuple[int, ...]) -> Float[Array, "..."]:
    array = as_float_array(name, value)
    if array.shape != shape and not array.size == math.prod(shape) == 0:
        raise ValueError(f"{name} must have shape {shape} to match scales, but has shape {array.shape}.")
    with jax.ensure_compile_time_eval():
        array = array.reshape(shape)
        check_values(name, array, lambda values: values >= 0, "non-negative")
        totals = array.sum(-1, keepdims=True)
        description = f"The sum of {name} along its last axis"
        check_values(description, totals[..., 0], lambda sums: np.abs(sums - 1) <= _PROBABILITY_TOLERANCE, "1")
        return array / totals


@eqx.filter_jit
def _draw_images(key: PRNGKeyArray, prior: WaveletTreeModel, count: int) -> Float[Array, "count d"]:
    posterior = condition_states(prior, jnp.zeros_like(get_state_variances(prior)))

    def draw_image(key: PRNGKeyArray) -> Float[Array, " d"]:
        state_key, normal_key = jax.random.split(key)
        variances = expand_variances(prior, get_node_variances(prior, posterior.draw_states(state_key)))
        return synthesize(prior, jnp.sqrt(variances) * jax.random.normal(normal_key, variances.shape, variances.dtype))

    return jax.vmap(draw_image)(jax.random.split(key, count))


@jax.jit
def _compute_log_densities(prior: WaveletTreeModel, x: Float[Array, "*batch d"]) -> Float[Array, "*batch"]:
    def compute_log_density(image: Float[Array, " d"]) -> Scalar:
        coefficients = analyze(prior, image)
        log_evidence = condition_states(prior, compute_clean_log_likelihoods(prior, coefficients)).log_evidence
        log_evidence = jnp.where(log_evidence < LOG_ZERO / 2, -jnp.inf, log_evidence)
        return log_evidence + compute_approximation_log_density(prior, coefficients, jnp.zeros((), x.dtype))

    return jnp.vectorize(compute_log_density, signature="(d)->()")(x)


@jax.jit
def _compute_features(
    prior: WaveletTreeModel, x: Float[Array, "*batch d"], tolerance: Scalar | float = 0.0
) -> Float[Array, "*batch d"]:
    def compute_row(image: Float[Array, " d"]) -> Float[Array, " d"]:
        coefficients = analyze(prior, image)
        is_on_atom = _find_atoms(prior, coefficients, tolerance)
        return remove_padding(prior, jnp.where(is_on_atom[None, None], 0, coefficients))

    return jnp.vectorize(compute_row, signature="(d)->(d)")(x)


@jax.jit
def _invert_features(prior: WaveletTreeModel, features: Float[Array, "*batch d"]) -> Float[Array, "*batch d"]:
    return jnp.vectorize(lambda row: synthesize(prior, add_padding(prior, row)), signature="(d)->(d)")(features)
