"""The interface between the optimizers and the linear solvers."""

import abc
from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from levyjax._arrays import compute_increments
from levyjax._validation import Scalar
from levyjax.operators import Operator
from levyjax.ops.scan import compute_running_sum_adjoint


class Point(NamedTuple):
    """A signal or a step. Each field is updated separately: recomputing them loses precision after a large jump."""

    position: Float[Array, " d"]
    jumps: Float[Array, " d"]
    residual: Float[Array, " m"]

    def apply_step(self, step: "Point", step_size: Scalar | float = 1.0) -> "Point":
        """Return `self + step_size * step`, field by field."""
        return jax.tree.map(lambda value, change: value + step_size * change, self, step)


type Solver = Callable[[Float[Array, " d"]], Point]


class LeastSquares(eqx.Module):
    """The data term ½‖y − Ax‖² = ½‖y − Hu‖², where u are the jumps and H = A · cumsum."""

    operator: Operator
    gain: Scalar  # An estimate of the mean of the diagonal of AᵀA.

    @abc.abstractmethod
    def __init__(self, operator: Operator, dtype: DTypeLike) -> None: ...

    @abc.abstractmethod
    def build_solver(self, curvature: Float[Array, " d"]) -> Solver:
        """Return the map from b to the step (HᵀH + diag(curvature))⁻¹b, which is NaN if that matrix is indefinite."""

    def build_point(self, position: Float[Array, " d"], y: Float[Array, " m"]) -> Point:
        """Return the point at the signal `position`."""
        return Point(position, compute_increments(position), y - self.operator(position))

    def build_origin(self, y: Float[Array, " m"]) -> Point:
        """Return the point at the zero signal."""
        zeros = jnp.zeros(self.operator.length, y.dtype)
        return Point(zeros, zeros, y)

    def build_step(self, displacement: Float[Array, " d"]) -> Point:
        """Return the step that adds `displacement` to the signal."""
        return Point(displacement, compute_increments(displacement), -self.operator(displacement))

    def compute_negative_gradient(self, point: Point) -> Float[Array, " d"]:
        """Return Hᵀ(y − Hu), the negative gradient with respect to the jumps."""
        return compute_running_sum_adjoint(self.operator.adjoint(point.residual))
