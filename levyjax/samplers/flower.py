"""The flow-matching solver Flower."""

from typing import ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from levyjax._validation import Scalar, ScalarInput, check_fraction, check_optional_positive
from levyjax.diffusion import Denoiser, Schedule, Step, scan_noise_levels
from levyjax.likelihoods.linear_gaussian import LinearGaussian
from levyjax.problem import Problem
from levyjax.samplers.base import Sampler
from levyjax.samplers.steps.moments import compute_isotropic_variance, sample_conditioned


class Flower(Sampler):
    """Flower (arXiv:2509.26287), with the flow's time t written as the noise level σ = unit · (1 − t) / t.

    With r² = vσ² / (v + σ²), each step draws

        x ∝ p(y | x) N(x; x̂, r²I),    z ← x + σ′ε.

    It is exact for the prior N(0, vI), at any number of steps.

    `gamma` 1 and 0 are the methods `flower_cov` and `flower` of mehrsapo/Flower. Departures from that code: v is a
    parameter, where theirs is 1; the linear system is solved directly; and five runs are not averaged, since an average
    is not a draw. Their evenly spaced times are the schedule's `spacing="flow"`.

    Args:
        variance: v > 0. None is `schedule.unit`².
        gamma: The factor in [0, 1] on the deviation of x from its mean.

    Raises:
        ValueError: If a parameter is outside its range.
    """

    variance: Scalar | None
    gamma: Scalar
    assumes_gaussian_noise: ClassVar[bool] = True
    ignores_empty_rows: ClassVar[bool] = True

    def __init__(self, variance: ScalarInput | None = None, gamma: ScalarInput = 1.0) -> None:
        self.variance = check_optional_positive("Flower variance", variance)
        self.gamma = check_fraction("Flower gamma", gamma)

    @property
    def _unit_defaults(self) -> dict[str, tuple[float, int]]:
        return {"variance": (1.0, 2)}

    def __call__(
        self, key: PRNGKeyArray, denoiser: Denoiser, problem: Problem, y: Float[Array, " m"], schedule: Schedule
    ) -> Float[Array, " d"]:
        """Draw one flat signal given `y`. See `Sampler.__call__`."""
        likelihood = LinearGaussian(problem.operator, problem.likelihood, y)
        prior_variance = self._resolve_parameter("variance", schedule)

        def update_signal(noisy: Float[Array, " d"], step: Step) -> Float[Array, " d"]:
            denoiser_key, noise_key = jax.random.split(step.key)
            std = jnp.sqrt(compute_isotropic_variance(prior_variance, step.sigma))
            noise = self.gamma * jax.random.normal(noise_key, noisy.shape, noisy.dtype)
            clean = sample_conditioned(likelihood, denoiser(denoiser_key, noisy, step.sigma), std, noise)
            return clean + step.next_sigma * step.noise

        return scan_noise_levels(key, update_signal, denoiser.length, schedule)

    def denoiser_calls(self, denoiser: Denoiser | None, schedule: Schedule) -> int:
        """Return `schedule.steps`."""
        return schedule.steps
