"""The cost of one item at each chunk size, from which to choose the sizes in `levyjax.parallel.sizes`."""

from collections.abc import Callable, Sequence
from functools import partial
from unittest import mock

import jax

import levyjax as lj
from benchmarks import oracle_speed, sweeps
from benchmarks.common import print_header, print_row, time_warm_call
from levyjax import parallel
from levyjax.ops.platform import select_for_platform
from levyjax.parallel import sizes
from levyjax.pipeline import compose_job

_SWEEP_COUNT = 100


def time_sweep(problem: lj.Problem, working_set_size: int, chain_count: int) -> float:
    items = sweeps.build_chain_inputs(problem, chain_count)
    seconds = time_warm_call(
        lambda: parallel.map_items(sweeps.run_chain, (problem, _SWEEP_COUNT), items, working_set_size=working_set_size)
    )
    return seconds / (chain_count * _SWEEP_COUNT)


def time_oracle_call(oracle: type, prior: lj.LevyProcess, signal_count: int) -> float:
    return oracle_speed.time_oracle(oracle_speed.denoise_batch, oracle, prior, signal_count, levels=4)[0]


def build_workloads(increment: str) -> dict[str, tuple[int, Callable[[int], float]]]:
    """Return each workload's working set size, and a function from an item count to its seconds per item."""
    workloads = {}
    for operator in ("denoising", "deconvolution"):
        problem = compose_job(f"increment={increment}", f"operator={operator}").problem
        working_set_size = problem.prior.get_working_set_size(problem)
        workloads[f"A sweep, {operator}"] = working_set_size, partial(time_sweep, problem, working_set_size)
    for oracle in (lj.GibbsOracle, lj.ExactOracle):
        workloads[oracle.__name__] = oracle(problem.prior).footprint, partial(time_oracle_call, oracle, problem.prior)
    return workloads


def scan_chunk_sizes(increment: str, powers: Sequence[int]) -> None:
    """Print the time per item at 2**power elements per chunk. The device's memory may limit the chunk size."""
    constant, work = select_for_platform(cpu="CPU_CHUNK", accelerator="ACCELERATOR_CHUNK"), build_workloads(increment)
    print(f"\nJumps: {increment}. {constant} is now 2^{getattr(sizes, constant).bit_length() - 1}.")
    print_header(constant, *work)
    for power in powers:
        with mock.patch.object(sizes, constant, 2**power):
            print_row(f"2^{power}", *(_format_timing(*workload) for workload in work.values()))


def _format_timing(working_set_size: int, time_item: Callable[[int], float]) -> str:
    size = parallel.select_chunk_size(working_set_size, 2**40)
    try:
        return f"{time_item(size * parallel.count_workers()) * 1e6:.3g} µs in chunks of {size:,}"
    except jax.errors.JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        return "out of memory"
