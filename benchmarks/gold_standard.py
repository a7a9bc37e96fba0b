"""Measure the gold standard's accuracy on the 24 cells, and its speed-up over the published 30,000 sweeps a signal."""

import argparse
import itertools
import resource
from collections.abc import Sequence

import jax
import numpy as np
from scipy import stats

import levyjax as lj
from benchmarks.baseline_adapter import estimate_baseline_mean, time_baseline_sweep
from benchmarks.common import print_header, print_row, time_call
from benchmarks.references.cases import compute_relative_error
from levyjax.pipeline import compose_job

INCREMENTS = ("gauss", "laplace", "student1", "student2", "student3", "bernoulli_laplace")
OPERATORS = ("denoising", "inpainting", "deconvolution", "fourier")
PUBLISHED_SWEEPS = 30_000


def compute_rank_p_value(x: np.ndarray, samples: np.ndarray) -> float:
    """Return the Bonferroni-corrected p-value that the ranks of `x` among `samples` are uniform at every index."""
    below, tied = (relation(samples[:, :199], x[:, None]).sum(1) for relation in (np.less, np.equal))
    ranks = below + np.random.default_rng(0).integers(tied + 1)
    counts = np.stack([np.bincount(site // 20, minlength=10) for site in ranks.T], axis=1)
    return min(1, stats.chisquare(counts).pvalue.min() * x.shape[1])


def estimate_baseline_inefficiency(
    problem: lj.Problem, y: np.ndarray, first: lj.Posterior, second: lj.Posterior
) -> float:
    """Return the baseline's relative error times its sweep count, excluding burn-in.

    The error is the inner product of its deviations from two independent estimates, whose own errors cancel in
    expectation. Each signal's error is capped at 1, which favours the baseline.
    """
    signal_count, burn_in, draw_count = min(len(y), 32), 300, 700
    mean = estimate_baseline_mean(problem, y[:signal_count], burn_in, draw_count)
    product = np.mean((mean - first.mean[:signal_count]) * (mean - second.mean[:signal_count]), -1)
    return np.minimum(product / first.variance[:signal_count].mean(-1), 1).mean() * draw_count


def benchmark_cell(increment: str, operator: str, signal_count: int, overrides: Sequence[str]) -> tuple[float, float]:
    """Print the cell's row. Return levyjax's seconds, including compilation, and the baseline's projected seconds."""
    problem = compose_job(f"increment={increment}", f"operator={operator}", *overrides).problem
    x, y = map(np.asarray, problem.simulate(jax.random.key(0), (signal_count,)))
    (first, cold), (second, warm) = (time_call(lambda s=s: lj.posterior(jax.random.key(s), problem, y)) for s in (1, 2))
    first, second = jax.tree.map(np.asarray, (first, second))
    disagreement = compute_relative_error(first.mean, second.mean, first.variance)
    error_ratio = (disagreement / (first.error + second.error))[first.converged & second.converged]
    projected, comparison = 0.0, ("", "")
    if not problem.is_gaussian:
        sweep_seconds = time_baseline_sweep(problem.prior.increment, problem.operator)
        projected = sweep_seconds * PUBLISHED_SWEEPS * signal_count
        efficiency = (
            estimate_baseline_inefficiency(problem, y, first, second)
            * sweep_seconds
            / (disagreement.mean() / 2 * warm / signal_count)
        )
        comparison = f"{projected / cold:,.0f}×", f"{efficiency:,.0f}×"
    converged = f"{min(first.converged.mean(), second.converged.mean()):.1%}"
    checks = converged, f"{error_ratio.mean():.2f}", f"{compute_rank_p_value(x, first.samples):.2g}"
    print_row(increment, operator, *checks, f"{np.median(first.sweeps):,.0f}", f"{cold:.1f}", *comparison)
    return cold, projected


def benchmark_cells(
    increments: Sequence[str], operators: Sequence[str], signal_count: int, overrides: Sequence[str] = ()
) -> None:
    print_header(
        "Jumps", "Operator", "Converged", "Agreement", "Ranks", "Sweeps", "Seconds", "Speed-up", "Error × time"
    )
    cells = itertools.product(increments, operators)
    seconds, baseline_seconds = np.sum([benchmark_cell(*cell, signal_count, overrides) for cell in cells], axis=0)
    peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"\nTotal: {seconds:.0f} s against {baseline_seconds / 3600:.1f} hours, {baseline_seconds / seconds:.0f}×.")
    print(f"Peak memory: {peak_gb:.1f} GB.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--signals", type=int, default=1000)
    parser.add_argument("--increments", nargs="+", default=INCREMENTS)
    parser.add_argument("--operators", nargs="+", default=OPERATORS)
    parser.add_argument("--overrides", nargs="+", default=(), help="of the sweep, such as length=96")
    options = parser.parse_args()
    benchmark_cells(options.increments, options.operators, options.signals, options.overrides)
