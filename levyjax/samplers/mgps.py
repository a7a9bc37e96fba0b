"""Midpoint guidance posterior sampling (MGPS)."""

from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from levyjax._validation import IntegerInput, Scalar, ScalarInput, check_fraction, check_positive
from levyjax.diffusion import Denoiser, Schedule, Step, scan_noise_levels
from levyjax.likelihoods.data_term import NonlinearDataTerm, build_data_term
from levyjax.problem import Problem
from levyjax.samplers.base import Sampler
from levyjax.samplers.parameters import check_optional_integer, check_variant
from levyjax.samplers.steps.variational import fit_gaussian, sample_bridge_from_level

_State = tuple[Float[Array, " d"], Float[Array, " d"], Scalar]  # z, the last midpoint draw, and that draw's level.


class MGPS(Sampler):
    """Midpoint guidance posterior sampling (Moufad et al., arXiv:2410.09945).

    If the next level has the time t′, let σ_m be the level at the time `midpoint` · t′. Each step fits a diagonal
    Gaussian, by minimizing the KL divergence with Adam, to

        q(z_m) ∝ bridge(z_m | z, x̂) p(y | x̂(z_m)).

    It draws z_m from the fit, and the next z from the bridge between z_m and z. The fit starts at the bridge to the
    denoised z_m of the previous step.

    The variant "released" follows YazidJanati/mgps with its settings for Gaussian mixtures, which omit the warm start
    that it uses for images. Departure from that code: the fit is at σ_m itself, and not at the nearest of 1,000 levels.
    The variant "relative" is not the authors': its learning rate is in units of the bridge's standard deviation, and
    under additive noise its first fit starts from a regularized pseudo-inverse of y.

    Under a non-linear likelihood, p(y | x̂) is exact.

    Args:
        learning_rate: Adam's positive learning rate, for the variance-preserving state over `schedule.unit`. None is
            0.1, or 0.3 for "relative". The authors use 0.03 for images.
        midpoint: The time of the fit, as a fraction in [0, 1] of the next level's time. None is 0.5, or 0.75 for
            "relative".
        gradient_steps: The number of Adam steps in each fit. None is 4 for "relative". Otherwise it is 2, but 20 at
            the 10 highest levels and at every tenth, unless the level is among the 21 lowest.
        variant: "released" or "relative".

    Raises:
        ValueError: If a parameter is outside its range.
        TypeError: If `gradient_steps` is not an integer.
    """

    learning_rate: Scalar
    midpoint: Scalar
    gradient_steps: int | None = eqx.field(static=True)
    variant: str = eqx.field(static=True)
    assumes_gaussian_noise: ClassVar[bool] = True
    has_nonlinear_form: ClassVar[bool] = True
    ignores_empty_rows: ClassVar[bool] = True

    def __init__(
        self,
        learning_rate: ScalarInput | None = None,
        midpoint: ScalarInput | None = None,
        gradient_steps: IntegerInput | None = None,
        variant: str = "released",
    ) -> None:
        self.variant = check_variant("MGPS variant", variant, ("released", "relative"))
        default_rate, default_midpoint, default_steps = (0.1, 0.5, None) if variant == "released" else (0.3, 0.75, 4)
        self.learning_rate = check_positive(
            "MGPS learning_rate", default_rate if learning_rate is None else learning_rate
        )
        self.midpoint = check_fraction("MGPS midpoint", default_midpoint if midpoint is None else midpoint)
        self.gradient_steps = check_optional_integer("MGPS gradient_steps", gradient_steps) or default_steps

    def __call__(
        self, key: PRNGKeyArray, denoiser: Denoiser, problem: Problem, y: Float[Array, " m"], schedule: Schedule
    ) -> Float[Array, " d"]:
        """Draw one flat signal given `y`. See `Sampler.__call__`."""
        likelihood, sigmas = build_data_term(problem.operator, problem.likelihood, y), schedule.sigmas
        times = jnp.linspace(0, 1, schedule.steps, dtype=y.dtype)
        is_relative = self.variant == "relative"

        def update_state(state: _State, step: Step) -> _State:
            noisy, last_draw, last_sigma = state
            denoiser_key, fit_key, draw_key = jax.random.split(step.key, 3)
            # One loop for both calls, so that the denoiser is compiled once for them.
            calls = jax.random.split(denoiser_key), jnp.stack([noisy, last_draw]), jnp.stack([step.sigma, last_sigma])
            denoised, estimate = jax.lax.map(lambda arguments: denoiser(*arguments), calls)

            def take_guided_step() -> _State:
                sigma = jnp.interp(self.midpoint * jnp.interp(step.next_sigma, sigmas, times), times, sigmas)
                midpoint_step = step._replace(key=fit_key, next_sigma=sigma)
                fit_options = self.learning_rate, self._count_gradient_steps(step.level_index, schedule), is_relative
                mean, std = fit_gaussian(denoiser, likelihood, midpoint_step, noisy, denoised, estimate, *fit_options)
                draw = mean + std * jax.random.normal(draw_key, mean.shape, mean.dtype)
                return sample_bridge_from_level(step, noisy, draw, sigma), draw, sigma

            return jax.lax.cond(step.level_index > 0, take_guided_step, lambda: (denoised, last_draw, last_sigma))

        def init_state(noisy: Float[Array, " d"]) -> _State:
            if isinstance(likelihood, NonlinearDataTerm) or not is_relative:
                return noisy, noisy, sigmas[-1]
            return noisy, likelihood.estimate_signal()[0], sigmas[0]

        return scan_noise_levels(key, update_state, denoiser.length, schedule, init_state)[0]

    def denoiser_calls(self, denoiser: Denoiser | None, schedule: Schedule) -> int:
        """Return 2 · `schedule.steps`, plus the number of gradient steps."""
        return 2 * schedule.steps + sum(
            int(self._count_gradient_steps(index, schedule)) for index in range(1, schedule.steps)
        )

    def _count_gradient_steps(self, level_index: Int[Array, ""] | int, schedule: Schedule) -> Int[Array, ""] | int:
        has_long_fit = (level_index > 20) & ((level_index >= schedule.steps - 10) | (level_index % 10 == 0))
        return self.gradient_steps or 2 + 18 * has_long_fit
