"""Measure the ratio of the default Gibbs oracle's error to the published oracle's. The target is at most 1."""

from collections import defaultdict
from collections.abc import Iterator

import jax
import numpy as np

import levyjax as lj
from benchmarks.baseline_adapter import estimate_baseline_mean
from benchmarks.common import print_header, print_row
from benchmarks.references.cases import build_case_problem, compute_relative_error, load_cases

Case = tuple[str, lj.Problem, np.ndarray, np.ndarray, np.ndarray]


def load_reference_cases() -> Iterator[Case]:
    for case in load_cases("posteriors", "denoising", "off-prior"):
        yield case["group"], build_case_problem(case), *(np.array(case[name]) for name in ("y", "mean", "variance"))


def generate_held_out_cases() -> Iterator[Case]:
    """Yield cases held out from the choice of the default sweep counts.

    Two signals are from the prior, and one has a step of 4σ.
    """
    laws = [lj.Laplace(0.1), lj.Laplace(7.0), lj.StudentT(0.7, 0.3), lj.StudentT(1.5, 4.0), lj.StudentT(10.0)]
    for law in [*laws, lj.BernoulliLaplace(0.02, 5.0), lj.BernoulliLaplace(0.5, 0.3)]:
        for index, sigma in enumerate((0.05, 1.0, 6.0, 80.0)):
            problem = lj.Problem(lj.LevyProcess(law, 40), lj.Identity(40), lj.Gauss(sigma))
            y = np.array(problem.simulate(jax.random.key(index), (3,))[1])
            y[2, 25:] += 4 * sigma
            truth = lj.posterior(jax.random.key(9), problem, y, tolerance=5e-5, num_samples=1)
            yield "other", problem, y, np.asarray(truth.mean), np.asarray(truth.variance)


def compute_error_ratio(problem: lj.Problem, y: np.ndarray, mean: np.ndarray, variance: np.ndarray) -> float:
    oracle_means = lj.denoise(
        jax.random.key(0), lj.GibbsOracle(problem.prior), np.tile(y, (100, 1, 1)), problem.noise.scale
    )
    repeat_count = 8 if problem.prior.increment.has_atom else 20
    baseline_means = estimate_baseline_mean(problem, np.tile(y, (repeat_count, 1))).reshape(repeat_count, *y.shape)
    return (
        compute_relative_error(oracle_means, mean, variance).mean()
        / compute_relative_error(baseline_means, mean, variance).mean()
    )


if __name__ == "__main__":
    ratios = defaultdict(list)
    for group, problem, *case in [*load_reference_cases(), *generate_held_out_cases()]:
        law = problem.prior.increment
        label = ", ".join(
            f"{name} {value:g}" for name, value in [*vars(law).items(), ("σ", problem.noise.scale)] if value
        )
        ratios[group, type(law).__name__].append((compute_error_ratio(problem, *case), label))
    print_header("Cases", "Jumps", "Count", "Median", "Worst", "Worst case")
    for names, values in ratios.items():
        worst, label = max(values)
        print_row(*names, len(values), f"{np.median([ratio for ratio, _ in values]):.2f}", f"{worst:.2f}", label)
