"""Collect the inputs of a denoiser on the host, with at most one for each draw and band of noise levels."""

import collections
import math
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

BANDS_PER_DECADE = 10
_SIGMA_RTOL = 1e-4  # Two levels are equal if they differ only by rounding.


class DenoiserInput(NamedTuple):
    """One flat signal that was passed to the denoiser, with its noise level and the index of that level's band."""

    band: int
    sigma: float
    noisy: Float[np.ndarray, " d"]


class PathRecorder:
    """Retains the path of each draw: the calls that no later call at the same or a higher noise level follows.

    That omits the inner loops of a step, such as a predictor or a look-ahead to a lower level.

    Args:
        signal_count: Only the first `signal_count` signals are recorded.
        draw_count: Only the first `draw_count` draws of a signal are recorded.

    Attributes:
        paths: For each signal, the inputs of each draw in decreasing order of σ.
        has_restarts: Whether σ increased between two calls of a draw.
        has_denoising_draws: Whether the sampler called `Denoiser.draw`.
    """

    def __init__(self, signal_count: int, draw_count: int) -> None:
        self.signal_count, self.draw_count = signal_count, draw_count
        self.paths: list[dict[Hashable, list[DenoiserInput]]] = [{} for _ in range(signal_count)]
        self.has_restarts = self.has_denoising_draws = False

    def record_input(self, signal_index: int, draw_id: Hashable, sigma: float, noisy: Float[np.ndarray, " d"]) -> None:
        """Add a call of the draw `draw_id`. A `sigma` that is not positive and finite is ignored."""
        if signal_index >= self.signal_count or not 0 < sigma < math.inf:
            return
        paths = self.paths[signal_index]
        if draw_id not in paths and len(paths) >= self.draw_count:
            return
        path = paths.setdefault(draw_id, [])
        while path and path[-1].sigma <= sigma * (1 + _SIGMA_RTOL):
            self.has_restarts |= path.pop().sigma < sigma * (1 - _SIGMA_RTOL)
        band = math.floor(BANDS_PER_DECADE * math.log10(sigma * (1 + _SIGMA_RTOL)))
        if not path or path[-1].band != band:
            path.append(DenoiserInput(band, sigma, noisy.copy()))

    def group_by_band(self, signal_index: int) -> dict[int, list[DenoiserInput]]:
        """Return the inputs of all draws of one signal, by band."""
        groups = collections.defaultdict(list)
        for path in self.paths[signal_index].values():
            for call in path:
                groups[call.band].append(call)
        return groups
