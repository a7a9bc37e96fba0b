"""The rank of the true signal among the samples, which is uniform for exact draws."""

import math

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from levyjax.problem import Problem

# Under a law with an atom, a jump smaller than this counts as zero, as in the published benchmark.
ATOM_TOLERANCE = 5e-5


@eqx.filter_jit
def compute_log_posterior(problem: Problem, x: Float[Array, "n k d"], y: Float[Array, "n m"]) -> Float[Array, "n k"]:
    """Return log p(x | y) for flat signals `x`, up to a constant per signal. An overflow gives −∞."""
    x = problem.prior.round_to_atoms(x, ATOM_TOLERANCE)
    log_density = problem.log_prob(x.reshape(*x.shape[:2], *problem.prior.event_shape), y[:, None])
    return jnp.where(jnp.isnan(log_density), -jnp.inf, log_density)


def compute_fraction_above(
    statistics: Float[np.ndarray, "n k"], is_finite: Bool[np.ndarray, "n draws"]
) -> Float[np.ndarray, " n"]:
    """Return the fraction of finite samples whose statistic exceeds the true signal's, which is in column 0."""
    return (is_finite & (statistics[:, 1:] > statistics[:, :1])).sum(-1) / is_finite.sum(-1)


def is_covered(rank: Float[np.ndarray, " n"], level: float) -> Float[np.ndarray, " n"]:
    """Return 1 where the normalized `rank` is below `level`, 0 where it is not, and NaN where it is NaN."""
    return np.where(np.isnan(rank), np.nan, rank < level)


def compute_ideal_coverage(level: float, num_samples: int) -> float:
    """Return ⌈level · N⌉ / (N + 1), the coverage of N = `num_samples` exact draws."""
    return math.ceil(round(level * num_samples, 9)) / (num_samples + 1)
