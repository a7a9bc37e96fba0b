"""Denoising diffusion for plug-and-play image restoration (DiffPIR)."""

from collections.abc import Callable
from typing import ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from levyjax._validation import Scalar, ScalarInput, check_fraction, check_optional_positive
from levyjax.diffusion import Denoiser, Schedule, Step, reverse_diffusion
from levyjax.likelihoods.data_term import NonlinearDataTerm
from levyjax.likelihoods.linear_gaussian import Proximal
from levyjax.problem import Problem
from levyjax.samplers.base import Sampler


class DiffPIR(Sampler):
    """Diffusion for plug-and-play restoration (Zhu et al., 2023), as in the benchmark arXiv:2509.12821.

    Each step solves a proximal problem around the denoised signal, and adds noise to the solution:

        p = argmin ‖y − Ap‖² + (ρ / σ²) ‖p − x̂‖²,
        z ← p + σ′ (√(1 − ζ) (z − p) / σ + √ζ ε).

    Sampling ends at the schedule's lowest level. The mean of the noise is subtracted from y; its scale is not used.

    Under a non-linear likelihood, p is the paper's first-order solution x̂ − γ∇L(x̂), with L = ½‖y − h(Ax)‖². Departure
    from the paper: its γ = σ² / ρ diverges at high noise levels, so γ = 1 / (ρ / σ² + the largest curvature of L).

    Args:
        rho: The regularization weight ρ > 0. None is 0.02 · `schedule.unit`².
        zeta: ζ in [0, 1], the fraction of the noise variance that is resampled in each step.

    Raises:
        ValueError: If a parameter is outside its range.
    """

    rho: Scalar | None
    zeta: Scalar
    assumes_gaussian_noise: ClassVar[bool] = True
    has_nonlinear_form: ClassVar[bool] = True
    ignores_empty_rows: ClassVar[bool] = True

    def __init__(self, rho: ScalarInput | None = None, zeta: ScalarInput = 0.7) -> None:
        self.rho = check_optional_positive("DiffPIR rho", rho)
        self.zeta = check_fraction("DiffPIR zeta", zeta)

    @property
    def _unit_defaults(self) -> dict[str, tuple[float, int]]:
        return {"rho": (0.02, 2)}

    def __call__(
        self, key: PRNGKeyArray, denoiser: Denoiser, problem: Problem, y: Float[Array, " m"], schedule: Schedule
    ) -> Float[Array, " d"]:
        """Draw one flat signal given `y`. See `Sampler.__call__`."""
        solve_proximal = _build_proximal_solver(problem, y)
        rho = self._resolve_parameter("rho", schedule)

        def update_signal(x: Float[Array, " d"], step: Step) -> Float[Array, " d"]:
            noisy = x / step.alpha
            estimate = solve_proximal(denoiser(step.key, noisy, step.sigma), rho / step.sigma**2)
            predicted_noise = (noisy - estimate) / step.sigma
            noise = jnp.sqrt(1 - self.zeta) * predicted_noise + jnp.sqrt(self.zeta) * step.noise
            return step.next_alpha * (estimate + step.next_sigma * noise)

        return reverse_diffusion(key, update_signal, denoiser.length, schedule)

    def denoiser_calls(self, denoiser: Denoiser | None, schedule: Schedule) -> int:
        """Return `schedule.steps` − 1."""
        return schedule.steps - 1


def _build_proximal_solver(problem: Problem, y: Float[Array, " m"]) -> Callable[[Array, Array], Array]:
    """Return the function from x̂ and the weight ρ / σ² to p."""
    if not problem.likelihood.has_gaussian_approximation:
        data_term = NonlinearDataTerm(problem.operator, problem.likelihood, y)
        return lambda x, weight: x - jax.grad(data_term.compute_loss)(x) / (weight + data_term.estimate_curvature(x))
    centred_y, proximal = y - problem.likelihood.approximate_noise().loc, Proximal(problem.operator, y.dtype)
    return lambda x, weight: proximal(x, centred_y, weight)
