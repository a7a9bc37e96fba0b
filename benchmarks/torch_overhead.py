"""The cost of a denoiser call through `levyjax.torch.Denoiser`, over that of `lj.denoise`, for 1,000 signals.

Run `python -m benchmarks.torch_overhead`. It prints the median CPU time of alternating calls, after compilation.
"""

import statistics
import time
from collections.abc import Callable

import jax
import numpy as np
import torch

import levyjax as lj
import levyjax.torch as ljt
from levyjax.pipeline import pretrained

SIGNAL_COUNT, REPEAT_COUNT, SIGMA = 1000, 11, 0.5


def measure_seconds(function: Callable[[], object]) -> float:
    start_time = time.process_time()
    function()
    return time.process_time() - start_time


def compare_calls(name: str, prior: lj.Prior, denoiser: lj.Denoiser) -> None:
    key, value_map = jax.random.key(0), ljt.ValueMap(scale=0.1, offset=0.5)
    _, noisy = lj.Problem(prior, lj.Identity(prior.length), lj.Gauss(SIGMA)).simulate(key, (SIGNAL_COUNT,))
    signals, tensor = prior.unflatten_signals(noisy), value_map.apply(torch.tensor(np.asarray(noisy)))
    model = ljt.Denoiser(denoiser, value_map)
    calls = (
        lambda: lj.denoise(key, denoiser, signals, SIGMA).block_until_ready(),
        lambda: model(tensor, value_map.scale * SIGMA),
    )
    _, *rounds = ([measure_seconds(call) for call in calls] for _ in range(REPEAT_COUNT + 1))
    direct, adapted = map(statistics.median, zip(*rounds, strict=True))
    print(f"{name}: direct {1e3 * direct:.1f} ms, adapter {1e3 * adapted:.1f} ms, ratio {adapted / direct:.2f}")


if __name__ == "__main__":
    levy, photo = lj.LevyProcess(lj.Laplace(1.0), 64), lj.WaveletTree.from_preset("photo", (32, 32))
    compare_calls("exact oracle, Laplace, length 64", levy, lj.ExactOracle(levy))
    compare_calls("bundled network, Laplace, length 64", levy, pretrained(levy))
    compare_calls("exact oracle, photo, 32 × 32", photo, lj.ExactOracle(photo))
