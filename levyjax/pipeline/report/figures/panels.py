"""The style of the report's figures and of each method in them, and their grids of panels."""

import math
import textwrap
from collections.abc import Sequence
from typing import NamedTuple

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from levyjax.pipeline.report.plotting import STYLE
from levyjax.pipeline.report.records import Method, Record, list_cells, sort_names

PANEL_STYLE: dict = STYLE | {"font.size": 9, "axes.titlesize": 9, "legend.frameon": False}
IDEAL_LINE_STYLE: dict = {"color": "black", "linestyle": ":", "linewidth": 1, "label": "a perfect sampler"}
MARKERS, LINE_STYLES = "osD^vPX", ("-", "--", "-.")
# All are dark enough for a thin line on white, and none is the grey of the true posterior.
_COLOURS = (
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6a3d9a", "#b2182b", "#7f7f00", "#8c564b"),
    *("#000080", "#f032e6", "#3cb44b", "#ff6f69", "#005f60", "#9f8fef", "#c9b400", "#00bfb3", "#800040", "#3d2b00"),
)
_MAX_COLUMN_COUNT, _TITLE_LINE_HEIGHT = 5, 0.16


class MethodStyle(NamedTuple):
    """How a method is drawn in every figure. Past 20 methods, a colour recurs with another marker and line style."""

    colour: str
    marker: str
    line_style: str
    line_width: float


def get_method_style(method: Method, methods: Sequence[Method]) -> MethodStyle:
    """Return the style of `method`, by its `style_index`, or if it has none, by its index in `methods`."""
    index = methods.index(method) if method.style_index is None else method.style_index
    cycle, colour_index = divmod(index, len(_COLOURS))
    line_width = 2.6 if method.is_highlighted else 1.2
    marker, line_style = MARKERS[index % len(MARKERS)], LINE_STYLES[cycle % len(LINE_STYLES)]
    return MethodStyle(_COLOURS[colour_index], marker, line_style, line_width)


def create_cell_panels(records: list[Record]) -> tuple[Figure, list[tuple[Axes, list[Record]]]]:
    """Return a figure with a row for each prior and a column for each operator, and each cell's axes and records."""
    priors, operators = (sort_names(names) for names in zip(*(record.cell for record in records), strict=True))
    figure = Figure(figsize=(max(2.9 * len(operators), 5.5), 2.2 * len(priors) + 0.8), layout="constrained")
    panels = []
    for cell in list_cells(records):
        index = priors.index(cell.prior) * len(operators) + operators.index(cell.operator) + 1
        axes = figure.add_subplot(len(priors), len(operators), index, title=wrap_label(cell))
        panels.append((axes, [record for record in records if record.cell == cell]))
    return figure, panels


def create_titled_panels(titles: Sequence[str | Method]) -> tuple[Figure, list[Axes]]:
    """Return a figure with a panel for each of `titles`. It grows with their number and length."""
    column_count, texts = min(len(titles), _MAX_COLUMN_COUNT), [wrap_label(title, 28) for title in titles]
    row_count = math.ceil(len(titles) / column_count)
    row_height = 2 + _TITLE_LINE_HEIGHT * max(text.count("\n") for text in texts)
    figure = Figure(figsize=(2.4 * column_count, row_height * row_count + 0.2), layout="constrained")
    panels = [figure.add_subplot(row_count, column_count, index + 1) for index in range(len(titles))]
    for axes, title, text in zip(panels, titles, texts, strict=True):
        axes.set_title(text, fontweight="bold" if isinstance(title, Method) and title.is_highlighted else "normal")
    return figure, panels


def add_legend(figure: Figure, handles: dict[Method, Artist], ideal_line: Artist) -> None:
    """Add a legend below the panels, and enlarge `figure` by its height."""
    column_count = max(int(figure.get_figwidth() // 2.7), 1)
    labels = [*map(wrap_label, handles), IDEAL_LINE_STYLE["label"]]
    legend = figure.legend([*handles.values(), ideal_line], labels, loc="outside lower center", ncols=column_count)
    for method, text in zip(handles, legend.get_texts(), strict=False):
        text.set_fontweight("bold" if method.is_highlighted else "normal")
    figure.set_figheight(figure.get_figheight() + legend.get_window_extent().height / figure.dpi)


def wrap_label(label: object, width: int = 36) -> str:
    """Wrap `label` to `width` characters, without leading underscores, for which a legend would omit it."""
    return textwrap.fill(str(label), width).lstrip("_")
