"""Time one case, in a process that has not yet started JAX's backend. Each stage yields its result columns."""

import os
import re
import resource
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

import levyjax as lj
from benchmarks.interfaces import commands
from benchmarks.interfaces.calls import CALLS, CaseInputs
from benchmarks.interfaces.cases import INTERFACES, Case
from benchmarks.interfaces.problems import STEPS, Data, build_operator, build_prior

Columns = dict[str, Any]
_SIZE_LIMIT_MESSAGE = re.compile("beyond the limit|too large for|can be at most")
_RSS_PER_MB = 1e6 if sys.platform == "darwin" else 1e6 / 1024
_REPEAT_BELOW_SECONDS, _REPEAT_COUNT = 0.1, 3
_TRAINED_SAMPLES = 2**14  # Steps times length, in the timed subset of a training run.
_MIN_STEPS = 4  # One per training round, so that the fixed cost per round cancels in the extrapolation.


def time_case(case: Case, data: Data | None, directory: Path, use_cpu_time: bool) -> Iterator[Columns]:
    clock = time.process_time if use_cpu_time else time.perf_counter
    core_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    max_signals = INTERFACES[case.call].max_signals
    signals = min(case.size.signals, max_signals * core_count) if max_signals else case.size.signals
    if signals < case.size.signals:
        yield {"part": f"{signals} signals"}
    start = time.perf_counter()
    try:
        for columns in (
            _time_library_call(case, signals, data, directory, clock)
            if case.call in CALLS
            else _time_command(case, signals, directory, use_cpu_time)
        ):
            yield columns
            start = time.perf_counter()
    except Exception as error:
        note = f"{type(error).__name__}: {' '.join(str(error).split()):.300}"
        if _SIZE_LIMIT_MESSAGE.search(note):
            yield {"status": "refused", "cold": time.perf_counter() - start, "note": note}
        else:
            yield {"status": "failed", "note": note}
    else:
        yield {"status": "ok"}


def _time_library_call(
    case: Case, signals: int, data: Data, directory: Path, clock: Callable[[], float]
) -> Iterator[Columns]:
    def time_call(function: Callable) -> tuple[Any, float]:
        start = clock()
        return jax.block_until_ready(function()), clock() - start

    jax.config.update("jax_enable_compilation_cache", False)
    call, (law, operator), length = CALLS[case.call], case.cell, case.size.length
    problem = lj.Problem(build_prior(law, length), build_operator(operator, length), lj.Gauss(data.noise_level))
    schedule = lj.Schedule.fit(problem, steps=STEPS)
    inputs = CaseInputs(jax.random.key(1), problem, data.x[:signals], data.y[:signals], schedule, directory)
    steps = max(_TRAINED_SAMPLES // length, 3 * _MIN_STEPS)
    function = call.prepare(inputs, steps) if call.steps else call.prepare(inputs)
    jax.clear_caches()
    yield {"part": f"{steps} steps"} if call.steps else {}

    result, cold = time_call(function)
    yield {"cold": cold, "note": _describe_failures(result), **_get_peak_memory()}
    del result
    warm = time_call(function)[1]
    if warm < _REPEAT_BELOW_SECONDS:
        warm = min(time_call(function)[1] for _ in range(_REPEAT_COUNT))
    if call.steps:
        remaining_seconds = _extrapolate_seconds(
            time_call(call.prepare(inputs, _MIN_STEPS))[1], warm, _MIN_STEPS, steps, call.steps
        )
    else:
        remaining_seconds = warm * (case.size.signals / signals - 1)
    yield {"cold": cold + remaining_seconds, "warm": warm + remaining_seconds, **_get_peak_memory()}


def _time_command(case: Case, signals: int, directory: Path, use_cpu_time: bool) -> Iterator[Columns]:
    def time_command(arguments: list[str], name: str, cache_name: str) -> tuple[float, int]:
        usage = commands.run_command(arguments, directory / name, directory / cache_name)
        return usage.cpu_seconds if use_cpu_time else usage.seconds, usage.peak_memory

    def prepare_directory(name: str, signals: int) -> list[str]:
        (directory / name).mkdir()
        cell = commands.build_overrides(*case.cell, case.size._replace(signals=signals))
        return commands.COMMANDS[case.call].prepare(directory / name, cell)

    arguments = prepare_directory("cold", signals)
    shutil.copytree(directory / "cold", directory / "warm")
    yield {}
    cold, cold_peak = time_command(arguments, "cold", "cache")
    yield {"cold": cold, "host_mb": cold_peak / _RSS_PER_MB}
    warm, warm_peak = time_command(arguments, "warm", "cache")
    yield {"warm": warm, "host_mb": max(cold_peak, warm_peak) / _RSS_PER_MB}
    if signals < case.size.signals:
        single_seconds, _ = time_command(prepare_directory("one", 1), "one", "empty-cache")
        remaining_seconds = _extrapolate_seconds(single_seconds, cold, 1, signals, case.size.signals)
        yield {"cold": cold + remaining_seconds, "warm": warm + remaining_seconds}


def _extrapolate_seconds(
    small_seconds: float, subset_seconds: float, small_size: int, subset_size: int, total_size: int
) -> float:
    """Return the seconds from `subset_size` to `total_size`, by linear extrapolation of two timings."""
    return max(subset_seconds - small_seconds, 0) * (total_size - subset_size) / (subset_size - small_size)


def _get_peak_memory() -> Columns:
    peaks = [stats["peak_bytes_in_use"] / 1e6 for device in jax.local_devices() if (stats := device.memory_stats())]
    host = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / _RSS_PER_MB
    return {"host_mb": host, "device_mb": max(peaks, default=None)}


def _describe_failures(result: Any) -> str:
    """Describe unconverged or non-finite results, whose timing is invalid."""
    if hasattr(result, "samples") and not np.all(result.converged):
        return f"{1 - np.mean(result.converged):.0%} unconverged"
    if isinstance(result, jax.Array) and not (finite := np.isfinite(result)).all():
        return f"{1 - finite.mean():.0%} not finite"
    return ""
