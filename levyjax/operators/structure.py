"""Select the linear solver for an operator, and enforce each solver's maximum signal length."""

import enum

from levyjax.operators.base import Operator

MAX_LENGTH = 2**20
MAX_DENSE_LENGTH = 512
MAX_MATRIX_FREE_LENGTH = 2**18


class SolverKind(enum.Enum):
    """The algorithm that solves systems in AᵀA plus a tridiagonal matrix."""

    DIRECT = enum.auto()  # A selects samples, so the system is tridiagonal: O(d).
    DENSE = enum.auto()  # Cholesky factorization: O(d³).
    MATRIX_FREE = enum.auto()  # Preconditioned conjugate gradients.


def select_solver_kind(operator: Operator, max_matrix_free_length: int = MAX_MATRIX_FREE_LENGTH) -> SolverKind:
    """Return the fastest solver for `operator`, or raise ValueError if its length exceeds that solver's limit."""
    if operator.observed is not None:
        check_max_length(MAX_LENGTH, operator.length, "identity and mask")
        return SolverKind.DIRECT
    check_max_length(max_matrix_free_length, operator.length, "an operator other than a mask")
    return SolverKind.DENSE if operator.length <= MAX_DENSE_LENGTH else SolverKind.MATRIX_FREE


def check_max_length(limit: int, length: int, case: str) -> None:
    """Raise ValueError if `length` exceeds `limit`. `case` names the configuration that the limit applies to."""
    if length > limit:
        raise ValueError(
            f"Length {length:,} is beyond the limit of {limit:,} for {case}. Split the signal into shorter segments."
        )
