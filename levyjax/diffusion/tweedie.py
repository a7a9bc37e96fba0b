"""The denoising posterior mean, and the score that follows from it by Tweedie's formula, for batches of signals."""

from collections.abc import Callable
from typing import Literal, overload

import jax
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from levyjax import parallel
from levyjax._keys import Stream, derive_key
from levyjax._validation import (
    ArrayInput,
    Scalar,
    ScalarInput,
    as_float_array,
    cast_floats,
    check_instance,
    check_positive,
    check_signals,
)
from levyjax.diffusion.denoiser import Denoiser, get_event_shape
from levyjax.diffusion.info import Info, build_info
from levyjax.diffusion.schedule import Schedule, check_times, get_schedule_or_default

_Item = tuple[PRNGKeyArray, Float[Array, " d"]]


@overload
def denoise(
    key: PRNGKeyArray, denoiser: Denoiser, noisy: ArrayInput, sigma: ScalarInput, *, return_info: Literal[False] = False
) -> Array: ...
@overload
def denoise(
    key: PRNGKeyArray, denoiser: Denoiser, noisy: ArrayInput, sigma: ScalarInput, *, return_info: Literal[True]
) -> tuple[Array, Info]: ...
def denoise(
    key: PRNGKeyArray, denoiser: Denoiser, noisy: ArrayInput, sigma: ScalarInput, *, return_info: bool = False
) -> Float[Array, "..."] | tuple[Float[Array, "..."], Info]:
    """Compute E[x | noisy], where noisy = x + sigma · ε with standard normal ε.

    Args:
        key: A random key, for a denoiser that is stochastic.
        denoiser: The denoiser to apply.
        noisy: Signals of shape `(..., *event_shape)`, where `event_shape` is that of the denoiser's prior.
        sigma: The positive noise level of all signals.
        return_info: Whether to also return an `Info`.

    Returns:
        The means, with the shape and dtype of `noisy`; a failed one is not finite. With `return_info`, also an `Info`.

    Raises:
        TypeError: If `denoiser` is not a `Denoiser`.
        ValueError: If `noisy` has the wrong shape or is not finite, or `sigma` is not one positive number.
    """
    signals, shape = _flatten_signals("noisy", noisy, check_instance("denoiser", denoiser, Denoiser))
    settings = denoiser, check_positive("sigma", sigma)
    mean, cause = _map_signals(_compute_mean_and_cause, derive_key(key, Stream.DENOISE), signals, *settings)
    return (mean.reshape(shape), build_info(mean, 1, cause)) if return_info else mean.reshape(shape)


def score(
    key: PRNGKeyArray, denoiser: Denoiser, x_t: ArrayInput, t: ScalarInput, *, schedule: Schedule | None = None
) -> Float[Array, "..."]:
    """Compute ∇ log p(x_t) = (E[x | z] − z) / (alpha σ²), where z = x_t / alpha, by Tweedie's formula.

    Args:
        key: A random key, for a denoiser that is stochastic.
        denoiser: The denoiser to apply.
        x_t: States of the diffusion, of shape `(..., *event_shape)`.
        t: The time of all states, in [0, 1].
        schedule: The schedule that defines alpha and σ at `t`. None is the published one, `Schedule()`.

    Returns:
        The scores, with the shape and dtype of `x_t`.

    Raises:
        TypeError: If `denoiser` or `schedule` has the wrong type.
        ValueError: If `x_t` has the wrong shape or is not finite, or `t` is not one number in [0, 1].
    """
    signals, shape = _flatten_signals("x_t", x_t, check_instance("denoiser", denoiser, Denoiser))
    settings = denoiser, get_schedule_or_default(schedule), check_times(t, ndim=0)
    return _map_signals(_compute_score, derive_key(key, Stream.SCORE), signals, *settings).reshape(shape)


def check_result_shape(owner: object, result: object, length: int) -> None:
    """Raise ValueError unless `result`, which a user's `owner` returned, is one flat signal."""
    shape = np.shape(result)  # type: ignore[call-overload, unused-ignore]
    if shape != (length,):
        raise ValueError(f"{type(owner).__name__} must return one signal of shape ({length},), but got shape {shape}.")


def _flatten_signals(name: str, value: ArrayInput, denoiser: Denoiser) -> tuple[Float[Array, "... d"], tuple[int, ...]]:
    """Validate signals in the denoiser's event shape, and return them as flat vectors with their original shape."""
    event_shape, signals = get_event_shape(denoiser), as_float_array(name, value)
    batch_shape = signals.shape[: max(signals.ndim - len(event_shape), 0)]
    if len(event_shape) == 1:
        return check_signals(name, signals, denoiser.length), signals.shape
    if signals.shape != (*batch_shape, *event_shape):
        raise ValueError(f"{name} must have a shape that ends in {event_shape}, but has shape {signals.shape}.")
    return check_signals(name, signals.reshape(*batch_shape, denoiser.length), denoiser.length), signals.shape


def _map_signals(
    function: Callable, key: PRNGKeyArray, signals: Float[Array, "*batch d"], denoiser: Denoiser, *settings: PyTree
) -> PyTree:
    """Apply `function((denoiser, *settings), (key, signal))` to each flat signal, with its own key."""
    rows = signals.reshape(-1, denoiser.length)
    items = parallel.derive_signal_keys(key, np.arange(len(rows))), rows
    shared = cast_floats((denoiser, *settings), signals.dtype)
    results = parallel.map_items(function, shared, items, working_set_size=denoiser.footprint)
    return jax.tree.map(lambda result: result.reshape(signals.shape[:-1] + result.shape[1:]), results)


def _compute_mean_and_cause(shared: tuple[Denoiser, Scalar], item: _Item) -> tuple[Float[Array, " d"], Int[Array, ""]]:
    (denoiser, sigma), (key, noisy) = shared, item
    mean, cause = denoiser.compute_mean_and_cause(key, noisy, sigma)
    check_result_shape(denoiser, mean, denoiser.length)
    return mean.astype(noisy.dtype), cause


def _compute_score(shared: tuple[Denoiser, Schedule, Scalar], item: _Item) -> Float[Array, " d"]:
    (denoiser, schedule, t), (key, x_t) = shared, item
    sigma, alpha = schedule.sigma(t), schedule.alpha(t)
    noisy = x_t / alpha
    mean, _ = _compute_mean_and_cause((denoiser, sigma), (key, noisy))
    return (mean - noisy) / (alpha * sigma**2)
