"""Tables in the terminal, and the summary that a sweep prints."""

__lazy_modules__ = ["levyjax.pipeline.report.bundled_ranks"]

import math
import sys
from collections.abc import Mapping, Sequence

import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from levyjax.metrics.comparison import INTERVAL_LEVEL
from levyjax.metrics.scores import compute_mean_and_error
from levyjax.pipeline.config.hyperparameters import has_bundled_values
from levyjax.pipeline.config.overrides import format_overrides
from levyjax.pipeline.config.settings import LEVY_PRIOR_NAME
from levyjax.pipeline.formatting import format_with_error
from levyjax.pipeline.jobs.assessment import UNRANKED_NOTE
from levyjax.pipeline.jobs.record import JobRecord
from levyjax.pipeline.report.bundled_ranks import rank_among_bundled
from levyjax.pipeline.report.captions import IMAGE_COLUMNS, IMAGE_SCORES_NOTE, SEPARATE_MODES_NOTE, STANDARD_ERROR_NOTE
from levyjax.pipeline.report.leaderboard import ENERGY, GAP

_NAME_HEADINGS = ("operator", "noise", "algorithm", "denoiser", "preset")
_BUNDLED_RANK, _BUNDLED_GAP_RANK = "leaderboard rank", "by gap"
_OPTIONAL_HEADINGS = (_BUNDLED_RANK, _BUNDLED_GAP_RANK, "tuned", *(heading for heading, _ in IMAGE_COLUMNS.values()))


def build_plain_table(*headings: str) -> Table:
    """Return an empty table with a rule under its `headings`, and no other border."""
    return Table(*headings, box=box.SIMPLE_HEAD, pad_edge=False)


def print_renderable(title: str, table: Table, notes: list[str]) -> None:
    """Print `title`, `table` and `notes` without interpreting markup, and without truncation to the terminal."""
    console = Console(markup=False, emoji=False, highlight=False)
    console.width = console.measure(table, options=console.options.update_width(sys.maxsize)).maximum
    console.print(f"\n{title}", soft_wrap=True)
    console.print(table)
    console.print("\n".join(notes), soft_wrap=True)


def print_table(
    records: Sequence[JobRecord], previous_records: Mapping[JobRecord, JobRecord | None] | None = None
) -> None:
    """Print the scores of `records`, grouped by cell. Labels that all have in common are in the title.

    For each record that has one in `previous_records`, the paired change from that one follows the table.
    """
    cells = list(dict.fromkeys(record.truth_entry for record in records))
    records = sorted(records, key=lambda record: cells.index(record.truth_entry))
    labels = _collect_labels(records)
    columns = {heading: values for heading, values in labels.items() if heading == "algorithm" or len(set(values)) > 1}
    rows = [_format_results(record, records) for record in records]
    headings = [
        heading for heading in rows[0] if heading not in _OPTIONAL_HEADINGS or any(row[heading] for row in rows)
    ]
    table = build_plain_table(*columns)
    for heading in headings:
        table.add_column(heading, justify="left" if heading in ("tuned", "verdict") else "right")
    changes = []
    for record, row, *names in zip(records, rows, *columns.values(), strict=True):
        table.add_row(*map(Text, [*names, *(row[heading] for heading in headings)]))
        if previous := (previous_records or {}).get(record):
            changes.append(f"{' '.join(filter(None, names))}: {_describe_change(previous, record)}")
    title = " ".join(
        values[0] if heading == "overrides" else f"{heading}={values[0]}"
        for heading, values in labels.items()
        if heading not in columns
    )
    print_renderable(title, table, [*changes, *_build_notes(records, headings)])


def _collect_labels(records: Sequence[JobRecord]) -> dict[str, list[str]]:
    """Return each record's label by heading. The first heading is `increment` if all priors are Lévy processes."""
    names = [record.spec.names for record in records]
    prior_heading = "increment" if all(name.prior == LEVY_PRIOR_NAME for name in names) else "prior"
    return {
        prior_heading: [name.prior_label for name in names],
        **{heading: [getattr(name, heading) for name in names] for heading in _NAME_HEADINGS},
        "noise": [name.noise_label for name in names],
        "overrides": [format_overrides(record.spec.overrides) for record in records],
    }


def _may_have_separate_modes(record: JobRecord) -> bool:
    return record.spec.settings.cell.has_separate_modes


def _get_energy_distance(record: JobRecord) -> float:
    return compute_mean_and_error(record.energy)[0]


def _get_rank_loss(record: JobRecord) -> float:
    """Return a loss that the posterior minimizes if there is a budget or separate modes, and otherwise the gap."""
    if record.budget is None and not _may_have_separate_modes(record):
        return record.scores.mmse_gap_db
    return record.scores.mean_error if record.point_estimate else _get_energy_distance(record)


def _format_rank(record: JobRecord, records: Sequence[JobRecord]) -> str:
    """Return the rank among `records`, or "-" if none of the others is comparable."""
    if not record.assessment.ranked:
        return "*"
    comparable = [other for other in records if _is_comparable(other, record)]
    if len(comparable) == 1:
        return "-"
    return str(
        1 + sum(other.assessment.ranked and _get_rank_loss(other) < _get_rank_loss(record) for other in comparable)
    )


def _format_results(record: JobRecord, records: Sequence[JobRecord]) -> dict[str, str]:
    """Return the entries of one row by heading. That of an optional column is empty if it does not apply."""
    scores, comparison = record.scores, record.comparison
    bundled_ranks = rank_among_bundled(record) if record.spec.settings.cell.test_set else {}
    image_scores = record.image_scores.summary() if record.image_scores else {}
    distribution_scores = {
        "energy distance": format_with_error(*compute_mean_and_error(record.energy), ".3f"),
        "spread": format_with_error(math.sqrt(comparison.summary()["variance_ratio"])),
        f"{INTERVAL_LEVEL:.0%} coverage": format_with_error(*comparison.compute_interval_coverage()),
    }
    return {
        "rank": _format_rank(record, records),
        _BUNDLED_RANK: bundled_ranks.get(ENERGY, ""),
        _BUNDLED_GAP_RANK: bundled_ranks.get(GAP, ""),
        "gap (dB)": format_with_error(scores.mmse_gap_db, scores.mmse_gap_se),
        **(dict.fromkeys(distribution_scores, "-") if record.point_estimate else distribution_scores),
        **{
            heading: format_with_error(image_scores[name], format_spec=format_spec) if image_scores else ""
            for name, (heading, format_spec) in IMAGE_COLUMNS.items()
        },
        "failed": str(scores.failed_samples),
        "unconverged": str(scores.unconverged_references),
        "seconds": format_with_error(record.seconds, format_spec=".1f"),
        "tuned": _format_tuned_values(record),
        "verdict": "" if record.point_estimate else record.assessment.label,
    }


def _format_tuned_values(record: JobRecord) -> str:
    """Return the values that the job's search selected, or those that are bundled for its problem."""
    settings, values = record.spec.settings, record.tuned.values if record.tuned else {}
    if not values and settings.search_space and has_bundled_values(settings):
        values = {name: value for name, value in record.hyperparameters.items() if name in settings.search_space}
    return " ".join(
        f"{name}={value:{'.3g' * isinstance(value, float)}}" for name, value in values.items() if value is not None
    )


def _describe_change(previous: JobRecord, record: JobRecord) -> str:
    gap = compute_mean_and_error(record.per_signal.mmse_gap_db - previous.per_signal.mmse_gap_db)
    energy = compute_mean_and_error(record.energy - previous.energy)
    changes = [f"gap {gap[0]:+.2f} ± {gap[1]:.2f} dB"]
    changes += [f"energy distance {energy[0]:+.3f} ± {energy[1]:.3f}"] * (not record.point_estimate)
    return (
        f"the change from the run before the last edit, paired by signal, is {', '.join(changes)}. Below 0 is better."
    )


def _is_comparable(first: JobRecord, second: JobRecord) -> bool:
    """Return whether two jobs have the same signals and number of draws, and are ranked by the same loss."""
    return all(
        getattr(first, name) == getattr(second, name) for name in ("truth_entry", "draw_count", "point_estimate")
    ) and (first.budget is None) == (second.budget is None)


def _build_notes(records: Sequence[JobRecord], headings: Sequence[str]) -> list[str]:
    notes = [
        f"{record.draw_count} exact draws a signal would score a gap of {record.scores.ideal_gap_db:.2f} dB, an energy "
        f"distance of {compute_mean_and_error(_collect_energy_floors(records, record))[0]:.3f}, a spread "
        f"of 1 and a coverage of {INTERVAL_LEVEL:.2f}. {STANDARD_ERROR_NOTE}"
        for record in records
        if not record.point_estimate
    ]
    if notes:
        notes += [
            "spread: the standard deviation of the draws over that of the posterior.",
            f"coverage: how often a true value lies in the central {INTERVAL_LEVEL:.0%} interval of its draws.",
        ]
    if any(record.image_scores for record in records):
        notes.append(IMAGE_SCORES_NOTE)
    if _BUNDLED_RANK in headings:
        notes.append(f"{_BUNDLED_RANK}: among the bundled samplers on this cell, by energy distance as in the report.")
    if any(record.budget is not None for record in records):
        notes.append("Under a budget, the energy distance is the unbiased one, and rank is by that.")
    if any(map(_may_have_separate_modes, records)):
        notes += [
            SEPARATE_MODES_NOTE,
            "rank: under separate modes, by energy distance, or for point estimates by mean_error.",
        ]
    if algorithms := _join_algorithm_names([record for record in records if record.tuned and record.tuned.at_edge]):
        notes.append(f"{algorithms}: tuning ended at the edge of the widened range. See tuned_at_edge.")
    if not all(record.assessment.ranked for record in records):
        notes.append(f"{UNRANKED_NOTE} Scores use the finite samples.")
    if any(record.scores.unconverged_references for record in records):
        notes.append("unconverged: signals whose gold standard missed its tolerance. They are in the scores.")
    if algorithms := _join_algorithm_names([record for record in records if record.gaussian_stand_in]):
        notes.append(f"{algorithms}: noise taken as Gaussian, with the same median and central 68%.")
    return list(dict.fromkeys(notes))


def _collect_energy_floors(records: Sequence[JobRecord], sampler: JobRecord) -> np.ndarray:
    def get_key(record: JobRecord) -> tuple[int, bool, bool]:
        return record.draw_count, record.point_estimate, record.budget is None

    return np.concatenate([record.energy_floor for record in records if get_key(record) == get_key(sampler)])


def _join_algorithm_names(records: Sequence[JobRecord]) -> str:
    return ", ".join(dict.fromkeys(record.spec.names.algorithm for record in records))
