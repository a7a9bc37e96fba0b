"""Reference posteriors under non-linear likelihoods: convergence, the ranks of the true signal, and NUTS."""

import argparse
import itertools
from collections.abc import Iterator

import jax
import numpy as np
import scipy.stats

import levyjax as lj
from benchmarks.common import print_header, print_row, select_clock, time_call
from levyjax.pipeline import compose_job

INCREMENTS = ["laplace", "student3", "bernoulli_laplace"]
OPERATORS = ["denoising", "inpainting", "deconvolution"]
LIKELIHOODS = ["clipped", "quantized", "poisson", "magnitude"]


def build_likelihood(name: str, is_image: bool) -> lj.Likelihood:
    noise, module = lj.Gauss(0.05 if is_image else 0.3), lj.likelihoods
    return {
        "clipped": module.Clipped(noise, *((-0.3, 0.3) if is_image else (-2.0, 3.0))),
        "quantized": module.Quantized(noise, 0.5 if is_image else 2.0),
        "poisson": module.Poisson(20.0 if is_image else 5.0),
        "magnitude": module.Magnitude(noise, 0.1 if is_image else 1.0),
    }[name]


def iterate_problems(options: argparse.Namespace) -> Iterator[tuple[tuple[str, str, str], lj.Problem]]:
    for names in itertools.product(options.priors, options.operators, options.likelihoods):
        prior, operator, likelihood = names
        if (operator, likelihood) == ("deconvolution", "magnitude") and len(options.likelihoods) > 1:
            continue
        is_image = prior not in INCREMENTS
        linear = compose_job(f"{'prior' if is_image else 'increment'}={prior}", f"operator={operator}").problem
        yield names, lj.Problem(linear.prior, linear.operator, likelihood=build_likelihood(likelihood, is_image))


def compute_ranks(problem: lj.Problem, x: jax.Array, y: jax.Array, samples: jax.Array) -> np.ndarray:
    """Return the randomized rank in [0, 1] of each true signal's last entry, roughness and log likelihood."""
    signals = np.concatenate([x[:, None], samples], 1).reshape(len(x), -1, problem.prior.length)
    log_likelihoods = jax.vmap(jax.vmap(problem.likelihood.log_prob, (None, 0)))(y, problem.measure_flat(signals))
    roughness = np.abs(problem.prior.compute_features(signals)).sum(-1)
    statistics = np.stack([signals[..., -1], roughness, log_likelihoods], -1)
    below, ties = np.sum(statistics < statistics[:, :1], 1), np.sum(statistics == statistics[:, :1], 1)
    return (below + np.random.default_rng(0).random(below.shape) * ties) / statistics.shape[1]


def format_p_values(ranks: np.ndarray) -> str:
    return ", ".join(f"{p_value:.2g}" for p_value in scipy.stats.kstest(ranks, "uniform", axis=0).pvalue)


def benchmark_convergence(options: argparse.Namespace) -> None:
    print_header("Prior", "Operator", "Likelihood", "Converged", "Sweeps: median, max", "Seconds", "Rank p-values")
    all_ranks = []
    for names, problem in iterate_problems(options):
        # Each cell has its own signals, so that the pooled ranks are independent.
        key = jax.random.key(int.from_bytes("".join(names).encode()) % (2**31 - 1))
        x, y = problem.simulate(key, (options.signals,))
        result, seconds = time_call(lambda: lj.posterior(key, problem, y), select_clock())  # noqa: B023
        all_ranks.append(compute_ranks(problem, x, y, result.samples))
        sweeps = f"{np.median(result.sweeps):,.0f}, {np.max(result.sweeps):,}"
        converged = f"{np.sum(result.converged)} of {options.signals}"
        print_row(*names, converged, sweeps, f"{seconds:.0f}", format_p_values(all_ranks[-1]))
    print(f"\nRank p-values of all {len(all_ranks) * options.signals} signals: {format_p_values(np.vstack(all_ranks))}")


def benchmark_nuts(names: tuple[str, str, str], problem: lj.Problem, signal_count: int) -> None:
    from benchmarks.nuts import compare_with_nuts  # Only this part needs BlackJAX.

    results = compare_with_nuts(problem, signal_count, select_clock())
    costs = (f"{error:.1e} in {seconds * 1e3:.0f} ms" for error, seconds in results)
    print_row(*names, *costs, f"{np.prod(results[1]) / np.prod(results[0]):,.1f}×")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["convergence", "nuts"])
    parser.add_argument("--signals", type=int, default=100, help="number of signals in each cell")
    parser.add_argument("--priors", nargs="+", default=INCREMENTS, choices=[*INCREMENTS, "photo"])
    parser.add_argument("--operators", nargs="+", default=OPERATORS)
    parser.add_argument("--likelihoods", nargs="+", default=LIKELIHOODS, choices=LIKELIHOODS)
    options = parser.parse_args()
    if options.part == "convergence":
        benchmark_convergence(options)
        return
    print_header("Prior", "Operator", "Likelihood", "levyjax", "NUTS", "Error × time")
    options.priors = [prior for prior in options.priors if prior != "bernoulli_laplace"]  # It has no density.
    for names, problem in iterate_problems(options):
        benchmark_nuts(names, problem, options.signals)


if __name__ == "__main__":
    main()
