"""One section for each protocol, so that no table mixes presets, seeds or sizes."""

from typing import NamedTuple

from levyjax.pipeline.report import figures, leaderboard, tables
from levyjax.pipeline.report.bundled_scores import load_bundled_records
from levyjax.pipeline.report.content import RenderedFigure, Table, build_slug
from levyjax.pipeline.report.records import Protocol, Record
from levyjax.pipeline.report.score_effects import build_score_accuracy_table
from levyjax.pipeline.report.selection import Selection
from levyjax.pipeline.store import compute_digest


class Section(NamedTuple):
    """The tables and figures of one protocol, by subsection. `name` is that of its output directory."""

    name: str
    title: str
    notes: list[str]
    subsections: dict[str, list[Table | RenderedFigure]]


def build_sections(records: dict[Protocol, list[Record]], selection: Selection | None = None) -> list[Section]:
    """Return a section for each protocol, in decreasing order of the number of stored records."""
    protocols = sorted(records, key=lambda protocol: (-len(records[protocol]), repr(protocol)))
    sections = {protocol: [*records[protocol], *_load_baselines(protocol, records[protocol])] for protocol in protocols}
    return [_build_section(*section) for section in (selection or Selection()).apply(sections).items()]


def _build_section(protocol: Protocol, records: list[Record]) -> Section:
    stored_records = [record for record in records if not record.is_bundled]
    loss_table = leaderboard.LossTable(records)
    ranking = loss_table.rank_methods() if len(loss_table.methods) > 1 else []
    subsections: dict[str, list[Table | RenderedFigure]] = {
        "Leaderboard": [
            leaderboard.build_leaderboard_table(loss_table, ranking),
            leaderboard.build_cell_rank_table(loss_table, ranking),
            *leaderboard.build_versus_tables(loss_table, ranking),
            *figures.plot_costs(ranking),
        ],
        "Accuracy": [
            tables.build_gap_table(protocol, records),
            tables.build_image_table(records),
            build_score_accuracy_table(protocol, records),
        ],
        "Calibration": [
            *tables.build_coverage_tables(protocol, records),
            *figures.plot_calibration(protocol, records),
            tables.build_calibration_table(protocol, records),
        ],
        "Distributions": [
            tables.build_energy_table(protocol, records),
            tables.build_verdict_table(records),
            tables.build_distribution_table(records),
        ],
        "Tuning and costs": [tables.build_cost_table(records), *figures.plot_tuning(records)],
        "Examples": [*figures.plot_examples(records)],
    }
    non_empty = {
        heading: retained
        for heading, items in subsections.items()
        if (retained := [item for item in items if isinstance(item, RenderedFigure) or item.rows])
    }
    name = f"{build_slug(protocol.preset)}-seed{protocol.seed}-{compute_digest(protocol)[:6]}"
    cost = f"{protocol.steps:,} steps" if protocol.budget is None else f"budget {protocol.budget:,}"
    title = (
        f"{protocol.preset}, seed {protocol.seed}: {protocol.num_signals:,} signals × {protocol.num_samples} samples, "
        f"{cost}"
    )
    return Section(name, title, _build_notes(protocol, stored_records, len(records) - len(stored_records)), non_empty)


def _load_baselines(protocol: Protocol, stored_records: list[Record]) -> list[Record]:
    """Return the bundled records for the store's cells. One whose method is in the store too is tagged "bundled"."""
    cells, methods = {record.cell for record in stored_records}, {record.method for record in stored_records}
    return [
        record.with_method_tag("bundled") if record.method in methods else record
        for record in load_bundled_records(protocol)
        if record.cell in cells and not (record.is_reference and record.method in methods)
    ]


def _build_notes(protocol: Protocol, records: list[Record], baseline_count: int) -> list[str]:
    failed_count = sum(record.job.scores.failed_samples for record in records)
    unconverged = {record.cell: record.job.scores.unconverged_references for record in records}
    snr = "" if protocol.snr_db is None else f" at {protocol.snr_db:g} dB"
    notes = [
        f"Length {protocol.length:,}, {protocol.noise} noise{snr}, {protocol.dtype}, "
        f"gold standard with tolerance {protocol.tolerance:g}.",
        f"Jobs: {len(records)}. Failed samples: {failed_count:,}. "
        f"Unconverged references: {sum(unconverged.values()):,} of {len(unconverged) * protocol.num_signals:,}.",
    ]
    if baseline_count:
        notes.append(f"{baseline_count} more results are bundled with the test set {protocol.test_set}.")
    elif protocol.test_set:
        notes.append("There are no bundled results for these cells, sizes and methods.")
    if len({record.job.code for record in records}) > 1:
        notes.append("The jobs ran different source code: see the column code of results.csv.")
    return notes + [f"¶ {record.method} on {record.cell}: {record.warning}" for record in records if record.warning]
