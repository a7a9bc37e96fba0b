import jax.numpy as jnp
import numpy as np

from levyjax.ops.matvec import apply_matrix, apply_transpose


def test_products_match_numpy():
    matrix, vector = jnp.arange(6.0).reshape(2, 3), jnp.array([1.0, -2.0, 4.0])
    np.testing.assert_array_equal(apply_matrix(matrix, vector), matrix @ vector)
    np.testing.assert_array_equal(apply_transpose(matrix, vector[:2]), vector[:2] @ matrix)
