"""Singular value decompositions of operators, in implicit form where the operator's structure allows it."""

import abc

import equinox as eqx
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Complex, Float

from levyjax._arrays import matmul
from levyjax.operators.base import Operator, check_linear

_MAX_MATRIX_SIDE = 4096


class SVD(eqx.Module):
    """A = U diag(singular_values) Vᵀ.

    Attributes:
        operator: A.
        singular_values: Shape (k,), in no particular order. Those below the rounding error are exactly zero.
    """

    operator: Operator
    singular_values: Float[Array, " k"]

    @abc.abstractmethod
    def project_measurement(self, y: Float[Array, " m"]) -> Float[Array, " k"]:
        """Return Uᵀy."""

    @abc.abstractmethod
    def project_signal(self, x: Float[Array, " d"]) -> Float[Array, " k"]:
        """Return Vᵀx."""

    @abc.abstractmethod
    def reconstruct_signal(self, coefficients: Float[Array, " k"]) -> Float[Array, " d"]:
        """Return V · coefficients."""

    def filter_signal(self, x: Float[Array, " d"], gains: Float[Array, " k"]) -> Float[Array, " d"]:
        """Return V diag(gains) Vᵀ x, for `gains` that are a function of the singular values."""
        return self.reconstruct_signal(gains * self.project_signal(x))


def compute_svd(operator: Operator, dtype: DTypeLike) -> SVD:
    """Decompose `operator`, from its dense matrix only if it declares no structure."""
    check_linear(operator)
    svd = build_implicit_svd(operator, dtype)
    return DenseSVD(operator, dtype) if svd is None else svd


def build_implicit_svd(operator: Operator, dtype: DTypeLike) -> SVD | None:
    """Return the decomposition that the structure of `operator` gives without a matrix, or None."""
    if operator.observed is not None:
        return MaskSVD(operator, dtype)  # type: ignore[call-arg, arg-type]
    if operator.has_orthonormal_rows:
        return OrthogonalSVD(operator, dtype)
    response = operator.frequency_response(dtype)
    return operator.build_svd(dtype) if response is None else CirculantSVD(operator, response)


class OrthogonalSVD(SVD):
    """The decomposition of an operator whose rows are orthogonal and of equal norm: U = I and Vᵀ = A / row_norm."""

    row_norm: float = eqx.field(static=True)

    def __init__(self, operator: Operator, dtype: DTypeLike, row_norm: float = 1.0) -> None:
        self.operator, self.row_norm = operator, row_norm
        self.singular_values = jnp.full(operator.rows, row_norm, dtype)

    def project_measurement(self, y: Float[Array, " m"]) -> Float[Array, " k"]:
        return y

    def project_signal(self, x: Float[Array, " d"]) -> Float[Array, " k"]:
        return self.operator(x) / self.row_norm

    def reconstruct_signal(self, coefficients: Float[Array, " k"]) -> Float[Array, " d"]:
        return self.operator.adjoint(coefficients) / self.row_norm


class MaskSVD(OrthogonalSVD):
    """The decomposition of an operator that selects entries."""

    def filter_signal(self, x: Float[Array, " d"], gains: Float[Array, " k"]) -> Float[Array, " d"]:
        # The scatter does not depend on `x`, so it is shared by a batch and hoisted out of a loop.
        return jnp.zeros(len(x), x.dtype).at[self.operator.observed].set(gains) * x


class CirculantSVD(SVD):
    """The decomposition of a circular convolution.

    V is the Hartley transform, which is real and its own inverse. U also applies the phase of each frequency.
    """

    phase: Complex[Array, " k"]

    def __init__(self, operator: Operator, frequency_response: Complex[Array, " k"]) -> None:
        self.operator, self.phase = operator, jnp.sign(frequency_response)
        self.singular_values = truncate_singular_values(jnp.abs(frequency_response), operator.length)

    def project_measurement(self, y: Float[Array, " m"]) -> Float[Array, " k"]:
        return _apply_hartley_transform(y, self.phase.conj())

    def project_signal(self, x: Float[Array, " d"]) -> Float[Array, " k"]:
        return _apply_hartley_transform(x)

    def reconstruct_signal(self, coefficients: Float[Array, " k"]) -> Float[Array, " d"]:
        return _apply_hartley_transform(coefficients)


class DenseSVD(SVD):
    """The explicit decomposition of any operator with at most 4096 × 4096 entries."""

    left_vectors: Float[Array, "m k"]
    right_vectors: Float[Array, "k d"]

    def __init__(self, operator: Operator, dtype: DTypeLike) -> None:
        if operator.rows * operator.length > _MAX_MATRIX_SIDE**2:
            raise ValueError(
                f"The operator has shape {operator.rows} × {operator.length}, which is too large for a dense singular "
                f"value decomposition. Use at most {_MAX_MATRIX_SIDE} × {_MAX_MATRIX_SIDE} entries; or an identity, "
                "mask, PartialFourier, circular Convolution, Blur, Downsample or FourierLines; or the sampler CDPS, "
                "which needs no decomposition."
            )
        self.left_vectors, values, self.right_vectors = jnp.linalg.svd(operator.as_matrix(dtype), full_matrices=False)
        self.operator, self.singular_values = operator, truncate_singular_values(values, operator.length)

    def project_measurement(self, y: Float[Array, " m"]) -> Float[Array, " k"]:
        return matmul(y, self.left_vectors)

    def project_signal(self, x: Float[Array, " d"]) -> Float[Array, " k"]:
        return matmul(x, self.right_vectors.T)

    def reconstruct_signal(self, coefficients: Float[Array, " k"]) -> Float[Array, " d"]:
        return matmul(coefficients, self.right_vectors)


def _apply_hartley_transform(x: Float[Array, " d"], phase: Complex[Array, " d"] | int = 1) -> Float[Array, " d"]:
    spectrum = phase * jnp.fft.fft(x, norm="ortho")
    return spectrum.real - spectrum.imag


def truncate_singular_values(values: Float[Array, "*k"], length: int) -> Float[Array, "*k"]:
    """Set the values below the rounding error to zero. A small regularization weight would amplify that error."""
    threshold = jnp.finfo(values.dtype).eps * length**0.5 * values.max(initial=0)
    return jnp.where(values > threshold, values, 0)
