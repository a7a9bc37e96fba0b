"""Diffusion plug-and-play (DPnP)."""

from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from levyjax._validation import (
    IntegerInput,
    Scalar,
    ScalarInput,
    check_integer,
    check_optional_positive,
    check_positive,
)
from levyjax.diffusion import Denoiser, Schedule
from levyjax.likelihoods.data_term import build_data_term
from levyjax.problem import Problem
from levyjax.samplers.base import Sampler
from levyjax.samplers.parameters import check_optional_integer, replace_fields
from levyjax.samplers.steps.langevin import ProximalSampler
from levyjax.samplers.steps.split_gibbs import (
    DEFAULT_DRAW_STEP_COUNT,
    check_exact_draws,
    count_denoiser_calls,
    divide_into_rounds,
    run_split_gibbs,
)


class DPnP(Sampler):
    """Diffusion plug-and-play (Xu and Chi, 2024), as in the benchmark arXiv:2509.12821.

    It runs split Gibbs sampling. At the coupling η, a round draws

        z ∝ p(y | z) N(z; x, η²I),    then x ~ p(x | x + ηε = z).

    The coupling is constant for a fifth of the rounds, and then decays geometrically towards `eta_min`.

    Under a non-linear likelihood, z is drawn by the paper's proximal consistency sampler: Metropolis-adjusted Langevin
    steps from x that integrate the Gaussian factor exactly. The authors' code omits the adjustment.

    Args:
        eta: The initial coupling η > 0. None is 2 · `schedule.unit`.
        langevin_steps: The number of Langevin steps in each draw of z under a non-linear likelihood.
        langevin_step_size: Their positive size, in units of the reciprocal of the target's largest curvature.
        rounds: The number of rounds. A budget replaces it.
        draw_steps: The number of denoiser calls in a reverse diffusion for x. None is 35, or is derived from a budget.
        exact_draws: Whether x is instead drawn by `Denoiser.draw`, as in the benchmark. For an oracle that is exact and
            counts as one call. None is True, unless there is a budget or `draw_steps` is given.
        eta_min: The final coupling. None is 0.1 · `schedule.unit`.

    Raises:
        ValueError: If a parameter is not positive.
        TypeError: If `langevin_steps`, `rounds` or `draw_steps` is not an integer.
    """

    eta: Scalar | None
    eta_min: Scalar | None
    langevin_steps: int = eqx.field(static=True)
    langevin_step_size: Scalar
    rounds: int = eqx.field(static=True)
    draw_steps: int | None = eqx.field(static=True)
    exact_draws: bool | None = eqx.field(static=True)
    assumes_gaussian_noise: ClassVar[bool] = True
    has_nonlinear_form: ClassVar[bool] = True
    ignores_empty_rows: ClassVar[bool] = True

    def __init__(
        self,
        eta: ScalarInput | None = None,
        langevin_steps: IntegerInput = 100,
        langevin_step_size: ScalarInput = 0.25,
        rounds: IntegerInput = 40,
        draw_steps: IntegerInput | None = None,
        exact_draws: bool | None = None,
        eta_min: ScalarInput | None = None,
    ) -> None:
        self.eta = check_optional_positive("DPnP eta", eta)
        self.eta_min = check_optional_positive("DPnP eta_min", eta_min)
        self.langevin_steps = check_integer("DPnP langevin_steps", langevin_steps)
        self.langevin_step_size = check_positive("DPnP langevin_step_size", langevin_step_size)
        self.rounds = check_integer("DPnP rounds", rounds)
        self.draw_steps = check_optional_integer("DPnP draw_steps", draw_steps)
        self.exact_draws = check_exact_draws("DPnP", exact_draws, self.draw_steps)

    @property
    def _unit_defaults(self) -> dict[str, tuple[float, int]]:
        return {"eta": (2.0, 1), "eta_min": (0.1, 1)}

    def __call__(
        self, key: PRNGKeyArray, denoiser: Denoiser, problem: Problem, y: Float[Array, " m"], schedule: Schedule
    ) -> Float[Array, " d"]:
        """Draw one flat signal given `y`. See `Sampler.__call__`."""
        data_term, couplings = (
            build_data_term(problem.operator, problem.likelihood, y),
            self._compute_couplings(schedule),
        )
        sample_proximal = ProximalSampler(data_term, self.langevin_steps, self.langevin_step_size, is_adjusted=True)
        initial_key, loop_key = jax.random.split(key)
        initial_std = jnp.sqrt(couplings[0] * schedule.unit / 4)
        initial = initial_std * jax.random.normal(initial_key, (denoiser.length,), y.dtype)
        draw_steps = None if self.uses_exact_draws else self.draw_steps or DEFAULT_DRAW_STEP_COUNT
        return run_split_gibbs(loop_key, denoiser, sample_proximal, initial, couplings, schedule, draw_steps)

    @property
    def uses_exact_draws(self) -> bool:
        """Whether x is drawn by `Denoiser.draw`."""
        return self.draw_steps is None if self.exact_draws is None else self.exact_draws

    def apply_budget(self, budget: int) -> "DPnP":
        """Return the sampler whose rounds fill `budget`."""
        rounds, draw_steps = divide_into_rounds(budget, self.draw_steps, bool(self.exact_draws))
        return replace_fields(self, rounds=rounds, draw_steps=draw_steps)

    def denoiser_calls(self, denoiser: Denoiser | None, schedule: Schedule) -> Int[Array, ""] | int:
        """Return the number of calls in the `rounds` denoising draws."""
        if self.uses_exact_draws:
            return count_denoiser_calls(denoiser, self._compute_couplings(schedule), schedule)
        return self.rounds * (self.draw_steps or DEFAULT_DRAW_STEP_COUNT)

    def _compute_couplings(self, schedule: Schedule) -> Float[Array, " rounds"]:
        eta, constant_count = self._resolve_parameter("eta", schedule), self.rounds // 5
        decay_rounds = jnp.maximum(jnp.arange(self.rounds, dtype=eta.dtype) - constant_count, 0)
        exponents = decay_rounds / (self.rounds - constant_count)
        return eta * (self._resolve_parameter("eta_min", schedule) / eta) ** exponents
