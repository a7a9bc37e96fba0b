"""Newton steps by preconditioned conjugate gradients."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int

from levyjax._arrays import build_fixed_noise, compute_increments_adjoint
from levyjax._validation import Scalar
from levyjax.estimators.least_squares.base import LeastSquares, Point, Solver
from levyjax.estimators.least_squares.direct import invert_curvature
from levyjax.operators import Operator
from levyjax.operators.matrix_free_solver import build_preconditioner

_MAX_ITERATIONS = 2000
_RELATIVE_TOLERANCE = 1e-8  # Of the squared norm of the preconditioned residual.


class _SolverState(NamedTuple):
    solution: Point
    direction: Point
    residual: Float[Array, " d"]
    squared_norm: Scalar
    iteration_count: Int[Array, ""]


class MatrixFree(LeastSquares):
    """The iterative solver, for an operator that is too large to store.

    Unlike JAX's conjugate gradients it detects negative curvature, though only along its search directions.
    """

    probe: Float[Array, " d"]

    def __init__(self, operator: Operator, dtype: DTypeLike) -> None:
        self.operator, self.probe = operator, build_fixed_noise((operator.length,), dtype)
        self.gain = jnp.sum(operator(self.probe) ** 2) / operator.length

    def build_solver(self, curvature: Float[Array, " d"]) -> Solver:
        variances = invert_curvature(jnp.abs(curvature))
        apply_preconditioner, _, _ = build_preconditioner(
            self.operator, self.probe, variances, jnp.ones_like(self.gain)
        )

        def precondition_residual(residual: Float[Array, " d"]) -> tuple[Point, Scalar]:
            step = self.build_step(apply_preconditioner(compute_increments_adjoint(residual)))
            return step, jnp.sum(residual * step.jumps)

        def run_iteration(state: _SolverState) -> _SolverState:
            direction = state.direction
            hessian_product = curvature * direction.jumps - self.compute_negative_gradient(direction)
            directional_curvature = jnp.sum(hessian_product * direction.jumps)
            step_size = jnp.where(directional_curvature > 0, state.squared_norm / directional_curvature, jnp.nan)
            residual = state.residual - step_size * hessian_product
            preconditioned, squared_norm = precondition_residual(residual)
            next_direction = preconditioned.apply_step(direction, squared_norm / state.squared_norm)
            solution = state.solution.apply_step(direction, step_size)
            return _SolverState(solution, next_direction, residual, squared_norm, state.iteration_count + 1)

        def solve_system(right_hand_side: Float[Array, " d"]) -> Point:
            direction, squared_norm = precondition_residual(right_hand_side)
            threshold = _RELATIVE_TOLERANCE * squared_norm

            def should_continue(state: _SolverState) -> Bool[Array, ""]:
                return (state.squared_norm > threshold) & (state.iteration_count < _MAX_ITERATIONS)

            zeros = jax.tree.map(jnp.zeros_like, direction)
            initial = _SolverState(zeros, direction, right_hand_side, squared_norm, jnp.array(0))
            final = jax.lax.while_loop(should_continue, run_iteration, initial)
            return jax.tree.map(lambda leaf: jnp.where(final.squared_norm <= threshold, leaf, jnp.nan), final.solution)

        return solve_system
