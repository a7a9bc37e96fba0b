"""Newton steps by a tridiagonal solve."""

import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from levyjax._arrays import compute_increments_adjoint
from levyjax.estimators.least_squares.base import LeastSquares, Point, Solver
from levyjax.operators import Operator
from levyjax.ops import tridiagonal
from levyjax.ops.gaussian import Normal


class Direct(LeastSquares):
    """The O(d) solver, for an operator that selects samples. The smoother's recursions hold for negative variances."""

    def __init__(self, operator: Operator, dtype: DTypeLike) -> None:
        self.operator, self.gain = operator, jnp.ones((), dtype)

    def build_solver(self, curvature: Float[Array, " d"]) -> Solver:
        precision = jnp.zeros_like(curvature).at[self.operator.observed].set(1)
        jumps = Normal(jnp.zeros_like(curvature), invert_curvature(curvature))

        def solve_system(right_hand_side: Float[Array, " d"]) -> Point:
            evidence = tridiagonal.Evidence(precision, compute_increments_adjoint(right_hand_side))
            messages = tridiagonal.run_backward_filter(jumps, evidence)
            is_definite = jnp.all(messages.precision + curvature > 0)
            return self.build_step(jnp.where(is_definite, tridiagonal.run_smoother(jumps, messages).mean, jnp.nan))

        return solve_system


def invert_curvature(curvature: Float[Array, " d"]) -> Float[Array, " d"]:
    """Return the jump variances 1 / `curvature`, with a large finite value where the curvature is zero."""
    return 1 / jnp.where(curvature == 0, 1e-20, curvature)
