"""A prior as a user would write it, with only the required members, and its posterior in closed form."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import levyjax as lj

SHAPE, LENGTH = (2, 3), 6
MEAN, STD = np.arange(6.0).reshape(SHAPE), np.array([[0.5, 1, 2], [1.5, 1, 0.7]])


class ChainState(NamedTuple):
    position: jax.Array
    step_count: jax.Array


class CoordinateKernel:
    """Systematic-scan Gibbs sampling of a Gaussian. It is not a pytree, and reports no moments."""

    def __init__(self, precision, information):
        self.precision, self.information = precision, information

    def init(self, position, key):
        return ChainState(position, jnp.zeros((), int))

    def step(self, key, state):
        normal = jax.random.normal(key, state.position.shape, state.position.dtype)

        def update_coordinate(index, x):
            diagonal, residual = self.precision[index, index], self.information[index] - self.precision[index] @ x
            return x.at[index].add(residual / diagonal + normal[index] / jnp.sqrt(diagonal))

        return ChainState(jax.lax.fori_loop(0, LENGTH, update_coordinate, state.position), state.step_count + 1), None


class IndependentPixels(lj.Prior):
    """Independent Gaussian pixels. `log_prob` takes one image only."""

    mean: jax.Array
    std: jax.Array
    event_shape = SHAPE

    def __init__(self):
        self.mean, self.std = jnp.asarray(np.float32(MEAN)), jnp.asarray(np.float32(STD))

    def sample(self, key, shape=()):
        full_shape = (*shape, *SHAPE)
        normal = jax.random.normal(key, full_shape)
        return jnp.broadcast_to(self.mean, full_shape) + jnp.broadcast_to(self.std, full_shape) * normal

    def log_prob(self, x):
        return jax.scipy.stats.norm.logpdf(x, self.mean, self.std).sum()

    def build_kernel(self, problem, y):
        matrix, prior_precision = problem.operator.as_matrix(y.dtype) / problem.noise.scale, self.std.ravel() ** -2
        information = matrix.T @ (y - problem.noise.loc) / problem.noise.scale + prior_precision * self.mean.ravel()
        return CoordinateKernel(matrix.T @ matrix + jnp.diag(prior_precision), information)


def compute_pixel_posterior(matrix, y, sigma):
    """Return the mean for each row of `y`, and the covariance, of the flat signal."""
    covariance = np.linalg.inv(np.diag(STD.ravel() ** -2.0) + matrix.T @ matrix / sigma**2)
    return (y @ matrix / sigma**2 + (MEAN / STD**2).ravel()) @ covariance, covariance
