"""Time one Gibbs sweep, against the baseline at length 64 and as a function of the length."""

import equinox as eqx
import jax
import numpy as np

import levyjax as lj
from benchmarks.baseline_adapter import LAWS, time_baseline_sweep
from benchmarks.common import print_header, print_row, time_warm_call
from levyjax import parallel
from levyjax.pipeline import compose_job

# Multiples of the chunk size, since the baseline also runs at its best batch size.
SMALL_BATCH_SIZE, LARGE_BATCH_SIZE = 528, 8 * 528


def run_chain(shared: tuple[lj.Problem, int], item: tuple[jax.Array, jax.Array]) -> jax.Array:
    """Run the public kernel in a `lax.scan`, and return the final position."""
    (problem, sweep_count), (key, y) = shared, item
    kernel = lj.gibbs.kernel(problem, y)
    start = kernel.init(problem.operator.adjoint(y), key)
    state, _ = jax.lax.scan(
        lambda state, key: (kernel.step(key, state)[0], None), start, jax.random.split(key, sweep_count)
    )
    return state.position


@eqx.filter_jit
def run_chains(shared: tuple[lj.Problem, int], items: tuple[jax.Array, jax.Array]) -> jax.Array:
    return jax.vmap(lambda item: run_chain(shared, item))(items)


def build_chain_inputs(problem: lj.Problem, chain_count: int) -> tuple[jax.Array, jax.Array]:
    return jax.random.split(jax.random.key(0), chain_count), problem.simulate(jax.random.key(1), (chain_count,))[1]


def compare_with_baseline(name: str, problem: lj.Problem, sweep_count: int = 300) -> None:
    small_batch = build_chain_inputs(problem, SMALL_BATCH_SIZE)
    large_batch = build_chain_inputs(problem, LARGE_BATCH_SIZE)
    shared = problem, sweep_count
    chunked_seconds = time_warm_call(lambda: parallel.map_items(run_chain, shared, large_batch, working_set_size=64))
    chunked_seconds /= LARGE_BATCH_SIZE * sweep_count
    vmap_seconds = time_warm_call(lambda: run_chains(shared, small_batch), repeat_count=9)
    vmap_seconds /= SMALL_BATCH_SIZE * sweep_count
    baseline_seconds = time_baseline_sweep(problem.prior.increment, problem.operator)
    costs = (
        f"{seconds * 1e6:.2f} µs, {baseline_seconds / seconds:.0f}×" for seconds in (chunked_seconds, vmap_seconds)
    )
    print_row(name, type(problem.operator).__name__, f"{baseline_seconds * 1e6:.0f} µs", *costs)


def build_operator(kind: str, length: int) -> lj.Operator:
    indices = np.flatnonzero(np.random.default_rng(0).random(length) < 0.5)
    if kind == "Fourier":
        return lj.PartialFourier(indices[indices <= length // 2], length)
    mask = lj.Mask(indices, length)
    return mask if kind == "mask" else mask @ lj.Convolution(np.hanning(15) / 7, length)


def measure_scaling(kind: str, name: str, length: int, chain_count: int = 4, sweep_count: int = 20) -> None:
    """Print time and XLA's memory (arguments, outputs and temporaries) at `length`, and relative to a tenth of it."""
    costs = []
    for size in (length // 10, length):
        problem = lj.Problem(lj.LevyProcess(LAWS[name], size), build_operator(kind, size), lj.Gauss(0.3))
        items = build_chain_inputs(problem, chain_count)
        compiled = (
            jax.jit(lambda items, problem=problem: run_chains((problem, sweep_count), items)).lower(items).compile()
        )
        memory = compiled.memory_analysis()
        size_in_bytes = memory.argument_size_in_bytes + memory.output_size_in_bytes + memory.temp_size_in_bytes
        seconds = time_warm_call(lambda run=compiled, items=items: run(items), repeat_count=2)
        costs.append(np.array([seconds / sweep_count * 1e3, size_in_bytes / 1e6]) / chain_count)
    (time, memory), (time_ratio, memory_ratio) = costs[1], costs[1] / costs[0]
    print_row(kind, name, f"{length:,}", f"{time:.3g} ms, {time_ratio:.1f}×", f"{memory:.1f} MB, {memory_ratio:.1f}×")


if __name__ == "__main__":
    print_header("Jumps", "Operator", "Baseline", "In chunks, on all cores", "One `vmap` and `scan`")
    for name, law in LAWS.items():
        for option in ("denoising", "inpainting"):
            operator = compose_job(f"operator={option}").problem.operator
            compare_with_baseline(name, lj.Problem(lj.LevyProcess(law, 64), operator, lj.Gauss(0.5)))

    print_header("Operator", "Jumps", "Length", "Time, and ratio to length / 10", "Memory, and ratio to length / 10")
    for name in LAWS:
        measure_scaling("mask", name, 6400, chain_count=64)
        measure_scaling("mask", name, 100_000)
    for kind in ("mask ∘ convolution", "Fourier"):
        measure_scaling(kind, "Laplace", 16_384)
