"""Decoupled annealing posterior sampling (DAPS)."""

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
from levyjax.diffusion import Denoiser, Schedule, Step, scan_noise_levels
from levyjax.diffusion.schedule import POLYNOMIAL_EXPONENT
from levyjax.likelihoods import Likelihood
from levyjax.likelihoods.data_term import build_data_term
from levyjax.likelihoods.linear_gaussian import LinearGaussian
from levyjax.problem import Problem
from levyjax.samplers.base import Sampler
from levyjax.samplers.parameters import check_optional_integer, check_variant, replace_fields, split_budget
from levyjax.samplers.steps.langevin import ProximalSampler
from levyjax.samplers.steps.moments import compute_mean_correction, compute_tweedie_moments
from levyjax.samplers.steps.split_gibbs import count_denoiser_calls

_FINAL_STEP_FRACTION = 0.01  # Of the Langevin step size at the highest level.


class DAPS(Sampler):
    """Decoupled annealing posterior sampling (Zhang et al., arXiv:2407.01521).

    At each level, Euler steps of the probability-flow ODE map z to an estimate x₀. Then

        x ∝ p(y | x) N(x; x₀, (`spread` · σ)² I),    z ← x + σ′ε.

    The variant "langevin" follows zhangbingliang2019/DAPS: x is the result of unadjusted Langevin steps from x₀, whose
    size falls linearly over the levels to 1%, and the noise is assumed to be `noise_factor` times its true level.
    Departures from that code: the step size is relative to the curvature, where theirs is set for each task; and under
    additive noise the result of the steps is drawn in closed form.

    The variant "exact" is not the authors': it uses the true noise level and a constant step size, and under additive
    noise it draws x exactly.

    With `products` above 0, x is instead a `Denoiser.draw` that is conditioned on y with the denoiser's covariance, by
    the solver of `MMPS`. That variant is not in the paper, is exact for a Gaussian prior, and needs additive noise.

    Args:
        spread: The standard deviation of x around x₀, as a positive multiple of σ. With `products` above 0, it only
            preconditions the solver.
        ode_steps: The number of Euler steps at each level, if `products` is 0. None is 5, or 3 for "exact", or is
            derived from a budget.
        products: The number of vector-Jacobian products at each level. 0 selects the published method.
        langevin_steps: The number of Langevin steps in each draw of x.
        langevin_step_size: Their positive size, in units of the reciprocal of the target's largest curvature. None is
            1, or 0.25 under a non-linear likelihood, whose curvature is only estimated.
        noise_factor: The assumed standard deviation of the noise over the true one, for "langevin". The authors' is
            0.01 / √2 over 0.05.
        variant: "langevin" or "exact".

    Raises:
        ValueError: If a parameter is outside its range.
        TypeError: If `ode_steps`, `products` or `langevin_steps` is not an integer.
    """

    spread: Scalar
    ode_steps: int | None = eqx.field(static=True)
    products: int = eqx.field(static=True)
    langevin_steps: int = eqx.field(static=True)
    langevin_step_size: Scalar | None
    noise_factor: Scalar
    variant: str = eqx.field(static=True)
    assumes_gaussian_noise: ClassVar[bool] = True
    has_nonlinear_form: ClassVar[bool] = True
    ignores_empty_rows: ClassVar[bool] = True

    def __init__(
        self,
        spread: ScalarInput = 1.0,
        ode_steps: IntegerInput | None = None,
        products: IntegerInput = 0,
        langevin_steps: IntegerInput = 100,
        langevin_step_size: ScalarInput | None = None,
        noise_factor: ScalarInput = 0.1414,
        variant: str = "langevin",
    ) -> None:
        self.variant = check_variant("DAPS variant", variant, ("langevin", "exact"))
        self.spread = check_positive("DAPS spread", spread)
        self.ode_steps = check_optional_integer("DAPS ode_steps", ode_steps)
        self.products = check_integer("DAPS products", products, minimum=0)
        self.langevin_steps = check_integer("DAPS langevin_steps", langevin_steps)
        self.langevin_step_size = check_optional_positive("DAPS langevin_step_size", langevin_step_size)
        self.noise_factor = check_positive("DAPS noise_factor", noise_factor)

    def __call__(
        self, key: PRNGKeyArray, denoiser: Denoiser, problem: Problem, y: Float[Array, " m"], schedule: Schedule
    ) -> Float[Array, " d"]:
        """Draw one flat signal given `y`. See `Sampler.__call__`."""
        likelihood = build_data_term(problem.operator, problem.likelihood, y)
        default_step_size = jnp.asarray(1 if isinstance(likelihood, LinearGaussian) else 0.25, y.dtype)
        initial_step_size = default_step_size if self.langevin_step_size is None else self.langevin_step_size

        def sample_clean(
            x_key: PRNGKeyArray, y_key: PRNGKeyArray, estimate: Float[Array, " d"], step: Step
        ) -> Float[Array, " d"]:
            step_size, std = initial_step_size, self.spread * step.sigma
            if self.variant == "exact":
                return ProximalSampler(likelihood, self.langevin_steps, step_size)(x_key, y_key, estimate, std)
            remaining_fraction = jnp.asarray(step.level_index + 1, y.dtype) / schedule.steps
            step_size *= _FINAL_STEP_FRACTION + (1 - _FINAL_STEP_FRACTION) * remaining_fraction
            sampler = ProximalSampler(
                likelihood, self.langevin_steps, step_size, likelihood_power=self.noise_factor**-2
            )
            return sampler.sample_langevin(x_key, estimate, std)

        def update_signal(noisy: Float[Array, " d"], step: Step) -> Float[Array, " d"]:
            denoiser_key, x_key, y_key = jax.random.split(step.key, 3)
            if self.products:
                assert isinstance(likelihood, LinearGaussian)
                _, apply_covariance = compute_tweedie_moments(denoiser_key, denoiser, noisy, step.sigma)
                clean = denoiser.draw(x_key, noisy, step.sigma, schedule)
                perturbed = likelihood.perturb_measurement(y_key)
                variance = (self.spread * step.sigma) ** 2
                clean += compute_mean_correction(perturbed, clean, apply_covariance, variance, self.products)
            else:
                estimate = self._solve_ode(denoiser_key, denoiser, noisy, step.sigma, schedule.sigma_min)
                clean = sample_clean(x_key, y_key, estimate, step)
            return clean + step.next_sigma * step.noise

        return scan_noise_levels(key, update_signal, denoiser.length, schedule)

    @property
    def uses_exact_draws(self) -> bool:
        """Whether `products` is above 0."""
        return self.products > 0

    def apply_budget(self, budget: int) -> "DAPS":
        """Return the sampler with `ode_steps` derived from `budget`, unless it is given."""
        # The authors have 2 steps at 50 levels, and 5 at 200.
        return replace_fields(self, ode_steps=self.ode_steps or split_budget(budget // 4, self._count_ode_steps()))

    def supports_likelihood(self, likelihood: Likelihood) -> bool:
        """Return False if `products` is above 0 and `likelihood` has no Gaussian approximation."""
        return self.products == 0 or likelihood.has_gaussian_approximation

    def denoiser_calls(self, denoiser: Denoiser | None, schedule: Schedule) -> Int[Array, ""] | int:
        """Return `schedule.steps` · `ode_steps`, or the products and denoising draws of the variant."""
        if self.products:
            return schedule.steps * self.products + count_denoiser_calls(denoiser, schedule.sigmas, schedule)
        return schedule.steps * self._count_ode_steps()

    def _count_ode_steps(self) -> int:
        return self.ode_steps or (5 if self.variant == "langevin" else 3)

    def _solve_ode(
        self, key: PRNGKeyArray, denoiser: Denoiser, noisy: Float[Array, " d"], sigma: Scalar, sigma_min: Scalar
    ) -> Float[Array, " d"]:
        """Integrate the probability-flow ODE from `sigma` to 0, in `ode_steps` Euler steps."""

        def take_euler_step(
            x: Float[Array, " d"], inputs: tuple[PRNGKeyArray, Scalar, Scalar]
        ) -> tuple[Float[Array, " d"], None]:
            key, sigma, next_sigma = inputs
            denoised = denoiser(key, x, sigma)
            return denoised + next_sigma / sigma * (x - denoised), None

        power, step_count = 1 / POLYNOMIAL_EXPONENT, self._count_ode_steps()
        roots = jnp.linspace(sigma**power, sigma_min**power, step_count + 1, dtype=sigma.dtype)
        sigmas = (roots**POLYNOMIAL_EXPONENT).at[-1].set(0)
        return jax.lax.scan(take_euler_step, noisy, (jax.random.split(key, step_count), sigmas[:-1], sigmas[1:]))[0]
