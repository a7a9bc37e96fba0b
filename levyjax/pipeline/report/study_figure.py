"""Gap and coverage against the accuracy of the score, with one row of panels per case."""

import textwrap
from typing import IO

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from levyjax.metrics.paired import SIGNIFICANCE_LEVEL
from levyjax.pipeline.report.plotting import STYLE

_PANELS = (
    ("MMSE gap (dB)", "mmse_gap_db", "mmse_gap_se", "ideal_gap_db", "gap_change_p"),
    ("90% coverage", "coverage_90", "coverage_90_se", "ideal_coverage_90", "coverage_change_p"),
)


@matplotlib.rc_context(STYLE)
def draw_study(study: pd.DataFrame, file: IO[bytes]) -> None:
    """Write the figure for `study`, the table of `levyjax score-accuracy`, to `file` as a PNG image."""
    cases = study.groupby("case", sort=False)
    colours = {name: f"C{index}" for index, name in enumerate(study.algorithm.unique())}
    figure = Figure(figsize=(9, 0.6 + 3 * len(cases)), layout="constrained")
    for panels, (case, rows) in zip(figure.subplots(len(cases), 2, squeeze=False), cases, strict=True):
        for axes, (label, score, error, ideal, p_value) in zip(panels, _PANELS, strict=True):
            for index, (algorithm, series) in enumerate(rows.groupby("algorithm", sort=False)):
                positions, colour = np.arange(len(series)) + 0.05 * index, colours[algorithm]
                values, errors = series[score], series[error]
                axes.errorbar(positions, values, errors, fmt="o-", color=colour, mfc="white", label=algorithm)
                is_significant = (series[p_value] < SIGNIFICANCE_LEVEL).to_numpy()
                axes.plot(positions[is_significant], values[is_significant], "o", color=colour, zorder=3)
            axes.axhline(rows[ideal].iloc[0], color="0.4", linestyle=":", label="exact draws")
            axes.set_xticks(range(len(series)), series.oracle)
            axes.set(xlabel="the denoiser, or the sweeps of the Gibbs oracle", ylabel=label)
        panels[0].set_title(textwrap.fill(str(case), 55), loc="left", fontsize="medium")
    title = "Bars are one standard error. A filled point differs from the exact oracle's (Wilcoxon, 5%)."
    figure.legend(
        *figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, title=title, frameon=False
    )
    figure.savefig(file, format="png", dpi=120)
