"""Exact data augmentation, which turns a measurement under any operator into a noisy copy of the signal.

For whitened measurements y = Bx + noise and any λ ≥ ‖B‖², let

    z = x + Bᵀ(y − Bx) / λ + (I − BᵀB / λ)^½ ε / √λ.

Then the likelihood of x given both y and z is that of z = x + noise of variance 1 / λ.
"""

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, PRNGKeyArray

from levyjax._arrays import build_fixed_noise
from levyjax._validation import Scalar
from levyjax.operators.base import Operator
from levyjax.operators.signal import Matrix
from levyjax.operators.structure import MAX_DENSE_LENGTH
from levyjax.operators.svd import SVD, OrthogonalSVD, build_implicit_svd
from levyjax.ops.chebyshev import apply_complement_sqrt

# Power iteration underestimates ‖A‖², after this many iterations by less than 8% at any supported length.
_POWER_ITERATION_COUNT, _NORM_MARGIN = 200, 1.25
# This range allows for 11%, and at this degree the series has an error of 1e-6.
_MAX_EIGENVALUE, _SERIES_DEGREE = 0.9, 16


class Augmentation(eqx.Module):
    """The terms of z for one operator.

    Attributes:
        operator: The operator A, which is B before whitening.
        svd: Its decomposition, or None if the square root is applied as a polynomial.
        squared_norm: An upper bound of ‖A‖².
    """

    operator: Operator
    svd: SVD | None
    squared_norm: Scalar

    def __init__(self, operator: Operator, dtype: DTypeLike, has_equal_variances: bool) -> None:
        """`has_equal_variances` states that the noise has the same variance in all measurements."""
        self.operator, self.svd = operator, build_implicit_svd(operator, dtype) if has_equal_variances else None
        if self.svd is not None and operator.has_orthonormal_rows and operator.length <= MAX_DENSE_LENGTH:
            self.operator = Matrix(operator.as_matrix(dtype))  # A product with a small matrix is faster than an FFT.
            self.svd = OrthogonalSVD(self.operator, dtype)
        if self.svd is None:
            squared_norm = _NORM_MARGIN * _estimate_squared_norm(operator, dtype)
        else:
            squared_norm = self.svd.singular_values.max(initial=0) ** 2
        self.squared_norm = jnp.where(squared_norm > 0, squared_norm, 1)

    def compute_variance(self, noise_variance: Float[Array, " m"]) -> Scalar:
        """Return 1 / λ."""
        return (noise_variance.min() if len(noise_variance) else 1) / self.squared_norm

    def compute_gradient_step(
        self, residual: Float[Array, " m"], noise_variance: Float[Array, " m"]
    ) -> Float[Array, " d"]:
        """Return Bᵀ(y − Bx) / λ, where `residual` is y − Ax before whitening."""
        return self.operator.adjoint(self.compute_variance(noise_variance) / noise_variance * residual)

    def draw_noise(self, key: PRNGKeyArray, noise_variance: Float[Array, " m"]) -> Float[Array, " d"]:
        """Draw z minus its mean given x."""
        normal = jax.random.normal(key, (self.operator.length,), noise_variance.dtype)
        if self.svd is None:
            root = apply_complement_sqrt(
                lambda x: self.compute_gradient_step(self.operator(x), noise_variance),
                normal,
                _MAX_EIGENVALUE,
                _SERIES_DEGREE,
            )
        else:
            gains = 1 - jnp.sqrt(jnp.maximum(1 - self.svd.singular_values**2 / self.squared_norm, 0))
            root = normal - self.svd.filter_signal(normal, gains)
        return jnp.sqrt(self.compute_variance(noise_variance)) * root


def _estimate_squared_norm(operator: Operator, dtype: DTypeLike) -> Scalar:
    def iterate_power(_: Array, vector: Float[Array, " d"]) -> Float[Array, " d"]:
        return operator.adjoint(operator(vector / jnp.maximum(jnp.linalg.norm(vector), jnp.finfo(dtype).tiny)))

    start = build_fixed_noise((operator.length,), dtype)
    return jnp.linalg.norm(jax.lax.fori_loop(0, _POWER_ITERATION_COUNT, iterate_power, start))
