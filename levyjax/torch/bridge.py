"""Call a JAX function on PyTorch tensors, which cross by DLPack, with first derivatives in both modes."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import torch
from jaxtyping import Array, PyTree

from levyjax import parallel
from levyjax._validation import cast_floats

_DERIVATIVE_ERROR_MESSAGE = (
    "levyjax's PyTorch adapters have one derivative: the first, with respect to the signal. "
    "Detach the other arguments, and do not differentiate a gradient again."
)


def to_jax(tensor: torch.Tensor) -> Array:
    """Return `tensor` as a JAX array on the default device, without a copy if its dtype, layout and device allow."""
    if tensor.is_floating_point() and not (tensor.dtype == torch.float64 and jax.enable_x64.value):
        tensor = tensor.float()
    device = parallel.devices.get_local_devices()[0]
    if not (tensor.is_cuda and device.platform == "gpu"):
        tensor = tensor.cpu()
    array = jnp.from_dlpack(tensor.detach().contiguous())
    return array if array.devices() == {device} else jax.device_put(array, device)


def to_torch(array: Array, device: torch.device | str) -> torch.Tensor:
    """Return a copy of `array` on `device`. PyTorch may write to it, which a JAX buffer does not allow."""
    if not (next(iter(array.devices())).platform == "gpu" and torch.cuda.is_available()):
        array = jax.device_put(array, jax.local_devices(backend="cpu")[0])
    return torch.from_dlpack(array.block_until_ready()).to(device, copy=True)


def get_tensor_shape(event_shape: tuple[int, ...]) -> tuple[int, ...]:
    """Return `event_shape` with leading axes of size 1, as (channels, height, width)."""
    return (1,) * (3 - len(event_shape)) + tuple(event_shape)


def flatten_rows(name: str, tensor: object, length: int) -> torch.Tensor:
    """Reshape `tensor` to (rows, `length`), or raise if no trailing axes have `length` entries in total."""
    if not isinstance(tensor, torch.Tensor) or not tensor.is_floating_point():
        received = tensor.dtype if isinstance(tensor, torch.Tensor) else type(tensor).__name__
        raise TypeError(f"{name} must be a floating-point torch.Tensor, but got {received}.")
    if all(math.prod(tensor.shape[axis:]) != length for axis in range(tensor.ndim)):
        raise ValueError(
            f"The trailing axes of {name} must have {length} entries in total, but it has shape {tuple(tensor.shape)}."
        )
    return tensor.reshape(-1, length)


@dataclasses.dataclass(frozen=True)
class RowFunction:
    """A JAX function of one row of each tensor, which is differentiable with respect to the first.

    Attributes:
        function: A module-level function `(shared, row, *other_rows) -> array`.
        shared: Its argument for all rows.
        working_set_size: The element count of its largest array, by which it is split into chunks. None is one chunk.
        on_call: Called with the first tensor as a JAX array, outside any transform of `torch.func`.
        on_derivative: Called likewise with the vectors of each Jacobian product.
    """

    function: Callable
    shared: PyTree
    working_set_size: int | None = None
    on_call: Callable[[Array], object] = lambda rows: None
    on_derivative: Callable[[Array], object] = lambda rows: None

    def __call__(self, *tensors: torch.Tensor) -> torch.Tensor:
        """Return the stacked results, with the dtype and device of the first of `tensors`."""
        return _CallJax.apply(self, *tensors)

    def differentiate(self, product: Callable) -> "RowFunction":
        """Return the function of a vector and of this function's arguments that computes `product`."""
        return RowFunction(product, (self.function, self.shared), self.working_set_size, self.on_derivative)


class _CallJax(torch.autograd.Function):
    """The derivatives call `apply` again, since only that unwraps the tensors of `torch.func`."""

    @staticmethod
    def forward(function: RowFunction, *tensors: torch.Tensor) -> torch.Tensor:
        rows, shared = tuple(map(to_jax, tensors)), (function.function, function.shared)
        function.on_call(rows[0])
        if function.working_set_size is None:
            result = _map_rows(shared, rows)
        else:
            result = parallel.map_items(_apply_to_row, shared, rows, working_set_size=function.working_set_size)
        return to_torch(result, tensors[0].device).to(tensors[0].dtype)

    @staticmethod
    def setup_context(context: Any, inputs: tuple, output: Any) -> None:
        context.function, *tensors = inputs
        context.save_for_backward(*tensors)
        context.save_for_forward(*tensors)
        context.set_materialize_grads(False)

    @staticmethod
    def backward(context: Any, gradient: Any) -> tuple:
        if any(context.needs_input_grad[2:]):
            raise RuntimeError(_DERIVATIVE_ERROR_MESSAGE)
        tensors = context.saved_tensors
        product = None if gradient is None else context.function.differentiate(_compute_vjp)(gradient, *tensors)
        return None, product, *[None] * (len(tensors) - 1)

    @staticmethod
    def jvp(context: Any, _: None, tangent: Any, *other_tangents: Any) -> torch.Tensor:
        if any(other is not None for other in other_tangents):
            raise RuntimeError(_DERIVATIVE_ERROR_MESSAGE)
        return context.function.differentiate(_compute_jvp)(tangent, *context.saved_tensors)

    @staticmethod
    def vmap(info: Any, in_dims: tuple, function: RowFunction, *tensors: torch.Tensor) -> tuple[torch.Tensor, int]:
        batched = [
            tensor.expand(info.batch_size, *tensor.shape) if axis is None else tensor.movedim(axis, 0)
            for tensor, axis in zip(tensors, in_dims[1:], strict=True)
        ]
        return function(*(tensor.flatten(0, 1) for tensor in batched)).unflatten(0, (info.batch_size, -1)), 0


def _apply_to_row(shared: tuple[Callable, PyTree], rows: tuple[Array, ...]) -> Array:
    function, arguments = shared
    return function(cast_floats(arguments, rows[0].dtype), *rows).astype(rows[0].dtype)


@eqx.filter_jit
def _map_rows(shared: tuple[Callable, PyTree], rows: tuple[Array, ...]) -> Array:
    return jax.vmap(lambda row: _apply_to_row(shared, row))(rows)


def _compute_vjp(shared: tuple[Callable, PyTree], cotangent: Array, row: Array, *other_rows: Array) -> Array:
    return jax.vjp(lambda row: _apply_to_row(shared, (row, *other_rows)), row)[1](cotangent)[0]


def _compute_jvp(shared: tuple[Callable, PyTree], tangent: Array, row: Array, *other_rows: Array) -> Array:
    return jax.jvp(lambda row: _apply_to_row(shared, (row, *other_rows)), (row,), (tangent,))[1]
