"""The base class of scalar laws."""

import abc
import math
from typing import ClassVar, Literal

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray, Shaped

from levyjax._validation import ArrayInput, Scalar, check_instance

type ParameterKind = Literal["location", "scale", "shape", "probability", "weights"]


class Law(eqx.Module):
    """A probability distribution on the real line: a mixture of Gaussians, with an optional atom at zero.

    A scalar latent z selects a Gaussian component, so that p(u) = a δ(u) + (1 − a) ∫ N(u; m(z), v(z)) p(z) dz, where
    a is `atom`. The latent methods describe the law without its atom, and apply elementwise to arrays of any shape.

    A subclass is an Equinox module with its real parameters as array fields. Its methods must run under `jit` and
    `vmap` with traced parameters.

    - It must define `log_prob`, `draw_latent`, `update_latent` and `moments`.
    - It must override `atom` if it has one, `tail_index` if it has power tails, and `latent_weights` if it is a
      finite mixture with rare components. The last two prevent premature convergence of `posterior`.
    - It may set `parameter_kinds` to support `fit`.
    - It may set `gaussian`, `log_concave` and `scale_mixture`, and override `relax_latent`, `propose_latent` and
      `sample`. These affect only speed, provided that they are correct.

    An inconsistent subclass gives a wrong posterior that still converges. Validate it with `testing.check_law`.

    Attributes:
        gaussian: Whether the law is a single Gaussian, so that kernels need not sample its latent.
        log_concave: Whether `log_prob` is concave, so that the posterior is unimodal.
        scale_mixture: Whether the latent is continuous and sets only the variance.
        parameter_kinds: Maps each field that `fit` estimates to its kind: a `"location"` or a positive `"scale"` in
            the signal's units, a positive dimensionless `"shape"` (at most 10,000), a `"probability"`, or `"weights"`
            that sum to 1. `fit` replaces these fields without calling `__init__`, so derive no other field from them.
    """

    gaussian: ClassVar[bool] = False
    log_concave: ClassVar[bool] = False
    scale_mixture: ClassVar[bool] = False
    parameter_kinds: ClassVar[dict[str, ParameterKind]] = {}

    @property
    def atom(self) -> Scalar | float:
        """The probability of exactly zero; 0 by default."""
        return 0.0

    @property
    def has_atom(self) -> bool:
        """Whether `atom` is an array or a non-zero number. It is static, so it can select a kernel under `jit`."""
        return not isinstance(self.atom, int | float) or self.atom != 0

    @property
    def has_separate_modes(self) -> bool:
        """Whether updates of the latent may fail to mix unless the signal is marginalized."""
        return self.has_atom or not (self.gaussian or self.log_concave or self.scale_mixture)

    @property
    def latent_weights(self) -> Float[Array, " components"] | None:
        """The probabilities of the latents 0, 1, 2, ... of a finite mixture; None by default.

        `posterior` runs long enough to visit the rarest component.
        """
        return None

    @property
    def tail_index(self) -> Scalar | float:
        """The order from which moments are infinite; infinity by default."""
        return math.inf

    @abc.abstractmethod
    def log_prob(self, value: ArrayInput) -> Float[Array, "..."]:
        """Compute the log density elementwise. At an atom, compute the log of its mass.

        Args:
            value: Points of any shape.

        Returns:
            An array with the shape and floating-point dtype of `value`.
        """

    @abc.abstractmethod
    def draw_latent(self, key: PRNGKeyArray, shape: tuple[int, ...]) -> Shaped[Array, "..."]:
        """Draw independent latents from the mixing distribution p(z).

        Args:
            key: A random key.
            shape: The shape of the result.

        Returns:
            Latents of shape `shape`, with a float, integer or boolean dtype.
        """

    @abc.abstractmethod
    def update_latent(
        self, key: PRNGKeyArray, latent: Shaped[Array, "*shape"], value: Float[Array, "*shape"]
    ) -> Shaped[Array, "*shape"]:
        """Draw latents from the conditional distribution p(z | `value`).

        A rejection sampler may return the current latent on rejection, with a probability of at most 0.2.

        Args:
            key: A random key.
            latent: The current latents. A chain initializes them to 1.
            value: The values to condition on, which may be exactly 0.

        Returns:
            New latents with the shape and dtype of `latent`.
        """

    @abc.abstractmethod
    def moments(self, latent: Shaped[Array, "..."]) -> tuple[Float[ArrayLike, "..."], Float[ArrayLike, "..."]]:
        """Return the mean m(z) and variance v(z) of the Gaussian components.

        Args:
            latent: Latents of any shape.

        Returns:
            The mean and the variance. Each is a scalar or has the shape of `latent`.
        """

    def relax_latent(
        self, key: PRNGKeyArray, latent: Shaped[Array, "*shape"], value: Float[Array, "*shape"], correlation: Scalar
    ) -> Shaped[Array, "*shape"]:
        """Apply an over-relaxed update that leaves p(z | `value`) invariant. The default is `update_latent`.

        Args:
            key: A random key.
            latent: The current latents.
            value: The values to condition on.
            correlation: The target correlation of old and new latents, in (−1, 1). A negative value reduces the
                Monte Carlo error of averages. Chains regularly pass 0, which must leave any latent, however unlikely.

        Returns:
            New latents with the shape and dtype of `latent`.
        """
        return self.update_latent(key, latent, value)

    def propose_latent(
        self, key: PRNGKeyArray, latent: Shaped[Array, "*shape"], max_variance: Scalar
    ) -> tuple[Shaped[Array, "*shape"], Float[ArrayLike, "..."]]:
        """Draw a Metropolis–Hastings proposal z′ ~ q(z′ | z). The default is an independent draw from p(z).

        Args:
            key: A random key.
            latent: The current latents z.
            max_variance: The largest jump variance that is indistinguishable from the noise. Heavy-tailed laws mix
                faster if their proposals cover variances up to it.

        Returns:
            The proposal, and its log acceptance ratio without data, log[p(z′) q(z | z′) / (p(z) q(z′ | z))]. The
            ratio is a scalar or has the shape of `latent`.
        """
        return self.draw_latent(key, latent.shape), 0.0

    def sample(self, key: PRNGKeyArray, shape: tuple[int, ...] = ()) -> Float[Array, "..."]:
        """Draw independent values, including exact zeros from the atom.

        Args:
            key: A random key.
            shape: The shape of the result.

        Returns:
            An array of shape `shape`, in the dtype of the parameters.
        """
        latent_key, normal_key, atom_key = jax.random.split(key, 3)
        mean, variance = self.moments(self.draw_latent(latent_key, shape))
        std = jnp.sqrt(variance)
        value = std * jax.random.normal(normal_key, shape, std.dtype) + mean
        return jnp.where(jax.random.uniform(atom_key, shape) < self.atom, 0, value) if self.has_atom else value


def check_continuous_law(name: str, law: object) -> Law:
    """Validate that an argument is a law with a density.

    Args:
        name: The parameter name for error messages.
        law: The argument.

    Returns:
        `law`.

    Raises:
        TypeError: If `law` is not a `Law`.
        ValueError: If `law` has an atom.
    """
    checked_law = check_instance(name, law, Law)
    if checked_law.has_atom:
        raise ValueError(f"{name} must have a density, but {type(law).__name__} has an atom. Try a GaussianMixture.")
    return checked_law
