"""The figures of a section, with one module for each kind."""

from levyjax.pipeline.report.figures.calibration import plot_calibration
from levyjax.pipeline.report.figures.costs import plot_costs
from levyjax.pipeline.report.figures.examples import plot_examples
from levyjax.pipeline.report.figures.tuning import plot_tuning

__all__ = ["plot_calibration", "plot_costs", "plot_examples", "plot_tuning"]
