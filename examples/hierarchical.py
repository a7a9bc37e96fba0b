"""Use the Gibbs kernel inside a hierarchical sampler that also infers the scale of the Laplace jumps."""

import argparse
from pathlib import Path
from typing import NamedTuple

import blackjax.diagnostics
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray
from matplotlib.figure import Figure

import levyjax as lj

LENGTH, NOISE_SCALE, TRUE_SCALE = 64, 1.0, 0.5
PRIOR_SHAPE, PRIOR_RATE = 1.0, 1.0  # The reciprocal of the scale has this gamma prior.
INITIAL_SCALES = (0.01, 0.1, 1.0, 10.0)  # One for each chain.
STEP_COUNT, BURN_IN = 5000, 1000


class Draws(NamedTuple):
    """Joint posterior draws of the jump scale and the signal."""

    scale: Float[Array, "*draws"]
    signal: Float[Array, "*draws d"]


def build_problem(scale: Array | float) -> lj.Problem:
    """Return the denoising problem with Laplace jumps of this `scale`."""
    return lj.Problem(lj.LevyProcess(lj.Laplace(scale), LENGTH), lj.Identity(LENGTH), noise=lj.Gauss(NOISE_SCALE))


def run_chain(key: PRNGKeyArray, scale: Float[Array, ""], y: Float[Array, " d"]) -> Draws:
    """Alternate a Gibbs sweep of the signal with a conjugate draw of the scale. Return the draws after burn-in."""

    def update_chain(carry: tuple, key: PRNGKeyArray) -> tuple[tuple, Draws]:
        (state, scale), (signal_key, scale_key) = carry, jax.random.split(key)
        # The kernel is rebuilt for each new scale. Its state stays valid.
        state, _ = lj.gibbs.kernel(build_problem(scale), y).step(signal_key, state)
        scale = (PRIOR_RATE + jnp.abs(state.jumps).sum()) / jax.random.gamma(scale_key, PRIOR_SHAPE + LENGTH)
        return (state, scale), Draws(scale, state.position)

    init_key, steps_key = jax.random.split(key)
    state = lj.gibbs.kernel(build_problem(scale), y).init(y, init_key)
    _, draws = jax.lax.scan(update_chain, (state, scale), jax.random.split(steps_key, STEP_COUNT))
    return jax.tree.map(lambda chain: chain[BURN_IN:], draws)


def main(output_directory: Path) -> tuple[Float[Array, " d"], Draws]:
    """Simulate a signal, run the chains and save a figure. Return the measurements and the draws."""
    data_key, chain_key = jax.random.split(jax.random.key(0))
    x, y = eqx.filter_jit(build_problem(TRUE_SCALE).simulate)(data_key)
    run_chains = jax.jit(jax.vmap(run_chain, in_axes=(0, 0, None)))
    draws = run_chains(jax.random.split(chain_key, len(INITIAL_SCALES)), jnp.array(INITIAL_SCALES), y)
    scales, signals = np.asarray(draws.scale), np.asarray(draws.signal).reshape(-1, LENGTH)
    rhat = float(jax.jit(blackjax.diagnostics.potential_scale_reduction)(scales))
    summary = f"scale {scales.mean():.3f} ± {scales.std():.3f}; R-hat {rhat:.3f}; converged {rhat < 1.01}"
    print(summary)

    figure = Figure(figsize=(10, 3.5), layout="constrained")
    signal_axes, scale_axes = figure.subplots(1, 2, width_ratios=(2, 1))
    signal_axes.fill_between(range(LENGTH), *np.quantile(signals, [0.05, 0.95], axis=0), alpha=0.3, label="90% band")
    signal_axes.plot(signals.mean(axis=0), label="posterior mean")
    signal_axes.plot(x, "k", linewidth=1, label="true signal")
    signal_axes.plot(y, ".", color="C3", markersize=4, label="measurements")
    signal_axes.set(xlabel="sample")
    signal_axes.legend()
    scale_axes.hist(scales.T, 40, density=True, histtype="step", label=[f"from {scale:g}" for scale in INITIAL_SCALES])
    scale_axes.axvline(TRUE_SCALE, color="k", label="true scale")
    scale_axes.set(xlabel="jump scale", ylabel="posterior density")
    scale_axes.legend()
    figure.suptitle(summary)
    output_directory.mkdir(parents=True, exist_ok=True)
    figure.savefig(output_directory / "hierarchical.png", dpi=90)
    return y, draws


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("results/examples"), help="output directory")
    main(parser.parse_args().output)
