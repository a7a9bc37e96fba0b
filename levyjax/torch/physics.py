"""A linear problem as deepinv's `Physics`. Only this module imports deepinv."""

import contextlib
import functools
from typing import Any

import deepinv
import jax.numpy as jnp
import numpy as np
import torch
from jaxtyping import Array, Float

from levyjax._validation import Scalar
from levyjax.likelihoods.linear_gaussian import Proximal
from levyjax.torch.bridge import RowFunction, flatten_rows
from levyjax.torch.operator import Operator

_MAX_DENSE_SIZE = 4096


class LinearPhysics(deepinv.physics.LinearPhysics):
    """deepinv's linear model, whose proximal step is exact if the operator has a singular value decomposition."""

    def __init__(self, operator: Operator, noise_std: float) -> None:
        noise = deepinv.physics.GaussianNoise(noise_std)
        super().__init__(A=operator, A_adjoint=operator.adjoint, img_size=operator.signal_shape, noise_model=noise)
        self.operator = operator

    @functools.cached_property
    def _proximal(self) -> Proximal | None:
        with contextlib.suppress(ValueError):  # The operator is too large for a dense decomposition.
            return Proximal(self.operator.operator, jnp.result_type(float))
        return None

    def prox_l2(self, z: Any, y: torch.Tensor, gamma: Any, *arguments: Any, **options: Any) -> torch.Tensor:
        """Return the x that minimizes `gamma` ‖Ax − y‖² + ‖x − z‖²."""
        weights = 1 / torch.as_tensor(gamma, dtype=y.dtype, device=y.device).flatten()
        is_supported = isinstance(z, torch.Tensor) and len(weights) in (1, len(y)) and not weights.requires_grad
        if self._proximal is None or not is_supported:
            return super().prox_l2(z, y, gamma, *arguments, **options)
        residuals = flatten_rows("y", y - self.A(z), self.operator.operator.rows)
        return z + RowFunction(_solve_proximal, self._proximal)(residuals, weights.expand(len(y))).reshape(z.shape)


def build_decomposable_physics(operator: Operator, noise_std: float) -> deepinv.physics.DecomposablePhysics:
    """Return the model as A = U diag(mask) Vᵀ, with dense factors and a square V."""
    row_count, length = operator.operator.rows, operator.operator.length
    if max(row_count, length) > _MAX_DENSE_SIZE:
        raise ValueError(
            f"A decomposable physics is dense, with at most {_MAX_DENSE_SIZE} rows and columns, but the operator has "
            f"shape {row_count} × {length}."
        )
    matrix = np.asarray(operator.operator.as_matrix())
    left, values, right = map(torch.from_numpy, np.linalg.svd(matrix.astype(float), full_matrices=row_count < length))
    values[values <= np.finfo(matrix.dtype).eps * length**0.5 * values.max()] = 0
    left, values = (torch.nn.functional.pad(factor, (0, length - len(values))) for factor in (left, values))

    def multiply_rows(matrix: torch.Tensor, shape: tuple[int, ...], tensor: torch.Tensor) -> torch.Tensor:
        return (tensor.flatten(1) @ matrix.T.to(tensor)).reshape(len(tensor), *shape)

    return deepinv.physics.DecomposablePhysics(
        U=functools.partial(multiply_rows, left, operator.measurement_shape),
        U_adjoint=functools.partial(multiply_rows, left.T, operator.signal_shape),
        V=functools.partial(multiply_rows, right.T, operator.signal_shape),
        V_adjoint=functools.partial(multiply_rows, right, operator.signal_shape),
        mask=values.float().reshape(1, *operator.signal_shape),
        img_size=operator.signal_shape,
        noise_model=deepinv.physics.GaussianNoise(noise_std),
    )


def _solve_proximal(proximal: Proximal, residual: Float[Array, " m"], weight: Scalar) -> Float[Array, " d"]:
    return proximal(jnp.zeros(proximal.svd.operator.length, residual.dtype), residual, weight)
