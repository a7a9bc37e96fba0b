"""Run the PyTorch baseline on levyjax's problems, on the same kind of device as JAX."""

import jax
import numpy as np
import torch
from jax.typing import ArrayLike

import levyjax as lj
from benchmarks import baseline

DEVICE = "cuda" if jax.default_backend() == "gpu" else "cpu"
LAWS = {"Laplace": lj.Laplace(), "Student-t 1": lj.StudentT(1.0), "Bernoulli–Laplace": lj.BernoulliLaplace()}


def as_tensor(array: ArrayLike) -> torch.Tensor:
    return torch.tensor(np.asarray(array, float), device=DEVICE)


def describe_law(law: lj.Law) -> dict:
    return {"law": type(law).__name__} | {name: float(value) for name, value in vars(law).items()}


def time_baseline_sweep(law: lj.Law, operator: lj.Operator) -> float:
    """Return the seconds per sweep and chain at the fastest batch size, as the minimum of three runs."""
    batch_sizes = (4096, 16384, 65536) if DEVICE == "cuda" else (32, 128, 512)
    seconds = min(
        baseline.time_sweep(describe_law(law), as_tensor(operator.as_matrix()), batch_sizes) for _ in range(3)
    )
    torch.cuda.empty_cache()  # Release the memory for JAX.
    return seconds


def estimate_baseline_mean(problem: lj.Problem, y: ArrayLike, burn_in: int = 100, draw_count: int = 300) -> np.ndarray:
    law, matrix = describe_law(problem.prior.increment), as_tensor(problem.operator.as_matrix())
    chunks = as_tensor(y).split(4096 if DEVICE == "cuda" else 64)
    means = [
        baseline.estimate_posterior_mean(law, matrix, chunk, float(problem.noise.scale), burn_in, draw_count)
        for chunk in chunks
    ]
    return torch.cat(means).cpu().numpy()
