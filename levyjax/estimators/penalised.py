"""The baselines of the published benchmark: least squares with a penalty on the jumps Dx, the first of which is x₁."""

import abc
from collections.abc import Callable
from typing import ClassVar

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from levyjax._validation import Scalar, ScalarInput, as_scalar, cast_floats, check_positive, check_values, match_dtype
from levyjax.estimators.base import Estimator
from levyjax.estimators.interior_point import minimize_l1
from levyjax.estimators.least_squares import Direct, LeastSquares, select_solver
from levyjax.estimators.newton import minimize_l2, minimize_log
from levyjax.estimators.wavelet import WaveletLeastSquares, minimize_wavelet_l1, minimize_wavelet_l2
from levyjax.operators import Identity
from levyjax.operators.svd import compute_svd
from levyjax.priors.wavelet_tree.model import WaveletTreeModel
from levyjax.problem import Problem

# `Log` starts with this fraction of the change across a mask's gap in the middle jump, and the rest spread evenly.
_MIDDLE_JUMP_FRACTION = 0.1


class Penalised(Estimator):
    """Minimizes ½‖y − Ax‖² plus a penalty on the jumps Dx of a one-dimensional signal.

    It ignores the prior, except that under a `WaveletTree` it penalises that prior's wavelet coefficients. The mean
    of the noise is subtracted from y; its scale is not used.
    """

    weight: Scalar
    tolerance: float = eqx.field(static=True)
    assumes_gaussian_noise: ClassVar[bool] = True
    _minimize_wavelet_objective: ClassVar[Callable | None] = None

    def __init__(self, weight: ScalarInput = 1.0, tolerance: ScalarInput = 1e-6) -> None:
        name = type(self).__name__
        self.weight = check_positive(f"{name} weight", weight)
        checked = as_scalar(f"{name} tolerance", tolerance)
        check_values(f"{name} tolerance", checked, lambda value: (value > 0) & (value < 1), "between 0 and 1")
        self.tolerance = float(tolerance)  # type: ignore[arg-type]

    def __call__(self, problem: Problem, y: Float[Array, " m"]) -> Float[Array, " d"]:
        """Return the minimizer for one measurement `y`, or NaN if the solver does not reach `tolerance`."""
        parameters = self, problem.operator, problem.likelihood.approximate_noise().loc
        y, (estimator, operator, noise_mean) = match_dtype(y, parameters)
        if isinstance(problem.prior, WaveletTreeModel) and self._minimize_wavelet_objective is not None:
            data_term = WaveletLeastSquares.build(cast_floats(problem.prior, y.dtype), operator, y - noise_mean)
            return self._minimize_wavelet_objective(data_term, estimator.weight, self.tolerance)
        return estimator._minimize_objective(select_solver(operator).data_term_type(operator, y.dtype), y - noise_mean)

    def check_problem(self, problem: Problem) -> None:
        """Raise ValueError unless the signals are within the solver's limit, and one-dimensional or of a `WaveletTree`.

        The limit on the length is 1,048,576 for an identity or mask, and 65,536 for any other operator.
        """
        if isinstance(problem.prior, WaveletTreeModel) and self._minimize_wavelet_objective is not None:
            eqx.filter_eval_shape(compute_svd, problem.operator, float)
        elif len(problem.prior.event_shape) == 1:
            select_solver(problem.operator)
        else:
            raise ValueError(
                f"{type(self).__name__} penalises the jumps of one-dimensional signals, but problem.prior has "
                f"event_shape {problem.prior.event_shape}. For images, use L1 or L2 with a WaveletTree."
            )
        super().check_problem(problem)

    def get_working_set_size(self, problem: Problem) -> int:
        """Return the working-set size of the solver for `problem.operator`."""
        is_image = isinstance(problem.prior, WaveletTreeModel)
        return problem.prior.length if is_image else select_solver(problem.operator).working_set_size

    @abc.abstractmethod
    def _minimize_objective(self, data_term: LeastSquares, y: Float[Array, " m"]) -> Float[Array, " d"]: ...


class L2(Penalised):
    """Minimizes ½‖y − Ax‖² + weight / 2 · ‖Dx‖², where Dx are the jumps, by one linear solve with refinement.

    With the weight σ² / s², this is the posterior mean for Gaussian jumps of scale s and Gaussian noise of scale σ.
    Under a `WaveletTree`, Dx are its coefficients times 2⁻ʲ, where j is 0 on the finest level.

    Args:
        weight: The positive weight of the penalty.
        tolerance: In (0, 1). The estimate is NaN unless the decrease that a Newton step predicts is at most
            `tolerance` · ½‖y − Ax‖².

    Raises:
        ValueError: If a parameter is outside its range.
    """

    _minimize_wavelet_objective: ClassVar[Callable] = staticmethod(minimize_wavelet_l2)

    def _minimize_objective(self, data_term: LeastSquares, y: Float[Array, " m"]) -> Float[Array, " d"]:
        return minimize_l2(data_term, y, self.weight, self.tolerance)


class L1(Penalised):
    """Minimizes ½‖y − Ax‖² + weight · ‖Dx‖₁, where Dx are the jumps, by a primal-dual interior-point method.

    Across a gap of a mask, every monotone path is a minimizer. This returns the linear one. Under a
    `WaveletTree`, Dx are its coefficients, the method is FISTA, and only the optimality conditions are tested.

    Args:
        weight: The positive weight of the total-variation penalty.
        tolerance: In (0, 1). The estimate is NaN unless the duality gap is at most `tolerance` · ½‖y − Ax‖², and the
            optimality condition of each jump holds to √tolerance · weight.

    Raises:
        ValueError: If a parameter is outside its range.
    """

    _minimize_wavelet_objective: ClassVar[Callable] = staticmethod(minimize_wavelet_l1)

    def _minimize_objective(self, data_term: LeastSquares, y: Float[Array, " m"]) -> Float[Array, " d"]:
        return _solve_l1(data_term, y, self.weight, self.tolerance)


class Log(Penalised):
    """Finds a local minimum of ½‖y − Ax‖² + weight · Σ log(1 + (Dx)²), where Dx are the jumps.

    It takes damped Newton steps from the `L1` solution of the same weight. A steep line across a gap of a mask is a
    saddle point. Of the equal minima around it, this prefers the one whose large jump is in the middle of the gap.

    Args:
        weight: The positive weight of the penalty.
        tolerance: In (0, 1). The estimate is NaN unless the decrease that a Newton step predicts is at most
            `tolerance` · ½‖y − Ax‖², the Hessian is positive definite, and the step changes no jump u by more than
            0.01 √(1 + u²).

    Raises:
        ValueError: If a parameter is outside its range.
    """

    def _minimize_objective(self, data_term: LeastSquares, y: Float[Array, " m"]) -> Float[Array, " d"]:
        initial = _solve_l1(data_term, y, self.weight, self.tolerance, _MIDDLE_JUMP_FRACTION)
        return minimize_log(data_term, data_term.build_point(initial, y), self.weight, self.tolerance)


def _solve_l1(
    data_term: LeastSquares, y: Float[Array, " m"], weight: Scalar, tolerance: float, middle_fraction: float = 0.0
) -> Float[Array, " d"]:
    """Return an L1 minimizer. Under a mask, solve on the observed samples, where it is unique, and interpolate."""
    observed = data_term.operator.observed
    if len(y) == 0:
        return data_term.build_origin(y).position
    if observed is None or len(y) == data_term.operator.length:
        return minimize_l1(data_term, y, weight, tolerance)
    order = jnp.argsort(observed)
    values = minimize_l1(Direct(Identity(len(y)), y.dtype), y[order], weight, tolerance)
    return _interpolate_gaps(observed[order], values, data_term.operator.length, middle_fraction)


def _interpolate_gaps(
    sites: Int[Array, " m"], values: Float[Array, " m"], length: int, middle_fraction: float
) -> Float[Array, " d"]:
    """Interpolate linearly from 0 at index −1, but put `middle_fraction` of each change in the middle jump of its gap.

    The result is constant after the last site.
    """
    sites, values, indices = jnp.pad(sites, (1, 0), constant_values=-1), jnp.pad(values, (1, 0)), jnp.arange(length)
    left = jnp.searchsorted(sites, indices, side="right") - 1
    right = jnp.minimum(left + 1, len(sites) - 1)
    offset, width = indices - sites[left], jnp.maximum(sites[right] - sites[left], 1)
    fraction = (1 - middle_fraction) * offset.astype(values.dtype) / width + middle_fraction * (2 * offset > width)
    return values[left] + fraction * (values[right] - values[left])
