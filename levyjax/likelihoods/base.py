"""The likelihood interface."""

import abc

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from levyjax._validation import Scalar
from levyjax.laws import Gauss, Law


class Likelihood(eqx.Module):
    """The law of a measurement y given the operator's output Ax.

    A subclass defines `sample` and `log_prob`, which must be continuous in Ax, and differentiable by JAX. If the
    entries of y are independent, subclass `PointwiseLikelihood` instead: its posteriors are faster under a mask.
    `levyjax.testing.check_likelihood` tests that the methods agree.
    """

    @abc.abstractmethod
    def sample(self, key: PRNGKeyArray, ax: Float[Array, "*batch m"]) -> Float[Array, "*batch m"]:
        """Draw one independent measurement for each row of `ax`.

        Args:
            key: A random key.
            ax: The operator's output, of shape (..., m).

        Returns:
            An array with the shape of `ax`.
        """

    @abc.abstractmethod
    def log_prob(self, y: Float[Array, "... m"], ax: Float[Array, "... m"]) -> Float[Array, "..."]:
        """Return log p(y | Ax), summed over the entries of one measurement. Batch axes need not be supported.

        Args:
            y: The measurement, of shape (m,).
            ax: The operator's output, of shape (m,).
        """

    @property
    def is_gaussian(self) -> bool:
        """Whether y is known to be Ax plus Gaussian noise. The default is False."""
        return False

    @property
    def is_additive(self) -> bool:
        """Whether `get_additive_noise` returns a law."""
        try:
            self.get_additive_noise()
        except TypeError:
            return False
        return True

    @property
    def has_gaussian_approximation(self) -> bool:
        """Whether `approximate_noise` is implemented, so that samplers treat y as Ax plus Gaussian noise."""
        try:
            self.approximate_noise()
        except NotImplementedError:
            return False
        return True

    @property
    def is_pointwise(self) -> bool:
        """Whether y[i] depends on Ax[i] alone, as `PointwiseLikelihood.compute_entry_log_probs` describes."""
        return False

    @property
    def is_unimodal(self) -> bool:
        """Whether the likelihood is known to have no separate modes in Ax. The default, False, enables tempering."""
        return False

    @property
    def has_light_tails(self) -> bool:
        """Whether, for every y, the likelihood is known to decay at least exponentially as |Ax| grows."""
        return False

    def check_row_count(self, row_count: int) -> None:
        """Raise ValueError if Ax cannot have `row_count` entries. `Problem` calls it. The default accepts any."""

    def check_measurements(self, y: Float[Array, "... m"]) -> None:
        """Raise ValueError if a concrete `y` is outside the support. The default accepts any finite values."""

    def compute_residual(self, y: Float[Array, " m"], ax: Float[Array, " m"]) -> Float[Array, " m"]:
        """Return `y` − h(`ax`) for a differentiable forward model h, for samplers that minimize its norm.

        Raises:
            NotImplementedError: Unless a subclass overrides this method. Those samplers then use `log_prob`.
        """
        raise NotImplementedError(f"{type(self).__name__} does not implement compute_residual.")

    def locate_modes(self, y: Float[Array, " m"]) -> Float[Array, "m k"]:
        """Return values of each entry of Ax near the modes of its likelihood given `y`. The default is none.

        The lattice of a pointwise likelihood starts from them. Its own search can miss a narrow mode near another.
        """
        return jnp.zeros((len(y), 0), y.dtype)

    def estimate_noise_scale(self) -> Scalar | None:
        """Return the smallest typical std with which y determines an entry of Ax, or by default None.

        It sets the lowest level of `Schedule.fit` and the step sizes of samplers, unless the noise is additive.
        """
        return None

    def get_additive_noise(self) -> Law:
        """Return the law of each entry of y − Ax, if those are independent of Ax and of each other.

        Raises:
            TypeError: Unless a subclass overrides this method.
        """
        raise TypeError(
            f"This operation requires additive noise, but the likelihood is {type(self).__name__}. "
            "Build the problem with noise=law."
        )

    def approximate_noise(self) -> Gauss:
        """Return a Gaussian approximation to the law of each entry of y − Ax, for samplers that assume Gaussian noise.

        Raises:
            NotImplementedError: Unless a subclass overrides this method.
        """
        raise NotImplementedError(
            f"This operation requires a Gaussian approximation of the likelihood, but {type(self).__name__} "
            "does not implement approximate_noise."
        )


class PointwiseLikelihood(Likelihood):
    """A likelihood under which y[i] depends on Ax[i] alone. A subclass defines `sample` and one further method."""

    @abc.abstractmethod
    def compute_entry_log_probs(self, y: Float[Array, "... m"], ax: Float[Array, "... m"]) -> Float[Array, "... m"]:
        """Return log p(y[i] | Ax[i]) for each i. Batch axes need not be supported.

        Args:
            y: The measurement, of shape (m,).
            ax: The operator's output, of shape (m,).
        """

    @property
    def is_pointwise(self) -> bool:
        """True."""
        return True

    def log_prob(self, y: Float[Array, "... m"], ax: Float[Array, "... m"]) -> Float[Array, "..."]:
        """Return the sum of `compute_entry_log_probs(y, ax)` over the last axis."""
        return self.compute_entry_log_probs(y, ax).sum(-1)
