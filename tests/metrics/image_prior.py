"""A custom prior with a two-dimensional event shape, and its closed-form denoising posterior."""

import jax
import jax.numpy as jnp
import numpy as np

import levyjax as lj
from levyjax.metrics import Truth


class IndependentImagePrior(lj.Prior):
    """Independent standard normal pixels. It implements only what the metrics call."""

    @property
    def event_shape(self):
        return (2, 3)

    def sample(self, key, shape=()):
        return jax.random.normal(key, (*shape, *self.event_shape))

    def log_prob(self, x):
        return -0.5 * jnp.sum(x**2, axis=(-2, -1))

    def build_kernel(self, problem, y):
        raise NotImplementedError


def build_denoising_truth(event_shape):
    """Return the `Truth` for 8 standard normal signals under unit noise, and 10 further exact draws for each."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((8, *event_shape))
    y = x + rng.standard_normal(x.shape)
    draws = y[:, None] / 2 + rng.normal(0, 0.5**0.5, (8, 50, *event_shape))
    return Truth(x, y.reshape(8, -1), y / 2, np.full(x.shape, 0.5), draws[:, :40], np.ones(8, bool)), draws[:, 40:]
