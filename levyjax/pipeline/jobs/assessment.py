"""Decide whether a job is ranked, and which verdict the tables show for it."""

from typing import NamedTuple

from levyjax.metrics import Comparison, Scores, Verdict, verdict
from levyjax.metrics.scores import MAX_FAILED_FRACTION
from levyjax.metrics.verdicts import DEPENDENT

TOO_MANY_FAILED = "too many samples failed"
UNRANKED_NOTE = f"* Not ranked: over {MAX_FAILED_FRACTION:.0%} of its samples failed, or its draws are dependent."
DENSITY_COVERAGE_NOTE = "Density coverage is also high for samples that miss the posterior, however narrow they are."


class Assessment(NamedTuple):
    """Whether a job is ranked, the label that tables show, and the verdict on its finite samples."""

    ranked: bool
    label: str
    verdict: Verdict


def assess_samples(scores: Scores, comparison: Comparison, draw_count: int) -> Assessment:
    """Exclude dependent draws and high failure rates from the ranking, since both can outscore exact draws."""
    result = verdict(comparison)
    if scores.failed_samples > MAX_FAILED_FRACTION * len(scores.per_signal.converged) * draw_count:
        return Assessment(False, TOO_MANY_FAILED, result)
    return Assessment(not result.has_fault(DEPENDENT), result.label, result)
