"""Moment matching posterior sampling (MMPS)."""

from typing import ClassVar

import equinox as eqx
from jaxtyping import Array, Float, PRNGKeyArray

from levyjax._validation import IntegerInput, Scalar, ScalarInput, check_optional_positive
from levyjax.diffusion import Denoiser, Schedule, Step, scan_noise_levels
from levyjax.likelihoods.linear_gaussian import LinearGaussian
from levyjax.problem import Problem
from levyjax.samplers.base import Sampler
from levyjax.samplers.parameters import check_optional_integer, replace_fields, split_budget
from levyjax.samplers.steps.moments import compute_isotropic_variance, compute_mean_correction, compute_tweedie_moments

_DEFAULT_PRODUCT_COUNT = 3


class MMPS(Sampler):
    """Moment matching posterior sampling (Rozet et al., arXiv:2405.13712).

    Each step conditions N(x̂, C) on y, where C = σ²Jᵀ comes from the denoiser's Jacobian J, and draws the next z from
    the bridge to the conditional mean

        x̂ + CAᵀ(ACAᵀ + σ_y²I)⁻¹(y − A x̂).

    Departure from the paper: the linear solver is conjugate residuals, which needs C to be neither symmetric nor
    positive definite. Its preconditioner approximates C by r²I, where r² = vσ² / (v + σ²).

    Args:
        variance: v > 0, the variance of the isotropic prior behind the preconditioner. It has no effect if A has
            orthonormal rows. None is 10 · `schedule.unit`².
        products: The number of solver iterations. Each takes one vector-Jacobian product. None is 3, or is
            derived from a budget.

    Raises:
        ValueError: If a parameter is not positive.
        TypeError: If `products` is not an integer.
    """

    variance: Scalar | None
    products: int | None = eqx.field(static=True)
    assumes_gaussian_noise: ClassVar[bool] = True
    ignores_empty_rows: ClassVar[bool] = True

    def __init__(self, variance: ScalarInput | None = None, products: IntegerInput | None = None) -> None:
        self.variance = check_optional_positive("MMPS variance", variance)
        self.products = check_optional_integer("MMPS products", products)

    @property
    def _unit_defaults(self) -> dict[str, tuple[float, int]]:
        return {"variance": (10.0, 2)}

    def __call__(
        self, key: PRNGKeyArray, denoiser: Denoiser, problem: Problem, y: Float[Array, " m"], schedule: Schedule
    ) -> Float[Array, " d"]:
        """Draw one flat signal given `y`. See `Sampler.__call__`."""
        likelihood = LinearGaussian(problem.operator, problem.likelihood, y)
        prior_variance = self._resolve_parameter("variance", schedule)
        product_count = self.products or _DEFAULT_PRODUCT_COUNT

        def update_signal(noisy: Float[Array, " d"], step: Step) -> Float[Array, " d"]:
            mean, apply_covariance = compute_tweedie_moments(step.key, denoiser, noisy, step.sigma)
            signal_variance = compute_isotropic_variance(prior_variance, step.sigma)
            correction = compute_mean_correction(likelihood, mean, apply_covariance, signal_variance, product_count)
            return step.sample_bridge(noisy, mean + correction)

        return scan_noise_levels(key, update_signal, denoiser.length, schedule)

    def apply_budget(self, budget: int) -> "MMPS":
        """Return the sampler with `products` derived from `budget`, unless it is given."""
        return replace_fields(self, products=self.products or split_budget(budget // 4, _DEFAULT_PRODUCT_COUNT))

    def denoiser_calls(self, denoiser: Denoiser | None, schedule: Schedule) -> int:
        """Return `schedule.steps` · `products`."""
        return schedule.steps * (self.products or _DEFAULT_PRODUCT_COUNT)
