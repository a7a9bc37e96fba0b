"""Minimize ½‖y − Ax‖² plus a smooth penalty on the jumps by Newton's method."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from levyjax._arrays import tree_where
from levyjax._validation import Scalar
from levyjax.estimators.least_squares import LeastSquares, Point

_MAX_REFINEMENTS, _MAX_ITERATIONS = 20, 1000
# Below this damping, a step counts as undamped.
_NEGLIGIBLE_DAMPING = 1e-3
# The bound on the last step, relative to √(1 + jump²). A long step with a small decrease indicates a plateau.
_STEP_TOLERANCE = 0.01


class _SolverState(NamedTuple):
    point: Point
    meets_tolerance: Bool[Array, ""]  # Whether the last step's predicted decrease was within the tolerance.
    iteration_count: Int[Array, ""]


def minimize_l2(data_term: LeastSquares, y: Float[Array, " m"], weight: Scalar, tolerance: float) -> Float[Array, " d"]:
    """Return the minimizer under the penalty weight / 2 · ‖jumps‖², or NaN if the refinement does not converge."""
    origin = data_term.build_origin(y)
    solve_system = data_term.build_solver(jnp.full_like(origin.jumps, weight))

    def should_continue(state: _SolverState) -> Bool[Array, ""]:
        return ~state.meets_tolerance & (state.iteration_count < _MAX_REFINEMENTS)

    def refine_solution(state: _SolverState) -> _SolverState:
        point = state.point
        negative_gradient = data_term.compute_negative_gradient(point) - weight * point.jumps
        step = solve_system(negative_gradient)
        meets_tolerance = _is_decrement_small(point, negative_gradient, step, tolerance)
        return _SolverState(point.apply_step(step), meets_tolerance, state.iteration_count + 1)

    final = jax.lax.while_loop(should_continue, refine_solution, _SolverState(origin, jnp.array(False), jnp.array(0)))
    return jnp.where(final.meets_tolerance, final.point.position, jnp.nan)


def minimize_log(data_term: LeastSquares, initial: Point, weight: Scalar, tolerance: float) -> Float[Array, " d"]:
    """Return a local minimizer under the penalty weight · Σ log(1 + jumps²), or NaN if the solver does not converge.

    The curvature interpolates between the penalty's second derivative (damping 0) and that of its quadratic majoriser
    (damping 1), whose step always decreases the objective. Convergence requires an undamped step with a positive
    definite Hessian.
    """

    def has_converged(state: _SolverState, damping: Scalar) -> Bool[Array, ""]:
        return state.meets_tolerance & (damping < _NEGLIGIBLE_DAMPING / 4)

    def should_continue(carry: tuple[_SolverState, Scalar]) -> Bool[Array, ""]:
        point, _, iteration_count = carry[0]
        return ~has_converged(*carry) & jnp.isfinite(point.jumps).all() & (iteration_count < _MAX_ITERATIONS)

    def run_iteration(carry: tuple[_SolverState, Scalar]) -> tuple[_SolverState, Scalar]:
        (point, met_tolerance, iteration_count), damping = carry
        reweighting = 1 / (1 + point.jumps**2)
        negative_gradient = data_term.compute_negative_gradient(point) - 2 * weight * reweighting * point.jumps
        curvature = 2 * weight * reweighting * (1 - 2 * (1 - damping) * (1 - reweighting))
        step = data_term.build_solver(curvature)(negative_gradient)
        # Summed term by term, because a difference of two objective values would lose a small change to rounding.
        change = jnp.sum(step.residual * (point.residual + step.residual / 2))
        change += weight * jnp.sum(jnp.log1p(reweighting * step.jumps * (2 * point.jumps + step.jumps)))
        is_short_step = jnp.all(reweighting * step.jumps**2 < _STEP_TOLERANCE**2)
        meets_tolerance = _is_decrement_small(point, negative_gradient, step, tolerance) & is_short_step
        is_accepted = meets_tolerance | (change < -jnp.sum(negative_gradient * step.jumps) / 4)
        is_saddle = met_tolerance & jnp.isnan(change)
        step = tree_where(is_accepted, step, _build_perturbation(data_term, point))
        point = tree_where(is_accepted | is_saddle, point.apply_step(step), point)
        # Only rounding can reject a fully damped step, so the solver stops.
        iteration_count = jnp.where(is_accepted | (damping < 1), iteration_count + 1, _MAX_ITERATIONS)
        reduced_damping = jnp.maximum(damping / 4, _NEGLIGIBLE_DAMPING / 16)
        damping = jnp.where(is_accepted, reduced_damping, jnp.minimum(2.5 * damping, 1))
        return _SolverState(point, meets_tolerance, iteration_count), damping

    state = _SolverState(initial, jnp.array(False), jnp.array(0))
    final, damping = jax.lax.while_loop(should_continue, run_iteration, (state, jnp.ones_like(weight)))
    return jnp.where(has_converged(final, damping), final.point.position, jnp.nan)


def _build_perturbation(data_term: LeastSquares, point: Point) -> Point:
    """Return a small irregular step that breaks ties between adjacent jumps, which Newton steps would preserve."""
    magnitudes = jnp.abs(point.jumps)
    pattern = jnp.cos(jnp.arange(len(magnitudes), dtype=magnitudes.dtype))
    return data_term.build_step(0.01 * pattern * jnp.minimum(magnitudes, jnp.pad(magnitudes[1:], (0, 1))))


def _is_decrement_small(
    point: Point, negative_gradient: Float[Array, " d"], step: Point, tolerance: float
) -> Bool[Array, ""]:
    """Return whether the decrease that `step` predicts is at most `tolerance` · ½‖y − Ax‖²."""
    return jnp.abs(jnp.sum(negative_gradient * step.jumps)) <= tolerance * jnp.sum(point.residual**2)
