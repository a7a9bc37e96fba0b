"""Independent additive noise, and its Gaussian approximation."""

__lazy_modules__ = ["scipy.special"]

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
from jaxtyping import Array, Float, PRNGKeyArray

from levyjax.laws import Gauss, Law, check_continuous_law
from levyjax.likelihoods.base import Likelihood

_QUANTILE_DRAW_COUNT = 2**15


class Additive(Likelihood):
    """y = Ax + n, where the entries of n are independent draws of `noise`.

    Args:
        noise: A law with a density.

    Raises:
        TypeError: If `noise` is not a `Law`.
        ValueError: If `noise` has an atom.
    """

    noise: Law

    def __init__(self, noise: Law) -> None:
        self.noise = check_continuous_law("noise", noise)

    @property
    def is_gaussian(self) -> bool:
        """Whether `noise` is Gaussian."""
        return self.noise.gaussian

    def sample(self, key: PRNGKeyArray, ax: Float[Array, "*batch m"]) -> Float[Array, "*batch m"]:
        """Return `ax` plus independent draws of `noise`."""
        return ax + self.noise.sample(key, ax.shape)

    def log_prob(self, y: Float[Array, "... m"], ax: Float[Array, "... m"]) -> Float[Array, "..."]:
        """Return the log density of the residual `y - ax`, summed over the last axis."""
        return self.noise.log_prob(y - ax).sum(-1)

    def get_additive_noise(self) -> Law:
        """Return `noise`."""
        return self.noise

    def approximate_noise(self) -> Gauss:
        """Return `gaussian_stand_in(noise)`."""
        return gaussian_stand_in(self.noise)


@eqx.filter_jit
def gaussian_stand_in(law: Law) -> Gauss:
    """Return the Gaussian with the median and the central 68% width of `law`, which exist even if its moments do not.

    Args:
        law: A Gaussian law, which is matched exactly, or any other, whose quantiles are estimated to about 1%
            from a fixed sample.
    """
    key = jax.random.key(0)
    if law.gaussian:
        mean, variance = law.moments(law.draw_latent(key, ()))
        return Gauss(scale=jnp.sqrt(variance), loc=mean)
    ranks = (scipy.special.ndtr([-1, 0, 1]) * _QUANTILE_DRAW_COUNT).astype(np.int32)
    lower, median, upper = jnp.sort(law.sample(key, (_QUANTILE_DRAW_COUNT,)))[ranks]
    return Gauss(scale=(upper - lower) / 2, loc=median)
