"""Plug-and-play diffusion models (PnP-DM)."""

from typing import ClassVar

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from levyjax._validation import (
    IntegerInput,
    Scalar,
    ScalarInput,
    check_fraction,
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


class PnPDM(Sampler):
    """Plug-and-play diffusion models (Wu et al., arXiv:2405.18782).

    It runs split Gibbs sampling. At the coupling ρ = max(`rho` · `decay`ᵏ, `rho_min`), round k draws

        z ∝ p(y | z) N(z; x, ρ²I),    then x ~ p(x | x + ρε = z).

    Under a non-linear likelihood, z is drawn by unadjusted Langevin steps from x, as in the paper.

    x starts at zero. The defaults are those of the commands in the authors' repository, zihuiwu/PnP-DM-public.
    Departures from it: each draw of x takes the same number of steps, where theirs takes the levels of a fixed grid
    below ρ; a step is `Step.sample_wide_bridge` and not Euler's; and a run gives one draw and not 20.

    Under a budget, the rounds fill the budget, and `decay` is rescaled so that the coupling passes the same values.

    Args:
        rho: The initial coupling, positive. None is 10 · `schedule.unit`, or 100 times that unit with `exact_draws`.
        rho_min: The minimum coupling, positive. None is 0.3 · `schedule.unit`, or 0.1 times it with `exact_draws`.
        decay: The factor in [0, 1] by which each round multiplies the coupling.
        rounds: The number of rounds.
        langevin_steps: The number of Langevin steps in each draw of z under a non-linear likelihood.
        langevin_step_size: Their positive size, in units of the reciprocal of the target's largest curvature.
        draw_steps: The number of denoiser calls in each draw of x. None is 35, or is derived from a budget.
        exact_draws: Whether x is drawn by `Denoiser.draw`, which for an oracle is exact and counts as one call.

    Raises:
        ValueError: If a parameter is outside its range.
        TypeError: If `rounds`, `langevin_steps` or `draw_steps` is not an integer.
    """

    rho: Scalar | None
    rho_min: Scalar | None
    decay: Scalar
    rounds: int = eqx.field(static=True)
    langevin_steps: int = eqx.field(static=True)
    langevin_step_size: Scalar
    draw_steps: int | None = eqx.field(static=True)
    exact_draws: bool = eqx.field(static=True)
    assumes_gaussian_noise: ClassVar[bool] = True
    has_nonlinear_form: ClassVar[bool] = True
    ignores_empty_rows: ClassVar[bool] = True

    def __init__(
        self,
        rho: ScalarInput | None = None,
        rho_min: ScalarInput | None = None,
        decay: ScalarInput = 0.9,
        rounds: IntegerInput = 100,
        langevin_steps: IntegerInput = 100,
        langevin_step_size: ScalarInput = 0.25,
        draw_steps: IntegerInput | None = None,
        exact_draws: bool = False,
    ) -> None:
        self.rho = check_optional_positive("PnPDM rho", rho)
        self.rho_min = check_optional_positive("PnPDM rho_min", rho_min)
        self.decay = check_fraction("PnPDM decay", decay)
        self.rounds = check_integer("PnPDM rounds", rounds)
        self.langevin_steps = check_integer("PnPDM langevin_steps", langevin_steps)
        self.langevin_step_size = check_positive("PnPDM langevin_step_size", langevin_step_size)
        self.draw_steps = check_optional_integer("PnPDM draw_steps", draw_steps)
        self.exact_draws = bool(check_exact_draws("PnPDM", exact_draws, self.draw_steps))

    @property
    def _unit_defaults(self) -> dict[str, tuple[float, int]]:
        return {"rho": (100.0, 1), "rho_min": (0.1, 1)} if self.exact_draws else {"rho": (10.0, 1), "rho_min": (0.3, 1)}

    def __call__(
        self, key: PRNGKeyArray, denoiser: Denoiser, problem: Problem, y: Float[Array, " m"], schedule: Schedule
    ) -> Float[Array, " d"]:
        """Draw one flat signal given `y`. See `Sampler.__call__`."""
        data_term, couplings = (
            build_data_term(problem.operator, problem.likelihood, y),
            self._compute_couplings(schedule),
        )
        sample_proximal = ProximalSampler(data_term, self.langevin_steps, self.langevin_step_size)
        initial = jnp.zeros(denoiser.length, y.dtype)
        draw_steps = None if self.exact_draws else self.draw_steps or DEFAULT_DRAW_STEP_COUNT
        return run_split_gibbs(key, denoiser, sample_proximal, initial, couplings, schedule, draw_steps)

    @property
    def uses_exact_draws(self) -> bool:
        """The value of `exact_draws`."""
        return self.exact_draws

    def apply_budget(self, budget: int) -> "PnPDM":
        """Return the sampler whose rounds fill `budget`."""
        rounds, draw_steps = divide_into_rounds(budget, self.draw_steps, self.exact_draws)
        return replace_fields(self, rounds=rounds, draw_steps=draw_steps, decay=self.decay ** (self.rounds / rounds))

    def denoiser_calls(self, denoiser: Denoiser | None, schedule: Schedule) -> Int[Array, ""] | int:
        """Return the number of calls in the `rounds` denoising draws."""
        if self.exact_draws:
            return count_denoiser_calls(denoiser, self._compute_couplings(schedule), schedule)
        return self.rounds * (self.draw_steps or DEFAULT_DRAW_STEP_COUNT)

    def _compute_couplings(self, schedule: Schedule) -> Float[Array, " rounds"]:
        rho = self._resolve_parameter("rho", schedule)
        rho_min = self._resolve_parameter("rho_min", schedule)
        return jnp.maximum(rho * self.decay ** jnp.arange(self.rounds, dtype=rho.dtype), rho_min)
