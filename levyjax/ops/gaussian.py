"""The inputs and outputs of the Gaussian solvers."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float


class Normal(NamedTuple):
    """Independent Gaussians, one per jump or per measurement. A jump's variance may be zero."""

    mean: Float[Array, "..."]
    variance: Float[Array, "..."]


class Draw(NamedTuple):
    """A draw of the signal, and the moments of the Gaussian that it came from."""

    position: Float[Array, "*batch d"]
    jumps: Float[Array, "*batch d"]  # Differencing `position` would lose the small ones.
    mean: Float[Array, "*batch d"]
    variance: Float[Array, "*batch d"]
    accurate: Bool[Array, "*batch"]


def can_resolve_noise(power: Float[Array, ""]) -> Bool[Array, ""]:
    """Return whether the rounding of y − Ax is far below the noise. `power` is that of Ax over the noise variance."""
    return power * jnp.finfo(power.dtype).eps ** 2 < 0.01
