"""Newton steps by dense factorization."""

import jax
import jax.numpy as jnp
from jax.scipy.linalg import cho_solve, solve_triangular
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from levyjax._arrays import build_rounding_probes, matmul, replace_if
from levyjax.estimators.least_squares.base import LeastSquares, Point, Solver
from levyjax.operators import Matrix, Operator
from levyjax.ops.scan import compute_running_sum, compute_running_sum_adjoint

# Newton's method corrects its own rounding errors, so a step may have about this relative error.
_ROUNDING_TOLERANCE = 0.1


class Dense(LeastSquares):
    """The O(d³) solver, for any operator that can be stored as a matrix."""

    design: Float[Array, "m d"]
    gram: Float[Array, "d d"]

    def __init__(self, operator: Operator, dtype: DTypeLike) -> None:
        matrix = operator.as_matrix(dtype)
        self.operator, self.gain = Matrix(matrix), jnp.sum(matrix**2) / operator.length
        self.design = compute_running_sum_adjoint(matrix)
        self.gram = matmul(self.design.T, self.design)

    def build_solver(self, curvature: Float[Array, " d"]) -> Solver:
        lower = _factorize_hessian(self.gram, self.design, curvature)

        def solve_system(right_hand_side: Float[Array, " d"]) -> Point:
            jumps = cho_solve((lower, True), right_hand_side)
            return self.build_step(compute_running_sum(jumps))._replace(jumps=jumps)

        return solve_system


def _factorize_hessian(
    gram: Float[Array, "d d"], design: Float[Array, "m d"], curvature: Float[Array, " d"]
) -> Float[Array, "d d"]:
    """Return the lower Cholesky factor. If that is inaccurate, compute it by QR, which loses half as many digits."""
    hessian = gram + jnp.diag(curvature)
    lower = _compute_cholesky(hessian)
    errors = solve_triangular(lower, build_rounding_probes(jnp.diagonal(hessian)), lower=True)
    is_accurate = jnp.sum(errors**2) < _ROUNDING_TOLERANCE

    def factorize_by_qr() -> Float[Array, "d d"]:
        # QR factorizes gram + |curvature|. A downdate then subtracts twice the negative part of the curvature.
        factor = jnp.linalg.qr(jnp.vstack([design, jnp.diag(jnp.sqrt(jnp.abs(curvature)))]), mode="r").T
        downdate = solve_triangular(factor, jnp.diag(jnp.sqrt(jnp.abs(curvature) - curvature)), lower=True)
        return matmul(factor, _compute_cholesky(jnp.eye(len(gram), dtype=gram.dtype) - matmul(downdate, downdate.T)))

    return replace_if(~is_accurate, factorize_by_qr, lower)


def _compute_cholesky(matrix: Float[Array, "d d"]) -> Float[Array, "d d"]:
    return jax.lax.linalg.cholesky(matrix, symmetrize_input=False)
