"""One signal of each cell, with the samples of every method."""

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from levyjax.pipeline.report.content import RenderedFigure, build_slug
from levyjax.pipeline.report.figures.images import plot_image_methods
from levyjax.pipeline.report.figures.panels import PANEL_STYLE, create_titled_panels, get_method_style
from levyjax.pipeline.report.plotting import draw_band, get_band_tail_probability
from levyjax.pipeline.report.records import Example, Method, Record, list_cells, list_methods, sort_records

_POSTERIOR_COLOUR = "#777777"
_IMAGE_CAPTION = "The image of median posterior variance. All images share one scale, and so do all deviations."
_CAPTION = (
    "The signal of median posterior variance (dots), with the true posterior (grey) and each method (coloured): means, "
    "and central bands of up to 90%. After the first panel, the posterior mean is subtracted."
)


@matplotlib.rc_context(PANEL_STYLE)
def plot_examples(records: list[Record]) -> list[RenderedFigure]:
    """Return a figure for each cell in which a method other than the reference has an example."""
    methods = list_methods(records)
    records = sort_records([record for record in records if record.example and not record.is_reference])
    figures = []
    for cell_index, cell in enumerate(list_cells(records)):
        examples = {record.method: record.example for record in records if record.cell == cell and record.example}
        name, title = f"example-{build_slug(cell)}", f"Example: {cell}"
        shape = next(record.image_shape for record in records if record.cell == cell)
        figure = plot_image_methods(shape, examples) if shape else _plot_signals(examples, methods)
        caption = _IMAGE_CAPTION if shape else _CAPTION
        figures.append(RenderedFigure.from_figure(name, title, caption, figure, is_collapsed=cell_index > 0))
    return figures


def _plot_signals(examples: dict[Method, Example], methods: list[Method]) -> Figure:
    figure, (signal_axes, *panels) = create_titled_panels(["the signal", *examples])
    x, mean, reference, _ = next(iter(examples.values()))
    draw_band(signal_axes, reference, mean, get_band_tail_probability(len(reference)), _POSTERIOR_COLOUR)
    signal_axes.plot(x, ".", color="black", markersize=3)
    signal_axes.set(xlabel="index", ylabel="x")
    for axes, (method, example) in zip(panels, examples.items(), strict=True):
        _draw_residuals(axes, example, get_method_style(method, methods).colour)
    return figure


def _draw_residuals(axes: Axes, example: Example, colour: str) -> None:
    x, mean, reference, samples = (array - example.mean for array in example)
    tail = get_band_tail_probability(len(samples))
    draw_band(axes, reference, mean, tail, _POSTERIOR_COLOUR)
    if len(samples):
        draw_band(axes, samples, samples.mean(0), tail, colour)
    axes.plot(x, ".", color="black", markersize=2)
    axes.set(xlabel="index" if len(samples) else "index (all samples failed)", ylabel="x − posterior mean")
