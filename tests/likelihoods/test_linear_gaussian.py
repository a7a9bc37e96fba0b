"""The proximal operator, the decompositions behind it, and the Gaussian approximation of the noise."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

import levyjax as lj
from levyjax.operators.svd import compute_svd
from levyjax.samplers import Proximal, gaussian_stand_in
from tests.samplers.small_problem import MAX_Z_SCORE

LENGTH = 8
OPERATORS = {
    "mask": lj.Mask([6, 1, 3], LENGTH),
    "asymmetric blur": lj.Convolution([1, 0.5, 0.1], LENGTH),
    "rank one": lj.Matrix(np.outer([1, 2, 3], np.arange(LENGTH))),
    "causal": lj.Convolution([1, 0.5, 0.1], LENGTH, causal=True),
    "zero DC gain": lj.Convolution([1, -1], LENGTH),
    "orthonormal": lj.Mask([2, 0], 3) @ lj.PartialFourier([0, 2], LENGTH),
    "masked blur": lj.Mask([2, 0], LENGTH) @ lj.Convolution([1, 2], LENGTH),
}


@jax.jit
def apply_proximal(operator, x, y, weight):
    return operator.as_matrix(), Proximal(operator, np.float32)(x, y, weight)


@jax.jit
def compute_factors(operator):
    svd, eye = compute_svd(operator, np.float32), jnp.eye(operator.length)
    left, right = jax.vmap(svd.project_measurement)(eye), jax.vmap(svd.project_signal)(eye)
    return operator.as_matrix(), left, svd.singular_values, right, jax.vmap(svd.reconstruct_signal)(eye)


@pytest.mark.parametrize("weight", [1e-9, 0.3])
@pytest.mark.parametrize("name", OPERATORS)
def test_proximal_matches_the_least_squares_solution(name, weight):
    rng, operator = np.random.default_rng(0), OPERATORS[name]
    x, y = rng.normal(size=LENGTH), rng.normal(size=operator.rows)
    matrix, actual = jax.device_get(apply_proximal(operator, x, y, weight))
    stacked = np.vstack([matrix, weight**0.5 * np.eye(LENGTH)])
    np.testing.assert_allclose(actual, np.linalg.lstsq(stacked, np.concatenate([y, weight**0.5 * x]))[0], atol=1e-4)


def test_proximal_raises_on_a_large_unstructured_operator():
    with pytest.raises(ValueError, match="5000 × 5000, which is too large"):
        Proximal(lj.Convolution([1.0], 5000, causal=True), np.float32)


@given(st.sampled_from([5, 8]), st.lists(st.integers(-3, 3), min_size=4, max_size=4))
def test_circulant_svd_reconstructs_the_convolution(length, kernel):
    matrix, left, singular_values, right, inverse_right = jax.device_get(
        compute_factors(lj.Convolution(kernel, length))
    )
    np.testing.assert_allclose(left @ np.diag(singular_values) @ right.T, matrix, atol=1e-5)
    np.testing.assert_allclose(inverse_right @ right, np.eye(length), atol=1e-5)
    np.testing.assert_allclose(np.sort(singular_values)[::-1], np.linalg.svd(matrix)[1], atol=1e-5)


@pytest.mark.parametrize(
    ("law", "expected"),
    [(lj.StudentT(1, 0.3, loc=2), scipy.stats.cauchy(2, 0.3)), (lj.Laplace(0.3, loc=-1), scipy.stats.laplace(-1, 0.3))],
)
def test_gaussian_stand_in_has_the_quantiles_of_the_law(law, expected):
    gaussian = gaussian_stand_in(law)
    probabilities = expected.cdf(float(gaussian.loc) + float(gaussian.scale) * np.array([-1, 0, 1]))
    np.testing.assert_allclose(probabilities, scipy.stats.norm.cdf([-1, 0, 1]), atol=MAX_Z_SCORE * 0.5 / 2**7.5)
