"""Locate the narrow peaks of a law's density, from a sample of its Gaussian mixture components."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from levyjax._validation import Scalar, is_traced
from levyjax.laws import BernoulliLaplace, Gauss, Laplace, Law, StudentT

_LATENT_COUNT = 4096
_ENUMERATED_LATENT_COUNT = 256
_MAX_PEAK_COUNT = 32
# The number of peaks is a shape, so it cannot depend on traced parameters.
_TRACED_PEAK_COUNT = 4
# The quadrature around a peak also resolves each wider component whose mean is within this many of its own stds.
_MERGE_RADIUS = 4


class Peaks(NamedTuple):
    """The components of a law that the quadrature resolves, narrowest first. An atom's location precedes all others.

    Attributes:
        locs: Their means.
        widths: Their standard deviations.
        unlisted_width: The standard deviation of the narrowest component that is near none of `locs`.
        median_width: The median standard deviation of the law's components.
    """

    locs: Float[Array, " peaks"]
    widths: Float[Array, " peaks"]
    unlisted_width: Scalar
    median_width: Scalar


def find_peaks(law: Law) -> Peaks:
    """Return the shortest list of peaks that covers all components of `law`, up to `_MAX_PEAK_COUNT`."""
    if type(law) in (Gauss, Laplace, BernoulliLaplace, StudentT):  # A subclass may change the density.
        return _get_single_peak(law)
    peaks, unlisted_widths = _list_peaks(law)
    if is_traced(unlisted_widths):
        count = _TRACED_PEAK_COUNT
    else:
        count = min(1 + int(jnp.isfinite(unlisted_widths).sum()), _MAX_PEAK_COUNT)
    return Peaks(peaks.locs[:count], peaks.widths[:count], unlisted_widths[count - 1], peaks.median_width)


def _get_single_peak(law: Any) -> Peaks:
    """Return the peak of a built-in law with a `loc` and a `scale`. Concrete parameters need no compilation."""
    convert: Any = jnp.asarray if is_traced(law) else np.asarray
    fields = (convert(law.loc)[None], convert(law.scale)[None], np.array(np.inf, law.scale.dtype), law.scale)
    return Peaks(*map(jax.device_put, fields))


@eqx.filter_jit
def _list_peaks(law: Law) -> tuple[Peaks, Float[Array, " peaks"]]:
    """Return `_MAX_PEAK_COUNT` peaks, and the `unlisted_width` of each prefix of that list."""
    latents = law.draw_latent(jax.random.key(0), (_LATENT_COUNT,))
    if jnp.issubdtype(latents.dtype, jnp.integer):
        # Random draws would miss a rare component. An index out of range adds at worst a redundant peak.
        latents = latents.at[:_ENUMERATED_LATENT_COUNT].set(jnp.arange(_ENUMERATED_LATENT_COUNT, dtype=latents.dtype))
    means, variances = (jnp.broadcast_to(moment, latents.shape) for moment in law.moments(latents))
    widths = jnp.where(jnp.isfinite(means) & (variances > 0), jnp.sqrt(variances), jnp.inf)

    def remove_narrowest_peak(remaining: Float[Array, " n"], is_first: Array) -> tuple[Float[Array, " n"], tuple]:
        loc = jnp.where(is_first & law.has_atom, 0, means[remaining.argmin()])
        width = widths[remaining.argmin()]
        remaining = jnp.where(jnp.abs(means - loc) <= _MERGE_RADIUS * widths, jnp.inf, remaining)
        return remaining, (loc, width, remaining.min())

    _, (locs, peak_widths, unlisted_widths) = jax.lax.scan(
        remove_narrowest_peak, widths, jnp.arange(_MAX_PEAK_COUNT) == 0
    )
    median_width = jnp.median(widths[_ENUMERATED_LATENT_COUNT:])
    return Peaks(locs, peak_widths, unlisted_widths[-1], median_width), unlisted_widths
