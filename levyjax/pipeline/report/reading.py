"""Label a store's finished jobs, and group them by evaluation protocol."""

import collections
import dataclasses
import hashlib
import itertools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from levyjax.metrics import Truth
from levyjax.pipeline.config.overrides import Override
from levyjax.pipeline.config.settings import UNUSED, JobSpec
from levyjax.pipeline.jobs.record import JobRecord
from levyjax.pipeline.jobs.results_table import load_records
from levyjax.pipeline.report.records import Cell, Example, Method, Protocol, Record, format_label
from levyjax.pipeline.report.run_warnings import load_warning
from levyjax.pipeline.store import Arrays, CorruptFileError, Store, read_entry

_PROTOCOL_GROUPS = ("length", "snr_db", "noise_level", "seed", "likelihood", "noise", "preset", "test_set", "budget")
_PRIOR_GROUPS = ("prior", "increment")
_DENOISER_GROUPS = ("denoiser", "tuned_with")
_NON_ALGORITHM_GROUPS = (*_PROTOCOL_GROUPS, *_PRIOR_GROUPS, "operator", *_DENOISER_GROUPS)
_DIGEST_LENGTH = 6


class _SignalData(NamedTuple):
    """What the report reads from a job's `truth` and `jobs` entries."""

    digest: str  # Of the test signals and their measurements.
    example: Example | None
    warning: str = ""


def read_records(store: Store) -> tuple[dict[Protocol, list[Record]], list[str]]:
    """Return the records of all finished jobs by protocol, and a warning for each entry that could not be read.

    Within a protocol, no two records have the same cell and method.
    """
    jobs, warnings = load_records(store)
    signal_data = _read_signal_data(store, jobs, warnings)
    sections: dict[Protocol, list[JobRecord]] = {}
    for job in jobs:
        sections.setdefault(build_protocol(job.spec, job.dtype), []).append(job)
    return {protocol: _label_jobs(section, signal_data) for protocol, section in sections.items()}, warnings


def _read_signal_data(store: Store, jobs: list[JobRecord], warnings: list[str]) -> dict[JobRecord, _SignalData]:
    """Read each job's example, with one gold standard in memory at a time. Failures are appended to `warnings`."""

    def read_arrays(kind: str, entry: str) -> Arrays | None:
        try:
            return read_entry(store.get_entry_path(kind, entry))[1]
        except (FileNotFoundError, CorruptFileError):
            warnings.append(
                f"{store.get_entry_path(kind, entry)} is missing or corrupt, so the example figures omit it."
            )
            return None

    signal_data: dict[JobRecord, _SignalData] = {}
    for entry, cell_jobs in itertools.groupby(
        sorted(jobs, key=lambda job: job.truth_entry), lambda job: job.truth_entry
    ):
        if (arrays := read_arrays("truth", entry)) is None:
            signal_data |= dict.fromkeys(cell_jobs, _SignalData(entry, None))
            continue
        truth = Truth(**arrays)
        digest = hashlib.sha256(truth.x.tobytes() + truth.y.tobytes()).hexdigest()
        median_index = np.argsort(truth.variance.reshape(len(truth.x), -1).sum(-1))[len(truth.x) // 2]
        for job in cell_jobs:
            arrays = read_arrays("jobs", job.entry)
            example = Example.from_signal(truth, arrays["samples"], median_index) if arrays else None
            signal_data[job] = _SignalData(digest, example, load_warning(store, job.entry))
    return signal_data


def build_protocol(spec: JobSpec, dtype: str) -> Protocol:
    """Return the evaluation protocol of a job."""
    settings = spec.settings
    return Protocol(
        preset=spec.names.preset,
        seed=settings.seed,
        **dataclasses.asdict(settings.preset),
        noise=format_label(spec.names.noise_label, _select_overrides(spec, ["likelihood", "noise", "noise_level"])),
        snr_db=settings.cell.snr_db,
        length=settings.cell.length,
        dtype=dtype,
        test_set=settings.cell.test_set,
        budget=settings.budget,
    )


def build_cell(spec: JobSpec) -> Cell:
    """Return the labels of the prior and the operator of a job."""
    return Cell(
        format_label(spec.names.prior_label, _select_overrides(spec, _PRIOR_GROUPS)),
        format_label(spec.names.operator, _select_overrides(spec, ["operator"])),
    )


def _build_method(spec: JobSpec) -> Method:
    names = spec.names
    overrides = tuple(override for override in spec.overrides if override.group not in _NON_ALGORITHM_GROUPS)
    if names.denoiser == UNUSED:
        return Method(names.algorithm, overrides=overrides)
    return Method(names.algorithm, names.denoiser, _select_overrides(spec, _DENOISER_GROUPS), overrides)


def _select_overrides(spec: JobSpec, groups: Iterable[str]) -> tuple[Override, ...]:
    return tuple(override for override in spec.overrides if override.group in groups)


def _label_jobs(jobs: list[JobRecord], signal_data: dict[JobRecord, _SignalData]) -> list[Record]:
    """Return a record with a distinct label for each of `jobs`, which have one protocol and are ordered by age."""
    digests = collections.defaultdict(set)
    for job in jobs:
        digests[build_cell(job.spec)].add(signal_data[job].digest)
    builtin_methods = {_build_method(job.spec) for job in jobs if job.spec.settings.algorithm}

    records: dict[tuple[Cell, Method], Record] = {}
    for job in reversed(jobs):
        cell, (digest, example, warning) = build_cell(job.spec), signal_data[job]
        if len(digests[cell]) > 1:  # The signals depend on the version of JAX, and on the code of a custom law.
            cell = cell._replace(prior=f"{cell.prior} (signals {digest[:_DIGEST_LENGTH]})")
        objective = job.spec.settings.tuning.objective if job.tuned else ""
        record = Record(cell, _build_method(job.spec), job, job.hyperparameters, objective, example, warning=warning)
        if job.spec.settings.algorithm is None and record.method in builtin_methods:
            record = record.with_method_tag("submitted")
        if (cell, record.method) in records:  # An option's YAML file was edited between the two jobs.
            record = record.with_method_tag(f"earlier settings {job.identifier[:_DIGEST_LENGTH]}")
        records[cell, record.method] = record
    return list(reversed(records.values()))
