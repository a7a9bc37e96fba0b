"""The file format of the bundled leaderboard's records."""

import itertools
import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from levyjax.metrics import Comparison, SignalScores
from levyjax.pipeline.config.overrides import parse_overrides
from levyjax.pipeline.config.settings import Json
from levyjax.pipeline.datasets import bundled
from levyjax.pipeline.jobs.record import JobSummary, TuningResult
from levyjax.pipeline.report.records import Cell, Method, Protocol, Record
from levyjax.pipeline.store import Arrays

_SCALAR_FIELDS = ("point_estimate", "seconds", "denoiser_calls", "code", "uses_exact_draws", "budget")
_ARRAY_FIELDS = {"per_signal": SignalScores._fields, "comparison": Comparison._fields}


def get_file_name(protocol: Protocol) -> str:
    """Return the name of the file that has the records of `protocol`."""
    return (
        "scores.npz" if protocol.budget is None else f"scores-{protocol.budget}-{protocol.noise}-{protocol.length}.npz"
    )


def pack_records(protocol: Protocol, records: list[Record]) -> tuple[dict[str, Json], Arrays]:
    """Return the metadata and arrays of a file. Each array concatenates the signals of all records, in float32."""
    arrays = {
        f"{field}/{column}": np.concatenate([getattr(getattr(record.job, field), column) for record in records])
        for field, columns in _ARRAY_FIELDS.items()
        for column in columns
    }
    arrays = {name: array.astype(np.float32) if array.dtype.kind == "f" else array for name, array in arrays.items()}
    return {"protocol": protocol._asdict(), "records": [*map(_pack_metadata, records)]}, arrays


def load_bundled_records(protocol: Protocol) -> list[Record]:
    """Return the bundled records, truncated to the first `protocol.num_signals` signals.

    There are none if `protocol` has no test set, or differs from them in `num_samples`, `steps`, `tolerance` or
    `budget`.
    """
    if protocol.test_set is None or get_file_name(protocol) not in bundled.load_checksums(protocol.test_set):
        return []
    metadata, arrays = bundled.load_contents(protocol.test_set, get_file_name(protocol))
    names = "num_samples", "steps", "tolerance", "budget"
    if any(getattr(protocol, name) != metadata["protocol"].get(name) for name in names):
        return []
    offsets = itertools.accumulate((fields["num_signals"] for fields in metadata["records"]), initial=0)
    return [
        _unpack_record(fields, arrays, slice(offset, offset + min(fields["num_signals"], protocol.num_signals)))
        for fields, offset in zip(metadata["records"], offsets, strict=False)
    ]


def _pack_metadata(record: Record) -> dict[str, Json]:
    job = record.job
    return {
        "cell": record.cell,
        "method": [record.method.algorithm, " ".join(map(str, record.method.overrides)), record.method.denoiser],
        "num_signals": job.num_signals,
        "hyperparameters": record.hyperparameters,
        "draws": job.draw_count,
        "tuned": json.loads(job.tuned.to_json()) | {"objective": record.tuning_objective} if job.tuned else None,
        **{name: getattr(job, name) for name in _SCALAR_FIELDS},
    }


def _unpack_record(fields: Mapping[str, Any], arrays: Arrays, signals: slice) -> Record:
    def read_column(name: str) -> np.ndarray:
        if name not in arrays:  # The file has no samples to compute it from. NaN omits its check from the verdict.
            return np.full(signals.stop - signals.start, np.nan)
        # A rank is a simple fraction, which float32 could round to the wrong side of a coverage level.
        return arrays[name][signals].astype(float).round(7) if arrays[name].dtype.kind == "f" else arrays[name][signals]

    per_signal, comparison = (
        [read_column(f"{field}/{column}") for column in columns] for field, columns in _ARRAY_FIELDS.items()
    )
    tuned = dict(fields["tuned"] or {})
    objective = tuned.pop("objective", "")
    job = JobSummary(
        tuned=TuningResult.from_json(json.dumps(tuned)) if tuned else None,
        draw_count=fields["draws"],
        per_signal=SignalScores(*per_signal),
        comparison=Comparison(*comparison),
        **{name: fields[name] for name in _SCALAR_FIELDS if name in fields},
    )
    algorithm, overrides, denoiser = fields["method"]
    method = Method(algorithm, denoiser, overrides=parse_overrides(overrides.split()))
    return Record(Cell(*fields["cell"]), method, job, fields["hyperparameters"], objective, is_bundled=True)
