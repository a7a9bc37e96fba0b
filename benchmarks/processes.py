"""Run a command in a subprocess, and measure the resources that it uses."""

import os
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]


class Usage(NamedTuple):
    seconds: float
    cpu_seconds: float  # Of all threads, in user and system mode.
    peak_memory: int  # In the units of `ru_maxrss`.
    output_seconds: float  # Until the last line of the standard output.


def run_process(command: Sequence[str], directory: Path, variables: Mapping[str, str]) -> Usage:
    """Run `command` in `directory` with additional environment `variables`. Raise RuntimeError if it fails."""
    start, environment = time.perf_counter(), {**os.environ, "PYTHONUNBUFFERED": "1", **variables}
    with (
        tempfile.TemporaryFile("w+") as stderr,
        subprocess.Popen(command, cwd=directory, env=environment, stdout=subprocess.PIPE, stderr=stderr) as process,
    ):
        output_seconds = max((time.perf_counter() - start for _ in process.stdout), default=0.0)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            stderr.seek(0)
            lines = [line for line in stderr.read().strip().splitlines() if "HYDRA_FULL_ERROR" not in line]
            raise RuntimeError(lines[-1] if lines else f"Exit status {status}.")
    return Usage(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss, output_seconds)
