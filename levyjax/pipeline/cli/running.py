"""Run jobs in this process, and save and print their results."""

__lazy_modules__ = ["pandas"]

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import IO

import pandas as pd

from levyjax.pipeline.cli.compilation_cache import release_compiled_programs
from levyjax.pipeline.cli.progress import track_progress
from levyjax.pipeline.formatting import escape_csv_field
from levyjax.pipeline.jobs import results_table
from levyjax.pipeline.jobs.cost_estimate import estimate_costs
from levyjax.pipeline.jobs.job import Job, JobResult
from levyjax.pipeline.jobs.record import JobRecord, load_previous_record
from levyjax.pipeline.report.posterior_figure import save_figure
from levyjax.pipeline.report.terminal import print_table
from levyjax.pipeline.store import Store

type Results = list[tuple[JobRecord, Store]]


def run_jobs[J: Job](stores: Mapping[J, Store]) -> Iterator[tuple[J, JobResult]]:
    """Run each job under a progress bar, and update the results.csv of its store."""
    with contextlib.closing(track_progress(estimate_costs(stores))) as jobs:
        for job, progress in jobs:
            release_compiled_programs()
            result = job.run(stores[job], progress)
            results_table.update_results(stores[job])
            yield job, result


def run_and_plot[J: Job](stores: Mapping[J, Store], handle_results: Callable[[Results], None] | None = None) -> Results:
    """Run the jobs, and save the figure of each. `handle_results` receives all results before the last figure."""
    results, last_figure = [], None
    for job, result in run_jobs(stores):
        results.append((result.record, stores[job]))
        last_figure = functools.partial(save_figure, stores[job], result, job.cell.unit_problem)
        if len(results) < len(stores):
            last_figure()
    if handle_results:
        handle_results(results)
    if last_figure:
        last_figure()
    return results


def run_and_print[J: Job](stores: Mapping[J, Store]) -> None:
    """Run the jobs, save the figure of each, and print their table as soon as the last is scored."""
    run_and_plot(stores, print_results)


def print_results(results: Sequence[tuple[JobRecord, Store]]) -> None:
    """Print one row for each distinct job, and the paths of the files."""
    distinct = {(store.root, record.identifier): (record, store) for record, store in results}
    previous_records = {record: load_previous_record(store, record) for record, store in distinct.values()}
    print_table([*previous_records], previous_records)
    for root in dict.fromkeys(store.root for _, store in results):
        print(f"Results are in {root / results_table.FILE}, and figures in {root / 'figures'}.")


def save_table_and_figure(store: Store, name: str, table: "pd.DataFrame", plot: Callable[[IO[bytes]], None]) -> None:
    """Write `table` to `name`.csv and the output of `plot` to `name`.png, and print their paths."""
    with store.hold_lock(name):
        with store.open_for_writing(f"{name}.csv") as file:
            table.map(escape_csv_field).to_csv(file, index=False)
        with store.open_for_writing(f"{name}.png") as file:
            plot(file)
    print(f"The table is in {store.root / name}.csv, and the figure in {store.root / name}.png.")
