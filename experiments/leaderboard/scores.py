"""The bundled scores of the leaderboard: merge a store's jobs into them, and read them back by part."""

import dataclasses
import functools
import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from experiments.files import write_archive
from experiments.leaderboard.entries import DEFAULTS, PARTS, TEST_SET, Part
from levyjax.pipeline import compose_job
from levyjax.pipeline.config.overrides import parse_overrides
from levyjax.pipeline.report import bundled_scores
from levyjax.pipeline.report.reading import build_cell, build_protocol
from levyjax.pipeline.report.records import Protocol, Record, sort_records


class Results(NamedTuple):
    """The records of one part, in the order of its cells. They are keyed by algorithm, and have every cell."""

    tuned: dict[str, list[Record]]
    defaults: dict[str, list[Record]]


def collect_energies(records: list[Record]) -> Float[np.ndarray, "cells signals"]:
    """Return each signal's energy distance. A signal without a finite draw has the largest, which is 1."""
    return np.nan_to_num([record.job.energy for record in records], nan=1.0)


def merge_scores(sections: dict[Protocol, list[Record]]) -> None:
    """Add the leaderboard's jobs in `sections` to the bundled scores, in place of those with the same labels."""
    for protocol, records in sections.items():
        if protocol.preset == protocol.test_set == TEST_SET:
            entries = [*bundled_scores.load_bundled_records(protocol), *map(_remove_timing, filter(_is_entry, records))]
            merged = sort_records([*{(record.cell, record.method): record for record in entries}.values()])
            write_archive(
                TEST_SET, bundled_scores.get_file_name(protocol), *bundled_scores.pack_records(protocol, merged)
            )


def load_results() -> dict[str, Results]:
    """Return the bundled results of each part that has some."""
    results = {name: _load_part(part) for name, part in PARTS.items()}
    return {name: part_results for name, part_results in results.items() if part_results.tuned}


def _load_part(part: Part) -> Results:
    records: dict[tuple[str, bool], list[Record]] = {}
    load_records = functools.cache(bundled_scores.load_bundled_records)  # Most cells share one protocol.
    for cell in part.cells:
        spec = compose_job(f"preset={TEST_SET}", f"budget={part.budget}", *cell.split()).spec
        label = build_cell(spec)
        for record in load_records(build_protocol(spec, "float32")):
            if record.cell == label and record.method.denoiser in (spec.names.denoiser, ""):
                records.setdefault((record.method.algorithm, bool(record.method.overrides)), []).append(record)
    complete = {key: row for key, row in records.items() if len(row) == len(part.cells) and key[0] in part.algorithms}
    return Results(
        *({name: row for (name, flag), row in complete.items() if flag == is_default} for is_default in (False, True))
    )


def _is_entry(record: Record) -> bool:
    method = record.method
    return method.overrides in ((), parse_overrides([DEFAULTS])) and not (method.denoiser_overrides or method.tags)


def _remove_timing(record: Record) -> Record:
    """Timings are not comparable across machines."""
    return dataclasses.replace(record, job=dataclasses.replace(record.job, seconds=math.nan))
