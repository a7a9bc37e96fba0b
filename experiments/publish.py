"""Generate the pretrained networks, conf/tuned.yaml and the study's files in docs/results/, from finished jobs.

python -m experiments.publish networks STORE
python -m experiments.publish tuned STORE...      # conf/tuned.yaml
python -m experiments.publish study STORE         # docs/results/
"""

import argparse
import json
from collections.abc import Callable

import pandas as pd

from experiments.files import RESULTS_DIRECTORY, write_checksums, write_table
from levyjax.denoisers.learned import LearnedDenoiser, save_weights
from levyjax.pipeline import compose_job
from levyjax.pipeline.config.loader import CONFIG_DIRECTORY
from levyjax.pipeline.config.overrides import Override
from levyjax.pipeline.datasets import bundled
from levyjax.pipeline.jobs.networks import resolve_denoiser
from levyjax.pipeline.jobs.stage import ignore_progress
from levyjax.pipeline.report import figures, tables
from levyjax.pipeline.report.reading import read_records
from levyjax.pipeline.report.records import Protocol, Record, select_samplers, sort_names, sort_records
from levyjax.pipeline.store import Store

TEST_SET = "leaderboard-1"
INCREMENTS = ("laplace", "student1", "bernoulli_laplace")
_PUBLISHED_SCHEDULE = Override("schedule", "published")
_TUNED_HEADER = """\
# For 100 steps, length 64 and Gaussian noise at 25 dB: the values that minimize the MMSE gap with the exact oracle.
# Tuned under the published schedule. `python -m experiments.publish tuned` writes this file.
"""


def publish_networks(root: str) -> None:
    """Write the pretrained weights, from the training runs in the store at `root`."""
    for increment in INCREMENTS:
        job = compose_job(f"increment={increment}", "denoiser=learned")
        denoiser = resolve_denoiser(job.denoiser, job.cell, Store(root), ignore_progress)
        assert isinstance(denoiser, LearnedDenoiser)
        save_weights(bundled.DATA / TEST_SET / f"network-{increment}.npz", denoiser)
    write_checksums(TEST_SET)


def publish_tuned_values(*roots: str) -> None:
    """Write conf/tuned.yaml, from the stores at `roots`."""
    values: dict = {}
    for store in map(Store, roots):
        for protocol, stored_records in read_records(store)[0].items():
            for record in (
                sort_records(stored_records)
                if (protocol.steps, protocol.seed, protocol.budget) == (100, 0, None)
                else []
            ):
                if record.job.tuned and _is_published(protocol, record):
                    cell = values.setdefault(record.cell.prior, {}).setdefault(record.cell.operator, {})
                    cell[record.method.algorithm] = record.job.tuned.values
    lines = []
    for increment in sort_names(values):
        lines.append(f"{increment}:")
        for operator in sort_names(values[increment]):
            cell = values[increment][operator]
            lines.append(f"  {operator}:")
            lines += [f"    {name}: {json.dumps(cell[name]).replace(chr(34), '')}" for name in sort_names(cell)]
    (CONFIG_DIRECTORY / "tuned.yaml").write_text(_TUNED_HEADER + "\n".join(lines) + "\n")


def publish_study(root: str) -> None:
    """Write the study's tables and figures, from the store at `root`."""
    store = Store(root)
    protocol, stored_records = max(read_records(store)[0].items(), key=lambda section: len(section[1]))
    records = [record for record in stored_records if _has_default_settings(record)]
    pd.DataFrame(map(_build_result_row, sort_records(records))).to_csv(
        RESULTS_DIRECTORY / "standard.csv", index=False, float_format="%.4g"
    )
    for table in [tables.build_gap_table(protocol, records), *tables.build_coverage_tables(protocol, records)]:
        write_table(table._replace(title=f"{table.title} at `preset=standard`"))
    samplers = select_samplers(records)
    example = [record for record in samplers if record.cell == ("student1", "deconvolution")]
    plots = figures.plot_calibration(protocol, samplers) + figures.plot_tuning(samplers)
    for figure in plots + figures.plot_examples(example):
        (RESULTS_DIRECTORY / f"{figure.name}.png").write_bytes(figure.png)


def _build_result_row(record: Record) -> dict:
    job = record.job
    row: dict = {"increment": record.cell.prior, "operator": record.cell.operator, "algorithm": record.method.algorithm}
    row |= {"hyperparameters": json.dumps(record.hyperparameters), **job.scores.summary()}
    if job.point_estimate:
        return {name: value for name, value in row.items() if "coverage" not in name and "ideal" not in name}
    return row | {"denoiser_calls": job.denoiser_calls, "verdict": job.assessment.label, **job.comparison.summary()}


def _has_default_settings(record: Record) -> bool:
    """Return True if `record` used the exact oracle or none, and overrode only the tuning budget or the schedule."""
    has_allowed_overrides = all(
        override.key in ("tuning.num_signals", "tuning.num_samples", "tuning.search") or override == _PUBLISHED_SCHEDULE
        for override in (*record.method.overrides, *record.method.denoiser_overrides)
    )
    return record.method.denoiser in ("exact", "") and has_allowed_overrides and not record.method.tags


def _is_published(protocol: Protocol, record: Record) -> bool:
    """Return True if `record` has default settings and used the published schedule, as `preset=leaderboard` does."""
    return _has_default_settings(record) and (
        protocol.preset == "leaderboard" or _PUBLISHED_SCHEDULE in record.method.overrides
    )


if __name__ == "__main__":
    commands: dict[str, Callable[..., None]] = {
        "networks": publish_networks,
        "tuned": publish_tuned_values,
        "study": publish_study,
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("command", choices=commands)
    parser.add_argument("stores", nargs="*", metavar="STORE")
    options = parser.parse_args()
    commands[options.command](*options.stores)
