"""The data term ½‖y − Ax‖² as a function of the jumps, with one Newton solver for each `SolverKind`."""

from levyjax.estimators.least_squares.base import LeastSquares, Point
from levyjax.estimators.least_squares.direct import Direct
from levyjax.estimators.least_squares.selection import select_solver

__all__ = ["Direct", "LeastSquares", "Point", "select_solver"]
