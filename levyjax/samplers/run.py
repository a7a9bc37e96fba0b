"""The entry points for conditional and unconditional sampling."""

import math
from typing import Literal, overload

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from levyjax import parallel
from levyjax._keys import Stream, derive_key
from levyjax._validation import (
    ArrayInput,
    IntegerInput,
    ShapeInput,
    cast_floats,
    check_instance,
    check_integer,
    check_shape,
)
from levyjax.diffusion import Denoiser, Info, Schedule, Step, reverse_diffusion
from levyjax.diffusion.denoiser import get_denoiser_prior, get_event_shape
from levyjax.diffusion.info import build_info
from levyjax.diffusion.schedule import get_schedule_or_default, resolve_schedule
from levyjax.operators import check_linear
from levyjax.problem import Problem
from levyjax.samplers.base import Algorithm, Sampler
from levyjax.samplers.budget import plan_budget


@overload
def sample(
    key: PRNGKeyArray,
    sampler: Algorithm,
    denoiser: Denoiser | None,
    problem: Problem,
    y: ArrayInput,
    num_samples: IntegerInput = 50,
    *,
    schedule: Schedule | None = None,
    budget: IntegerInput | None = None,
    return_info: Literal[False] = False,
    progress: parallel.Progress = None,
) -> Array: ...
@overload
def sample(
    key: PRNGKeyArray,
    sampler: Algorithm,
    denoiser: Denoiser | None,
    problem: Problem,
    y: ArrayInput,
    num_samples: IntegerInput = 50,
    *,
    schedule: Schedule | None = None,
    budget: IntegerInput | None = None,
    return_info: Literal[True],
    progress: parallel.Progress = None,
) -> tuple[Array, Info]: ...
def sample(
    key: PRNGKeyArray,
    sampler: Algorithm,
    denoiser: Denoiser | None,
    problem: Problem,
    y: ArrayInput,
    num_samples: IntegerInput = 50,
    *,
    schedule: Schedule | None = None,
    budget: IntegerInput | None = None,
    return_info: bool = False,
    progress: parallel.Progress = None,
) -> Float[Array, "..."] | tuple[Float[Array, "..."], Info]:
    """Draw approximate posterior samples for each measurement.

    A draw depends only on `key`, the index of its measurement and its own index. The call compiles itself, and also
    works under `jit` and `vmap`.

    Args:
        key: A random key.
        sampler: A `Sampler`, or any other `Algorithm`.
        denoiser: A denoiser for `problem.prior`. It is ignored unless `sampler.uses_denoiser`.
        problem: The inverse problem.
        y: Measurements of shape (..., m).
        num_samples: The number of draws for each measurement. A point estimator returns one.
        schedule: The noise levels. None is `Schedule.fit(problem)`.
        budget: If given, the most denoiser calls for one draw, where each particle and each Jacobian product counts
            as a call. It replaces `schedule.steps`, and the sampler sees only the denoiser's mean and its Jacobian.
        return_info: Whether to also return an `Info`.
        progress: Called with the number of draws just finished.

    Returns:
        Draws of shape `(..., num_samples, *problem.prior.event_shape)` in the dtype of `y`. A failed draw keeps its
        index and is not finite. With `return_info`, also an `Info` of shape (..., num_samples).

    Raises:
        TypeError: If an argument has the wrong type.
        ValueError: If `y` has the wrong shape or is not finite, `denoiser` has another length than the prior,
            `schedule` is for signals of another magnitude, `sampler` does not support `problem`, or a draw would
            exceed `budget`.
    """
    check_components(sampler, denoiser, problem)
    num_samples, denoiser = check_integer("num_samples", num_samples), denoiser if sampler.uses_denoiser else None
    measurements = problem.check_measurements(y)
    schedule = resolve_schedule(schedule, problem) if sampler.uses_schedule else get_schedule_or_default(schedule)
    sampler, denoiser, problem, schedule = cast_floats((sampler, denoiser, problem, schedule), measurements.dtype)
    measured_calls = None
    if budget is not None:
        sampler, denoiser, schedule, measured_calls = plan_budget(sampler, denoiser, problem, schedule, budget)
    batch_shape = measurements.shape[:-1]
    rows = measurements.reshape(math.prod(batch_shape), problem.operator.rows)
    draws = sampler.draw_many(derive_key(key, Stream.SAMPLE), denoiser, problem, rows, num_samples, schedule, progress)
    draws = draws.reshape(*batch_shape, *draws.shape[1:])
    signals = problem.prior.unflatten_signals(draws)
    if not return_info:
        return signals
    return signals, build_info(draws, sampler.denoiser_calls(denoiser, schedule) if budget is None else measured_calls)


def sample_prior(
    key: PRNGKeyArray, denoiser: Denoiser, shape: ShapeInput = (), *, schedule: Schedule | None = None
) -> Float[Array, "..."]:
    """Draw from the denoiser's prior by ancestral sampling.

    Args:
        key: A random key.
        denoiser: The denoiser that defines the prior.
        shape: The batch shape.
        schedule: The noise levels. None is `Schedule.fit(denoiser.prior)`, or else `denoiser.default_schedule`, or
            else `Schedule()`.

    Returns:
        Draws of shape `(*shape, *event_shape)`, where `event_shape` is that of the denoiser's prior.

    Raises:
        TypeError: If an argument has the wrong type.
        ValueError: If `schedule` is for signals of another magnitude than those of `denoiser.prior`.
    """
    event_shape, batch_shape = get_event_shape(check_instance("denoiser", denoiser, Denoiser)), check_shape(shape)
    if (prior := get_denoiser_prior(denoiser)) is not None:
        schedule = resolve_schedule(schedule, prior)
    elif schedule is None:
        schedule = getattr(denoiser, "default_schedule", None)
    shared = cast_floats((denoiser, get_schedule_or_default(schedule)), jnp.result_type(float))
    keys = parallel.derive_signal_keys(derive_key(key, Stream.SAMPLE_PRIOR), np.arange(math.prod(batch_shape)))
    draws = parallel.map_items(_draw_prior_sample, shared, keys, working_set_size=denoiser.footprint)
    return draws.reshape(*batch_shape, *event_shape)


def check_components(sampler: Algorithm, denoiser: Denoiser | None, problem: Problem) -> None:
    """Raise TypeError or ValueError unless `sampler` can run with `denoiser` on `problem`."""
    if not isinstance(sampler, Algorithm):
        check_instance("sampler", sampler, Sampler)
    length = check_instance("problem", problem, Problem).prior.length
    check_linear(problem.operator)
    if sampler.uses_denoiser and (denoiser_length := check_instance("denoiser", denoiser, Denoiser).length) != length:
        raise ValueError(
            f"The denoiser has length {denoiser_length}, but problem.prior has length {length}. "
            "Build the denoiser from problem.prior."
        )
    sampler.check_problem(problem)


def _draw_prior_sample(shared: tuple[Denoiser, Schedule], key: PRNGKeyArray) -> Float[Array, " d"]:
    denoiser, schedule = shared

    def update_signal(x: Float[Array, " d"], step: Step) -> Float[Array, " d"]:
        return step.ancestral(x, denoiser(step.key, x / step.alpha, step.sigma))

    return reverse_diffusion(key, update_signal, denoiser.length, schedule, to_zero=True)
