"""The inverse problem: a prior, a linear operator and a likelihood."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from levyjax._validation import (
    ArrayInput,
    Scalar,
    ShapeInput,
    check_instance,
    check_shape,
    check_signals,
    match_dtype,
)
from levyjax.interfaces import Prior
from levyjax.laws import Law
from levyjax.likelihoods import Additive, Likelihood
from levyjax.operators import Operator, check_linear
from levyjax.operators.stacked import StackedOverIdentity


class Problem[PriorType: Prior](eqx.Module):
    """The joint law of a signal x from `prior` and a measurement y from `likelihood`, given `operator(x)`.

    Args:
        prior: The law of x.
        operator: A linear map A, which acts on x flattened in row-major order.
        noise: The law of each entry of y − Ax. It is short for `likelihood=likelihoods.Additive(noise)`.
        likelihood: The law of y given Ax.

    Raises:
        TypeError: If an argument has the wrong type, or unless exactly one of `noise` and `likelihood` is given.
        ValueError: If the shapes of `prior` and `operator` differ, `operator` is not linear, `noise` has an atom,
            or `likelihood` does not accept the operator's output.
    """

    prior: PriorType
    operator: Operator
    likelihood: Likelihood

    def __init__(
        self, prior: PriorType, operator: Operator, noise: Law | None = None, *, likelihood: Likelihood | None = None
    ) -> None:
        self.prior = check_instance("prior", prior, Prior)  # type: ignore[assignment, unused-ignore]
        self.operator = check_instance("operator", operator, Operator)
        if (noise is None) == (likelihood is None):
            received = "neither" if noise is None else "both"
            raise TypeError(f"Problem takes exactly one of noise and likelihood, but got {received}.")
        if noise is None:
            self.likelihood = check_instance("likelihood", likelihood, Likelihood)
        else:
            self.likelihood = Additive(check_instance("noise", noise, Law))
        if operator.length != prior.length:
            raise ValueError(
                f"The prior has length {prior.length}, but the operator takes {operator.length} samples. "
                "prior and operator must have the same length."
            )
        operator._check_signal_shape(tuple(prior.event_shape))
        check_linear(operator, substitute_tracers=True)
        self.likelihood.check_row_count(operator.rows)

    @property
    def noise(self) -> Law:
        """The law of each entry of y − Ax. Raises TypeError if the likelihood is not additive noise."""
        return self.likelihood.get_additive_noise()

    @property
    def is_gaussian(self) -> bool:
        """Whether both the prior and the noise, and therefore the posterior, are Gaussian."""
        return self.prior.is_gaussian and self.likelihood.is_gaussian

    def check_measurements(self, y: ArrayInput) -> Float[Array, "... m"]:
        """Return `y` as a float array of shape (..., m).

        Raises:
            ValueError: If `y` has another shape, is not finite, or is outside the support of the likelihood.
        """
        measurements = check_signals("y", y, self.operator.rows)
        self.likelihood.check_measurements(measurements)
        return measurements

    def measure(self, x: ArrayInput) -> Float[Array, "... m"]:
        """Return Ax, of shape (..., m), for signals `x` of shape `(..., *prior.event_shape)`.

        Raises:
            ValueError: If the shape of `x` does not end in `prior.event_shape`.
        """
        return self.measure_flat(self.prior.flatten_signals(match_dtype(x, None)[0]))

    def measure_flat(self, x: ArrayInput) -> Float[Array, "... m"]:
        """Return Ax, of shape (..., m), for flat signals `x` of shape `(..., prior.length)`."""
        signals, operator = match_dtype(x, self.operator)
        return jnp.vectorize(operator.__call__, signature="(d)->(m)")(signals)

    def simulate(self, key: PRNGKeyArray, shape: ShapeInput = ()) -> tuple[Float[Array, "..."], Float[Array, "... m"]]:
        """Draw independent signals and their measurements.

        Args:
            key: A random key.
            shape: The batch shape.

        Returns:
            x of shape `(*shape, *prior.event_shape)`, and y of shape `(*shape, m)`.
        """
        signal_key, measurement_key = jax.random.split(key)
        x = self.prior.sample(signal_key, check_shape(shape))
        return x, self.likelihood.sample(measurement_key, self.measure(x))

    def log_prob(self, x: ArrayInput, y: ArrayInput) -> Float[Array, "..."]:
        """Return the joint log density log p(x) + log p(y | x), which is the log posterior up to a constant.

        Args:
            x: Signals of shape `(..., *prior.event_shape)`.
            y: Measurements of shape (..., m). The batch axes of `x` and `y` are broadcast.

        Raises:
            ValueError: If `x` or `y` has the wrong shape, or `y` is not finite or is outside the likelihood's support.
        """
        signals, problem = match_dtype(x, self)
        measurements = self.check_measurements(y).astype(signals.dtype)
        prior, signals = problem.prior, self.prior.flatten_signals(signals)
        log_prior = jnp.vectorize(lambda row: prior.log_prob(prior.unflatten_signals(row)), signature="(d)->()")
        log_likelihood = jnp.vectorize(problem.likelihood.log_prob, signature="(m),(m)->()")
        with jax.numpy_rank_promotion("allow"):
            return log_prior(signals) + log_likelihood(measurements, problem.measure_flat(signals))

    def append_noisy_signal(
        self, y: Float[Array, " m"], noisy: Float[Array, " d"], sigma: Scalar
    ) -> tuple["Problem", Float[Array, " rows"]]:
        """Return a problem and a measurement with the posterior of x given `y` and `noisy` = x + `sigma` · noise.

        Raises:
            ValueError: If the noise of this problem is not Gaussian.
        """
        if not self.likelihood.is_gaussian:
            raise ValueError(
                f"Conditioning on both y and a noisy signal requires Gaussian noise, but got {self.likelihood!r:.80}. "
                f"Implement {type(self.prior).__name__}.build_conditional_kernel for other likelihoods."
            )
        noise = self.likelihood.approximate_noise()
        operator = StackedOverIdentity(self.operator, noise.scale / sigma)
        stacked_y = jnp.concatenate([y, operator.gain * noisy + noise.loc])
        return Problem(self.prior, operator, likelihood=self.likelihood), stacked_y
