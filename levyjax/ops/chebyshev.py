"""A matrix square root that needs only products with the matrix."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from levyjax._validation import Scalar


def apply_complement_sqrt(
    apply_matrix: Callable, vector: Float[Array, "*shape"], max_eigenvalue: float, degree: int
) -> Float[Array, "*shape"]:
    """Return (I − M)^½ `vector`, by Clenshaw's recurrence for a Chebyshev series of `degree`.

    `apply_matrix` multiplies by the symmetric matrix M, whose eigenvalues must be in [0, `max_eigenvalue`], below 1.
    """
    series = np.polynomial.Chebyshev.interpolate(lambda value: np.sqrt(1 - value), degree, (0, max_eigenvalue)).coef
    multiples = np.minimum(np.arange(degree) + 1, 2)  # The last step applies the argument once, and the others twice.

    def add_term(carry: tuple, term: tuple[Scalar, Scalar]) -> tuple[tuple, None]:
        (current, previous), (coefficient, multiple) = carry, term
        mapped = 2 / max_eigenvalue * apply_matrix(current) - current
        return (coefficient * vector + multiple * mapped - previous, current), None

    terms: tuple = jnp.asarray(series[:-1], vector.dtype), jnp.asarray(multiples, vector.dtype)
    return jax.lax.scan(add_term, (float(series[-1]) * vector, jnp.zeros_like(vector)), terms, reverse=True)[0][0]
