"""The change in each job's scores when the exact oracle replaces its denoiser."""

import operator

from levyjax.metrics.accuracy import compute_ideal_gap_db
from levyjax.metrics.coverage import compute_ideal_coverage
from levyjax.metrics.paired import SIGNIFICANCE_LEVEL, compute_gap_and_coverage_changes
from levyjax.pipeline.jobs.assessment import DENSITY_COVERAGE_NOTE, UNRANKED_NOTE
from levyjax.pipeline.report.content import BOLD, Entry, Number, Table, build_label, build_table
from levyjax.pipeline.report.records import Protocol, Record, sort_records

_SCORE_FIELDS = {"gap": ("mmse_gap_db", "mmse_gap_se"), "coverage": ("coverage_90", "coverage_90_se")}


def build_score_accuracy_table(protocol: Protocol, records: list[Record]) -> Table:
    """Return a row for each job with an approximate denoiser that also ran with the exact oracle."""
    exact_records = [record for record in records if _uses_exact_oracle(record)]
    rows: list[list[Entry]] = []
    for record in sort_records([record for record in records if record.method.denoiser]):
        matches = [exact for exact in exact_records if _is_same_experiment(exact, record)]
        held = next((exact for exact in matches if exact.hyperparameters == record.hyperparameters), None)
        retuned = next((exact for exact in matches if exact.job.tuned and not exact.method.denoiser_overrides), None)
        if record in exact_records or not (held or retuned):
            continue
        row: list[Entry] = [str(record.cell), build_label(record.method)]
        summary = record.job.scores.summary()
        for score, (value, error) in _SCORE_FIELDS.items():
            row.append(Number(summary[value], summary[error], marks="*" * (not record.is_ranked)))
            row += [*_build_change_entries(record, held, score), *_build_change_entries(record, retuned, score)]
        rows.append(row)
    suffixes = "", " held", " held p", " retuned", " retuned p"
    header = ["cell", "method", *(score + suffix for score in _SCORE_FIELDS for suffix in suffixes)]
    caption = (
        "The gap in dB and the 90% density coverage with an approximate denoiser, and their changes with the exact "
        "oracle: with the hyperparameters held, and tuned again. A gap that falls only when retuned needs tuning as "
        f"well as a better model. A perfect sampler scores about {compute_ideal_gap_db(protocol.num_samples):.2f} dB, "
        f"and covers {compute_ideal_coverage(0.9, protocol.num_samples):.3f}. {DENSITY_COVERAGE_NOTE} p is Wilcoxon's, "
        "two-sided and uncorrected: it tests the median change, and not the mean."
    )
    mark_notes = {BOLD: "Bold is p below 5%.", "*": UNRANKED_NOTE}
    return build_table("score-accuracy", "Score accuracy", caption, header, rows, mark_notes)


def _uses_exact_oracle(record: Record) -> bool:
    """Return whether the denoiser under test is `exact` without overrides. The one for tuning may be any."""
    method = record.method
    return method.denoiser == "exact" and all(override.group != "denoiser" for override in method.denoiser_overrides)


def _is_same_experiment(first: Record, second: Record) -> bool:
    """Return whether the labels of two records differ at most in the denoiser, and their signals are the same."""
    get_key = operator.attrgetter("cell", "method.algorithm", "method.overrides", "method.tags", "job.num_signals")
    return get_key(first) == get_key(second)


def _build_change_entries(record: Record, exact: Record | None, score: str) -> list[Entry]:
    if exact is None:
        return ["", ""]
    mean, error, p_value = compute_gap_and_coverage_changes(record.job.per_signal, exact.job.per_signal)[score]
    return [
        Number(mean, error, is_bold=p_value < SIGNIFICANCE_LEVEL, marks="*" * (not exact.is_ranked)),
        Number(p_value, format_spec=".2g"),
    ]
