"""Pseudoinverse-guided diffusion models (ΠGDM)."""

from typing import ClassVar

import equinox as eqx
import jax
from jaxtyping import Array, Float, PRNGKeyArray

from levyjax._validation import Scalar, ScalarInput, check_fraction, check_optional_positive, check_positive
from levyjax.diffusion import Denoiser, Schedule, Step, scan_noise_levels
from levyjax.likelihoods.linear_gaussian import LinearGaussian
from levyjax.problem import Problem
from levyjax.samplers.base import Sampler
from levyjax.samplers.parameters import check_variant
from levyjax.samplers.steps.moments import compute_isotropic_variance, compute_tweedie_moments


class PiGDM(Sampler):
    """Pseudoinverse-guided diffusion (Song et al., ICLR 2023), in its form for noisy measurements.

    With the denoiser's Jacobian J and r² = vσ² / (v + σ²), let g = JᵀAᵀ(r²AAᵀ + σ_y²I)⁻¹(y − A x̂). Each step is

        z ← DDIM(z, x̂) + w r² g      in the variant "released",
        z ← DDIM(z, x̂ + w σ² g)      in the variant "tweedie".

    "released" is the rule of NVlabs/RED-diff, with the noise term of devzhk/InverseBench. Departure from the former:
    z starts from noise, and not from a noisy pseudo-inverse of y. "tweedie" is not the authors': its guidance has the
    weight that Tweedie's formula gives it, so it is exact for the prior N(0, vI) in the limit of many steps.

    Args:
        variance: v > 0 of the variant "tweedie". A value far below the signal's variance makes the steps diverge.
            None is 10,000 · `schedule.unit`².
        eta: DDIM's noise, as a fraction in [0, 1] of the bridge's standard deviation.
        weight: w > 0, the weight of the guidance.
        variant: "released" or "tweedie". None is "tweedie" if `variance` is given, and otherwise "released".
        signal_variance: v > 0 of the variant "released". None is `schedule.unit`². The authors use 1 for images.

    Raises:
        ValueError: If a parameter is outside its range, or belongs to the other variant.
    """

    variance: Scalar | None
    signal_variance: Scalar | None
    eta: Scalar
    weight: Scalar
    variant: str = eqx.field(static=True)
    assumes_gaussian_noise: ClassVar[bool] = True
    ignores_empty_rows: ClassVar[bool] = True

    def __init__(
        self,
        variance: ScalarInput | None = None,
        eta: ScalarInput = 1.0,
        weight: ScalarInput = 1.0,
        variant: str | None = None,
        signal_variance: ScalarInput | None = None,
    ) -> None:
        self.variance = check_optional_positive("PiGDM variance", variance)
        self.eta = check_fraction("PiGDM eta", eta)
        self.weight = check_positive("PiGDM weight", weight)
        default_variant = "released" if variance is None else "tweedie"
        self.variant = check_variant("PiGDM variant", variant or default_variant, ("released", "tweedie"))
        self.signal_variance = check_optional_positive("PiGDM signal_variance", signal_variance)
        unused = "variance" if self.variant == "released" else "signal_variance"
        if getattr(self, unused) is not None:
            raise ValueError(
                f"PiGDM {unused} has no effect in the variant {self.variant}. Remove it, or select the other."
            )

    @property
    def _unit_defaults(self) -> dict[str, tuple[float, int]]:
        return {"variance": (1e4, 2)} if self.variant == "tweedie" else {"signal_variance": (1.0, 2)}

    def __call__(
        self, key: PRNGKeyArray, denoiser: Denoiser, problem: Problem, y: Float[Array, " m"], schedule: Schedule
    ) -> Float[Array, " d"]:
        """Draw one flat signal given `y`. See `Sampler.__call__`."""
        likelihood = LinearGaussian(problem.operator, problem.likelihood, y)
        prior_variance = self._resolve_parameter(next(iter(self._unit_defaults)), schedule)

        def update_signal(noisy: Float[Array, " d"], step: Step) -> Float[Array, " d"]:
            mean, apply_covariance = compute_tweedie_moments(step.key, denoiser, noisy, step.sigma)
            signal_variance = compute_isotropic_variance(prior_variance, step.sigma)
            guidance = self.weight * apply_covariance(jax.grad(likelihood.log_prob)(mean, signal_variance))
            noise_std = self.eta * step.bridge_std
            if self.variant == "tweedie":
                return step.sample_ddim(noisy, mean + guidance, noise_std)
            return step.sample_ddim(noisy, mean, noise_std) + signal_variance / step.sigma**2 * guidance

        return scan_noise_levels(key, update_signal, denoiser.length, schedule)

    def denoiser_calls(self, denoiser: Denoiser | None, schedule: Schedule) -> int:
        """Return `schedule.steps`."""
        return schedule.steps
