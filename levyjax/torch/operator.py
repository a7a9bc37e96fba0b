"""A levyjax operator as a PyTorch module."""

from typing import Any

import torch
from jaxtyping import Array, Float

from levyjax import operators
from levyjax._validation import check_instance
from levyjax.problem import Problem
from levyjax.torch.bridge import RowFunction, flatten_rows, get_tensor_shape


class Operator(torch.nn.Module):
    """The linear map A of a problem, and its adjoint. Both are differentiable.

    Args:
        problem: The inverse problem.

    Attributes:
        signal_shape: The (channels, height, width) of one signal. That of a 1-D signal is (1, 1, d).
        measurement_shape: (1, 1, m).
    """

    def __init__(self, problem: Problem) -> None:
        super().__init__()
        self.operator = check_instance("problem", problem, Problem).operator
        self.signal_shape = get_tensor_shape(problem.prior.event_shape)
        self.measurement_shape = get_tensor_shape((self.operator.rows,))

    def forward(self, x: Any, **options: Any) -> torch.Tensor:
        """Return Ax, of shape (B, 1, 1, m), for B signals `x` of any shape. `options` are ignored."""
        rows = flatten_rows("x", x, self.operator.length)
        return RowFunction(_apply_operator, self.operator)(rows).reshape(len(rows), *self.measurement_shape)

    def adjoint(self, y: Any, **options: Any) -> torch.Tensor:
        """Return Aᵀy, of shape (B, *signal_shape), for B measurements `y` of any shape. `options` are ignored."""
        rows = flatten_rows("y", y, self.operator.rows)
        return RowFunction(_apply_adjoint, self.operator)(rows).reshape(len(rows), *self.signal_shape)


def _apply_operator(operator: operators.Operator, x: Float[Array, " d"]) -> Float[Array, " m"]:
    return operator(x)


def _apply_adjoint(operator: operators.Operator, y: Float[Array, " m"]) -> Float[Array, " d"]:
    return operator.adjoint(y)
