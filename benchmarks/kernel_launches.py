"""Count the kernel launches of the hot loops on an H100, in the forms that `levyjax.ops` has for each platform.

It compiles without running, so it needs `jax[cuda13]` but no GPU. Without one, set JAX_PLATFORMS=cpu.
"""

from collections.abc import Callable
from unittest import mock

import jax
import jax.numpy as jnp
from jaxtyping import PyTree

import levyjax as lj
from benchmarks.common import print_header, print_row
from benchmarks.gpu_programs import compile_for_h100, count_work
from levyjax import parallel
from levyjax.ops.random_streams import create_stream
from levyjax.pipeline import compose_job

ITEM_COUNT = 8000  # The chains of 1,000 signals.


def run_sweeps(problem: lj.Problem, keys: jax.Array, y: jax.Array, states: PyTree) -> PyTree:
    def run_sweep(key: jax.Array, y: jax.Array, state: PyTree) -> PyTree:
        return problem.prior.build_kernel(problem, y).advance_chain(create_stream(key), state)

    return jax.vmap(run_sweep)(keys, y, states)


def call_oracle(oracle: lj.Denoiser, keys: jax.Array, noisy: jax.Array, sigma: jax.Array) -> jax.Array:
    return jax.vmap(lambda key, signal: oracle(key, signal, sigma))(keys, noisy)


def build_programs(increment: str) -> dict[str, tuple]:
    """Return each program's function, followed by its arguments."""
    keys, programs = jax.random.split(jax.random.key(0), ITEM_COUNT), {}
    for operator in ("inpainting", "deconvolution"):
        problem = compose_job(f"increment={increment}", f"operator={operator}").problem
        x, y = problem.simulate(keys[0], (ITEM_COUNT,))
        states = jax.vmap(problem.prior.build_kernel(problem, y[0]).init_chain)(keys, x)
        programs[f"A sweep, {operator}"] = run_sweeps, problem, keys, y, states
    if increment == "laplace":  # The oracle has the same structure for every law.
        programs["ExactOracle"] = call_oracle, lj.ExactOracle(problem.prior), keys, x, jnp.ones(())
    return programs


def describe_work(is_on_cpu: bool, function: Callable, *arguments: PyTree) -> str:
    jax.clear_caches()
    with mock.patch.object(parallel.devices, "is_on_cpu", lambda: is_on_cpu):
        work = count_work(compile_for_h100(function, *arguments))
    return f"{work.kernel_count:,} / {work.loop_steps:,} / {work.host_decisions:,}"


if __name__ == "__main__":
    print("Each entry is: kernel launches / sequential loop steps / decisions on the host.")
    print_header("Jumps", "Program", "CPU form", "Accelerator form")
    for increment in ("laplace", "student1", "bernoulli_laplace"):
        for name, program in build_programs(increment).items():
            print_row(increment, name, describe_work(True, *program), describe_work(False, *program))
