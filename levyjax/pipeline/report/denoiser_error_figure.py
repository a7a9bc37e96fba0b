"""The error that a denoiser adds to the exact oracle's, against the noise level."""

from typing import IO

import matplotlib
import pandas as pd
from matplotlib.figure import Figure

from levyjax.pipeline.report.plotting import ALGORITHM_COLOUR, STYLE, TRUE_COLOUR, set_plain_log_ticks

_MIN_PLOTTED_ERROR = 1e-6  # Smaller values are within the oracle's own tolerance.


@matplotlib.rc_context(STYLE)
def plot_denoiser_error(errors: pd.DataFrame, title: str, file: IO[bytes]) -> None:
    """Write a PNG of the result of `measure_denoiser_error` to `file`."""
    figure = Figure(figsize=(6, 3.6), layout="constrained")
    axes = figure.add_subplot(xscale="log", yscale="log", title=title, xlabel="σ", ylabel="error added to the oracle's")
    for name, colour in [("network", ALGORITHM_COLOUR), ("linear", TRUE_COLOUR)]:
        values = errors[name].clip(lower=_MIN_PLOTTED_ERROR)
        axes.errorbar(errors.sigma, values, errors[f"{name}_se"], color=colour, label=name)
    set_plain_log_ticks(axes.xaxis, axes.yaxis)
    axes.legend(frameon=False)
    figure.savefig(file, format="png", dpi=120)
