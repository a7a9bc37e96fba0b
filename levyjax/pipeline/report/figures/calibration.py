"""Coverage at every level, and rank histograms."""

from collections.abc import Callable

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from levyjax.metrics.calibration import Curve, build_curve
from levyjax.metrics.coverage import is_covered
from levyjax.pipeline.report.content import RenderedFigure
from levyjax.pipeline.report.figures.panels import (
    IDEAL_LINE_STYLE,
    PANEL_STYLE,
    MethodStyle,
    add_legend,
    create_cell_panels,
    create_titled_panels,
    get_method_style,
)
from levyjax.pipeline.report.records import Protocol, Record, list_cells, list_methods, select_samplers

type _CurveFunction = Callable[[Record], Curve]

_BANDS_NOTE = "Bands are one standard error."
_MAX_METHODS_PER_PANEL = 6


@matplotlib.rc_context(PANEL_STYLE)
def plot_calibration(protocol: Protocol, records: list[Record]) -> list[RenderedFigure]:
    """Return the density coverage, the TARP coverage and the rank histograms of the samplers, if there are any."""
    samplers, counts = select_samplers(records), np.arange(1, protocol.num_samples + 1)
    if not samplers:
        return []

    def compute_density_curve(record: Record) -> Curve:
        ranks, ideal = record.job.per_signal.density_rank, counts / (len(counts) + 1)
        coverage = np.stack([is_covered(ranks, (count - 0.5) / len(counts)) for count in counts], axis=1)
        return build_curve(counts / len(counts), coverage, np.full_like(coverage, np.nan), ideal)

    def render_curves(
        name: str, title: str, caption: str, compute_curve: _CurveFunction, *labels: str
    ) -> RenderedFigure:
        plot = _plot_by_cell if len(list_methods(samplers)) <= _MAX_METHODS_PER_PANEL else _plot_by_method
        figure, note = plot(samplers, compute_curve)
        for axes in figure.axes:
            axes.set(xlabel=labels[0], ylabel=labels[1], xlim=(0, 1))
        return RenderedFigure.from_figure(name, title, f"{caption} {note}", figure, is_collapsed=name != "calibration")

    return [
        render_curves(
            "calibration",
            "Calibration by density",
            "Below the dotted line the samples are too narrow; above it, too wide or biased.",
            compute_density_curve,
            "level",
            "coverage",
        ),
        render_curves(
            "tarp",
            "Calibration without a density (TARP)",
            "How often a ball around a posterior draw contains the true signal, if it contains a given fraction of the "
            "samples.",
            lambda record: record.job.comparison.tarp_curve(),
            "fraction of samples",
            "coverage",
        ),
        render_curves(
            "ranks",
            "Rank histograms",
            "The rank of the true value among the samples. A U shape means too narrow or biased, and a central peak "
            "too wide.",
            lambda record: record.job.comparison.rank_histogram(),
            "rank",
            "frequency",
        ),
    ]


def _plot_by_cell(records: list[Record], compute_curve: _CurveFunction) -> tuple[Figure, str]:
    """Return a panel for each cell with a curve for each method, and a sentence for the caption."""
    (figure, panels), methods, lines = create_cell_panels(records), list_methods(records), {}
    for axes, cell_records in panels:
        for record in cell_records:
            curve = compute_curve(record)
            lines[record.method] = _draw_curve(axes, curve, get_method_style(record.method, methods))
        (ideal_line,) = axes.plot(curve.levels, curve.ideal, **IDEAL_LINE_STYLE)
    add_legend(figure, {method: lines[method] for method in methods}, ideal_line)
    return figure, _BANDS_NOTE


def _plot_by_method(records: list[Record], compute_curve: _CurveFunction) -> tuple[Figure, str]:
    """Return a panel for each method with a curve for each cell, and a sentence for the caption."""
    methods, cells = list_methods(records), list_cells(records)
    figure, panels = create_titled_panels(methods)
    for axes, method in zip(panels, methods, strict=True):
        for curve in (compute_curve(record) for record in records if record.method == method):
            _draw_curve(axes, curve, get_method_style(method, methods), has_band=len(cells) == 1)
        axes.plot(curve.levels, curve.ideal, **IDEAL_LINE_STYLE)
    upper_limit = max(axes.get_ylim()[1] for axes in panels)
    for axes in panels:
        axes.set_ylim(-0.02 * upper_limit, upper_limit)
    note = f"The cell is {cells[0]}. {_BANDS_NOTE}" if len(cells) == 1 else "Each curve is one cell."
    return figure, f"The dotted line is a perfect sampler. {note}"


def _draw_curve(axes: Axes, curve: Curve, style: MethodStyle, has_band: bool = True) -> Artist:
    levels, value, error, _, _ = curve
    if has_band:
        axes.fill_between(levels, value - error, value + error, color=style.colour, alpha=0.15, linewidth=0)
    return axes.plot(levels, value, color=style.colour, linestyle=style.line_style, linewidth=style.line_width)[0]
