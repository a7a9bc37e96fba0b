"""Mixture-guided diffusion models (MGDM)."""

from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from levyjax._validation import IntegerInput, Scalar, ScalarInput, check_positive
from levyjax.diffusion import Denoiser, Schedule, Step
from levyjax.diffusion.reverse import compute_initial_std, run_reverse_loop
from levyjax.likelihoods.data_term import build_data_term
from levyjax.problem import Problem
from levyjax.samplers.base import Sampler
from levyjax.samplers.parameters import check_optional_integer, replace_fields, split_budget
from levyjax.samplers.steps.denoising_draw import sample_by_diffusion
from levyjax.samplers.steps.variational import fit_gaussian, sample_bridge_from_level

_State = tuple[Float[Array, " d"], Float[Array, " d"]]  # z and x.
_DEFAULT_DRAW_STEP_COUNT = 19
_MAX_SMALL_BUDGET = 100  # Up to it, the authors' counts would leave under ten levels.
_MIN_TIME, _FIXED_TIME_FRACTION = 0.01, 0.3


class MGDM(Sampler):
    """Mixture-guided diffusion models (Janati et al., arXiv:2502.03332), with one Gibbs repetition at each level.

    It carries z and a clean signal x. Each step draws z′ at σ′ from the bridge to x, and a level σ_s below σ′. Then:

    1. It fits a diagonal Gaussian with Adam to bridge(z_s | z′, x) p(y | x̂(z_s)), and draws z_s from the fit.
    2. It draws a new x from z_s by reverse diffusion, and the next z from the bridge between z_s and z.

    The time of σ_s is uniform between 0.01 and that of the level below σ′, and in the last 30% of the steps it is the
    latter. The schedule needs at least 3 levels. Under a non-linear likelihood, p(y | x̂) is exact.

    The defaults are those of Badr-MOUFAD/mgdm, whose counts for 100 levels become fractions of the levels here.
    Departures from that code: the KL divergence from the bridge is in closed form, and the time is continuous.

    Args:
        learning_rate: Adam's positive learning rate, for the variance-preserving state over `schedule.unit`. The first
            tenth of the steps use a third of it.
        gradient_steps: The number of Adam steps in each fit. None is 3, and 20 in the last 7% of the steps. Under a
            budget of up to 100 it is 2 in all steps.
        draw_steps: The number of denoiser calls in each draw of x. None is 19, or is derived from a budget.

    Raises:
        ValueError: If a parameter is not positive.
        TypeError: If `gradient_steps` or `draw_steps` is not an integer.
    """

    learning_rate: Scalar
    gradient_steps: int | None = eqx.field(static=True)
    draw_steps: int | None = eqx.field(static=True)
    has_nonlinear_form: ClassVar[bool] = True
    assumes_gaussian_noise: ClassVar[bool] = True
    ignores_empty_rows: ClassVar[bool] = True

    def __init__(
        self,
        learning_rate: ScalarInput = 0.03,
        gradient_steps: IntegerInput | None = None,
        draw_steps: IntegerInput | None = None,
    ) -> None:
        self.learning_rate = check_positive("MGDM learning_rate", learning_rate)
        self.gradient_steps = check_optional_integer("MGDM gradient_steps", gradient_steps)
        self.draw_steps = check_optional_integer("MGDM draw_steps", draw_steps)

    def __call__(
        self, key: PRNGKeyArray, denoiser: Denoiser, problem: Problem, y: Float[Array, " m"], schedule: Schedule
    ) -> Float[Array, " d"]:
        """Draw one flat signal given `y`. See `Sampler.__call__`."""
        if schedule.steps < 3:
            raise ValueError(
                f"MGDM needs at least 3 noise levels, but has {schedule.steps}. Raise steps or the budget."
            )
        likelihood, top_index = build_data_term(problem.operator, problem.likelihood, y), schedule.steps - 1
        draw_steps = self.draw_steps or _DEFAULT_DRAW_STEP_COUNT

        def update_state(state: _State, step: Step) -> _State:
            (noisy, clean), (time_key, noise_key, fit_key, draw_key) = state, jax.random.split(step.key, 4)
            bridge_noise, fit_noise = jax.random.normal(noise_key, (2, denoiser.length), y.dtype)
            max_time = jnp.asarray(step.level_index - 2, y.dtype) / top_index
            time = jax.random.uniform(time_key, (), y.dtype, jnp.minimum(_MIN_TIME, max_time), max_time)
            sigma = schedule.sigma(jnp.where(max_time < _FIXED_TIME_FRACTION, max_time, time))
            next_noisy = step._replace(noise=bridge_noise).sample_bridge(noisy, clean)
            fit_step = step._replace(key=fit_key, sigma=step.next_sigma, next_sigma=sigma)
            rate = self.learning_rate / jnp.where(top_index - step.level_index < schedule.steps // 10, 3, 1)
            step_count = self._count_gradient_steps(step.level_index, schedule)
            mean, std = fit_gaussian(denoiser, likelihood, fit_step, next_noisy, clean, clean, rate, step_count)
            draw = mean + std * fit_noise
            clean = sample_by_diffusion(draw_key, denoiser, draw, sigma, schedule, draw_steps, Step.sample_bridge)
            return sample_bridge_from_level(step, noisy, draw, sigma), clean

        initial_key, denoiser_key, loop_key = jax.random.split(key, 3)
        noisy = compute_initial_std(schedule) * jax.random.normal(initial_key, (denoiser.length,), y.dtype)
        return run_reverse_loop(
            loop_key,
            update_state,
            (noisy, denoiser(denoiser_key, noisy, schedule.sigma_max)),
            schedule.sigmas,
            schedule.unit,
            denoiser.length,
            first_index=top_index,
            last_index=2,
            suppress_final_noise=False,
        )[1]

    def apply_budget(self, budget: int) -> "MGDM":
        """Return the sampler with the counts that are not given derived from `budget`."""
        if budget <= _MAX_SMALL_BUDGET:
            return replace_fields(self, gradient_steps=self.gradient_steps or 2, draw_steps=self.draw_steps or 2)
        return replace_fields(self, draw_steps=self.draw_steps or split_budget(budget, _DEFAULT_DRAW_STEP_COUNT))

    def denoiser_calls(self, denoiser: Denoiser | None, schedule: Schedule) -> int:
        """Return 1, plus the gradient steps and `draw_steps` of each level but the two lowest."""
        draw_steps = self.draw_steps or _DEFAULT_DRAW_STEP_COUNT
        return 1 + sum(
            int(self._count_gradient_steps(index, schedule)) + draw_steps for index in range(2, schedule.steps)
        )

    def _count_gradient_steps(self, level_index: Int[Array, ""] | int, schedule: Schedule) -> Int[Array, ""] | int:
        is_final = level_index - 2 < 7 * schedule.steps // 100
        return self.gradient_steps or 3 + 17 * is_final
