"""The figure of one job: a signal, with the bands of the true posterior and of the algorithm's samples."""

__lazy_modules__ = ["matplotlib", "matplotlib.figure", "levyjax.pipeline.report.figures.images"]

import textwrap

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from levyjax.pipeline.jobs.job import JobResult
from levyjax.pipeline.report.figures.images import plot_image_posterior
from levyjax.pipeline.report.plotting import ALGORITHM_COLOUR, STYLE, TRUE_COLOUR, draw_band, get_band_tail_probability
from levyjax.pipeline.report.records import Example
from levyjax.pipeline.store import Store
from levyjax.problem import Problem

# Fixed margins save the additional rendering pass of a layout engine.
_MARGINS = {"left": 0.1, "right": 0.98, "bottom": 0.14, "top": 0.86, "hspace": 0.1}


def save_figure(store: Store, result: JobResult, problem: Problem) -> None:
    """Write the figure of `result`, a job on `problem`, to the `figures` directory of `store`, unless it exists."""
    spec = result.record.spec
    likelihood = [spec.names.likelihood] if spec.settings.cell.likelihood else []
    parts = spec.names.prior_label, spec.names.operator, *likelihood, spec.names.algorithm, result.record.entry[:8]
    name = f"figures/{'-'.join(parts).replace('/', '_')}.png"
    with store.hold_lock(name):
        if not store.contains(name):
            gaps = result.record.per_signal.mmse_gap_db
            index = int(np.argsort(gaps)[np.count_nonzero(~np.isnan(gaps)) // 2])
            with matplotlib.rc_context(STYLE), store.open_for_writing(name) as file:
                figure = (
                    _plot_image(result, index, problem)
                    if spec.settings.cell.image_shape
                    else _plot_signal(result, index)
                )
                figure.savefig(file, format="png", dpi=120)


def _describe_signal(result: JobResult, index: int) -> str:
    gap = result.record.per_signal.mmse_gap_db[index]
    caption = "Every sample failed" if np.isnan(gap) else f"Signal {index} has the median gap, {gap:.2f} dB"
    return caption + ("" if result.truth.converged[index] else "; gold standard not converged")


def _plot_image(result: JobResult, index: int, problem: Problem) -> Figure:
    x, y, mean, variance, reference, _ = (field[index] for field in result.truth)
    title = f"{result.record.spec.label}. {_describe_signal(result, index)}"
    return plot_image_posterior(problem, x, y, mean, variance, reference, result.samples[index], title)


def _plot_signal(result: JobResult, index: int) -> Figure:
    spec = result.record.spec
    x, mean, reference, samples = Example.from_signal(result.truth, result.samples, index)
    tail, label = get_band_tail_probability(len(samples)), f"sampler: {spec.names.algorithm}"

    figure = Figure(figsize=(9, 6))
    signal_axes, residual_axes = figure.subplots(2, sharex=True, gridspec_kw=_MARGINS)
    # The bands are invisible at the scale of a large jump, so the second panel subtracts the posterior mean.
    for axes, origin in [(signal_axes, np.zeros_like(mean)), (residual_axes, mean)]:
        draw_band(axes, reference - origin, mean - origin, tail, TRUE_COLOUR, "true posterior")
        if len(samples):
            draw_band(axes, samples - origin, samples.mean(0) - origin, tail, ALGORITHM_COLOUR, label)
        axes.plot(x - origin, ".", color="black", markersize=5, label="true signal")
    signal_axes.set_ylabel("x")
    residual_axes.set(xlabel="index", ylabel="x − posterior mean")
    figure.legend(*signal_axes.get_legend_handles_labels(), loc="lower center", ncols=3, frameon=False)

    caption = f"Means and central {1 - 2 * tail:.0%} bands. {_describe_signal(result, index)}"
    figure.suptitle(textwrap.fill(spec.label, 90, max_lines=2))
    signal_axes.set_title(caption, fontsize="medium")
    return figure
