"""Print the score-accuracy study, with one table for each case."""

import pandas as pd
from rich.text import Text

from levyjax.pipeline.formatting import format_with_error
from levyjax.pipeline.jobs.assessment import DENSITY_COVERAGE_NOTE
from levyjax.pipeline.jobs.results_table import Row
from levyjax.pipeline.jobs.score_accuracy import EXACT
from levyjax.pipeline.report.terminal import build_plain_table, print_renderable

_NOTES = [
    "A Gibbs oracle of n sweeps also has a burn-in of n. A change is the exact oracle's score minus this one's, paired",
    "by signal, so a positive change in the gap means that the exact oracle is worse. p is Wilcoxon's, two-sided.",
    "Failed samples are counted for this denoiser, and then for the exact oracle. Scores use the finite samples.",
]
_SCORE_COLUMNS = {"gap": ("mmse_gap_db", "mmse_gap_se"), "coverage": ("coverage_90", "coverage_90_se")}


def print_study(study: pd.DataFrame) -> None:
    """Print the rows that `build_study_rows` returned."""
    labels = {"": "held", "retuned_": "retuned"} if "retuned_gap_change" in study else {"": "change"}
    changes = [heading for label in labels.values() for heading in (label, "p")]
    headings = "algorithm", "oracle", "gap (dB)", *changes, "density coverage", *changes, "failed", "unconverged"
    for case, frame in study.groupby("case", sort=False):
        table, rows = build_plain_table(*headings), frame.to_dict("records")
        for row in rows:
            table.add_row(*map(Text, _format_row(row, list(labels))))
        print_renderable(str(case), table, [*_NOTES, _describe_ideal_scores(rows[-1]), DENSITY_COVERAGE_NOTE])


def _describe_ideal_scores(row: Row) -> str:
    return (
        f"{row['num_samples']} exact draws a signal would score a gap of {row['ideal_gap_db']:.2f} dB "
        f"and a 90% density coverage of {row['ideal_coverage_90']:.2f}. ± is one standard error."
    )


def _format_row(row: Row, prefixes: list[str]) -> list[str]:
    fields = [row["algorithm"], row["oracle"]]
    for name, (score, error) in _SCORE_COLUMNS.items():
        fields.append(format_with_error(row[score], row[error]))
        for change in (f"{prefix}{name}_change" for prefix in prefixes):
            p_value = format_with_error(row[f"{change}_p"], format_spec=".2g")
            fields += (
                ["", ""] if row["oracle"] == EXACT else [format_with_error(row[change], row[f"{change}_se"]), p_value]
            )
    failure_columns = ["failed_samples", *(f"{prefix}exact_failed_samples" for prefix in prefixes)]
    failure_counts = " / ".join(format_with_error(row[column], format_spec=".0f") for column in failure_columns)
    return [*fields, failure_counts, str(row["unconverged_references"])]
