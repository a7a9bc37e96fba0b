"""Count the gold standard's false convergence reports on multimodal posteriors."""

import argparse
import time

import jax
import numpy as np

import levyjax as lj
from benchmarks.common import print_header, print_row
from benchmarks.references.cases import build_case_problem, compute_relative_error, load_cases
from benchmarks.references.multimodal_problems import PROBLEM_GENERATORS

MAX_ERROR, MAX_VARIANCE_FACTOR = 0.02, 1.5


def run_case(seed: int, problem: lj.Problem, y: np.ndarray, mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """Return, for each row of `y`: whether it converged, its relative error, and the factor on its mean variance."""
    result = jax.tree.map(np.asarray, lj.posterior(jax.random.key(seed), problem, np.atleast_2d(y)))
    ratio = result.variance.mean(-1) / np.mean(variance)
    return np.stack(
        [result.converged, compute_relative_error(result.mean, mean, variance), np.maximum(ratio, 1 / ratio)], 1
    )


def print_outcomes(name: str, outcomes: np.ndarray, seconds: float) -> None:
    _, errors, factors = outcomes[outcomes[:, 0] == 1].T
    wrong_count = np.sum((errors > MAX_ERROR) | (factors > MAX_VARIANCE_FACTOR))
    worst = f"{errors.max(initial=0):.4f}", f"{factors.max(initial=1):.2f}"
    print_row(name, len(outcomes), len(errors), wrong_count, *worst, f"{seconds / len(outcomes):.1f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keys", type=int, default=32, help="number of keys for each reference case")
    parser.add_argument("--problems", type=int, default=25, help="number of random problems of each kind")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    print_header(
        "Problem", "Runs", "Converged", "Converged and wrong", "Worst error", "Worst variance factor", "Seconds"
    )
    for case in load_cases("modes") if options.keys else ():
        start, y = time.perf_counter(), np.tile(np.float32(case["y"]), (options.keys, 1))  # Each row has its own key.
        outcomes = run_case(options.seed, build_case_problem(case), y, case["mean"], case["variance"])
        print_outcomes(f"`{case['name']}`", outcomes, time.perf_counter() - start)
    for index, (name, draw_problem) in enumerate(PROBLEM_GENERATORS.items() if options.problems else ()):
        rng = np.random.default_rng([options.seed, index])
        problems = [draw_problem(rng) for _ in range(options.problems)]
        start = time.perf_counter()
        outcomes = np.concatenate([run_case(int(rng.integers(2**31)), *problem) for problem in problems])
        print_outcomes(f"Random: {name}", outcomes, time.perf_counter() - start)
