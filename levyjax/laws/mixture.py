"""Finite mixtures of scalar Gaussians."""

from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from levyjax._validation import ArrayInput, Scalar, as_float_array, check_positive, check_values, match_dtype
from levyjax.laws.base import Law


class GaussianMixture(Law):
    """The finite mixture Σₖ weights[k] N(locs[k], scales[k]²). The latent is the component index k.

    Args:
        weights: Positive probabilities that sum to 1, of shape (components,).
        locs: The means, of shape (components,).
        scales: The positive standard deviations, of shape (components,).

    Raises:
        TypeError: If a parameter is not real.
        ValueError: If the parameters are not finite vectors of equal length, or violate the constraints above.
    """

    weights: Float[Array, " components"]
    locs: Float[Array, " components"]
    scales: Float[Array, " components"]
    parameter_kinds: ClassVar = {"weights": "weights", "locs": "location", "scales": "scale"}

    def __init__(self, weights: ArrayInput, locs: ArrayInput, scales: ArrayInput) -> None:
        self.weights = check_positive("GaussianMixture weights", weights, ndim=1)
        self.locs = as_float_array("GaussianMixture locs", locs, ndim=1)
        self.scales = check_positive("GaussianMixture scales", scales, ndim=1)
        lengths = [len(self.weights), len(self.locs), len(self.scales)]
        if len(set(lengths)) > 1:
            raise ValueError(f"GaussianMixture weights, locs and scales must have equal lengths, but got {lengths}.")
        check_values(
            "The sum of GaussianMixture weights", self.weights.sum(), lambda total: np.abs(total - 1) < 1e-4, "1"
        )

    @property
    def latent_weights(self) -> Float[Array, " components"]:
        return self.weights

    def log_prob(self, value: ArrayInput) -> Float[Array, "..."]:
        value, law = match_dtype(value, self)
        return jax.nn.logsumexp(law._compute_log_joint(value), axis=-1)

    def draw_latent(self, key: PRNGKeyArray, shape: tuple[int, ...]) -> Int[Array, "..."]:
        return jax.random.categorical(key, jnp.log(self.weights), shape=shape)

    def update_latent(
        self, key: PRNGKeyArray, latent: Int[Array, "*shape"], value: Float[Array, "*shape"]
    ) -> Int[Array, "*shape"]:
        return jax.random.categorical(key, self._compute_log_joint(value))

    def moments(self, latent: Int[Array, "*shape"]) -> tuple[Float[Array, "*shape"], Float[Array, "*shape"]]:
        return self.locs[latent], self.scales[latent] ** 2

    def _compute_log_joint(self, value: Float[Array, "*shape"]) -> Float[Array, "*shape components"]:
        """Return log p(value, k) for each component k."""

        def compute_entry(entry: Scalar) -> Float[Array, " components"]:
            # Standardize first: the gradient of a narrow component would overflow in scale⁻⁴, even at zero weight.
            standardized = (entry - self.locs) / self.scales
            return jnp.log(self.weights / self.scales) + jax.scipy.stats.norm.logpdf(standardized)

        return jnp.vectorize(compute_entry, signature="()->(k)")(value)
