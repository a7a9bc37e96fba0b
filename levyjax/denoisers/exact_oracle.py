"""The deterministic score oracle, which delegates to `Prior.build_exact_denoiser`."""

from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from levyjax import parallel
from levyjax._validation import (
    ArrayInput,
    Scalar,
    ScalarInput,
    as_float_array,
    cast_floats,
    check_instance,
    check_positive,
    check_signals,
    check_values,
)
from levyjax.denoisers.derivatives import attach_gradient, forbid_second_derivative
from levyjax.denoisers.jacobian import attach_jacobian, forbid_derivative
from levyjax.diffusion import Denoiser, FailureCause, Schedule
from levyjax.diffusion.info import check_input
from levyjax.interfaces import DenoisingPosterior, ExactDenoiser, Prior
from levyjax.parallel.segments import mark_segment


class ExactOracle(Denoiser):
    """The denoising posterior of `prior` without Monte-Carlo error, or NaN for a signal that has a `FailureCause`.

    The mean has one derivative, Cov[x | noisy] / σ² with respect to `noisy`; any other raises TypeError.
    The oracle precomputes tables from `prior`, so build a new one when the parameters change.

    Args:
        prior: A prior that implements `build_exact_denoiser`.
        tolerance: The target squared error of the mean relative to the posterior variance, at most 0.01. For a
            `LevyProcess` the default is 3e-5 in float32 and 1e-8 in float64. Closed forms ignore it.

    Raises:
        NotImplementedError: If `prior` does not implement `build_exact_denoiser`.
        ValueError: If `tolerance` is out of range.
    """

    prior: Prior
    denoiser: ExactDenoiser
    slow_to_compile: ClassVar[bool] = True

    def __init__(self, prior: Prior, tolerance: ScalarInput | None = None) -> None:
        self.prior = check_instance("prior", prior, Prior)
        if tolerance is not None:
            check_values("tolerance", check_positive("tolerance", tolerance), lambda t: t <= 0.01, "at most 0.01")
        denoiser = prior.build_exact_denoiser(None if tolerance is None else float(np.asarray(tolerance)))
        self.denoiser = check_instance("The result of build_exact_denoiser", denoiser, ExactDenoiser)

    @property
    def length(self) -> int:
        """The number of entries of a signal."""
        return self.prior.length

    @property
    def event_shape(self) -> tuple[int, ...]:
        """The shape of a signal."""
        return tuple(self.prior.event_shape)

    @property
    def footprint(self) -> int:
        """The element count of the largest intermediate array for one signal."""
        return self.denoiser.get_working_set_size(self.length)

    def __call__(self, key: PRNGKeyArray, noisy: Float[Array, " d"], sigma: ScalarInput) -> Float[Array, " d"]:
        """Return E[x | noisy] for one flat signal `noisy` at the noise level `sigma`. `key` is unused."""
        with mark_segment():
            return _compute_mean(self, noisy, jnp.asarray(sigma, noisy.dtype))

    def compute_mean_and_cause(
        self, key: PRNGKeyArray, noisy: Float[Array, " d"], sigma: Scalar
    ) -> tuple[Float[Array, " d"], Int[Array, ""]]:
        """Return the result of `__call__`, and the `FailureCause` to report if it is not finite."""
        if type(self).__call__ is not ExactOracle.__call__:  # A subclass defines its own mean.
            return super().compute_mean_and_cause(key, noisy, sigma)
        mean, posterior = self._compute_mean(noisy, sigma)
        cause = posterior.get_failure_cause()
        return mean, jnp.where(cause == FailureCause.NONE, check_input(noisy, sigma), cause)

    def draw(self, key: PRNGKeyArray, noisy: ArrayInput, sigma: ScalarInput, schedule: Schedule) -> Float[Array, " d"]:
        """Return one draw of x given the flat signal `noisy` at the noise level `sigma`. `schedule` is unused."""
        oracle, signal, noise_level = forbid_derivative((self, *self._check_signal(noisy, sigma)))
        with mark_segment():
            return oracle._compute_posterior(signal, noise_level).draw(key)

    def log_density(self, noisy: ArrayInput, sigma: ScalarInput) -> Float[Array, "..."]:
        """Return log p(noisy), for noisy = x + `sigma` · noise. Its gradient with respect to `noisy` is the score.

        Args:
            noisy: Signals of shape `(..., *event_shape)`.
            sigma: One positive noise level.

        Returns:
            An array with the batch shape of `noisy`.

        Raises:
            ValueError: If `noisy` has the wrong shape or is not finite, or `sigma` is not positive.
        """
        signals = self.prior.flatten_signals(as_float_array("noisy", noisy), "noisy")
        signals = check_signals("noisy", signals, self.length)
        shared = cast_floats((self, check_positive("sigma", sigma)), signals.dtype)
        rows = signals.reshape(-1, self.length)
        log_densities = parallel.map_items(_compute_log_density, shared, rows, working_set_size=self.footprint)
        return log_densities.reshape(signals.shape[:-1])

    def _compute_posterior(self, noisy: Float[Array, " d"], sigma: Scalar) -> DenoisingPosterior:
        arrays, static = eqx.partition(cast_floats((self, noisy, sigma), noisy.dtype), eqx.is_array)
        oracle, noisy, sigma = eqx.combine(jax.lax.stop_gradient(arrays), static)
        return oracle.denoiser.compute_posterior(oracle.prior, noisy, sigma)

    def _compute_mean(self, noisy: Float[Array, " d"], sigma: Scalar) -> tuple[Float[Array, " d"], DenoisingPosterior]:
        """Return the mean with its Jacobian attached, and the posterior that it belongs to."""
        noisy = forbid_second_derivative(noisy)
        posterior = self._compute_posterior(noisy, sigma)
        mean = attach_jacobian(
            lambda constants, *_: constants[0].compute_mean(),
            lambda constants, *arguments: constants[0].compute_covariance_product(arguments[-1]),
            (posterior, self.prior),  # Including the prior makes a derivative in its parameters raise.
            noisy,
            sigma,
        )
        return mean, posterior


@eqx.filter_jit  # So that all samplers share one trace, and one compiled segment.
def _compute_mean(oracle: ExactOracle, noisy: Float[Array, " d"], sigma: Scalar) -> Float[Array, " d"]:
    return oracle._compute_mean(noisy, sigma)[0]


def _compute_log_density(shared: tuple[ExactOracle, Scalar], noisy: Float[Array, " d"]) -> Scalar:
    oracle, sigma = shared
    mean, posterior = oracle._compute_mean(noisy, sigma)
    noisy = forbid_second_derivative(noisy)
    return attach_gradient(posterior.compute_log_density(), (mean - noisy) / sigma**2, noisy)
