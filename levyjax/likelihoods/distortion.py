"""The base class of likelihoods that add noise to a function of the operator's output."""

import abc

import equinox as eqx
from jaxtyping import Array, Float, PRNGKeyArray

from levyjax._validation import Scalar
from levyjax.laws import Law
from levyjax.likelihoods.additive import gaussian_stand_in
from levyjax.likelihoods.base import PointwiseLikelihood


class Distortion(PointwiseLikelihood):
    """y = distort_output(Ax) + n, where the entries of n are independent draws of `noise`."""

    noise: eqx.AbstractVar[Law]

    @abc.abstractmethod
    def distort_output(self, ax: Float[Array, "*batch m"]) -> Float[Array, "*batch m"]:
        """Return the measurement of `ax` without noise."""

    def sample(self, key: PRNGKeyArray, ax: Float[Array, "*batch m"]) -> Float[Array, "*batch m"]:
        """Return `distort_output(ax)` plus independent draws of `noise`."""
        return self.distort_output(ax) + self.noise.sample(key, ax.shape).astype(ax.dtype)

    def compute_entry_log_probs(self, y: Float[Array, "... m"], ax: Float[Array, "... m"]) -> Float[Array, "... m"]:
        """Return the log density of each entry of the residual `y - distort_output(ax)`."""
        return self.noise.log_prob(y - self.distort_output(ax))

    def compute_residual(self, y: Float[Array, " m"], ax: Float[Array, " m"]) -> Float[Array, " m"]:
        """Return `y` minus `distort_output(ax)` and the median of `noise`."""
        return y - gaussian_stand_in(self.noise).loc - self.distort_output(ax)

    def estimate_noise_scale(self) -> Scalar:
        """Return the std of `gaussian_stand_in(noise)`."""
        return gaussian_stand_in(self.noise).scale
