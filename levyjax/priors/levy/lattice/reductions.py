"""A variadic reduction. It compiles to one kernel, where each separate reduction takes up to three."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array


def reduce_arrays(axis: int, sums: Sequence[Array] = (), maxima: Sequence[Array] = ()) -> list[Array]:
    """Return the sum of each of `sums`, then the maximum of each of `maxima`. All arrays have one shape.

    A sum is sequential, which for a long axis is less accurate than `jnp.sum`.
    """
    operations = [jax.lax.add] * len(sums) + [jax.lax.max] * len(maxima)
    identities = [array.dtype.type(0) for array in sums] + [array.dtype.type(-jnp.inf) for array in maxima]

    def combine_values(left: list[Array], right: list[Array]) -> list[Array]:
        return [operation(*pair) for operation, *pair in zip(operations, left, right, strict=True)]

    return jax.lax.reduce([*sums, *maxima], identities, combine_values, [axis])
