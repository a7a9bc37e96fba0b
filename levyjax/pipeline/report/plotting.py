"""The style, colours, tick formatting and quantile bands of all figures."""

__lazy_modules__ = ["matplotlib.axes", "matplotlib.axis", "matplotlib.ticker"]

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import NullFormatter

from levyjax._arrays import compute_quantiles

STYLE: dict = {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}
TRUE_COLOUR, ALGORITHM_COLOUR = "#0072b2", "#d55e00"


def set_plain_log_ticks(*axes: Axis) -> None:
    """Label log axes without mathtext, which `STYLE` disables so that a user's text is drawn literally."""
    for axis in axes:
        axis.set_major_formatter("{x:g}")
        axis.set_minor_formatter(NullFormatter())


def get_band_tail_probability(draw_count: int) -> float:
    """Return 5%, or 1 / (N + 1) if that is larger: the expected tail probability beyond the extreme of N draws."""
    return max(0.05, 1 / (draw_count + 1)) if draw_count > 1 else 0.05


def draw_band(axes: Axes, draws: np.ndarray, mean: np.ndarray, tail: float, colour: str, label: str = "") -> None:
    """Draw `mean`, and the band between the quantiles of `draws` at `tail` and `1 - tail`."""
    lower, upper = compute_quantiles(draws, [tail, 1 - tail], axis=0)
    axes.fill_between(np.arange(len(mean)), lower, upper, color=colour, alpha=0.25, linewidth=0)
    axes.plot(mean, color=colour, linewidth=1.2, label=label)
