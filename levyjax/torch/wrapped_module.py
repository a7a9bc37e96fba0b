"""A PyTorch denoiser as an `lj.Denoiser`, which compiled JAX code calls through a host callback."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import numpy as np
import torch
from jaxtyping import Array, Float, PRNGKeyArray

from levyjax import diffusion
from levyjax._validation import Scalar, ShapeInput, check_shape
from levyjax.torch.bridge import get_tensor_shape
from levyjax.torch.value_map import ValueMap, resolve_value_map


def wrap_module(
    module: Any, event_shape: ShapeInput, *, input_shape: ShapeInput | None = None, value_map: ValueMap | None = None
) -> diffusion.Denoiser:
    """Return a PyTorch denoiser as an `lj.Denoiser`, with a reverse-mode derivative with respect to `noisy`.

    The module is called on batches, on the device and in the dtype of its parameters, and must treat their rows
    independently. Arrays pass through host memory.

    Args:
        module: A module in evaluation mode, or a function, that maps `noisy` of shape (B, *input_shape) and `sigma` of
            shape (B,) to E[x | noisy].
        event_shape: The shape of one signal of the prior.
        input_shape: The shape in which `module` takes one signal. None is `event_shape` as (channels, height, width),
            with leading axes of size 1.
        value_map: The map from the prior's signals to the values that `module` was trained on. None is the identity.

    Raises:
        TypeError: If `module` is not callable.
        ValueError: If the two shapes differ in size, `module` is in training mode and has dropout or batch
            normalization, or its result has another size than its input.
    """
    if not callable(module):
        raise TypeError(f"module must be callable as module(noisy, sigma), but got {module!r:.60}.")
    signal_shape = tuple(check_shape(event_shape))
    tensor_shape = get_tensor_shape(signal_shape) if input_shape is None else tuple(check_shape(input_shape))
    if math.prod(tensor_shape) != math.prod(signal_shape):
        raise ValueError(f"input_shape {tensor_shape} and event_shape {signal_shape} must have the same size.")
    for layer in module.modules() if isinstance(module, torch.nn.Module) else ():
        if layer.training and any(name in type(layer).__name__ for name in ("Dropout", "BatchNorm")):
            raise ValueError(f"module has a {type(layer).__name__} in training mode. Call module.eval() first.")
    network = _Network(module, tensor_shape, resolve_value_map(value_map))
    # An error is raised here in its own type; inside a callback it would become a JaxRuntimeError.
    network.compute_mean(np.zeros((2, math.prod(signal_shape)), np.float32), np.ones(2, np.float32))
    return _WrappedModule(network, signal_shape)


class _Network:
    """Evaluates a module on host arrays with any batch axes."""

    def __init__(self, module: Callable, input_shape: tuple[int, ...], value_map: ValueMap) -> None:
        self.module, self.input_shape, self.value_map = module, input_shape, value_map

    def compute_mean(self, noisy: Array | np.ndarray, sigma: Array | np.ndarray) -> np.ndarray:
        with torch.no_grad():
            return self._evaluate(torch.tensor(np.asarray(noisy)), sigma).numpy()

    def compute_vjp(
        self, noisy: Array | np.ndarray, sigma: Array | np.ndarray, cotangent: Array | np.ndarray
    ) -> np.ndarray:
        with torch.enable_grad():
            inputs = torch.tensor(np.asarray(noisy), requires_grad=True)
            mean = self._evaluate(inputs, sigma)
            return torch.autograd.grad(mean, inputs, torch.tensor(np.asarray(cotangent)))[0].numpy()

    def _evaluate(self, noisy: torch.Tensor, sigma: Array | np.ndarray) -> torch.Tensor:
        module = self.module
        state = itertools.chain(module.parameters(), module.buffers()) if isinstance(module, torch.nn.Module) else ()
        template = next((tensor for tensor in state if tensor.is_floating_point()), noisy)
        inputs = self.value_map.apply(noisy).reshape(-1, *self.input_shape).to(template)
        mean = module(inputs, self.value_map.scale * torch.tensor(np.asarray(sigma)).flatten().to(template))
        if not isinstance(mean, torch.Tensor) or mean.numel() != noisy.numel():
            received = f"shape {tuple(mean.shape)}" if isinstance(mean, torch.Tensor) else type(mean).__name__
            raise ValueError(f"module must return a tensor of shape {tuple(inputs.shape)}, but returned {received}.")
        return self.value_map.invert(mean.to(noisy)).reshape(noisy.shape)


class _WrappedModule(diffusion.Denoiser):
    network: _Network = eqx.field(static=True)
    event_shape: tuple[int, ...] = eqx.field(static=True)

    @property
    def length(self) -> int:
        return math.prod(self.event_shape)

    def __call__(self, key: PRNGKeyArray, noisy: Float[Array, " d"], sigma: Scalar) -> Float[Array, " d"]:
        return _compute_mean(self.network, noisy, sigma)


def _call_host(function: Callable, noisy: Array, *arguments: Array) -> Array:
    result = jax.ShapeDtypeStruct(noisy.shape, noisy.dtype)
    return jax.pure_callback(function, result, noisy, *arguments, vmap_method="broadcast_all")


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _compute_mean(network: _Network, noisy: Array, sigma: Array) -> Array:
    return _call_host(network.compute_mean, noisy, sigma)


_compute_mean.defvjp(
    lambda network, noisy, sigma: (_compute_mean(network, noisy, sigma), (noisy, sigma)),
    lambda network, inputs, cotangent: (_call_host(network.compute_vjp, *inputs, cotangent), None),
)
