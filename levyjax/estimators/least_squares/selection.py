"""Map each `SolverKind` to its least-squares solver."""

from typing import NamedTuple

from levyjax.estimators.least_squares.base import LeastSquares
from levyjax.estimators.least_squares.dense import Dense
from levyjax.estimators.least_squares.direct import Direct
from levyjax.estimators.least_squares.matrix_free import MatrixFree
from levyjax.operators import Operator
from levyjax.operators.structure import SolverKind, select_solver_kind

_MAX_MATRIX_FREE_LENGTH = 2**16


class SolverSpec(NamedTuple):
    """A solver class and its working-set size per signal. A chunk runs until its slowest signal converges."""

    data_term_type: type[LeastSquares]
    working_set_size: int


def select_solver(operator: Operator) -> SolverSpec:
    """Return the solver for `operator`, or raise ValueError if its length exceeds that solver's limit."""
    length = operator.length
    return {
        SolverKind.DIRECT: SolverSpec(Direct, 8 * length),
        SolverKind.DENSE: SolverSpec(Dense, length * max(length, operator.rows, 2) // 2),
        SolverKind.MATRIX_FREE: SolverSpec(MatrixFree, 16 * length),
    }[select_solver_kind(operator, _MAX_MATRIX_FREE_LENGTH)]
