"""The Gibbs sweep for long signals under any operator."""

from jaxtyping import PRNGKeyArray

from levyjax.operators import matrix_free_solver
from levyjax.ops.gaussian import Draw, Normal
from levyjax.priors.levy.kernels.state import State, compute_jump_gaussians
from levyjax.priors.levy.kernels.sweep import Sweep


class MatrixFreeSweep(Sweep):
    """A sweep that draws the signal by conjugate gradients. It has no moves between modes."""

    def move_latents_and_draw_signal(self, key: PRNGKeyArray, state: State, noise: Normal) -> tuple[State, Draw]:
        jump_prior = compute_jump_gaussians(self.problem.prior, state.latents)
        residual = Normal(self.compute_residual(state) - noise.mean, noise.variance)
        return state, matrix_free_solver.draw_signal(
            key, self.problem.operator, state.position, state.jumps, jump_prior, residual
        )
