"""Plug-and-play restoration with flow matching (PnP-Flow)."""

from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from levyjax._validation import IntegerInput, Scalar, ScalarInput, check_positive
from levyjax.diffusion import Denoiser, Schedule, Step, scan_noise_levels
from levyjax.likelihoods.data_term import estimate_squared_norm
from levyjax.problem import Problem
from levyjax.samplers.base import Sampler
from levyjax.samplers.parameters import check_optional_integer, replace_fields

_DEFAULT_NOISE_DRAW_COUNT = 5


class PnPFlow(Sampler):
    """PnP-Flow (arXiv:2410.02423), with the flow's time t written as the noise level σ = unit · (1 − t) / t.

    Each step takes a gradient step on the data term, and averages K denoised copies of the result:

        u = x − γ (1 − t)^α Aᵀ(Ax − y) / ‖A‖²,    x ← the mean of x̂(u + σε) over K draws of ε.

    It is a restoration method: the variance of its results falls as 1 / K. The scale of the noise is not used.

    The defaults are those of annegnx/PnP-Flow. Departures from that code: the step is divided by ‖A‖², and x starts at
    zero. Their evenly spaced times are the schedule's `spacing="flow"`.

    Args:
        step_size: γ > 0.
        alpha: α > 0, the exponent by which the step size decays.
        noise_draws: K. None is 5. Under a budget it is 1, which retains the most variance.

    Raises:
        ValueError: If a parameter is not positive.
        TypeError: If `noise_draws` is not an integer.
    """

    step_size: Scalar
    alpha: Scalar
    noise_draws: int | None = eqx.field(static=True)
    assumes_gaussian_noise: ClassVar[bool] = True
    ignores_empty_rows: ClassVar[bool] = True

    def __init__(
        self, step_size: ScalarInput = 1.0, alpha: ScalarInput = 1.0, noise_draws: IntegerInput | None = None
    ) -> None:
        self.step_size = check_positive("PnPFlow step_size", step_size)
        self.alpha = check_positive("PnPFlow alpha", alpha)
        self.noise_draws = check_optional_integer("PnPFlow noise_draws", noise_draws)

    def __call__(
        self, key: PRNGKeyArray, denoiser: Denoiser, problem: Problem, y: Float[Array, " m"], schedule: Schedule
    ) -> Float[Array, " d"]:
        """Draw one flat signal given `y`. See `Sampler.__call__`."""
        operator, centred_y = problem.operator, y - problem.likelihood.approximate_noise().loc
        step_size = self.step_size / estimate_squared_norm(operator, y.dtype)

        def update_signal(x: Float[Array, " d"], step: Step) -> Float[Array, " d"]:
            decay = (step.sigma / (step.unit + step.sigma)) ** self.alpha
            consistent = x + step_size * decay * operator.adjoint(centred_y - operator(x))
            noise_key, denoiser_key = jax.random.split(step.key)
            noise = jax.random.normal(noise_key, (self._count_noise_draws(), len(x)), x.dtype)
            keys, noisy = jax.random.split(denoiser_key, len(noise)), consistent[None] + step.sigma * noise
            return jax.vmap(denoiser, (0, 0, None))(keys, noisy, step.sigma).mean(0)

        return scan_noise_levels(key, update_signal, denoiser.length, schedule, jnp.zeros_like)

    def apply_budget(self, budget: int) -> "PnPFlow":
        """Return the sampler with `noise_draws` of 1, unless it is given."""
        return replace_fields(self, noise_draws=self.noise_draws or 1)

    def denoiser_calls(self, denoiser: Denoiser | None, schedule: Schedule) -> int:
        """Return `schedule.steps` · K."""
        return schedule.steps * self._count_noise_draws()

    def get_working_set_size(self, denoiser: Denoiser | None, problem: Problem) -> int:
        """Return the working-set size of the K copies of one draw."""
        return self._count_noise_draws() * super().get_working_set_size(denoiser, problem)

    def _count_noise_draws(self) -> int:
        return self.noise_draws or _DEFAULT_NOISE_DRAW_COUNT
