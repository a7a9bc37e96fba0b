"""Estimate the magnitudes that a noise schedule must span. Quantiles replace moments, which need not exist."""

from typing import NamedTuple, Protocol, runtime_checkable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from levyjax._arrays import build_fixed_noise
from levyjax._threads import call_untraced
from levyjax._validation import Scalar, is_traced
from levyjax.laws import Law
from levyjax.likelihoods import Likelihood
from levyjax.operators import Operator

MAX_MAGNITUDE = 1e17  # Its square is finite in float32.
ENTRY_COUNT = 2**17  # The total number of entries in the draws from a prior.
LAW_DRAW_COUNT = 2**12
PROBE_COUNT = 8
_MIN_SIGNAL_COUNT = 32
_HALF_NORMAL_NINTH_DECILE = 1.645
# At this ratio, starting the diffusion from a zero mean changes the log odds of two modes by at most about 0.02.
_SIGMA_MAX_PER_NORM = 10.0
_MAX_HALVINGS = 10  # Of `unit`, in the search for `resolution`.
_CACHE_SIZE = 32


class PriorScales(NamedTuple):
    """The magnitudes of a prior from which `Schedule.fit` derives its range. A signal's peak is max |x|.

    Attributes:
        unit: The typical size of a feature, which becomes `Schedule.unit`.
        effective_unit: The size of Gaussian features that would give signals of the same range; at least `unit`.
        resolution: The smallest scale on which the density varies; at most `unit`.
        median_peak: The median of the peak.
        extreme_peak: The 99.9% quantile of the peak.
        min_sigma_max: A noise level at which a noisy signal is nearly independent of the clean one.
        probe_signals: A few flat signals with the prior's typical spectrum, for measuring an operator's gain.
    """

    unit: Scalar
    effective_unit: Scalar
    resolution: Scalar
    median_peak: Scalar
    extreme_peak: Scalar
    min_sigma_max: Scalar
    probe_signals: Float[Array, "probes d"]


@runtime_checkable
class PriorLike(Protocol):
    """The members of `Prior` that this package uses. `Prior` itself is defined in a later layer."""

    @property
    def event_shape(self) -> tuple[int, ...]: ...

    @property
    def length(self) -> int: ...

    def sample(self, key: PRNGKeyArray, shape: tuple[int, ...]) -> Array: ...

    def log_prob(self, x: Array) -> Array: ...

    def compute_features(self, x: Array) -> Array | np.ndarray: ...

    def measure_scales(self) -> PriorScales: ...


@runtime_checkable
class ProblemLike(Protocol):
    """The members of `Problem` that this package uses."""

    @property
    def prior(self) -> PriorLike: ...

    @property
    def operator(self) -> Operator: ...

    @property
    def likelihood(self) -> Likelihood: ...


_PRIOR_SCALES_CACHE: dict[tuple, list[np.ndarray]] = {}


def get_prior_scales(prior: PriorLike) -> PriorScales:
    """Return `prior.measure_scales()`. For a concrete `prior` the result is concrete, and is cached."""
    if is_traced(prior):
        return _measure_prior_scales(prior)
    leaves, structure = jax.tree.flatten(prior)
    values = ((leaf.dtype, leaf.shape, leaf.tobytes()) if eqx.is_array(leaf) else leaf for leaf in leaves)
    cache_key = (structure, jnp.result_type(float), *values)
    if cache_key not in _PRIOR_SCALES_CACHE:
        if len(_PRIOR_SCALES_CACHE) >= _CACHE_SIZE:
            _PRIOR_SCALES_CACHE.clear()
        # Host arrays are committed to no device or mesh.
        _PRIOR_SCALES_CACHE[cache_key] = call_untraced(lambda: jax.device_get(list(_measure_prior_scales(prior))))
    return call_untraced(lambda: PriorScales(*map(jnp.asarray, _PRIOR_SCALES_CACHE[cache_key])))


def estimate_prior_scales(prior: PriorLike) -> PriorScales:
    """Estimate the scales of any prior from a fixed set of its draws, their features and their log densities."""
    count = max(ENTRY_COUNT // prior.length, _MIN_SIGNAL_COUNT)
    signals = prior.sample(create_fixed_key(), (count,)).reshape(count, prior.length)
    signals = jnp.clip(signals, -MAX_MAGNITUDE, MAX_MAGNITUDE)
    features = prior.compute_features(signals)
    deviations = jnp.abs(features - jnp.median(features, axis=0, keepdims=True))
    # Exact zeros are excluded, or sparse features would give a unit of 0.
    unit = jnp.nanquantile(jnp.where(deviations > 0, deviations, jnp.nan), 0.9) / _HALF_NORMAL_NINTH_DECILE
    median_peak, extreme_peak = compute_peak_quantiles(signals)
    norm = jnp.quantile(jnp.linalg.norm(signals, axis=-1), 0.9)
    return PriorScales(
        unit=unit,
        effective_unit=unit,
        resolution=_estimate_resolution(prior, signals[:_MIN_SIGNAL_COUNT], unit),
        median_peak=median_peak,
        extreme_peak=extreme_peak,
        min_sigma_max=jnp.minimum(_SIGMA_MAX_PER_NORM * norm, MAX_MAGNITUDE),
        probe_signals=signals[:PROBE_COUNT],
    )


def compute_peak_quantiles(signals: Float[Array, "n d"]) -> Float[Array, " 2"]:
    """Return the median and the 99.9% quantile of max |x|."""
    peaks = jnp.abs(signals).max(-1)
    return jnp.minimum(jnp.quantile(peaks, jnp.array([0.5, 0.999], peaks.dtype)), MAX_MAGNITUDE)


@eqx.filter_jit
def measure_operator_scales(
    operator: Operator, likelihood: Likelihood, probe_signals: Float[Array, "probes d"]
) -> tuple[Scalar, Scalar]:
    """Return the noise scale in the units of x, and the median of max |x| / max |AᵀAx| over `probe_signals`.

    For an operator that measures nothing, they are infinity and 0.
    """
    operator, likelihood = _stop_gradient((operator, likelihood))
    white_noise = build_fixed_noise(probe_signals.shape, float)
    gain = jnp.linalg.norm(jax.vmap(operator)(white_noise)) / np.sqrt(len(white_noise) * max(operator.rows, 1))
    peaks = jax.vmap(lambda x: compute_backprojection_peak(operator, operator(x)))(probe_signals)
    peak_gain = jnp.nanmedian(peaks / jnp.abs(probe_signals).max(-1))
    return _measure_noise_scale(likelihood) / gain, jnp.where(peak_gain > 0, 1 / peak_gain, 0)


def compute_backprojection_peak(operator: Operator, y: Float[Array, " m"]) -> Scalar:
    """Return max |Aᵀy|, with a zero derivative."""
    return jax.lax.stop_gradient(jnp.abs(operator.adjoint(y)).max())


def measure_law_scale(law: Law) -> Scalar:
    """Return the law's only scale parameter, or else the std of the Gaussian with the same central 90%.

    An atom of the law is ignored.
    """
    scales = [getattr(law, name) for name, kind in law.parameter_kinds.items() if kind == "scale"]
    if len(scales) == 1 and jnp.ndim(scales[0]) == 0:
        return jnp.asarray(scales[0]) * 1.0
    latent_key, normal_key = jax.random.split(create_fixed_key())
    mean, variance = law.moments(law.draw_latent(latent_key, (LAW_DRAW_COUNT,)))
    draws = mean + jnp.sqrt(variance) * jax.random.normal(normal_key, (LAW_DRAW_COUNT,))
    return jnp.quantile(jnp.abs(draws - jnp.median(draws)), 0.9) / _HALF_NORMAL_NINTH_DECILE


def create_fixed_key() -> PRNGKeyArray:
    """Return the key of every scale estimate, so that a schedule depends only on its problem."""
    return jax.random.key(0, impl="threefry2x32")


@eqx.filter_jit
def _measure_prior_scales(prior: PriorLike) -> PriorScales:
    return _stop_gradient(prior).measure_scales()


def _estimate_resolution(prior: PriorLike, signals: Float[Array, "n d"], unit: Scalar) -> Scalar:
    """Halve `unit` until white noise of that std lowers the log density of most `signals` by at most 1 per entry.

    For a mixture of narrow Gaussians, the result is about the std of a component, which quantiles do not show.
    """
    stds = unit * 0.5 ** jnp.arange(_MAX_HALVINGS, dtype=unit.dtype)
    noise = build_fixed_noise(signals.shape, signals.dtype)

    def compute_log_probs(std: Scalar) -> Float[Array, " n"]:
        return jax.vmap(prior.log_prob)((signals + std * noise).reshape(-1, *prior.event_shape))

    log_probs = jax.lax.map(compute_log_probs, jnp.pad(stds, (1, 0)))
    resolved_counts = jnp.sum(log_probs[:1] - log_probs[1:] <= prior.length, axis=1)
    return jnp.ldexp(unit, -jnp.sum(2 * resolved_counts <= len(signals)))


def _measure_noise_scale(likelihood: Likelihood) -> Scalar | float:
    """Return the scale of the additive noise, of its Gaussian approximation, of the likelihood, or infinity."""
    if likelihood.is_additive:
        return measure_law_scale(likelihood.get_additive_noise())
    if likelihood.has_gaussian_approximation:
        return measure_law_scale(likelihood.approximate_noise())
    scale = likelihood.estimate_noise_scale()
    return np.inf if scale is None else scale


def _stop_gradient[Tree](tree: Tree) -> Tree:
    return jax.tree.map(lambda leaf: jax.lax.stop_gradient(leaf) if eqx.is_inexact_array(leaf) else leaf, tree)
