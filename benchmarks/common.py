"""Shared by the benchmarks: timers, Markdown tables and the output directory for figures."""

import time
from collections.abc import Callable
from pathlib import Path

import jax

FIGURE_DIRECTORY = Path(__file__).parents[1] / "docs" / "figures"


def select_clock() -> Callable[[], float]:
    """Return the CPU-time clock if the default backend is a CPU, and otherwise the wall clock."""
    return time.process_time if jax.default_backend() == "cpu" else time.perf_counter


def time_call[Result](
    function: Callable[[], Result], clock: Callable[[], float] = time.perf_counter
) -> tuple[Result, float]:
    """Return the result of `function` and its seconds on `clock`, including asynchronous dispatch."""
    start = clock()
    result = jax.block_until_ready(function())
    return result, clock() - start


def time_warm_call(function: Callable[[], object], repeat_count: int = 3) -> float:
    """Return the minimum seconds of `repeat_count` calls, after a warm-up call."""
    time_call(function)
    return min(time_call(function)[1] for _ in range(repeat_count))


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*names: str) -> None:
    print()
    print_row(*names)
    print("|" + "---|" * len(names))
