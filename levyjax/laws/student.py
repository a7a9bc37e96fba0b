"""Student's t law: a scale mixture of Gaussians with inverse-gamma variances."""

from typing import ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from levyjax._keys import as_threefry_key
from levyjax._validation import ArrayInput, Scalar, ScalarInput, as_scalar, check_positive, match_dtype
from levyjax.laws.base import Law


class StudentT(Law):
    """Student's t law, with density proportional to (1 + ((u − loc) / scale)² / df)^(−(df + 1) / 2).

    The latent is the Gaussian component's variance divided by scale², and is InverseGamma(df / 2, df / 2).

    Args:
        df: The degrees of freedom, which is also the tail index. 1 gives the Cauchy law.
        scale: The scale parameter.
        loc: The median.

    Raises:
        TypeError: If a parameter is not real.
        ValueError: If a parameter is not a finite scalar, or `df` or `scale` is not positive.
    """

    df: Scalar
    scale: Scalar
    loc: Scalar
    scale_mixture: ClassVar[bool] = True
    parameter_kinds: ClassVar = {"df": "shape", "scale": "scale", "loc": "location"}

    def __init__(self, df: ScalarInput = 1.0, scale: ScalarInput = 1.0, loc: ScalarInput = 0.0) -> None:
        self.df = check_positive("StudentT df", df)
        self.scale = check_positive("StudentT scale", scale)
        self.loc = as_scalar("StudentT loc", loc)

    @property
    def tail_index(self) -> Scalar:
        return self.df

    def log_prob(self, value: ArrayInput) -> Float[Array, "..."]:
        value, law = match_dtype(value, self)
        squared = ((value - law.loc) / law.scale) ** 2
        return _compute_log_normalizer(law.df) - jnp.log(law.scale) - (law.df + 1) / 2 * jnp.log1p(squared / law.df)

    def draw_latent(self, key: PRNGKeyArray, shape: tuple[int, ...]) -> Float[Array, "..."]:
        # With any other generator, JAX draws one entry at a time, which takes minutes on a GPU.
        return self.df / 2 / jax.random.gamma(as_threefry_key(key), self.df / 2, shape, self.df.dtype)

    def update_latent(
        self, key: PRNGKeyArray, latent: Float[Array, "*shape"], value: Float[Array, "*shape"]
    ) -> Float[Array, "*shape"]:
        # The reciprocal is a gamma variate. One Marsaglia–Tsang proposal, keeping the old latent when it is
        # rejected, is still an exact kernel, and needs no loop. Their bound holds for any shape above 1/2.
        normal_key, accept_key = jax.random.split(key)
        proposal, log_acceptance = self._transform_normal(
            jax.random.normal(normal_key, value.shape, value.dtype), value
        )
        return jnp.where(
            jax.random.uniform(accept_key, value.shape, value.dtype) < jnp.exp(log_acceptance), proposal, latent
        )

    def relax_latent(
        self, key: PRNGKeyArray, latent: Float[Array, "*shape"], value: Float[Array, "*shape"], correlation: Scalar
    ) -> Float[Array, "*shape"]:
        normal_key, accept_key = jax.random.split(key)
        latent_at_zero, _ = self._transform_normal(jnp.zeros_like(value), value)
        old_normal = (jnp.exp(jnp.log(latent_at_zero / latent) / 3) - 1) * jnp.sqrt(9 * self._shifted_shape)
        innovation = jax.random.normal(normal_key, value.shape, value.dtype)
        proposal, log_acceptance = self._transform_normal(
            correlation * old_normal + jnp.sqrt(1 - correlation**2) * innovation, value
        )
        log_uniform = jnp.log(jax.random.uniform(accept_key, value.shape, value.dtype))
        return jnp.where(log_uniform + self._transform_normal(old_normal, value)[1] < log_acceptance, proposal, latent)

    def moments(self, latent: Float[Array, "*shape"]) -> tuple[Scalar, Float[Array, "*shape"]]:
        return self.loc, self.scale**2 * latent

    def propose_latent(
        self, key: PRNGKeyArray, latent: Float[Array, "*shape"], max_variance: Scalar
    ) -> tuple[Float[Array, "*shape"], Float[Array, "*shape"]]:
        min_latent, max_latent = 0.25, jnp.maximum(max_variance / self.scale**2, 20)
        log_proposal = jax.random.uniform(key, latent.shape, latent.dtype, jnp.log(min_latent), jnp.log(max_latent))
        proposal = jnp.exp(log_proposal)
        log_ratio = self.df / 2 * (jnp.log(latent) - log_proposal + 1 / latent - 1 / proposal)
        return proposal, jnp.where((latent >= min_latent) & (latent <= max_latent), log_ratio, -jnp.inf)

    @property
    def _shifted_shape(self) -> Scalar:
        """Marsaglia and Tsang's constant d: the shape of the conditional gamma distribution minus 1/3."""
        return (self.df + 1) / 2 - 1 / 3

    def _transform_normal(
        self, normal: Float[Array, "*shape"], value: Float[Array, "*shape"]
    ) -> tuple[Float[Array, "*shape"], Float[Array, "*shape"]]:
        """Map a standard normal to a proposed latent, and return it with its log acceptance probability."""
        root = 1 + normal * jax.lax.rsqrt(9 * self._shifted_shape)
        in_support = root > 0
        root = jnp.where(in_support, root, 1)
        rate = (self.df + ((value - self.loc) / self.scale) ** 2) / 2
        log_acceptance = normal**2 / 2 + self._shifted_shape * (1 - root**3 + 3 * jnp.log(root))
        return rate / (self._shifted_shape * root**3), jnp.where(in_support, log_acceptance, -jnp.inf)


def _compute_log_normalizer(df: Scalar) -> Scalar:
    """Return the standard log density at 0, from an asymptotic series at `df` + 40 and the recurrence of Γ.

    A difference of two `lgamma` values would cancel in float32, and on a CPU would be a library call.
    """
    shifted = df + 40
    series = -1 / (4 * shifted) + 1 / (24 * shifted**3) - 1 / (20 * shifted**5) + 17 / (112 * shifted**7)
    recurrence = jnp.log1p(40 / df) / 2 - jnp.log1p(1 / (df + jnp.arange(0, 40, 2, dtype=df.dtype))).sum()
    return series + recurrence - jnp.log(2 * jnp.pi) / 2
