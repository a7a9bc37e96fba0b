"""Matrix-vector products for a matrix that differs between the items of a `vmap`.

XLA's batched `dot` with a vector operand is a scalar loop on a CPU, and 5 to 12 times slower than these reductions.
For a matrix that all items share, `matmul` is faster.
"""

import jax.numpy as jnp
from jaxtyping import Array, Float


def apply_matrix(matrix: Float[Array, "m n"], vector: Float[Array, " n"]) -> Float[Array, " m"]:
    """Return `matrix @ vector`."""
    return jnp.sum(matrix * vector[None], axis=1)


def apply_transpose(matrix: Float[Array, "m n"], vector: Float[Array, " m"]) -> Float[Array, " n"]:
    """Return `vector @ matrix`."""
    return jnp.sum(matrix * vector[:, None], axis=0)
