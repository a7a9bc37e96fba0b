"""Quality against denoiser calls."""

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from levyjax.pipeline.report.captions import compute_energy_floor
from levyjax.pipeline.report.content import RenderedFigure
from levyjax.pipeline.report.figures.panels import IDEAL_LINE_STYLE, PANEL_STYLE, add_legend, get_method_style
from levyjax.pipeline.report.leaderboard import ENERGY, LeaderboardRow
from levyjax.pipeline.report.plotting import set_plain_log_ticks
from levyjax.pipeline.report.records import list_methods

_MAX_LOG_SHIFT = 0.25  # In decades, over all the methods with equal calls.


@matplotlib.rc_context(PANEL_STYLE)
def plot_costs(ranking: list[LeaderboardRow]) -> list[RenderedFigure]:
    """Return the mean rank and energy distance against denoiser calls, if at least two methods count their calls."""
    rows = [row for row in ranking if row.denoiser_calls > 0]
    if len(rows) < 2:
        return []
    figure = Figure(figsize=(11, 4.5), layout="constrained")
    rank_axes, energy_axes = figure.subplots(1, 2, sharex=True)
    records, calls = [record for row in rows for record in row.records], np.array([row.denoiser_calls for row in rows])
    methods, handles = list_methods(records), {}
    for row, position in zip(rows, _separate_equal_calls(calls), strict=True):
        (rank, low, high), method_style = row.ranks[ENERGY], get_method_style(row.method, methods)
        style: dict = {
            "fmt": method_style.marker,
            "color": method_style.colour,
            "markerfacecolor": "white" if row.is_partial else method_style.colour,
            "markersize": 11 if row.method.is_highlighted else 6,
            "zorder": 3 + row.method.is_highlighted,
        }
        interval = [[max(rank - low, 0)], [max(high - rank, 0)]]
        handles[row.method] = rank_axes.errorbar(position, rank, interval, **style).lines[0]
        energy_axes.errorbar(position, *row.energy, **style)
    ideal_line = energy_axes.axhline(compute_energy_floor(records), **IDEAL_LINE_STYLE)
    rank_axes.set(xscale="log", xlabel="denoiser calls for one draw", ylabel="mean rank by energy distance")
    energy_axes.set(xlabel="denoiser calls for one draw", ylabel="mean energy distance", ylim=(0, None))
    rank_axes.set_xlim(10 ** np.floor(np.log10(calls.min() / 1.3)), 10 ** np.ceil(np.log10(calls.max() * 1.3)))
    set_plain_log_ticks(rank_axes.xaxis)
    add_legend(figure, handles, ideal_line)
    caption = (
        "Lower and further left is better. Bars are a 95% interval, and one standard error. Markers with nearly equal "
        "calls are moved apart. Methods that make no denoiser calls, or do not count them, are omitted."
    ) + " An unfilled marker ran on fewer cells." * any(row.is_partial for row in rows)
    return [RenderedFigure.from_figure("quality-and-cost", "Quality against denoiser calls", caption, figure)]


def _separate_equal_calls(calls: np.ndarray) -> np.ndarray:
    """Return `calls`, with those that are within 5% of each other spread evenly around their value."""
    is_close = np.abs(np.log(calls[:, None] / calls[None])) < 0.05
    counts, indices = is_close.sum(1), np.tril(is_close, -1).sum(1)
    return calls * 10 ** ((indices - (counts - 1) / 2) * np.minimum(_MAX_LOG_SHIFT / counts, 0.03))
