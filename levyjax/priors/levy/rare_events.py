"""Minimum sweep counts for rare events that affect the posterior variance. No diagnostic detects an unsampled one."""

__lazy_modules__ = ["scipy.special"]

import math

import numpy as np
import scipy.special
from jaxtyping import Bool

from levyjax.mcmc.rounds import CHAIN_COUNT
from levyjax.priors.levy.sensitivity import Sensitivity, get_typical_std
from levyjax.problem import Problem

_SAMPLED_VARIANCE_FRACTION, _LARGE_JUMP_COUNT, _SPARSE_JUMP_COUNT = 0.95, 10, 50


def estimate_sparse_barrier(problem: Problem, sensitivity: Sensitivity) -> float:
    """Return the odds against a nonzero jump that the data do not require. Paths between modes include such jumps."""
    law, step_norms = problem.prior.increment, np.sqrt(np.arange(problem.prior.length, 0, -1))
    gain = float(np.sqrt(np.mean((sensitivity.jumps / step_norms) ** 2)))
    return max(gain * get_typical_std(law) / get_typical_std(problem.noise), 1) / max(1 - float(law.atom), 1e-30)


def count_sweeps_for_sparse_jumps(problem: Problem, sensitivity: Sensitivity) -> float:
    """Return the sweeps that untempered chains need to cross that barrier, and to sample undetectable jumps."""
    undetectable = _find_undetectable_jumps(problem, sensitivity)
    barrier_sweeps = 4 * estimate_sparse_barrier(problem, sensitivity) * max(64 / problem.prior.length, 1)
    return (
        max(barrier_sweeps, _count_sweeps_for_births(problem, undetectable)) if undetectable.any() else barrier_sweeps
    )


def count_augmented_sweeps_for_sparse_jumps(problem: Problem, sensitivity: Sensitivity, has_windows: bool) -> float:
    """Return the sweeps that long signals need to sample what the data do not detect.

    An augmented step acts as if every sample were measured with the operator's largest gain. It therefore creates
    only small jumps, which reach their typical size by a random walk.
    """
    law, step_norms = problem.prior.increment, np.sqrt(np.arange(problem.prior.length, 0, -1))
    gain = max(sensitivity.samples.max(), (sensitivity.jumps / step_norms).max())
    steps_per_spike = (gain * get_typical_std(law) / get_typical_std(problem.noise)) ** 2
    spike_sweeps = 0.0 if has_windows else 4 * CHAIN_COUNT * steps_per_spike
    undetectable = _find_undetectable_jumps(problem, sensitivity)
    if not undetectable.any():
        return float(spike_sweeps)
    steps_per_jump = steps_per_spike * step_norms[undetectable].max() ** 2
    return float(max(spike_sweeps, steps_per_jump * _count_sweeps_for_births(problem, undetectable)))


def _find_undetectable_jumps(problem: Problem, sensitivity: Sensitivity) -> Bool[np.ndarray, " d"]:
    return sensitivity.jumps * get_typical_std(problem.prior.increment) < 3 * get_typical_std(problem.noise)


def _count_sweeps_for_births(problem: Problem, undetectable: Bool[np.ndarray, " d"]) -> float:
    return float(_SPARSE_JUMP_COUNT / max(1 - float(problem.prior.increment.atom), 1e-30) / undetectable.sum())


def count_sweeps_for_tails(problem: Problem, sensitivity: Sensitivity) -> float:
    """Return the sweeps needed to estimate the variance under heavy tails, or infinity if it does not exist."""
    prior = problem.prior
    tail_index, first_tail_index = float(prior.increment.tail_index), float(prior.laws[-1].tail_index)
    # Along a ray, the posterior decays as the product of the densities whose arguments change. Each adds its tail
    # index plus one to the exponent, which must exceed 3, so only rays that change one or two arguments matter.
    decay = np.array([first_tail_index] + [tail_index] * (prior.length - 1)) + 1
    exponents = [
        decay[sensitivity.unmeasured_jumps],
        (decay[:-1] + decay[1:])[sensitivity.unmeasured_samples[:-1]],
        decay[-1:] + float(problem.noise.tail_index) + 1,  # The last jump, compensated by the noise.
    ]
    if np.concatenate(exponents).min() <= 3:
        return math.inf
    if tail_index == math.inf:
        return 0.0

    # Jumps up to `max_size` are below the noise level. Their variance is about the Box–Cox transform of that size.
    noise_ratio = get_typical_std(problem.noise) / get_typical_std(prior.increment)
    max_size = 1 + noise_ratio / max(float(np.median(sensitivity.jumps)), 1e-30)
    required_size = scipy.special.inv_boxcox(
        _SAMPLED_VARIANCE_FRACTION * scipy.special.boxcox(max_size, 2 - tail_index), 2 - tail_index
    )
    return float(_LARGE_JUMP_COUNT * required_size**tail_index / prior.length)
