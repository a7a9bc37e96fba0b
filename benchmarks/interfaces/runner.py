"""Run each case in a separate process, and append its row to a CSV file."""

import contextlib
import csv
import multiprocessing
import os
import queue
import signal
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from multiprocessing.connection import Connection
from pathlib import Path

import jax

from benchmarks.interfaces.calls import CALLS
from benchmarks.interfaces.cases import Case
from benchmarks.interfaces.problems import Data, simulate_data
from benchmarks.interfaces.timing import Columns, time_case

COLUMNS = (*Case._fields, "status", "cold", "warm", "host_mb", "device_mb", "part", "spent", "note")
_COMMAND_TIMEOUT_FACTOR = 3
_PROCESS_CONTEXT = multiprocessing.get_context("forkserver")


def run_cases(cases: list[Case], file: Path, jobs: int | None, timeout: float, use_cpu_time: bool) -> None:
    """Run the cases that have no row yet. With `jobs`, each is pinned to a core."""
    jax.config.update("jax_platforms", "cpu")  # This process only simulates data, and must not claim the device.
    _PROCESS_CONTEXT.set_forkserver_preload([__name__])
    cores: queue.SimpleQueue[int | None] = queue.SimpleQueue()
    for core in sorted(os.sched_getaffinity(0))[:jobs] if jobs else [None]:
        cores.put(core)
    if jobs:
        os.environ["OPENBLAS_NUM_THREADS"] = "1"  # It counts the cores on import, before a case is pinned.

    def run_on_free_core(case: Case) -> Columns:
        core = cores.get()
        try:
            return _run_case(case, core, timeout, use_cpu_time)
        finally:
            cores.put(core)

    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("a+", newline="") as stream, contextlib.ExitStack() as stack:
        stream.seek(0)
        finished = {tuple(row[: len(Case._fields)]) for row in csv.reader(stream)}
        writer = csv.DictWriter(stream, COLUMNS)
        if not finished:
            writer.writeheader()
        pool = ThreadPoolExecutor(cores.qsize())
        stack.callback(pool.shutdown, cancel_futures=True)
        futures = [pool.submit(run_on_free_core, case) for case in cases if tuple(map(str, case)) not in finished]
        for finished_count, future in enumerate(as_completed(futures), 1):
            row = {name: f"{value:.4g}" if type(value) is float else value for name, value in future.result().items()}
            writer.writerow(row)
            stream.flush()
            print(f"{finished_count}/{len(futures)}", *filter(None, map(row.get, COLUMNS)), flush=True)


def _run_case(case: Case, core: int | None, timeout: float, use_cpu_time: bool) -> Columns:
    start, row, data = time.perf_counter(), case._asdict(), None
    if case.call in CALLS:
        x, y, noise_level = simulate_data(*case.cell, case.size.length)
        data = Data(x[: case.size.signals], y[: case.size.signals], noise_level)
    else:
        timeout *= _COMMAND_TIMEOUT_FACTOR
    receiver, sender = _PROCESS_CONTEXT.Pipe(duplex=False)
    with tempfile.TemporaryDirectory() as directory, receiver:
        process = _PROCESS_CONTEXT.Process(
            target=_run_worker, args=(sender, core, case, data, Path(directory), use_cpu_time)
        )
        process.start()
        sender.close()
        try:
            while "status" not in row:
                timeout_columns = {
                    "status": "timed out",
                    "note": f"A stage took over {timeout:g} s. Times are not projected.",
                }
                row |= receiver.recv() if receiver.poll(timeout) else timeout_columns
        except EOFError:
            process.join()
            row |= {"status": "failed", "note": f"The process died with code {process.exitcode}."}
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.join()
    return row | {"spent": time.perf_counter() - start}


def _run_worker(
    pipe: Connection, core: int | None, case: Case, data: Data | None, directory: Path, use_cpu_time: bool
) -> None:
    os.setpgid(0, 0)  # A new process group, so that `killpg` also ends its subprocesses.
    if core is not None:
        os.sched_setaffinity(0, {core})
    for columns in time_case(case, data, directory, use_cpu_time):
        pipe.send(columns)
