"""The validation loss of each candidate, relative to the one that tuning selected."""

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator

from levyjax.metrics.scores import MAX_FAILED_FRACTION
from levyjax.pipeline.jobs.record import TuningResult
from levyjax.pipeline.report.content import RenderedFigure, build_slug
from levyjax.pipeline.report.figures.panels import (
    LINE_STYLES,
    MARKERS,
    PANEL_STYLE,
    create_cell_panels,
    get_method_style,
)
from levyjax.pipeline.report.plotting import set_plain_log_ticks
from levyjax.pipeline.report.records import Record, list_methods
from levyjax.tuning.run import Trial

_LOSS_UNITS = {"gap": "dB", "mse": "squared error", "energy": "posterior deviations", "distance": "energy distance"}
_MAX_LEGEND_ENTRIES = len(MARKERS)
_CAPTION = (
    "Each candidate's loss minus the selected one's, on the same validation signals, with one standard error. The star "
    "is the selection, larger points were evaluated on more signals, and a cross had too many failed samples. The "
    "scale is linear near zero."
)


@matplotlib.rc_context(PANEL_STYLE)
def plot_tuning(records: list[Record]) -> list[RenderedFigure]:
    """Return a figure for each tuned method of the store, with a panel for each cell."""
    methods = list_methods(records)
    records = [record for record in records if record.job.tuned and not record.is_bundled]
    figures = []
    for index, method in enumerate(list_methods(records)):
        figure, panels = create_cell_panels([record for record in records if record.method == method])
        for axes, (record,) in panels:
            assert record.job.tuned
            _draw_trials(axes, record.job.tuned, record.tuning_objective, get_method_style(method, methods).colour)
        name, title = f"tuning-{build_slug(method)}", f"Tuning {method}"
        figures.append(RenderedFigure.from_figure(name, title, _CAPTION, figure, is_collapsed=index > 0))
    return figures


def _draw_trials(axes: Axes, tuned: TuningResult, objective: str, colour: str) -> None:
    """Plot against the hyperparameter with the most values, with a series for each combination of the others."""
    name = max(tuned.values, key=lambda name: len({repr(trial.values[name]) for trial in tuned.trials}))
    # The default of a class, None, has no position on a numeric axis.
    shown = [trial for trial in tuned.trials if trial.values[name] is not None or tuned.values[name] is None]
    values = [trial.values[name] for trial in shown]
    is_log_scale = all(isinstance(value, int | float) and value > 0 for value in values)

    def get_positions(*values: object) -> np.ndarray:
        return np.array(values if is_log_scale else [*map(str, values)])

    series: dict[str, list[Trial]] = {}
    for trial in shown:
        label = ", ".join(f"{other}={value}" for other, value in trial.values.items() if other != name)
        series.setdefault(label, []).append(trial)
    max_signal_count = max(trial.num_signals for trial in tuned.trials)
    for index, (label, trials) in enumerate(sorted(series.items())):
        x = get_positions(*(trial.values[name] for trial in trials))
        marker, line_style = MARKERS[index % len(MARKERS)], LINE_STYLES[index % len(LINE_STYLES)]
        excess, error, signal_count, failed_fraction = np.array(
            [(trial.excess, trial.excess_se, trial.num_signals, trial.failed) for trial in trials]
        ).T
        failed = failed_fraction > MAX_FAILED_FRACTION
        axes.errorbar(x[~failed], excess[~failed], error[~failed], color=colour, linewidth=0.7, linestyle=line_style)
        sizes = 6 + 24 * signal_count[~failed] / max_signal_count
        axes.scatter(x[~failed], excess[~failed], sizes, color=colour, marker=marker, label=label)
        axes.plot(x[failed], np.full(failed.sum(), 0.97), "x", color=colour, transform=axes.get_xaxis_transform())
    axes.plot(get_positions(tuned.values[name]), [0], "*", color="black", markersize=9, zorder=3)
    if is_log_scale:
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(LogLocator(numticks=4))
        set_plain_log_ticks(axes.xaxis)
    axes.set_yscale("symlog", linthresh=1 if objective == "gap" else 0.01)
    set_plain_log_ticks(axes.yaxis)
    axes.set(xlabel=name, ylabel=f"excess ({_LOSS_UNITS[objective]})")
    if 1 < len(series) <= _MAX_LEGEND_ENTRIES:
        axes.legend(fontsize=7)
