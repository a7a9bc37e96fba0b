"""Regularization by denoising diffusion (RED-diff)."""

__lazy_modules__ = ["optax"]

from typing import ClassVar

import jax
import optax
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from levyjax._validation import Scalar, ScalarInput, check_positive
from levyjax.diffusion import Denoiser, Schedule, Step, scan_noise_levels
from levyjax.likelihoods.data_term import NonlinearDataTerm, build_data_term
from levyjax.problem import Problem
from levyjax.samplers.base import Sampler

_State = tuple[Float[Array, " d"], PyTree]  # μ and the optimizer's state.


class REDDiff(Sampler):
    """Regularization by denoising diffusion (Mardani et al., arXiv:2305.04391).

    At each level it takes one Adam step on the variational mean μ, with the gradient

        Aᵀ(Aμ − y) + `weight` · (μ − x̂(μ + σε)).

    It converges towards a mode, so its draws differ only by the optimizer's noise.

    Under a non-linear likelihood, the first term is the gradient of ½‖y − h(Aμ)‖², and μ starts at zero.

    Departures from the paper: μ starts at a regularized pseudo-inverse of y, and the learning rate is relative.

    Args:
        weight: The positive weight of the denoising regularizer.
        learning_rate: Adam's positive learning rate, in units of the signal's RMS value as estimated from y.

    Raises:
        ValueError: If a parameter is not positive.
    """

    weight: Scalar
    learning_rate: Scalar
    assumes_gaussian_noise: ClassVar[bool] = True
    has_nonlinear_form: ClassVar[bool] = True
    ignores_empty_rows: ClassVar[bool] = True

    def __init__(self, weight: ScalarInput = 0.25, learning_rate: ScalarInput = 0.1) -> None:
        self.weight = check_positive("REDDiff weight", weight)
        self.learning_rate = check_positive("REDDiff learning_rate", learning_rate)

    def __call__(
        self, key: PRNGKeyArray, denoiser: Denoiser, problem: Problem, y: Float[Array, " m"], schedule: Schedule
    ) -> Float[Array, " d"]:
        """Draw one flat signal given `y`. See `Sampler.__call__`."""
        likelihood = build_data_term(problem.operator, problem.likelihood, y)
        initial, signal_rms = likelihood.estimate_signal()
        adam = optax.adam(self.learning_rate * signal_rms, b2=0.99, eps=1e-8 * schedule.unit)

        def compute_loss_gradient(mean: Float[Array, " d"]) -> Float[Array, " d"]:
            if isinstance(likelihood, NonlinearDataTerm):
                return jax.grad(likelihood.compute_loss)(mean)
            return -likelihood.backproject(likelihood.compute_residual(mean))

        def update_state(state: _State, step: Step) -> _State:
            mean, optimizer_state = state
            # This equals the paper's σ (ε̂ − ε).
            denoising_residual = mean - denoiser(step.key, mean + step.sigma * step.noise, step.sigma)
            gradient = self.weight * denoising_residual + compute_loss_gradient(mean)
            update, optimizer_state = adam.update(gradient, optimizer_state)
            return mean + update, optimizer_state

        return scan_noise_levels(key, update_state, denoiser.length, schedule, lambda _: (initial, adam.init(initial)))[
            0
        ]

    def denoiser_calls(self, denoiser: Denoiser | None, schedule: Schedule) -> int:
        """Return `schedule.steps`."""
        return schedule.steps
