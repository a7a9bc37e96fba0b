"""A law as a user would write it, and its density in terms of SciPy's."""

from typing import ClassVar

import jax
import jax.numpy as jnp
import scipy.stats

import levyjax as lj


class Contaminated(lj.Law):
    """A Gaussian whose scale is multiplied by 10 with `probability`. The latent indicates the wide component."""

    probability: jax.Array
    scale: jax.Array
    parameter_kinds: ClassVar = {"probability": "probability", "scale": "scale"}

    def __init__(self, probability=0.1, scale=1.0):
        self.probability, self.scale = jnp.asarray(probability), jnp.asarray(scale)

    def _compute_log_joints(self, value):
        narrow = jnp.log1p(-self.probability) + jax.scipy.stats.norm.logpdf(value, 0, self.scale)
        wide = jnp.log(self.probability) + jax.scipy.stats.norm.logpdf(value, 0, 10 * self.scale)
        return narrow, wide

    def log_prob(self, value):
        return jnp.logaddexp(*self._compute_log_joints(value))

    def draw_latent(self, key, shape):
        return jax.random.bernoulli(key, self.probability, shape)

    def update_latent(self, key, latent, value):
        narrow, wide = self._compute_log_joints(value)
        return jax.random.bernoulli(key, jax.nn.sigmoid(wide - narrow))

    def moments(self, latent):
        return 0.0, jnp.where(latent, 10 * self.scale, self.scale) ** 2


def compute_contaminated_density(value, probability, scale):
    return (1 - probability) * scipy.stats.norm.pdf(value, 0, scale) + probability * scipy.stats.norm.pdf(
        value, 0, 10 * scale
    )
