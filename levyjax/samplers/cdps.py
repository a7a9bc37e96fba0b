"""Diffusion posterior sampling (C-DPS)."""

from collections.abc import Callable
from typing import ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from levyjax._validation import Scalar, ScalarInput, as_scalar, check_values
from levyjax.diffusion import Denoiser, Schedule, Step, reverse_diffusion
from levyjax.diffusion.schedule import PUBLISHED_SIGMA_MAX
from levyjax.likelihoods.data_term import NonlinearDataTerm
from levyjax.problem import Problem
from levyjax.samplers.base import Sampler


class CDPS(Sampler):
    """Diffusion posterior sampling (Chung et al., 2023), as in the benchmark arXiv:2509.12821.

    With the loss L = ½‖y − A x̂‖², differentiated through the denoiser, each step is

        x_t ← ancestral(x_t, x̂) − ζ ∇L / √L.

    Sampling ends at the schedule's lowest level. The mean of the noise is subtracted from y; its scale is not used.

    Under a non-linear likelihood, L is ½‖y − h(A x̂)‖², with the residual of `Likelihood.compute_residual`. For
    `Poisson`, the authors' code multiplies that norm by the mean of 1 / |y|, which is infinite for a zero count; here ζ
    absorbs that factor.

    Departure from the paper: the gradient step moves the unscaled signal in proportion to σ², which diverges above the
    published range. Above σ = 157 · unit, ζ is therefore multiplied by (157 · unit / σ)².

    Args:
        zeta: The step size ζ ≥ 0. None is 0.1 · `schedule.unit`. The best value depends on the number of steps.

    Raises:
        ValueError: If `zeta` is negative or not finite.
    """

    zeta: Scalar | None
    assumes_gaussian_noise: ClassVar[bool] = True
    has_nonlinear_form: ClassVar[bool] = True
    ignores_empty_rows: ClassVar[bool] = True
    # With a fixed step size, a higher `sigma_max` does not improve large signals, and more draws diverge.
    extends_schedule: ClassVar[bool] = False

    def __init__(self, zeta: ScalarInput | None = None) -> None:
        self.zeta = None if zeta is None else as_scalar("CDPS zeta", zeta)
        if self.zeta is not None:
            check_values("CDPS zeta", self.zeta, lambda zeta: zeta >= 0, "at least 0")

    @property
    def _unit_defaults(self) -> dict[str, tuple[float, int]]:
        return {"zeta": (0.1, 1)}

    def __call__(
        self, key: PRNGKeyArray, denoiser: Denoiser, problem: Problem, y: Float[Array, " m"], schedule: Schedule
    ) -> Float[Array, " d"]:
        """Draw one flat signal given `y`. See `Sampler.__call__`."""
        compute_descent_direction = _build_descent_direction(problem, y)
        zeta = self._resolve_parameter("zeta", schedule)

        def update_signal(x: Float[Array, " d"], step: Step) -> Float[Array, " d"]:
            denoised, pullback = jax.vjp(lambda x: denoiser(step.key, x / step.alpha, step.sigma), x)
            (direction,) = pullback(compute_descent_direction(denoised))
            damping = jnp.minimum(PUBLISHED_SIGMA_MAX * schedule.unit / step.sigma, 1) ** 2
            return step.ancestral(x, denoised) + zeta * damping * direction

        return reverse_diffusion(key, update_signal, denoiser.length, schedule)

    def denoiser_calls(self, denoiser: Denoiser | None, schedule: Schedule) -> int:
        """Return `schedule.steps` − 1."""
        return schedule.steps - 1


def _build_descent_direction(problem: Problem, y: Float[Array, " m"]) -> Callable[[Array], Array]:
    """Return the function from x̂ to −∇L / √L."""
    if not problem.likelihood.has_gaussian_approximation:
        data_term = NonlinearDataTerm(problem.operator, problem.likelihood, y)
        return lambda denoised: -data_term.compute_normalized_gradient(denoised)
    centred_y = y - problem.likelihood.approximate_noise().loc

    def compute_direction(denoised: Float[Array, " d"]) -> Float[Array, " d"]:
        residual = centred_y - problem.operator(denoised)
        sqrt_loss = jnp.sqrt(jnp.sum(residual**2) / 2)
        return problem.operator.adjoint(residual / jnp.where(sqrt_loss > 0, sqrt_loss, 1))

    return compute_direction
