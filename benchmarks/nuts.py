"""Compare the gold standard with BlackJAX's NUTS, which needs a density and so excludes Bernoulli–Laplace."""

import time
from collections.abc import Callable

import blackjax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

import levyjax as lj
from benchmarks.common import print_header, print_row, time_call
from benchmarks.references.cases import compute_relative_error
from levyjax import parallel
from levyjax.pipeline import compose_job

SIGNAL_COUNT, WARM_UP_STEPS, DRAW_COUNT = 16, 300, 700


def estimate_nuts_mean(problem: lj.Problem, item: tuple[jax.Array, jax.Array, jax.Array]) -> jax.Array:
    """Run one chain, initialized at the true signal, with an adapted step size and diagonal mass matrix."""
    key, x, y = item
    matrix = lj.Matrix(problem.operator.as_matrix())  # At this length, faster than an FFT.
    problem = eqx.tree_at(lambda problem: problem.operator, problem, matrix)

    def compute_log_density(x: jax.Array) -> jax.Array:
        return problem.log_prob(x, y)

    warm_key, draw_key = jax.random.split(key)
    (state, parameters), _ = blackjax.window_adaptation(blackjax.nuts, compute_log_density).run(
        warm_key, x, WARM_UP_STEPS
    )
    kernel = blackjax.nuts(compute_log_density, **parameters)

    def step_chain(state: tuple, key: jax.Array) -> tuple[tuple, jax.Array]:
        state, _ = kernel.step(key, state)
        return state, state.position - x

    return x + jnp.mean(jax.lax.scan(step_chain, state, jax.random.split(draw_key, DRAW_COUNT))[1], axis=0)


def compare_with_nuts(problem: lj.Problem, signal_count: int, clock: Callable[[], float]) -> list[tuple[float, float]]:
    """Return the mean's relative error and the seconds on `clock` per signal, for `lj.posterior` and then for NUTS."""
    x, y = problem.simulate(jax.random.key(0), (signal_count,))
    truth = jax.tree.map(np.asarray, lj.posterior(jax.random.key(1), problem, y, tolerance=2e-4))
    items = jax.random.split(jax.random.key(2), signal_count), x, y
    results = []
    for run in (
        lambda: lj.posterior(jax.random.key(3), problem, y).mean,
        lambda: parallel.map_items(estimate_nuts_mean, problem, items, working_set_size=64),
    ):
        time_call(run)
        mean, seconds = time_call(run, clock)
        results.append((compute_relative_error(mean, truth.mean, truth.variance).mean(), seconds / signal_count))
    return results


def benchmark_cell(increment: str, operator: str) -> None:
    problem = compose_job(f"increment={increment}", f"operator={operator}").problem
    results = compare_with_nuts(problem, SIGNAL_COUNT, time.perf_counter)
    costs = (f"{error:.1e} in {seconds * 1e3:.1f} ms" for error, seconds in results)
    print_row(increment, operator, *costs, f"{np.prod(results[1]) / np.prod(results[0]):,.0f}×")


if __name__ == "__main__":
    print_header("Jumps", "Operator", "levyjax", "NUTS", "Error × time")
    for cell in [("laplace", "inpainting"), ("laplace", "deconvolution"), ("student1", "inpainting")]:
        benchmark_cell(*cell)
