"""Laplace laws: scale mixtures of Gaussians with exponentially distributed variances."""

from typing import ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from levyjax._validation import ArrayInput, Scalar, ScalarInput, as_scalar, check_positive, check_values, match_dtype
from levyjax.laws.base import Law


class Laplace(Law):
    """The Laplace law, with density exp(−|u − loc| / scale) / (2 scale).

    The latent is the Gaussian component's variance divided by scale², and is exponential with mean 2.

    Args:
        scale: The mean absolute deviation from `loc`.
        loc: The mean.

    Raises:
        TypeError: If a parameter is not real.
        ValueError: If a parameter is not a finite scalar, or `scale` is not positive.
    """

    scale: Scalar
    loc: Scalar
    log_concave: ClassVar[bool] = True
    scale_mixture: ClassVar[bool] = True
    parameter_kinds: ClassVar = {"scale": "scale", "loc": "location"}

    def __init__(self, scale: ScalarInput = 1.0, loc: ScalarInput = 0.0) -> None:
        self.scale = check_positive(f"{type(self).__name__} scale", scale)
        self.loc = as_scalar("Laplace loc", loc)

    def log_prob(self, value: ArrayInput) -> Float[Array, "..."]:
        value, law = match_dtype(value, self)
        return jax.scipy.stats.laplace.logpdf(value, law.loc, law.scale)

    def draw_latent(self, key: PRNGKeyArray, shape: tuple[int, ...]) -> Float[Array, "..."]:
        dtype = self.scale.dtype
        return -2 * jnp.log(jax.random.uniform(key, shape, dtype, minval=jnp.finfo(dtype).epsneg))

    def update_latent(
        self, key: PRNGKeyArray, latent: Float[Array, "*shape"], value: Float[Array, "*shape"]
    ) -> Float[Array, "*shape"]:
        # The reciprocal is inverse Gaussian (Michael, Schucany and Haas, 1976). Taking the larger root
        # first avoids a subtraction, and hence cancellation at small values.
        normal_key, uniform_key = jax.random.split(key)
        distance = jnp.abs(value - self.loc) / self.scale
        normal = jnp.abs(jax.random.normal(normal_key, value.shape, value.dtype))
        root = (normal + jnp.sqrt(normal**2 + 4 * distance)) ** 2 / 4
        uniform = jax.random.uniform(uniform_key, value.shape, value.dtype)
        return jnp.where(uniform * (root + distance) <= root, root, distance**2 / root)

    def relax_latent(
        self, key: PRNGKeyArray, latent: Float[Array, "*shape"], value: Float[Array, "*shape"], correlation: Scalar
    ) -> Float[Array, "*shape"]:
        # Given the distance r, t = √z − r / √z has the density φ(t) · 2z / (z + r). The proposal is reversible under
        # a Gaussian with approximately its mean and variance.
        normal_key, accept_key = jax.random.split(key)
        distance = jnp.abs(value - self.loc) / self.scale
        mean = jax.lax.rsqrt(4 * distance + jnp.pi / 2)
        std = jnp.sqrt(1 - mean**2 / 2)
        old = jnp.sqrt(latent) - distance * jax.lax.rsqrt(latent)
        innovation = std * jax.random.normal(normal_key, value.shape, value.dtype)
        new = mean + correlation * (old - mean) + jnp.sqrt(1 - correlation**2) * innovation
        root = (jnp.abs(new) + jnp.sqrt(new**2 + 4 * distance)) ** 2 / 4
        proposal = jnp.where(new > 0, root, distance**2 / root)
        log_ratio = (old**2 - new**2 + ((new - mean) ** 2 - (old - mean) ** 2) / std**2) / 2
        weight = jnp.exp(jnp.minimum(log_ratio, 50)) * proposal * (latent + distance)
        uniform = jax.random.uniform(accept_key, value.shape, value.dtype)
        relaxed = jnp.where(uniform * latent * (proposal + distance) < weight, proposal, latent)
        # The proposal's tails are too light to leave a latent that is far from `value`.
        return jnp.where(correlation == 0, self.update_latent(key, latent, value), relaxed)

    def moments(self, latent: Float[Array, "*shape"]) -> tuple[Scalar, Float[Array, "*shape"]]:
        return self.loc, self.scale**2 * latent


class BernoulliLaplace(Laplace):
    """A spike-and-slab law: zero-mean Laplace with probability `p`, and otherwise exactly zero.

    `log_prob(0)` is log(1 − p). The atom makes it unsuitable for noise and for a process's first sample.

    Args:
        p: The probability of a non-zero value.
        scale: The scale of the Laplace component.

    Raises:
        TypeError: If a parameter is not real.
        ValueError: If a parameter is not a finite scalar, or `p` is outside (0, 1], or `scale` is not positive.
    """

    p: Scalar
    log_concave: ClassVar[bool] = False
    parameter_kinds: ClassVar = {"p": "probability", "scale": "scale"}

    def __init__(self, p: ScalarInput = 0.1, scale: ScalarInput = 1.0) -> None:
        super().__init__(scale)
        self.p = as_scalar("BernoulliLaplace p", p)
        check_values("BernoulliLaplace p", self.p, lambda p: (p > 0) & (p <= 1), "above 0 and at most 1")

    @property
    def atom(self) -> Scalar:
        return 1 - self.p

    def log_prob(self, value: ArrayInput) -> Float[Array, "..."]:
        value, p = match_dtype(value, self.p)
        is_atom = value == 0
        # Select before the log: at p = 1, the unused branch would put a NaN in the gradient.
        return jnp.log1p(-jnp.where(is_atom, p, 0)) + jnp.where(is_atom, 0, jnp.log(p) + super().log_prob(value))
