"""The augmentation's noise must have the covariance (I − BᵀB / λ) / λ, with λ at least ‖B‖²."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import levyjax as lj
from levyjax.operators.augmentation import Augmentation

LENGTH = 12
OPERATORS = {
    "orthonormal": lambda: lj.PartialFourier([0, 2, 3], LENGTH),
    "circulant": lambda: lj.Convolution([0.2, 1.5, -0.4], LENGTH),
    "causal": lambda: lj.Convolution([0.2, 1.5, -0.4], LENGTH, causal=True),
    "empty": lambda: lj.Matrix(np.zeros((0, LENGTH))),
    "zero": lambda: lj.Matrix(np.zeros((3, LENGTH))),
}


@pytest.mark.parametrize(("name", "has_equal_variances"), [*((name, True) for name in OPERATORS), ("circulant", False)])
def test_augmentation_noise_has_complementary_covariance(key, monkeypatch, name, has_equal_variances):
    operator = OPERATORS[name]()
    noise_variance = np.full(operator.rows, 0.3) if has_equal_variances else np.linspace(0.1, 2, operator.rows)

    @jax.jit
    def compute_root(operator, noise_variance):
        augmentation = Augmentation(operator, jnp.float32, has_equal_variances)

        def transform_normal(normal):
            monkeypatch.setattr(jax.random, "normal", lambda *_: normal)
            return augmentation.draw_noise(key, noise_variance)

        return jax.vmap(transform_normal)(jnp.eye(LENGTH)), augmentation.compute_variance(noise_variance)

    root, variance = map(np.asarray, compute_root(operator, noise_variance))
    whitened = np.asarray(operator.as_matrix(), float) / np.sqrt(noise_variance)[:, None]
    expected = np.eye(LENGTH) - variance * whitened.T @ whitened
    np.testing.assert_allclose(root.T @ root / variance, expected, atol=1e-5)
