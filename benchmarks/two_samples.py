"""Plot docs/figures/two-samples.png: the prior, posterior and noisy marginal of a signal of length 2."""

import jax
import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes

import levyjax as lj
from benchmarks.common import FIGURE_DIRECTORY

PRIOR = lj.LevyProcess(lj.StudentT(df=1.0, scale=0.3), length=2)
NOISY, SIGMA = np.array([2.0, 3.6], np.float32), 1.2
AXIS = np.linspace(-2.5, 6.5, 361, dtype=np.float32)
GRID = np.stack(np.meshgrid(AXIS, AXIS), axis=-1)


def plot_density(axes: Axes, title: str, log_density: np.ndarray) -> None:
    levels = np.max(log_density) + np.linspace(-9, 0, 19)
    axes.contourf(AXIS, AXIS, log_density, levels, cmap="Blues", extend="min")
    axes.set(title=title, xlabel="$x_1$", aspect="equal")


def main() -> None:
    key, oracle, gibbs = jax.random.key(0), lj.ExactOracle(PRIOR), lj.GibbsOracle(PRIOR, burn_in=100)
    log_prior = np.asarray(PRIOR.log_prob(GRID))
    draws = jax.vmap(lambda key: gibbs.draw(key, NOISY, np.float32(SIGMA), lj.Schedule()))(jax.random.split(key, 300))
    mean = lj.denoise(key, oracle, NOISY, SIGMA)

    figure, (prior, posterior, marginal) = plt.subplots(1, 3, figsize=(12, 4.6), sharey=True, layout="constrained")
    plot_density(prior, "Prior", log_prior)
    prior.set(ylabel="$x_2$")
    plot_density(posterior, "Denoising posterior", log_prior - ((GRID - NOISY) ** 2).sum(-1) / (2 * SIGMA**2))
    posterior.scatter(*draws.T, s=5, color="tab:orange", label="Gibbs draws")
    plot_density(marginal, f"Prior plus noise of σ = {SIGMA}", np.asarray(oracle.log_density(GRID, SIGMA)))
    for axes in (posterior, marginal):
        axes.quiver(*NOISY, *(mean - NOISY), angles="xy", scale_units="xy", scale=1, width=0.008, zorder=3)
        axes.scatter(*NOISY, color="black", zorder=4, label="Noisy signal; the arrow is σ² · score")
        axes.scatter(*mean, color="tab:red", marker="X", s=70, zorder=2, label="Exact posterior mean")
        axes.set(xlim=AXIS[[0, -1]], ylim=AXIS[[0, -1]])
    posterior.legend(loc="lower right", fontsize="small")
    figure.savefig(FIGURE_DIRECTORY / "two-samples.png", dpi=110, bbox_inches="tight")


if __name__ == "__main__":
    main()
