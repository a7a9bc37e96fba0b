"""The `Kernel` interface over a Gibbs sweep of a Lévy process."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray, Shaped

from levyjax._validation import ArrayInput, Scalar, as_float_array, check_last_axis
from levyjax.interfaces import GibbsInfo, Kernel
from levyjax.ops import tridiagonal
from levyjax.ops.random_streams import create_stream
from levyjax.priors.levy.kernels.direct import DirectSweep
from levyjax.priors.levy.kernels.stacked import StackedSweep
from levyjax.priors.levy.kernels.state import Latents, State, compute_jump_gaussians
from levyjax.priors.levy.kernels.sweep import Sweep
from levyjax.problem import Problem


class GibbsState(NamedTuple):
    """The state of the Gibbs kernel of a `LevyProcess`.

    Attributes:
        position: The signal.
        jumps: Its jumps, without the rounding error of differencing `position`.
        latents: The latent variables of the jumps.
        noise_latents: The latent variables of the noise, or None for Gaussian noise.
        prior_parameters: The parameters of the prior under which `latents` were drawn.
    """

    position: Float[Array, "*batch d"]
    jumps: Float[Array, "*batch d"]
    latents: Latents
    noise_latents: Shaped[Array, "*batch m"] | None
    prior_parameters: Float[Array, "*batch parameters"]


class LevyKernel(Kernel):
    """`step` is exact even if the problem changes between steps. `advance_chain` assumes that it does not."""

    sweep: Sweep

    def init(self, position: ArrayInput, key: PRNGKeyArray) -> GibbsState:
        signal = as_float_array("position", position, ndim=1).astype(self.sweep.y.dtype)
        check_last_axis("position", signal, self.sweep.problem.prior.length)
        return GibbsState(*self.init_chain(create_stream(key), signal), self._flatten_prior_parameters())

    def step(self, key: PRNGKeyArray, state: GibbsState) -> tuple[GibbsState, GibbsInfo]:
        resample_key, sweep_key = jax.random.split(create_stream(key))
        parameters = self._flatten_prior_parameters()
        # A sweep retains some old latents, which is invalid if the problem has changed since they were drawn.
        prior_changed = jnp.any(state.prior_parameters != parameters)
        resampled = self.sweep.resample_latents(resample_key, State(*state[:-1]), prior_changed)
        next_state, info = self.advance_chain(sweep_key, resampled)
        accurate = info.accurate & jnp.isfinite(next_state.position).all()
        return GibbsState(*next_state, parameters), info._replace(accurate=accurate)

    def init_chain(self, key: PRNGKeyArray, position: Float[Array, " d"]) -> State:
        return self.sweep.init_state(key, position)

    def resume_chain(self, key: PRNGKeyArray, state: State) -> State:
        return state

    def advance_chain(
        self, key: PRNGKeyArray, state: State, skip_mode_moves: Bool[Array, ""] | None = None
    ) -> tuple[State, GibbsInfo]:
        sweep = self.sweep if skip_mode_moves is None else self.sweep.configure_mode_moves(skip_mode_moves)
        state, draw = sweep(key, state)
        return state, GibbsInfo(draw.mean, draw.variance, draw.accurate)

    def _flatten_prior_parameters(self) -> Float[Array, " parameters"]:
        leaves = jax.tree.leaves(eqx.filter(self.sweep.problem.prior, eqx.is_array_like))
        return jnp.concatenate([jnp.zeros(0), *map(jnp.ravel, leaves)], dtype=self.sweep.y.dtype)


class DenoisingKernel(LevyKernel):
    """The kernel for the identity operator and Gaussian noise, whose conditional precision is tridiagonal."""

    def __init__(self, problem: Problem, noisy: Float[Array, " d"]) -> None:
        self.sweep = DirectSweep(problem, noisy, enable_collapsed_moves=True)

    def compute_covariance_product(self, state: State, vector: Float[Array, " d"]) -> Float[Array, " d"]:
        problem = self.sweep.problem
        jump_variances = compute_jump_gaussians(problem.prior, state.latents).variance
        precision = jnp.full_like(vector, problem.likelihood.approximate_noise().scale ** -2)
        return tridiagonal.compute_covariance_product(jump_variances, precision, vector)


def build_stacked_kernel(problem: Problem, y: Float[Array, " m"], noisy: Float[Array, " d"], sigma: Scalar) -> Kernel:
    return LevyKernel(StackedSweep(problem, y, noisy, sigma))
