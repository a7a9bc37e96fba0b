"""The normal law."""

from typing import ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from levyjax._validation import ArrayInput, Scalar, ScalarInput, as_scalar, check_positive, match_dtype
from levyjax.laws.base import Law


class Gauss(Law):
    """The normal law N(loc, scale²).

    Args:
        scale: The standard deviation.
        loc: The mean.

    Raises:
        TypeError: If a parameter is not real.
        ValueError: If a parameter is not a finite scalar, or `scale` is not positive.
    """

    scale: Scalar
    loc: Scalar
    log_concave: ClassVar[bool] = True
    gaussian: ClassVar[bool] = True
    parameter_kinds: ClassVar = {"scale": "scale", "loc": "location"}

    def __init__(self, scale: ScalarInput = 1.0, loc: ScalarInput = 0.0) -> None:
        self.scale = check_positive("Gauss scale", scale)
        self.loc = as_scalar("Gauss loc", loc)

    def log_prob(self, value: ArrayInput) -> Float[Array, "..."]:
        value, law = match_dtype(value, self)
        return jax.scipy.stats.norm.logpdf(value, law.loc, law.scale)

    def draw_latent(self, key: PRNGKeyArray, shape: tuple[int, ...]) -> Float[Array, "..."]:
        return jnp.zeros(shape, self.scale.dtype)

    def update_latent(
        self, key: PRNGKeyArray, latent: Float[Array, "*shape"], value: Float[Array, "*shape"]
    ) -> Float[Array, "*shape"]:
        return latent

    def moments(self, latent: Float[Array, "..."]) -> tuple[Scalar, Scalar]:
        return self.loc, self.scale**2
