"""The denoiser interface."""

import abc
import math
from typing import TYPE_CHECKING, ClassVar

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from levyjax._validation import ArrayInput, Scalar, ScalarInput, as_float_array, check_positive, check_signals
from levyjax.diffusion.info import check_input
from levyjax.diffusion.problem_scales import PriorLike
from levyjax.diffusion.reverse import Step, run_reverse_loop
from levyjax.diffusion.schedule import Schedule


class Denoiser(eqx.Module):
    """The posterior of x given noisy = x + sigma · ε, with standard normal ε.

    A subclass defines `length` and `__call__`, for one flat signal and without state. It returns NaN to report a
    failure. It may also define `prior` or `default_schedule`, from which `sample_prior` takes its default schedule,
    and `event_shape`, the shape of one signal in `denoise`, `score` and `sample_prior`. That shape defaults to
    `prior.event_shape`, or else `(length,)`.

    Attributes:
        length: d, the number of entries of a signal, as a field or a property.
        slow_to_compile: Whether compilation takes many seconds. Batches of all sizes then share one compilation.
    """

    if TYPE_CHECKING:  # A subclass may define a field or a property, but mypy treats an AbstractVar as a field.

        @property
        def length(self) -> int: ...

    else:
        length: eqx.AbstractVar[int]

    slow_to_compile: ClassVar[bool] = False

    @property
    def footprint(self) -> int:
        """The number of entries per signal in a working array, which determines the chunk size."""
        return self.length

    @abc.abstractmethod
    def __call__(self, key: PRNGKeyArray, noisy: Float[Array, " d"], sigma: Scalar) -> Float[Array, " d"]:
        """Compute E[x | noisy]. Some samplers differentiate it with respect to `noisy`.

        Args:
            key: A random key, for a denoiser that is stochastic.
            noisy: One flat signal, of shape (d,).
            sigma: The standard deviation of its noise.

        Returns:
            The posterior mean, of shape (d,).
        """

    def compute_mean_and_cause(
        self, key: PRNGKeyArray, noisy: Float[Array, " d"], sigma: Scalar
    ) -> tuple[Float[Array, " d"], Int[Array, ""]]:
        """Compute E[x | noisy], and the `FailureCause` to report if it is not finite.

        `key`, `noisy` and `sigma` are as in `__call__`. The default reports only `FailureCause.INVALID_INPUT`.
        """
        return self(key, noisy, sigma), check_input(noisy, sigma)

    def draw(
        self, key: PRNGKeyArray, noisy: Float[Array, " d"], sigma: Scalar, schedule: Schedule
    ) -> Float[Array, " d"]:
        """Draw x given `noisy`.

        The default runs reverse diffusion from the highest level that is at most `sigma`, for at least one step. With
        a = σ′² / σ², a step is z ← a z + (1 − a) x̂ + √(σ² − σ′²) ε, and the last step adds no noise. That is accurate
        only on a fine schedule whose range contains `sigma`.

        Args:
            key: A random key.
            noisy: One flat signal, of shape (d,).
            sigma: The standard deviation of its noise.
            schedule: The noise levels of the default implementation.

        Returns:
            One draw, of shape (d,).
        """

        def update_signal(noisy: Float[Array, " d"], step: Step) -> Float[Array, " d"]:
            return step.sample_wide_bridge(noisy, self(step.key, noisy, step.sigma))

        return run_reverse_loop(
            key,
            update_signal,
            noisy,
            jnp.minimum(schedule.sigmas, sigma).astype(noisy.dtype),
            schedule.unit,
            self.length,
            first_index=_find_first_index(sigma, schedule),
            last_index=1,
            suppress_final_noise=True,
        )

    def calls_per_draw(self, sigma: Scalar, schedule: Schedule) -> Int[Array, ""]:
        """Return the number of denoiser calls in one `draw` at `sigma` on `schedule`.

        The default is the number of steps, or 1 if the class overrides `draw`.
        """
        return jnp.ones((), int) if has_direct_draw(self) else _find_first_index(sigma, schedule)

    def _check_signal(self, noisy: ArrayInput, sigma: ScalarInput) -> tuple[Float[Array, " d"], Scalar]:
        """Validate one flat signal and its noise level, and return both in the signal's dtype."""
        signal = check_signals("noisy", as_float_array("noisy", noisy, ndim=1), self.length)
        return signal, check_positive("sigma", sigma).astype(signal.dtype)


def has_direct_draw(denoiser: Denoiser | None) -> bool:
    """Return whether `denoiser` overrides `Denoiser.draw`, as an oracle does."""
    return denoiser is not None and type(denoiser).draw is not Denoiser.draw


def get_denoiser_prior(denoiser: Denoiser) -> PriorLike | None:
    """Return the optional `denoiser.prior`, if it is a `Prior`."""
    prior = getattr(denoiser, "prior", None)
    return prior if isinstance(prior, PriorLike) else None


def get_event_shape(denoiser: Denoiser) -> tuple[int, ...]:
    """Return the shape of one signal in public calls, or raise ValueError if it does not have `length` entries."""
    prior = get_denoiser_prior(denoiser)
    event_shape = tuple(getattr(denoiser, "event_shape", (denoiser.length,) if prior is None else prior.event_shape))
    if math.prod(event_shape) != denoiser.length:
        raise ValueError(f"The denoiser has length {denoiser.length}, but its event_shape is {event_shape}.")
    return event_shape


def _find_first_index(sigma: Scalar, schedule: Schedule) -> Int[Array, ""]:
    """Return the index of the highest level that is at most `sigma`, or 1 if that index is lower."""
    return jnp.maximum(jnp.sum(schedule.sigmas <= sigma) - 1, 1)
