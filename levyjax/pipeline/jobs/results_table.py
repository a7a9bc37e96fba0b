"""The finished jobs of a store, and results.csv, which is generated from them with one row for each."""

import contextvars
import dataclasses
import functools
import json
import math
import sys
from collections.abc import Hashable
from operator import itemgetter
from pathlib import Path
from typing import Any

from upath import UPath

from levyjax.pipeline.config.overrides import format_overrides
from levyjax.pipeline.formatting import format_csv_rows
from levyjax.pipeline.jobs.legacy_records import build_legacy_records, parse_legacy_rows
from levyjax.pipeline.jobs.record import RECORD_DIRECTORY, JobRecord, load_record, save_record
from levyjax.pipeline.store import CorruptFileError, Store
from levyjax.pipeline.store.generated_file import GeneratedFile

type Row = dict[str, Any]  # Numbers, strings, booleans and None, by column name.

FILE = "results.csv"
_CORRUPT_RECORD_REMEDY = "Its job is omitted until you rerun the command that produced it."
_COVERAGE_COLUMNS = ("coverage_90", "coverage_90_se", "ball_coverage_90", "ball_coverage_90_se", "ideal_coverage_90")


def build_result_row(record: JobRecord) -> Row:
    """Return the row of results.csv for `record`."""
    settings, scores = record.spec.settings, record.scores.summary()
    interval_coverage = record.comparison.compute_interval_coverage()
    if record.point_estimate:
        interval_coverage = math.nan, math.nan
        scores |= dict.fromkeys(_COVERAGE_COLUMNS, math.nan) | {"ideal_gap_db": 0.0}
    names, shape = dataclasses.asdict(record.spec.names), settings.cell.image_shape or (settings.cell.length,)
    likelihood_name = names.pop("likelihood")
    return {
        **names,
        "overrides": format_overrides(record.spec.overrides),
        "hyperparameters": json.dumps(record.hyperparameters, ensure_ascii=False),
        **scores,
        "ranked": record.assessment.ranked,
        "seconds": round(record.seconds, 2),
        "denoiser_calls": "" if math.isnan(record.denoiser_calls) else int(record.denoiser_calls),
        "noise_level": record.noise_level,
        "gaussian_stand_in": record.gaussian_stand_in,
        "verdict": "" if record.point_estimate else record.assessment.label,
        **({} if record.point_estimate else record.comparison.summary()),
        "point_estimate": record.point_estimate,
        "tuning_objective": settings.tuning.objective if record.tuned else "",
        "tuned_at_edge": record.tuned.at_edge if record.tuned else "",
        "length": settings.cell.length,
        "snr_db": settings.cell.snr_db,
        "seed": settings.seed,
        "test_set": settings.cell.test_set,
        **dataclasses.asdict(settings.preset) | ({"steps": None} if settings.budget else {}),
        "dtype": record.dtype,
        "code": record.code,
        "truth_entry": record.truth_entry,
        "tuning_entry": record.tuning_entry or "",
        "entry": record.entry,
        **dict(zip(("interval_coverage_80", "interval_coverage_80_se"), interval_coverage, strict=True)),
        "likelihood": likelihood_name,
        "shape": "x".join(map(str, shape)),
        "budget": settings.budget,
        "exact_draws": record.uses_exact_draws,
        **(record.image_scores.summary() if record.image_scores else {}),
    }


def load_records(store: Store) -> tuple[list[JobRecord], list[str]]:
    """Return the finished jobs of `store`, oldest first, and a warning for each job that is omitted.

    The result includes the jobs that an earlier release listed only in results.csv. The store may be read-only.
    """
    records, warnings = _load_saved_records(store)
    legacy_records, legacy_warnings = _load_legacy_records(store, records)
    return sorted([*legacy_records, *records], key=lambda record: record.finished_at), [*warnings, *legacy_warnings]


def update_results(store: Store) -> None:
    """Regenerate results.csv from the records in `store`.

    If the file was edited, a backup is saved beside it. The rows of an earlier release are first saved as records.
    """
    results_file = GeneratedFile(store, FILE)
    with store.hold_lock(FILE):
        if results_file.read_untracked_content() is not None:
            # Only the first host gets here, and in a new context it does not wait for the others.
            contextvars.Context().run(_migrate_legacy_rows, store)
        # The listing is repeated after the write: if this process's lease expired, it may have overwritten newer rows.
        written_versions = None
        while (versions := store.list_files(RECORD_DIRECTORY)) != written_versions:
            timed_rows = filter(None, (_load_timed_row(store.root / name, versions[name]) for name in versions))
            results_file.replace_content(_format_table([row for _, row in sorted(timed_rows, key=itemgetter(0))]))
            written_versions = versions


def _format_table(rows: list[Row]) -> bytes:
    # The rows of point estimates and of signals other than images lack some columns, so the longest row is first.
    columns = [*dict.fromkeys(column for row in sorted(rows, key=len, reverse=True) for column in row)]
    return format_csv_rows([columns, *([row.get(column) for column in columns] for row in rows)]).encode()


@functools.lru_cache(maxsize=2**14)
def _load_timed_row(path: Path | UPath, version: Hashable) -> tuple[float, Row] | None:
    """Return the time and row of a record. The cache, keyed by the file's `version`, keeps a sweep's reads linear."""
    try:
        record = load_record(path)
    except FileNotFoundError:
        return None
    except CorruptFileError as error:
        print(error, _CORRUPT_RECORD_REMEDY, file=sys.stderr)
        return None
    return record.finished_at, build_result_row(record)


def _load_saved_records(store: Store) -> tuple[list[JobRecord], list[str]]:
    records, warnings = [], []
    for name in store.list_files(RECORD_DIRECTORY):
        try:
            records.append(load_record(store.root / name))
        except FileNotFoundError:  # Another process quarantined it after the listing.
            continue
        except CorruptFileError as error:
            warnings.append(f"{error} {_CORRUPT_RECORD_REMEDY}")
    return records, warnings


def _load_legacy_records(store: Store, saved_records: list[JobRecord]) -> tuple[list[JobRecord], list[str]]:
    """Return records for the rows that an earlier release wrote, except for the jobs in `saved_records`."""
    results_file = GeneratedFile(store, FILE)
    if not (content := results_file.read_untracked_content()):
        return [], []
    is_tracked = results_file.is_tracked()
    try:
        rows = parse_legacy_rows(content)
    except ValueError as error:
        # A tracked file was generated from the records, so whatever was done to it, no job is missing.
        return [], [] if is_tracked else [f"The jobs in {store.root / FILE} are omitted: {error}."]
    saved_entries = {record.entry for record in saved_records if is_tracked}
    records, warnings = build_legacy_records(store, [row for row in rows if row["entry"] not in saved_entries])
    saved_identifiers = {record.identifier for record in saved_records}
    return [record for record in records if record.identifier not in saved_identifiers], warnings


def _migrate_legacy_rows(store: Store) -> None:
    records, warnings = _load_legacy_records(store, _load_saved_records(store)[0])
    for record in records:
        save_record(store, record)
    if warnings:
        remedy = f"To restore these jobs, fix the cause, and copy the backup named below over {FILE}."
        print(*warnings, remedy, sep="\n", file=sys.stderr)
