"""Jumps that no measurement depends on follow their prior law, so samples can draw them independently of the chain."""

import jax
import numpy as np
from jaxtyping import Array, Float, Key, PRNGKeyArray

from levyjax import parallel
from levyjax.priors.levy.model import LevyModel
from levyjax.priors.levy.sensitivity import Sensitivity, get_typical_std
from levyjax.problem import Problem

_MAX_RESPONSE = 1e-3  # To a typical jump, in standard deviations of the noise.
_STREAM = 2**31 - 1  # No chain folds this into its signal's key.


def redraw_unmeasured_jumps(
    problem: Problem, sensitivity: Sensitivity, keys: Key[Array, " n"], samples: Float[np.ndarray, "n draws d"]
) -> Float[np.ndarray, "n draws d"]:
    """Return `samples` with independent draws of the prior for unmeasured jumps, as after a mask's last index."""
    response = sensitivity.jumps * max(map(get_typical_std, problem.prior.laws)) / get_typical_std(problem.noise)
    unmeasured = sensitivity.unmeasured_jumps & (response < _MAX_RESPONSE)
    if not unmeasured.any():
        return samples
    prior_jumps = parallel.map_items(
        _draw_jumps, (problem.prior, samples.shape[1]), keys, working_set_size=samples[0].size
    )
    return np.where(unmeasured, prior_jumps, np.diff(samples.astype(float), prepend=0)).cumsum(-1).astype(samples.dtype)


def _draw_jumps(shared: tuple[LevyModel, int], key: PRNGKeyArray) -> Float[Array, "draws d"]:
    prior, draw_count = shared
    return prior.sample_jumps(jax.random.fold_in(key, _STREAM), (draw_count,))
