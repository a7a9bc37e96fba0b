"""A numerical test of whether a function of one signal is linear."""

from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool

from levyjax._arrays import build_fixed_noise

# Powers of two commute with rounding, so a linear function is homogeneous in them without rounding error.
_FACTORS = np.array([1, -1, *(2.0 ** np.array([-60, -40, -20, -8, 8, 20, 40, 60]))])
_RELATIVE_TOLERANCE = 1e-3


@eqx.filter_jit
def probe_linearity(function: Callable, length: int) -> tuple[Bool[Array, ""], Bool[Array, ""]]:
    """Return whether `function` is finite on white noise, and whether it is additive and homogeneous there.

    Homogeneity is tested for each output entry from 1e-18 to 1e18, which exposes saturation, dead zones and offsets.
    """
    first, second = build_fixed_noise((2, length), float)
    factors = jnp.asarray(_FACTORS[:, None], first.dtype)
    outputs = jax.lax.map(function, jnp.concatenate([factors * first[None], jnp.stack([second, first + second])]))
    scaled_outputs, first_output, second_output, sum_output = outputs[:-2], outputs[0], outputs[-2], outputs[-1]
    magnitude = jnp.abs(jnp.stack([first_output, second_output, sum_output])).max(initial=0)
    additive = jnp.abs(first_output + second_output - sum_output) <= _RELATIVE_TOLERANCE * magnitude

    expected, limits = factors * first_output[None], jnp.finfo(first.dtype)
    scaled_magnitude = jnp.abs(factors) * magnitude
    tolerance = _RELATIVE_TOLERANCE * jnp.abs(expected) + 8 * limits.eps * scaled_magnitude
    out_of_range = (scaled_magnitude < limits.tiny / limits.eps**2) | (scaled_magnitude > limits.max * limits.eps)
    homogeneous = (jnp.abs(scaled_outputs - expected) <= tolerance) | (out_of_range & (magnitude > 0))
    return jnp.isfinite(magnitude), additive.all() & homogeneous.all()
