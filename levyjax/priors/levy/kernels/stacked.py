"""The Gibbs sweep for x given both y and a noisy copy of x: the operator stacked over the identity."""

import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from levyjax._validation import Scalar
from levyjax.laws import Gauss
from levyjax.operators import Identity
from levyjax.operators.stacked import StackedOverIdentity
from levyjax.ops.gaussian import Draw, Normal
from levyjax.priors.levy.kernels.direct import DirectSweep
from levyjax.priors.levy.kernels.selection import select_kernel
from levyjax.priors.levy.kernels.state import State
from levyjax.priors.levy.kernels.sweep import Sweep
from levyjax.problem import Problem


class StackedSweep(Sweep):
    """The latents are those of `problem`. Given them, `joint_sweep` draws x from both observations."""

    joint_sweep: Sweep
    sigma: Scalar
    noise_scale: Scalar

    def __init__(self, problem: Problem, y: Float[Array, " m"], noisy: Float[Array, " d"], sigma: Scalar) -> None:
        self.problem, self.y, self.sigma = problem, y, sigma
        self.noise_scale = problem.likelihood.approximate_noise().scale
        if problem.operator.observed is None:
            # With all rows scaled to the same noise level, the chains share one Gram matrix.
            gain = self.noise_scale / sigma
            stacked = Problem(problem.prior, StackedOverIdentity(problem.operator, gain), problem.noise)
            self.joint_sweep = select_kernel(stacked).sweep(stacked, jnp.concatenate([y, gain * noisy]))
        else:
            denoising = Problem(problem.prior, Identity(len(noisy)), Gauss(sigma))
            self.joint_sweep = DirectSweep(denoising, noisy, enable_collapsed_moves=True)

    def move_latents_and_draw_signal(self, key: PRNGKeyArray, state: State, noise: Normal) -> tuple[State, Draw]:
        joint_noise = self._compute_joint_noise(noise)
        next_state, draw = self.joint_sweep.move_latents_and_draw_signal(
            key, state._replace(noise_latents=None), joint_noise
        )
        return next_state._replace(noise_latents=state.noise_latents), draw

    def _compute_joint_noise(self, noise: Normal) -> Normal:
        operator = self.problem.operator
        if operator.observed is None:
            zeros = jnp.zeros(operator.length, self.y.dtype)
            return Normal(jnp.append(noise.mean, zeros), jnp.append(noise.variance, zeros + self.noise_scale**2))
        # Two observations of one sample are equivalent to one at their precision-weighted mean.
        variance = 1 / (self.sigma**-2 + operator.adjoint(1 / noise.variance))
        difference = operator(self.joint_sweep.y) - (self.y - noise.mean)
        return Normal(variance * operator.adjoint(difference / noise.variance), variance)
