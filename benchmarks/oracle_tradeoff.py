"""Plot error against time for the three oracles, on the reference denoising cases."""

from collections.abc import Callable

import equinox as eqx
import jax
import numpy as np
from matplotlib.figure import Figure

import levyjax as lj
from benchmarks.baseline_adapter import LAWS, estimate_baseline_mean, time_baseline_sweep
from benchmarks.common import FIGURE_DIRECTORY, time_call
from benchmarks.references.cases import build_case_law, build_case_problem, compute_relative_error, load_cases

COPY_COUNT = 176  # Copies of each case's three signals, so that every core has a large chunk.


def load_denoising_cases(law: lj.Law) -> list[dict]:
    return [
        case for case in load_cases("posteriors", "denoising") if eqx.tree_equal(build_case_law(case["increment"]), law)
    ]


def measure_oracle(build: Callable[[lj.LevyProcess], lj.Denoiser], law: lj.Law) -> tuple[float, float]:
    """Return the seconds per call and the relative error, each averaged over the cases."""
    denoiser, points = build(lj.LevyProcess(law, 64)), []
    for case in load_denoising_cases(law)[:1] + load_denoising_cases(law):
        noisy = np.tile(case["y"], (COPY_COUNT, 1, 1))
        mean, seconds = time_call(
            lambda n=noisy, c=case: lj.denoise(jax.random.key(0), denoiser, n, c["noise"]["scale"])
        )
        points.append((seconds / (3 * COPY_COUNT), compute_relative_error(mean, case["mean"], case["variance"]).mean()))
    return tuple(np.mean(points[1:], axis=0))  # The first call compiled.


def compute_baseline_error(law: lj.Law, burn_in: int, draw_count: int) -> float:
    def compute_case_error(case: dict) -> float:
        mean = estimate_baseline_mean(build_case_problem(case), np.tile(case["y"], (6, 1)), burn_in, draw_count)
        return compute_relative_error(mean.reshape(6, 3, 64), case["mean"], case["variance"]).mean()

    return np.mean([compute_case_error(case) for case in load_denoising_cases(law)])


if __name__ == "__main__":
    figure = Figure(figsize=(10, 3.6), layout="constrained")
    for axes, (name, law) in zip(figure.subplots(1, 3, sharex=True, sharey=True), LAWS.items(), strict=True):
        sweep_seconds = time_baseline_sweep(law, lj.Identity(64))
        published = [(4 * n * sweep_seconds, compute_baseline_error(law, n, 3 * n)) for n in (4, 20, 100)]
        gibbs = [measure_oracle(lambda p, n=n: lj.GibbsOracle(p, min(n, 10), n), law) for n in (2, 8, 32, 128)]
        axes.loglog(*np.transpose(published), "o-", color="0.4", label="Published, up to its 400 sweeps")
        axes.loglog(*np.transpose(gibbs), "o-", color="C0", label="GibbsOracle, 2 to 128 sweeps")
        axes.loglog(*measure_oracle(lj.GibbsOracle, law), "*", color="C0", mec="k", ms=13, label="GibbsOracle, default")
        axes.loglog(*measure_oracle(lj.ExactOracle, law), "*", color="C3", mec="k", ms=13, label="ExactOracle, default")
        axes.set(title=name, xlabel="Seconds per call")
        axes.grid(alpha=0.3)
    figure.axes[0].set_ylabel("Relative error of the mean")
    figure.axes[-1].legend(loc="lower right", fontsize="small")
    figure.savefig(FIGURE_DIRECTORY / "oracles.png", dpi=110)
