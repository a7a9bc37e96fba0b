import jax
import numpy as np
import pytest
import scipy.linalg

from levyjax.ops.cholesky import factorize_and_solve

factorize_batch = jax.jit(jax.vmap(factorize_and_solve))


def draw_systems(size, dtype):
    """Return positive definite matrices whose diagonal entries span eight orders of magnitude, and right-hand sides."""
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(3, size, 2 * size)) * 10 ** rng.uniform(-2, 2, (3, size, 1))
    return (factors @ factors.mT).astype(dtype), rng.normal(size=(3, size, 5)).astype(dtype)


@pytest.mark.parametrize(("size", "dtype"), [(7, "float32"), (41, "float64"), (64, "float32"), (97, "float32")])
def test_factorize_and_solve_matches_scipy(size, dtype):
    matrices, rhs = draw_systems(size, dtype)
    with jax.enable_x64(dtype == "float64"):
        lower, solved = jax.device_get(factorize_batch(matrices, rhs))
    expected = np.linalg.cholesky(matrices.astype(float))
    expected_solved = scipy.linalg.solve_triangular(expected, rhs.astype(float), lower=True)
    tolerance = size * np.finfo(dtype).eps
    assert lower.dtype == solved.dtype == dtype
    assert (np.abs(lower - expected) <= tolerance * np.linalg.norm(expected, axis=2, keepdims=True)).all()
    assert (np.abs(solved - expected_solved) <= tolerance * np.abs(expected_solved).max(1, keepdims=True)).all()


@pytest.mark.parametrize("size", [64, 97])
def test_factorize_and_solve_gives_nan_only_for_indefinite_matrix(size):
    matrices, rhs = draw_systems(size, "float32")
    matrices[1, 3, 3] *= -1
    assert np.isnan(np.asarray(factorize_batch(matrices, rhs)[0])[:, -1, -1]).tolist() == [False, True, False]


def test_factorize_and_solve_accepts_empty_matrix():
    lower, solved = factorize_batch(*draw_systems(0, "float32"))
    assert (lower.shape, solved.shape) == ((3, 0, 0), (3, 0, 5))
