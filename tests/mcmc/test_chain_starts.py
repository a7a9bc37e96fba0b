"""The initial positions of the chains of a prior that selects no chain method."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import levyjax as lj

SEPARATION = 20.0


class ChainState(NamedTuple):
    position: jax.Array


class WithinModeKernel(lj.gibbs.Kernel):
    """Exact draws within the mode of the current position. It never changes the mode, like any local kernel."""

    y: jax.Array

    def init(self, position, key):
        return ChainState(position)

    def step(self, key, state):
        means = jnp.stack([self.y[0] / 2, SEPARATION * (state.position[1] > SEPARATION / 2)])
        return ChainState(means + jnp.sqrt(jnp.array([0.5, 1.0])) * jax.random.normal(key, (2,))), None


class TwoModePrior(lj.Prior):
    """A standard normal whose second entry is shifted by `SEPARATION` with probability `weight`."""

    weight: jax.Array
    event_shape = (2,)

    def sample(self, key, shape=()):
        mode_key, normal_key = jax.random.split(key)
        shifts = SEPARATION * jax.random.bernoulli(mode_key, self.weight, shape)
        return jax.random.normal(normal_key, (*shape, 2)).at[..., 1].add(shifts)

    def log_prob(self, x):
        shifted = jnp.log(self.weight) - (x[1] - SEPARATION) ** 2 / 2
        return jnp.logaddexp(jnp.log1p(-self.weight) - x[1] ** 2 / 2, shifted) - x[0] ** 2 / 2

    def build_kernel(self, problem, y):
        return WithinModeKernel(y)


def count_converged_signals(weight):
    problem = lj.Problem(TwoModePrior(jnp.float32(weight)), lj.Mask([0], 2), lj.Gauss(1.0))
    return int(lj.posterior(jax.random.key(0), problem, np.zeros((50, 1), np.float32), max_sweeps=4096).converged.sum())


def test_posterior_does_not_converge_if_kernel_cannot_reach_low_weight_mode():
    """Eight independent draws of the prior would all miss a mode of weight 0.1 for 43% of the signals."""
    assert count_converged_signals(0.1) == count_converged_signals(0.5) == 0


def test_posterior_converges_for_single_mode():
    assert count_converged_signals(0.0) == 50
