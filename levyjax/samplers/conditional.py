"""Reverse diffusion with the true conditional law, which isolates the error of the schedule."""

from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from levyjax._validation import IntegerInput, check_integer
from levyjax.diffusion import Denoiser, Schedule, Step, scan_noise_levels
from levyjax.likelihoods import Likelihood, PointwiseLikelihood
from levyjax.ops.random_streams import create_stream
from levyjax.problem import Problem
from levyjax.samplers.base import Sampler
from levyjax.samplers.parameters import check_variant

_State = tuple[Float[Array, " d"], PyTree, Int[Array, ""]]  # z, the chain's state, and the index of its next sweep.


class Conditional(Sampler):
    """Reverse diffusion that draws each next z from the bridge to a draw of x given z and y: the positive control.

    x comes from sweeps of `Prior.build_conditional_kernel`, and one chain runs through all levels. It uses the true
    prior and likelihood and no denoiser, so if the chain mixes, its only error is that a fixed `sigma_max` biases a
    larger signal towards zero. Unlike `posterior`, it does not check convergence.

    The variant "mean" bridges to E[x | z, y], averaged over the sweeps. Like every sampler that bridges to a mean, it
    loses variance where the levels are sparse, and so it measures that error of the schedule.

    Args:
        sweeps: The number of sweeps at each level.
        burn_in: The number of sweeps that are discarded at the highest level.
        variant: "draw" or "mean".

    Raises:
        ValueError: If `sweeps` is below 1, `burn_in` is negative, or `variant` is unknown.
        TypeError: If `sweeps` or `burn_in` is not an integer.
    """

    sweeps: int = eqx.field(static=True)
    burn_in: int = eqx.field(static=True)
    variant: str = eqx.field(static=True)
    uses_denoiser: ClassVar[bool] = False

    def __init__(self, sweeps: IntegerInput = 20, burn_in: IntegerInput = 100, variant: str = "draw") -> None:
        self.sweeps = check_integer("Conditional sweeps", sweeps)
        self.burn_in = check_integer("Conditional burn_in", burn_in, minimum=0)
        self.variant = check_variant("Conditional variant", variant, ("draw", "mean"))

    def __call__(
        self, key: PRNGKeyArray, denoiser: Denoiser | None, problem: Problem, y: Float[Array, " m"], schedule: Schedule
    ) -> Float[Array, " d"]:
        """Draw one flat signal given `y`. See `Sampler.__call__`."""
        initial_key, loop_key = jax.random.split(key)

        def init_state(noisy: Float[Array, " d"]) -> _State:
            kernel = problem.prior.build_conditional_kernel(problem, y, noisy, schedule.sigma_max)
            # Started from Aᵀy, a heavy-tailed chain would retain the zeros in a mask's gaps as pairs of large jumps.
            return noisy, kernel.init_chain(create_stream(initial_key), jnp.zeros_like(noisy)), jnp.zeros((), int)

        def update_state(state: _State, step: Step) -> _State:
            noisy, chain_state, first_index = state
            kernel = problem.prior.build_conditional_kernel(problem, y, noisy, step.sigma)
            chain_key = create_stream(step.key)
            # The sweeps use the lower indices of `chain_key`.
            chain_state = kernel.resume_chain(jax.random.fold_in(chain_key, self.burn_in + self.sweeps), chain_state)
            chain_state, offset = kernel.average(
                chain_key, chain_state, lambda _, info: info.mean - noisy, self.burn_in, self.sweeps, first_index
            )
            clean = jnp.ravel(chain_state.position) if self.variant == "draw" else noisy + offset
            return step.sample_bridge(noisy, clean), chain_state, jnp.full_like(first_index, self.burn_in)

        return scan_noise_levels(loop_key, update_state, problem.prior.length, schedule, init_state)[0]

    def supports_likelihood(self, likelihood: Likelihood) -> bool:
        """Return False for a non-linear pointwise `likelihood`. Any other depends on the prior's conditional kernel."""
        return likelihood.is_additive or not isinstance(likelihood, PointwiseLikelihood)

    def check_problem(self, problem: Problem) -> None:
        """Raise if the prior has no kernel for x given both y and a noisy signal."""
        super().check_problem(problem)
        problem.prior.check_problem(problem)
        if not problem.likelihood.is_gaussian:
            y, noisy, sigma = (jnp.ones(shape) for shape in (problem.operator.rows, problem.prior.length, ()))
            eqx.filter_eval_shape(problem.prior.build_conditional_kernel, problem, y, noisy, sigma)

    def get_working_set_size(self, denoiser: Denoiser | None, problem: Problem) -> int:
        """Return the working-set size of one chain."""
        return problem.prior.get_working_set_size(problem)
