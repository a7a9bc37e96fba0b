"""The figure of a trace: each statistic against the noise level, over its floor."""

import textwrap
from collections.abc import Mapping

import matplotlib
import numpy as np
from jaxtyping import Bool, Float
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

_STYLE: dict = {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False, "font.size": 9}
_SAMPLER_COLOUR, _FLOOR_COLOUR = "#d55e00", "#0072b2"
_MAX_LINEAR_RANGE = 30  # Values above this multiple of the floor get a logarithmic axis.


def plot_trace(
    sigmas: Float[np.ndarray, " levels"],
    curves: Mapping[str, tuple],
    is_off_path: Bool[np.ndarray, " levels"],
    departure: tuple[float, float] | None,
    title: str,
    description: str,
) -> Figure:
    """Return a panel for each `TraceCurve` in `curves`, by axis label, with the range `departure` shaded."""
    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=(10, 3.7 if len(sigmas) else 1), layout="constrained")
        figure.suptitle("\n".join(textwrap.fill(text, 140) for text in (title, description) if text), fontsize=9)
        if not len(sigmas):
            return figure
        for axes, (label, curve) in zip(figure.subplots(1, len(curves), sharex=True), curves.items(), strict=True):
            value, floor, floor_std = curve
            band = floor - 2 * floor_std, floor + 2 * floor_std
            axes.fill_between(sigmas, *band, color=_FLOOR_COLOUR, alpha=0.25, linewidth=0)
            axes.plot(sigmas, floor, color=_FLOOR_COLOUR, linewidth=1, label="exact draws, ± 2 std")
            axes.plot(sigmas, value, color=_SAMPLER_COLOUR, linewidth=1.2, label="sampler")
            axes.plot(sigmas[is_off_path], value[is_off_path], ".", color=_SAMPLER_COLOUR, label="off the true path")
            if departure:
                axes.axvspan(*departure, color="0.9", zorder=0, label="departure")
            axes.set(xscale="log", xlabel="noise level σ (sampling runs left to right)", ylabel=label)
            axes.xaxis.set_inverted(True)
            if np.any(value > _MAX_LINEAR_RANGE * floor):
                axes.set_yscale("log")
            for axis in (axes.xaxis, axes.yaxis):
                axis.set_major_formatter("{x:g}")
                axis.set_minor_formatter(NullFormatter())
        figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
        return figure
