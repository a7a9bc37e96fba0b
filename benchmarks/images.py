"""The wavelet tree: convergence of its reference posterior, the cost of its oracle, and one large deblurring.

    python -m benchmarks.images                       # all checks, at their full counts
    python -m benchmarks.images posterior --sides 32 --image-count 8 --cases photo/fourier blocks/inpainting

Times include compilation and the factorization, except those of the oracle.
"""

import argparse
import resource
import sys
import time
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import scipy.stats

import levyjax as lj
from benchmarks.common import print_header, print_row, select_clock
from levyjax.operators import image

NOISE_SCALE, TOLERANCE = 0.05, 1e-2
IMAGE_COUNTS = {32: 100, 64: 20}
OPERATORS: dict[str, Callable] = {
    "deconvolution": image.build_gaussian_blur,
    "super_resolution": lambda shape: lj.Downsample(4, shape),
    "inpainting": image.build_random_mask,
    "box_inpainting": image.build_box_mask,
    "fourier": image.build_fourier_lines,
}
CASES = [f"{prior}/{operator}" for prior in ("photo", "blocks") for operator in OPERATORS]
ORACLE_SHAPES = (32, 32), (64, 64), (128, 128), (256, 256), (3, 256, 256)


def build_problem(case: str, shape: tuple[int, ...]) -> lj.Problem:
    prior_name, operator_name = case.split("/")
    prior = lj.WaveletTree.from_preset(prior_name, shape)
    return lj.Problem(prior, OPERATORS[operator_name](shape), lj.Gauss(NOISE_SCALE))


def time_posterior(seed: int, problem: lj.Problem, y: jax.Array) -> tuple[lj.Posterior, float, float]:
    """Return the posterior, and its wall and CPU seconds for each image."""
    wall, cpu = time.perf_counter(), time.process_time()
    result = jax.device_get(lj.posterior(jax.random.key(seed), problem, y, TOLERANCE))
    return result, (time.perf_counter() - wall) / len(y), (time.process_time() - cpu) / len(y)


def compute_rank_p_value(problem: lj.Problem, x: np.ndarray, samples: np.ndarray) -> float:
    """Test that the true images rank uniformly among the draws, by three statistics with a Bonferroni correction."""
    generator, images = np.random.default_rng(0), np.concatenate([x[:, None], samples], axis=1)
    flat = images.reshape(*images.shape[:2], -1).astype(float)
    statistics = [
        np.stack([problem.prior.log_prob(row) for row in images]),
        ((flat - flat.mean(1, keepdims=True)) ** 2).sum(-1),
        np.einsum("nkd,nd->nk", flat, generator.standard_normal(flat[:, 0].shape)),
    ]
    ranks = [(values[:, 1:] < values[:, :1]).sum(1) + generator.uniform(size=len(x)) for values in statistics]
    return min(1, 3 * min(scipy.stats.kstest(rank / images.shape[1], "uniform").pvalue for rank in ranks))


def report_posteriors(arguments: argparse.Namespace) -> None:
    time_columns = "Wall s", "CPU s", "Sweeps: median, max"
    print_header("Case", "Side", "Converged", *time_columns, "Difference of seeds: mean, max", "p-value of ranks")
    for side in arguments.sides:
        for case in arguments.cases:
            problem, count = build_problem(case, (side, side)), arguments.image_count or IMAGE_COUNTS.get(side, 1)
            x, y = problem.simulate(jax.random.key(0), (count,))
            first, wall, cpu = time_posterior(1, problem, y)
            agreement = p_value = "-"
            if arguments.seed_count > 1 and first.converged.any():
                second, *_ = time_posterior(2, problem, y)
                # Two correct means differ by at most about twice the tolerance.
                differences = ((first.mean - second.mean) ** 2).mean((1, 2)) / first.variance.mean((1, 2))
                if (both := first.converged & second.converged).any():
                    agreement = f"{differences[both].mean():.1e}, {differences[both].max():.1e}"
            if (converged := first.converged).any():
                p_value = f"{compute_rank_p_value(problem, np.asarray(x)[converged], first.samples[converged]):.2f}"
            sweeps = f"{np.median(first.sweeps):,.0f}, {first.sweeps.max():,}"
            print_row(
                case, side, f"{converged.sum()} of {count}", f"{wall:.2f}", f"{cpu:.2f}", sweeps, agreement, p_value
            )


def time_compiled_call(function: Callable, *arguments: object) -> float:
    """Return the least time of one call, which is CPU time unless there is an accelerator."""
    clock, seconds = select_clock(), []
    for _ in range(6):
        start = clock()
        for _ in range(3):
            jax.block_until_ready(function(*arguments))
        seconds.append((clock() - start) / 3)
    return min(seconds)


def report_oracle(arguments: argparse.Namespace) -> None:
    print_header("Prior", "Shape", "Batch", "Oracle, ns per entry", "`jax.random.normal`", "Ratio")
    key, denoise = jax.random.key(0), jax.jit(lj.denoise)
    for name in ("photo", "blocks"):
        for shape in ORACLE_SHAPES:
            oracle, batch_size = lj.ExactOracle(lj.WaveletTree.from_preset(name, shape)), 64 if shape[-1] <= 64 else 8
            draw_noise = jax.jit(lambda key, shape=(batch_size, *shape): jax.random.normal(key, shape))
            noisy = 0.3 * draw_noise(key)
            seconds = (
                time_compiled_call(denoise, key, oracle, noisy, jnp.asarray(0.1)),
                time_compiled_call(draw_noise, key),
            )
            times = (f"{1e9 * value / noisy.size:.3g}" for value in seconds)
            print_row(name, shape, batch_size, *times, f"{seconds[0] / seconds[1]:.1f}")


def report_large_deblurring(arguments: argparse.Namespace) -> None:
    problem = build_problem("photo/deconvolution", (arguments.large_side,) * 2)
    result, wall, cpu = time_posterior(1, problem, problem.simulate(jax.random.key(0), (1,))[1])
    host_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    device_bytes = (jax.local_devices()[0].memory_stats() or {}).get("peak_bytes_in_use", 0)
    print(
        f"Deblurring at {problem.prior.event_shape}: converged={result.converged[0]}, error={result.error[0]:.1e}, "
        f"R-hat={result.rhat[0]:.3f}, {result.sweeps[0]:,} sweeps, {wall:.0f} s ({cpu:.0f} CPU s), "
        f"peak memory {host_bytes / 1e9:.2f} GB on the host and {device_bytes / 1e9:.2f} GB on the device",
        flush=True,
    )


def main() -> None:
    checks = {"large": report_large_deblurring, "oracle": report_oracle, "posterior": report_posteriors}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checks", nargs="*", choices=list(checks), help="default: all")
    parser.add_argument("--sides", nargs="+", type=int, default=list(IMAGE_COUNTS))
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES, metavar="PRIOR/OPERATOR")
    parser.add_argument("--image-count", type=int, help="default: 100 at side 32, 20 at side 64, and otherwise 1")
    parser.add_argument("--seed-count", type=int, choices=(1, 2), default=2)
    parser.add_argument("--large-side", type=int, default=256)
    arguments = parser.parse_args()
    print(f"Device: {jax.devices()[0].device_kind}")
    for name in arguments.checks or checks:
        checks[name](arguments)


if __name__ == "__main__":
    main()
