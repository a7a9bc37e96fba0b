"""The Gibbs sweep for any operator that is small enough to store as a matrix."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from levyjax._arrays import matmul
from levyjax._validation import Scalar
from levyjax.ops.gaussian import Draw, Normal
from levyjax.ops.scan import compute_running_sum_adjoint
from levyjax.priors.levy.kernels import dense_solver
from levyjax.priors.levy.kernels.block_moves import count_block_pairs, update_block, update_initial_latent
from levyjax.priors.levy.kernels.relocation import relocate_jumps
from levyjax.priors.levy.kernels.state import Latents, State, compute_jump_gaussians
from levyjax.priors.levy.kernels.sweep import Sweep
from levyjax.priors.levy.model import LevyModel
from levyjax.problem import Problem

_OVER_RELAXATION_CORRELATION = -0.85


class DenseSweep(Sweep):
    """A sweep that draws the jumps by factorizing their d × d posterior precision.

    Attributes:
        step_responses: The design matrix. Column i is the operator's response to a unit jump at site i.
        gram: The Gram matrix of `step_responses`.
        is_over_relaxed: Whether to over-relax the latents. None disables that option statically.
    """

    step_responses: Float[Array, "m d"]
    gram: Float[Array, "d d"]
    is_over_relaxed: Bool[Array, ""] | None

    def __init__(self, problem: Problem, y: Float[Array, " m"]) -> None:
        self.problem, self.y, self.is_over_relaxed = problem, y, None
        self.step_responses = compute_running_sum_adjoint(problem.operator.as_matrix(y.dtype))
        self.gram = matmul(self.step_responses.T, self.step_responses)

    def configure_mode_moves(self, skip_mode_moves: Bool[Array, ""]) -> Sweep:
        law = self.problem.prior.increment
        if law.has_atom or not law.scale_mixture:
            return self
        return eqx.tree_at(lambda sweep: sweep.is_over_relaxed, self, skip_mode_moves, is_leaf=lambda x: x is None)

    def get_latent_correlation(self) -> Scalar | None:
        # Over-relaxation halves the Monte Carlo error, but cannot recover from a latent that is far too small.
        # The other sweeps therefore use a correlation of 0.
        if self.is_over_relaxed is None:
            return None
        return jnp.where(self.is_over_relaxed, _OVER_RELAXATION_CORRELATION, 0).astype(self.y.dtype)

    def compute_residual(self, state: State) -> Float[Array, " m"]:
        return self.y - matmul(self.step_responses, state.jumps)

    def move_latents_and_draw_signal(self, key: PRNGKeyArray, state: State, noise: Normal) -> tuple[State, Draw]:
        likelihood = self._whiten_likelihood(state, noise)
        latents, draw = update_latents_and_draw(
            key, self.problem.prior, state.latents, likelihood, exact_variance=self.problem.is_gaussian
        )
        return state._replace(latents=latents), draw

    def _whiten_likelihood(self, state: State, noise: Normal) -> dense_solver.WhitenedLikelihood:
        weights = jax.lax.rsqrt(noise.variance)
        design = weights[:, None] * self.step_responses
        # Under Gaussian noise all weights are equal, so all chains share the precomputed Gram matrix.
        gram = self.gram * weights.max(initial=0) ** 2 if self.problem.noise.gaussian else matmul(design.T, design)
        residual = weights * (self.compute_residual(state) - noise.mean)
        return dense_solver.WhitenedLikelihood(design, gram, state.jumps, residual)


def update_latents_and_draw(
    key: PRNGKeyArray,
    prior: LevyModel,
    latents: Latents,
    likelihood: dense_solver.WhitenedLikelihood,
    *,
    exact_variance: bool = False,
    is_free: Bool[Array, " d"] | None = None,
) -> tuple[Latents, Draw]:
    """Move `latents` between modes, and draw the signal given them. `is_free` restricts the sites of sparse jumps."""
    move_key, fallback_key, initial_key = jax.random.split(key, 3)
    law = prior.increment
    if prior.initial is not None and prior.initial.has_separate_modes:
        latents = update_initial_latent(initial_key, prior, latents, likelihood)
    if law.has_atom:
        latents, likelihood, solution = relocate_jumps(move_key, prior, latents, likelihood, is_free)
    elif law.log_concave or count_block_pairs(prior, len(likelihood.center)) < 1:
        jump_prior = compute_jump_gaussians(prior, latents)
        solution = dense_solver.solve_by_cholesky(move_key, likelihood, jump_prior, exact_variance=exact_variance)
    else:
        latents, solution = update_block(move_key, prior, latents, likelihood)
    draw = dense_solver.build_draw(fallback_key, likelihood, compute_jump_gaussians(prior, latents), solution)
    # `relocate_jumps` uses the Gram matrix, and has no QR fallback.
    return latents, draw._replace(accurate=draw.accurate & solution.accurate) if law.has_atom else draw
