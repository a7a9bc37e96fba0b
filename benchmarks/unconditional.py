"""Compare the jumps of unconditional samples with their law. The score is exact, so errors are due to the schedule.

Prints a table and writes docs/figures/unconditional.png.
"""

import argparse

import jax
import matplotlib.pyplot as plt
import numpy as np
import scipy.stats

import levyjax as lj
from benchmarks.common import FIGURE_DIRECTORY, print_header, print_row
from levyjax._arrays import compute_increments

LAWS = {
    "Laplace": lj.Laplace(),
    "Student-t 1": lj.StudentT(1.0),
    "Student-t 3": lj.StudentT(3.0),
    "Bernoulli–Laplace": lj.BernoulliLaplace(),
}
SCHEDULES = {"published": lj.Schedule(), "100 steps": lj.Schedule(steps=100)}
# Only Cauchy signals exceed the published range of σ.
EXTRA_SCHEDULES = {"Student-t 1": {"σ to 10,000": lj.Schedule(sigma_max=1e4)}}
# Samplers stop at σ = 0.01, so a jump below five times that counts as zero.
ZERO_THRESHOLD = 0.05
TAIL_PROBABILITIES = (0.1, 0.01, 0.001)


def compute_jump_sizes(signals: jax.Array) -> np.ndarray:
    sizes = np.abs(compute_increments(signals)).ravel()
    return np.where(sizes < ZERO_THRESHOLD, 0, sizes)


def format_row(sizes: np.ndarray, truth: np.ndarray) -> list[str]:
    """Return the KS distance, and the fractions of zeros and tail values with their standard errors."""
    fractions = [np.mean(sizes == 0), *(np.mean(sizes > np.quantile(truth, 1 - tail)) for tail in TAIL_PROBABILITIES)]
    cells = [
        f"{100 * fraction:.2f} ± {100 * np.sqrt(fraction * (1 - fraction) / len(sizes)):.2f}" for fraction in fractions
    ]
    return [f"{scipy.stats.ks_2samp(sizes, truth).statistic:.4f}", f"{100 * np.mean(truth == 0):.2f}", *cells]


def main(signal_count: int) -> None:
    figure, panels = plt.subplots(1, len(LAWS), figsize=(13, 3.4), sharey=True, layout="constrained")
    print_header("Jumps", "Schedule", "Failed", "KS distance", "True zeros", "Zeros", "Top 10%", "Top 1%", "Top 0.1%")
    for axes, (name, law) in zip(panels, LAWS.items(), strict=True):
        prior = lj.LevyProcess(law, 64)
        truth, oracle = compute_jump_sizes(prior.sample(jax.random.key(0), (50_000,))), lj.ExactOracle(prior)
        sizes = np.geomspace(ZERO_THRESHOLD, np.quantile(truth, 1 - 1e-4), 100)
        axes.loglog(sizes, scipy.stats.ecdf(truth).sf.evaluate(sizes), color="black", linewidth=3, label="the law")
        for label, schedule in (SCHEDULES | EXTRA_SCHEDULES.get(name, {})).items():
            draws = lj.sample_prior(jax.random.key(1), oracle, (signal_count,), schedule=schedule)
            finite = np.isfinite(draws).all(1)
            sampled = compute_jump_sizes(draws[finite])
            print_row(name, label, (~finite).sum(), *format_row(sampled, truth))
            axes.loglog(sizes, scipy.stats.ecdf(sampled).sf.evaluate(sizes), linewidth=1.2, label=label)
        axes.set(title=name, xlabel="u", ylim=(1e-4, 1.2))
    panels[0].set(ylabel="Fraction of jumps larger than u")
    panels[1].legend()
    figure.savefig(FIGURE_DIRECTORY / "unconditional.png", dpi=110)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--signals", type=int, default=256)
    main(parser.parse_args().signals)
