"""The leaderboard's figures."""

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from experiments.leaderboard.entries import PARTS, SAMPLERS
from experiments.leaderboard.scores import Results, collect_energies
from experiments.leaderboard.tables import MAIN_PART, sort_algorithms
from levyjax.metrics.scores import compute_mean_and_error
from levyjax.pipeline.report.figures.images import plot_image_methods
from levyjax.pipeline.report.plotting import STYLE, set_plain_log_ticks
from levyjax.pipeline.report.records import Cell, Method, Record

_IMAGE_CELL = Cell("photo", "box_inpainting")
_IMAGE_ALGORITHMS = ("augmented_gibbs", "mmps", "cdps", "reddiff")


@matplotlib.rc_context(STYLE)
def plot_budgets(results: dict[str, Results]) -> Figure:
    """Return each sampler's energy distance on the Lévy cells against the budget, with the others behind it."""
    parts = {PARTS[name].budget: part.tuned for name, part in results.items() if name.startswith("levy-")}
    curves = {
        name: np.array(
            [
                [budget, *compute_mean_and_error(collect_energies(tuned[name]).mean(0))]
                for budget, tuned in parts.items()
                if name in tuned
            ]
        ).T
        for name in sort_algorithms(results[MAIN_PART])
        if name in SAMPLERS
    }
    figure = Figure(figsize=(11, 5.5), layout="constrained")
    for axes, (name, curve) in zip(figure.subplots(3, 6, sharex=True, sharey=True).flat, curves.items(), strict=False):
        for budgets, means, _ in curves.values():
            axes.plot(budgets, means, color="0.85", linewidth=0.8)
        axes.errorbar(*curve, marker="o", markersize=4, color="#0072b2")
        axes.set(title=name, xscale="log", yscale="log", xticks=[*parts])
        set_plain_log_ticks(axes.xaxis, axes.yaxis)
    figure.supxlabel("denoiser calls for one draw")
    figure.supylabel("unbiased energy distance")
    return figure


@matplotlib.rc_context(STYLE)
def plot_image_example(records: list[Record]) -> Figure | None:
    """Return the draws of a few tuned samplers for one image, or None if `records` lack their samples."""
    by_name = {
        record.method.algorithm: record
        for record in records
        if record.cell == _IMAGE_CELL and not record.method.overrides
    }
    examples = {
        Method(name): example for name in _IMAGE_ALGORITHMS if name in by_name and (example := by_name[name].example)
    }
    if len(examples) < len(_IMAGE_ALGORITHMS):
        return None
    return plot_image_methods(by_name[_IMAGE_ALGORITHMS[0]].image_shape or (), examples)
