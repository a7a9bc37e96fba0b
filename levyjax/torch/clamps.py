"""Detect the clamps inside a PyTorch sampler that change its signals."""

from collections.abc import Callable
from numbers import Real
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

_CLAMP_NAMES = {"clamp", "clamp_", "clip", "clip_"}


class ClampMonitor(TorchFunctionMode):
    """A context in which each two-sided clamp of a batch of `row_count` signals with `length` entries is inspected.

    Attributes:
        is_clamped: Whether a clamp changed each signal.
        bounds: The (low, high) of each such clamp whose bounds are numbers.
    """

    def __init__(self, row_count: int, length: int) -> None:
        super().__init__()
        self._row_count, self._length = row_count, length
        self.is_clamped = torch.zeros(row_count, dtype=torch.bool)
        self.bounds: set[tuple[float, float]] = set()

    def __torch_function__(self, function: Callable, types: Any, arguments: Any = (), options: Any = None) -> Any:
        options = options or {}
        if getattr(function, "__name__", None) in _CLAMP_NAMES:
            self._inspect_clamp(dict(zip(("input", "min", "max"), arguments, strict=False)) | options)
        return function(*arguments, **options)

    def _inspect_clamp(self, arguments: dict) -> None:
        values, low, high = map(arguments.get, ("input", "min", "max"))
        if values is None or low is None or high is None:
            return
        if values.shape[:1] != (self._row_count,) or values.numel() != self._row_count * self._length:
            return
        is_outside = ((values < low) | (values > high)).reshape(self._row_count, -1).any(1)
        try:
            is_outside = torch.tensor(is_outside.tolist())
        except RuntimeError:  # Under `torch.func.vmap`, a tensor has no values.
            return
        self.is_clamped = self.is_clamped | is_outside
        if is_outside.any() and isinstance(low, Real) and isinstance(high, Real):
            self.bounds.add((float(low), float(high)))
