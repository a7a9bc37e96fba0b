"""A draw from the denoising posterior, from a fixed number of calls to the denoiser's mean."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from levyjax._validation import Scalar
from levyjax.diffusion import Denoiser, Schedule, Step
from levyjax.diffusion.reverse import run_reverse_loop

_KNOT_TIMES = np.linspace(0, 1, 257)


def sample_by_diffusion(
    key: PRNGKeyArray,
    denoiser: Denoiser,
    noisy: Float[Array, " d"],
    sigma: Scalar,
    schedule: Schedule,
    step_count: int,
    transition: Callable[[Step, Array, Array], Array] = Step.sample_wide_bridge,
) -> Float[Array, " d"]:
    """Draw x given `noisy` by a reverse diffusion of `step_count` calls, whose last step returns the denoiser's mean.

    The levels are those of `schedule` at evenly spaced times, from the time of `sigma` towards 0.
    """
    knots = jnp.log(schedule.sigma(_KNOT_TIMES))
    time = jnp.interp(jnp.log(sigma), knots, _KNOT_TIMES.astype(knots.dtype))
    sigmas = schedule.sigma(time * np.linspace(0, 1, step_count + 1, dtype=knots.dtype)[1:])

    def update_signal(noisy: Float[Array, " d"], step: Step) -> Float[Array, " d"]:
        denoised = denoiser(step.key, noisy, step.sigma)
        # Below the schedule's range all levels are equal, and rounding must not give a negative variance.
        step = step._replace(next_sigma=jnp.minimum(step.next_sigma, (1 - 1e-6) * step.sigma))
        return jnp.where(step.level_index > 0, transition(step, noisy, denoised), denoised)

    return run_reverse_loop(
        key,
        update_signal,
        noisy,
        (sigmas * (sigma / sigmas[-1])).astype(noisy.dtype),
        schedule.unit,
        denoiser.length,
        first_index=step_count - 1,
        last_index=0,
        suppress_final_noise=False,
    )
