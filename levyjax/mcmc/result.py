"""The result of `levyjax.posterior`."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from levyjax._arrays import compute_quantiles
from levyjax._validation import ArrayInput, as_float_array, check_values


class Posterior(NamedTuple):
    """Moments, samples and convergence diagnostics. `batch` is the batch shape of y.

    Attributes:
        mean: The posterior mean, of shape `(*batch, *event_shape)`.
        variance: The posterior variance of each entry, of the same shape.
        samples: Nearly independent draws, of shape `(*batch, num_samples, *event_shape)`.
        error: The estimate of mean((mean − true mean)²) / mean(variance), of shape `batch`.
        rhat: The split R-hat, maximized over the entries of the signal, of shape `batch`.
        converged: Whether the chains met the stopping rule, of shape `batch`.
        sweeps: The sweep count over all chains, burn-in included, of shape `batch`.
    """

    mean: Float[ArrayLike, "*shape"]
    variance: Float[ArrayLike, "*shape"]
    samples: Float[ArrayLike, "..."]
    error: Float[ArrayLike, "*batch"]
    rhat: Float[ArrayLike, "*batch"]
    converged: Bool[ArrayLike, "*batch"]
    sweeps: Int[ArrayLike, "*batch"]

    def quantile(self, q: ArrayInput) -> Float[Array, "..."]:
        """Return quantiles of each entry of the signal, estimated from `samples`.

        Args:
            q: One probability, or a list of them, which adds a leading axis to the result.

        Raises:
            ValueError: If `q` is not between 0 and 1.
        """
        levels = as_float_array("q", q)
        check_values("q", levels, lambda values: (values >= 0) & (values <= 1), "between 0 and 1")
        samples = np.asarray(self.samples)
        return jnp.asarray(compute_quantiles(samples, levels, axis=np.ndim(self.converged)), samples.dtype)
