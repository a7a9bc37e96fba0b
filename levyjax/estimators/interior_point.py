"""Minimize ½‖y − Ax‖² + weight ‖Dx‖₁ by a primal-dual interior-point method with Mehrotra's predictor-corrector.

Each jump is split into a positive and a negative part. Its dual variable lies in [−weight, weight], and is stored as
the slacks to both bounds, which float32 resolves down to zero.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from levyjax._validation import Scalar
from levyjax.estimators.least_squares import LeastSquares, Point

_MAX_ITERATIONS = 80
_FRACTION_TO_BOUNDARY = 0.99


class _Iterate(NamedTuple):
    point: Point
    parts: Float[Array, "2 d"]  # The positive and negative parts of the jumps.
    slacks: Float[Array, "2 d"]  # weight − dual and weight + dual.

    def apply_step(self, step: "_Iterate", step_size: Scalar) -> "_Iterate":
        return jax.tree.map(lambda value, change: value + step_size * change, self, step)

    def compute_max_step_size(self, step: "_Iterate") -> Scalar:
        """Return the multiple of `step` at which a part or a slack reaches zero."""
        return 1 / jnp.maximum(jnp.max(jnp.maximum(-step.parts / self.parts, -step.slacks / self.slacks)), 1e-3)

    @property
    def duality_gap(self) -> Scalar:
        return jnp.sum(self.parts * self.slacks)


class _SolverState(NamedTuple):
    iterate: _Iterate
    dual_residual: Float[Array, " d"]  # The negative gradient of the data term, minus the dual variable.
    converged: Bool[Array, ""]
    iteration_count: Int[Array, ""]


def minimize_l1(data_term: LeastSquares, y: Float[Array, " m"], weight: Scalar, tolerance: float) -> Float[Array, " d"]:
    """Return the minimizer, or NaN if the solver does not converge.

    It converges when the duality gap is at most `tolerance` · ½‖y − Ax‖², and each dual residual is at most
    √tolerance · weight.
    """

    def should_continue(state: _SolverState) -> Bool[Array, ""]:
        is_finished = zero_is_optimal | state.converged
        return ~is_finished & jnp.isfinite(state.iterate.duality_gap) & (state.iteration_count < _MAX_ITERATIONS)

    def run_iteration(state: _SolverState) -> _SolverState:
        iterate = _take_mehrotra_step(data_term, state.iterate, state.dual_residual, tolerance)
        dual_residual = data_term.compute_negative_gradient(iterate.point) - (iterate.slacks[1] - iterate.slacks[0]) / 2
        is_dual_feasible = jnp.all(jnp.abs(dual_residual) <= tolerance**0.5 * weight)
        converged = is_dual_feasible & (iterate.duality_gap <= _compute_gap_tolerance(iterate, tolerance))
        return _SolverState(iterate, dual_residual, converged, state.iteration_count + 1)

    origin = data_term.build_origin(y)
    negative_gradient = data_term.compute_negative_gradient(origin)
    zero_is_optimal = jnp.all(jnp.abs(negative_gradient) <= weight)
    solve_ridge = data_term.build_solver(jnp.full_like(negative_gradient, data_term.gain))
    point = origin.apply_step(solve_ridge(negative_gradient))
    parts = jnp.maximum(_stack_with_negation(point.jumps), 0) + jnp.mean(jnp.abs(point.jumps))
    iterate = _Iterate(point, parts, jnp.full_like(parts, weight))
    initial = _SolverState(iterate, data_term.compute_negative_gradient(point), jnp.array(False), jnp.array(0))
    final = jax.lax.while_loop(should_continue, run_iteration, initial)
    return jnp.where(zero_is_optimal, 0, jnp.where(final.converged, final.iterate.point.position, jnp.nan))


def _take_mehrotra_step(
    data_term: LeastSquares, iterate: _Iterate, dual_residual: Float[Array, " d"], tolerance: float
) -> _Iterate:
    _, parts, slacks = iterate
    curvature = 1 / jnp.sum(parts / slacks, axis=0)
    solve_system = data_term.build_solver(curvature)

    def compute_newton_step(complementarity: Float[Array, "2 d"] | Scalar) -> _Iterate:
        """Return the Newton step towards parts · slacks = `complementarity`."""
        offsets = complementarity / slacks - parts
        step = solve_system(dual_residual + curvature * (offsets[0] - offsets[1]))
        dual_step = _stack_with_negation(curvature * (step.jumps - (offsets[0] - offsets[1])))
        return _Iterate(step, offsets + parts / slacks * dual_step, -dual_step)

    gap = iterate.duality_gap
    predictor = compute_newton_step(jnp.zeros_like(gap))
    predicted_gap = iterate.apply_step(predictor, jnp.minimum(iterate.compute_max_step_size(predictor), 1)).duality_gap
    # A target far below the tolerance would only worsen the conditioning.
    target_gap = jnp.maximum(gap * (predicted_gap / gap) ** 3, _compute_gap_tolerance(iterate, tolerance) / 10)
    corrector = compute_newton_step(target_gap / parts.size - predictor.parts * predictor.slacks)
    step_size = jnp.minimum(_FRACTION_TO_BOUNDARY * iterate.compute_max_step_size(corrector), 1)
    return iterate.apply_step(corrector, step_size)


def _compute_gap_tolerance(iterate: _Iterate, tolerance: float) -> Scalar:
    return tolerance * jnp.sum(iterate.point.residual**2) / 2


def _stack_with_negation(values: Float[Array, " d"]) -> Float[Array, "2 d"]:
    return jnp.stack([values, -values])
