"""The marginal likelihood of the latents under any matrix, in O(d³).

Each jump and each measurement's noise is a site, with a Gaussian prior and a column in the design. Changing the
Gaussians of two sites is a rank-2 update of the measurements' covariance.
"""

import jax
import jax.numpy as jnp
from jax.scipy.linalg import cho_solve, solve_triangular
from jaxtyping import Array, Float, PRNGKeyArray, Shaped

from levyjax._arrays import matmul
from levyjax._validation import Scalar
from levyjax.ops.cholesky import factorize_and_solve
from levyjax.ops.gaussian import Draw, Normal
from levyjax.ops.scan import compute_running_sum
from levyjax.priors.levy.kernels.dense import DenseSweep
from levyjax.priors.levy.kernels.state import (
    Latents,
    compute_gaussians,
    compute_jump_gaussians,
    compute_noise_gaussians,
)
from levyjax.priors.levy.tempering.marginal import Acceptance, Marginal
from levyjax.priors.levy.tempering.pairs import draw_outcome_scores, group_pairs, ungroup_outcomes
from levyjax.priors.levy.tempering.proposals import Proposal
from levyjax.priors.levy.tempering.tableau import update_pairs


class DenseMarginal(Marginal):
    """The Gaussian model at fixed latents, factorized by Cholesky.

    Attributes:
        sweep: The problem, the measurement y and the design matrix.
        jump_prior: The prior of each jump given its latent.
        noise: The law of each measurement's noise given its latent.
        lower: The Cholesky factor L of the covariance of y.
        residual: y minus its mean.
        whitened_residual: L⁻¹ times `residual`.
        log_likelihood: log p(y | latents), up to a constant.
    """

    sweep: DenseSweep
    jump_prior: Normal
    noise: Normal
    lower: Float[Array, "m m"]
    residual: Float[Array, " m"]
    whitened_residual: Float[Array, " m"]
    log_likelihood: Scalar

    def __init__(self, sweep: DenseSweep, latents: Latents, noise_latents: Shaped[Array, " m"] | None) -> None:
        self.sweep, self.jump_prior = sweep, compute_jump_gaussians(sweep.problem.prior, latents)
        self.noise = compute_noise_gaussians(sweep.problem.noise, noise_latents, len(sweep.y))
        design = sweep.step_responses
        covariance = matmul(design * self.jump_prior.variance[None], design.T) + jnp.diag(self.noise.variance)
        self.residual = sweep.y - matmul(design, self.jump_prior.mean) - self.noise.mean
        self.lower, solved = factorize_and_solve(covariance, self.residual[:, None])
        self.whitened_residual = solved[:, 0]
        self.log_likelihood = -jnp.sum(self.whitened_residual**2 / 2 + jnp.log(jnp.diagonal(self.lower)))

    def draw_signal(self, key: PRNGKeyArray) -> Draw:
        """Condition a prior draw on y by Matheron's rule. The variance is estimated by its squared deviation."""
        jump_key, noise_key = jax.random.split(key)
        design = self.sweep.step_responses
        jump_deviation, noise_deviation = (
            jnp.sqrt(sites.variance) * jax.random.normal(site_key, sites.variance.shape)
            for sites, site_key in ((self.jump_prior, jump_key), (self.noise, noise_key))
        )
        rhs = jnp.stack([self.residual, matmul(design, jump_deviation) + noise_deviation], axis=1)
        shift, correction = self.jump_prior.variance[None] * matmul(cho_solve((self.lower, True), rhs).T, design)
        mean, deviation = self.jump_prior.mean + shift, jump_deviation - correction
        position, signal_mean = compute_running_sum(jnp.stack([mean + deviation, mean]))
        return Draw(position, mean + deviation, signal_mean, (position - signal_mean) ** 2, jnp.array(True))

    def accept_proposal(self, key: PRNGKeyArray, proposal: Proposal, beta: Scalar) -> Acceptance:
        problem, parity = self.sweep.problem, proposal.parity
        (row_count, length), groups = self.sweep.step_responses.shape, {}
        jump_key, noise_key = jax.random.split(key)
        if not all(law.gaussian for law in problem.prior.laws):
            change = jax.tree.map(
                jnp.subtract, compute_jump_gaussians(problem.prior, proposal.latents), self.jump_prior
            )
            scores = draw_outcome_scores(jump_key, proposal.jump_log_ratio, proposal.swapped, parity)
            groups["jumps"] = (*group_pairs((self.sweep.step_responses.T, change), parity), scores)
        if proposal.noise_latents is not None and proposal.noise_log_ratio is not None:
            change = jax.tree.map(jnp.subtract, compute_gaussians(problem.noise, proposal.noise_latents), self.noise)
            scores = draw_outcome_scores(noise_key, proposal.noise_log_ratio, jnp.zeros(row_count, bool), parity)
            groups["noise"] = (*group_pairs((jnp.eye(row_count), change), parity), scores)
        columns, changes, scores = jax.tree.map(lambda *arrays: jnp.concatenate(arrays), *groups.values())

        whitened = solve_triangular(self.lower, jax.lax.collapse(columns, 0, 2).T, lower=True)
        tableau = matmul(whitened.T, jnp.column_stack([whitened, self.whitened_residual]))
        outcomes, gains = update_pairs(tableau, changes, scores, beta)
        jumps = ungroup_outcomes(outcomes[: length // 2 + 1], parity, length) if "jumps" in groups else False
        noise = ungroup_outcomes(outcomes[-(row_count // 2 + 1) :], parity, row_count) if "noise" in groups else False
        return Acceptance(jnp.broadcast_to(jumps, length), jnp.broadcast_to(noise, row_count), gains.sum())
