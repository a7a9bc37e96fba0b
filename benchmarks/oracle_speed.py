"""Time an oracle call, averaged over the schedule, against the published oracle's 400 sweeps."""

from collections.abc import Callable

import jax
import numpy as np

import levyjax as lj
from benchmarks.baseline_adapter import LAWS, time_baseline_sweep
from benchmarks.common import print_header, print_row, time_call
from levyjax import parallel

SIGNAL_COUNT = 4 * 528  # A multiple of the chunk size, since the baseline also runs at its best batch size.


def compute_denoiser_vjp(shared: tuple[lj.Denoiser, jax.Array], item: tuple[jax.Array, jax.Array]) -> jax.Array:
    """Compute the mean and a vector-Jacobian product, as one step of C-DPS does."""
    (denoiser, sigma), (key, noisy) = shared, item
    denoised, vjp = jax.vjp(lambda noisy: denoiser(key, noisy, sigma), noisy)
    return vjp(noisy - denoised)[0]


def denoise_batch(shared: tuple[lj.Denoiser, jax.Array], noisy: jax.Array) -> jax.Array:
    return lj.denoise(jax.random.key(0), shared[0], noisy, shared[1])


def denoise_with_vjp(shared: tuple[lj.Denoiser, jax.Array], noisy: jax.Array) -> jax.Array:
    keys = jax.random.split(jax.random.key(0), len(noisy))
    return parallel.map_items(compute_denoiser_vjp, shared, (keys, noisy), working_set_size=shared[0].footprint)


def time_oracle(
    call: Callable, oracle: type, prior: lj.LevyProcess, signal_count: int, levels: int
) -> tuple[float, float]:
    """Return the seconds per signal, averaged over the noise levels, and the seconds of the compiling call."""
    denoiser, x = oracle(prior), prior.sample(jax.random.key(0), (signal_count,))
    noise = jax.random.normal(jax.random.key(1), x.shape)
    inputs = [
        ((denoiser, sigma), x + sigma * noise) for sigma in lj.Schedule().sigma((np.arange(levels) + 0.5) / levels)
    ]
    _, compile_seconds = time_call(lambda: call(*inputs[0]))
    results, seconds = time_call(lambda: [call(*arguments) for arguments in inputs])
    assert np.isfinite(results).all(), "The oracle returned non-finite values, so its timing is invalid."
    return seconds / (signal_count * levels), compile_seconds


def compare_oracles(laws: dict[str, lj.Law], signal_count: int = SIGNAL_COUNT, levels: int = 20) -> None:
    print_header("Jumps", "Oracle", "Baseline", "Call", "Speed-up", "With a Jacobian product", "Compilation")
    for name, law in laws.items():
        prior, baseline_seconds = lj.LevyProcess(law, 64), 400 * time_baseline_sweep(law, lj.Identity(64))
        for oracle in (lj.GibbsOracle, lj.ExactOracle):
            (call_seconds, compile_seconds), (vjp_seconds, _) = (
                time_oracle(call, oracle, prior, signal_count, levels) for call in (denoise_batch, denoise_with_vjp)
            )
            columns = (
                f"{call_seconds * 1e6:.0f} µs",
                f"{baseline_seconds / call_seconds:,.0f}×",
                f"{vjp_seconds / call_seconds:.1f} calls",
            )
            print_row(
                name,
                oracle.__name__,
                f"{baseline_seconds * 1e3:.1f} ms",
                *columns,
                f"{compile_seconds:.0f} s" if name in LAWS else "",
            )


if __name__ == "__main__":
    compare_oracles(LAWS | {"Student-t 2": lj.StudentT(2.0), "Student-t 3": lj.StudentT(3.0)})
    print_header("Length", "ExactOracle on 64 signals, per sample")
    for length in (64, 640, 6400):
        seconds, _ = time_oracle(denoise_batch, lj.ExactOracle, lj.LevyProcess(lj.StudentT(1.0), length), 64, 4)
        print_row(f"{length:,}", f"{seconds / length * 1e6:.1f} µs")
