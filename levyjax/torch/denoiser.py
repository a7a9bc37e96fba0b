"""A levyjax denoiser as a PyTorch module."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch
from jaxtyping import Array, Float, Int, PRNGKeyArray, UInt

from levyjax import diffusion
from levyjax._validation import IntegerInput, Scalar, check_instance, check_seed
from levyjax.diffusion.denoiser import get_event_shape
from levyjax.diffusion.tweedie import check_result_shape
from levyjax.torch.bridge import RowFunction, flatten_rows, get_tensor_shape
from levyjax.torch.value_map import ValueMap, resolve_value_map


class Denoiser(torch.nn.Module):
    """Computes E[x | noisy] as `model(noisy, sigma)`, which is the convention of deepinv, EDM and InverseBench.

    It has a first derivative with respect to `noisy`, under `torch.autograd` and `torch.func`. It has no trainable
    state, and a deep copy is the module itself, so that the calls of the copy are counted.

    Args:
        denoiser: Any `lj.Denoiser`.
        value_map: The map from the denoiser's signals to the tensors. None is the identity.
        seed: The seed of a stochastic denoiser. Each call and each signal has its own key.

    Attributes:
        signal_shape: The (channels, height, width) of one signal. That of a 1-D signal is (1, 1, d).
        call_count: The number of signals denoised so far. Each Jacobian product after a call's first counts as a call.
        on_call: If not None, it receives the flat inputs and the noise levels of each call, in the prior's units.
        img_channels: `signal_shape[0]`, for EDM.
        img_resolution: `signal_shape[-1]`, for EDM.
        sigma_min: 0, for EDM.
        sigma_max: Infinity, for EDM.
    """

    sigma_min, sigma_max = 0.0, math.inf

    def __init__(self, denoiser: diffusion.Denoiser, value_map: ValueMap | None = None, seed: IntegerInput = 0) -> None:
        super().__init__()
        self.denoiser = check_instance("denoiser", denoiser, diffusion.Denoiser)
        self.value_map, self.signal_shape = resolve_value_map(value_map), get_tensor_shape(get_event_shape(denoiser))
        self.img_channels, self.img_resolution = self.signal_shape[0], self.signal_shape[-1]
        self.call_count = 0
        self.on_call: Callable[[Array, np.ndarray], object] | None = None
        self._key, self._call_indices = jax.random.key(check_seed("seed", seed)), itertools.count()
        # Samplers read their device and dtype from `next(model.parameters())`.
        self.placeholder = torch.nn.Parameter(torch.zeros(()), requires_grad=False)

    def __deepcopy__(self, memo: dict) -> "Denoiser":
        return self

    def forward(self, noisy: Any, sigma: Any, *arguments: Any, **options: Any) -> torch.Tensor:
        """Return the posterior mean, with the shape, dtype and device of `noisy`. A failed one is not finite.

        Args:
            noisy: A tensor whose trailing axes have as many entries as a signal, such as (B, 1, 8, 8) for length 64.
            sigma: One noise level, or a tensor with one for each signal. Where it is 0, the result is `noisy`.
            *arguments: Ignored, like a class label.
            **options: Ignored.

        Raises:
            ValueError: If a shape is wrong, or `sigma` is negative or not finite.
        """
        rows = flatten_rows("noisy", noisy, self.denoiser.length)
        signals = self.value_map.invert(rows.to(torch.promote_types(rows.dtype, torch.float32)))
        sigmas = _check_sigmas(sigma, len(rows)) / self.value_map.scale
        if not len(rows) or not (is_noisy := sigmas > 0).any():
            return noisy.clone()
        mean = self.value_map.apply(self._compute_mean(signals, sigmas))
        if not is_noisy.all():
            mean = torch.where(is_noisy.to(rows.device)[:, None], mean, rows)
        return mean.to(noisy.dtype).reshape(noisy.shape)

    def round_sigma(self, sigma: Any) -> torch.Tensor:
        """Return `sigma` as a tensor. EDM's samplers call it, and every level is supported."""
        return torch.as_tensor(sigma)

    def _compute_mean(self, signals: torch.Tensor, sigmas: torch.Tensor) -> torch.Tensor:
        included_product_count = 0

        # Rows are counted in these callbacks, since `signals` hides the batch axis of `torch.vmap`.
        def observe_call(noisy: Array) -> None:
            nonlocal included_product_count
            self.call_count += len(noisy)
            included_product_count = len(noisy)
            if self.on_call is not None:
                self.on_call(noisy, np.resize(levels, len(noisy)))

        def count_product(vectors: Array) -> None:
            nonlocal included_product_count
            self.call_count += max(len(vectors) - included_product_count, 0)
            included_product_count = max(included_product_count - len(vectors), 0)

        levels, sigmas = np.array(sigmas.tolist()), torch.where(sigmas > 0, sigmas, sigmas.max())
        # The oracles are faster if all signals of a chunk share their noise level.
        is_shared = bool((sigmas == sigmas[0]).all())
        sigma = np.asarray(float(sigmas[0]), jnp.result_type(float)) if is_shared else None
        shared = self.denoiser, self._key, np.asarray(next(self._call_indices), np.uint32), sigma
        function = RowFunction(_denoise_row, shared, self.denoiser.footprint, observe_call, count_product)
        row_indices = torch.arange(len(signals), dtype=torch.int32)
        return function(signals, row_indices, *([] if is_shared else [sigmas.to(signals.dtype)]))


def _check_sigmas(sigma: Any, row_count: int) -> torch.Tensor:
    """Return one noise level for each row, in float64 on the CPU."""
    sigmas = torch.as_tensor(sigma, dtype=torch.float64, device="cpu").flatten()
    if sigmas.requires_grad:
        raise ValueError("The denoiser has no derivative with respect to sigma. Pass sigma.detach().")
    if len(sigmas) not in (1, row_count):
        raise ValueError(f"sigma must have 1 entry, or {row_count} for the signals in noisy, but has {len(sigmas)}.")
    if not (is_valid := (sigmas >= 0) & sigmas.isfinite()).all():
        raise ValueError(f"sigma must be finite and at least 0, but got {float(sigmas[~is_valid][0])}.")
    return sigmas.expand(row_count)


def _denoise_row(
    shared: tuple[diffusion.Denoiser, PRNGKeyArray, UInt[Array, ""], Scalar | None],
    noisy: Float[Array, " d"],
    row_index: Int[Array, ""],
    row_sigma: Scalar | None = None,
) -> Float[Array, " d"]:
    denoiser, key, call_index, shared_sigma = shared
    sigma = jnp.asarray(row_sigma if shared_sigma is None else shared_sigma)
    # Under `torch.vmap`, rows share their index, and only their values distinguish them.
    checksum = jax.lax.bitcast_convert_type(jax.lax.stop_gradient(noisy).astype(jnp.float32), jnp.uint32).sum()
    mean = denoiser(functools.reduce(jax.random.fold_in, (call_index, row_index, checksum), key), noisy, sigma)
    check_result_shape(denoiser, mean, denoiser.length)
    return mean
