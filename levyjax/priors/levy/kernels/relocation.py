"""Birth, death and relocation of sparse jumps under a dense operator, with their values integrated out.

One move removes a random active jump or draws a new latent, and then inserts it at any inactive site or discards it,
with the exact conditional probabilities.
"""

from typing import NamedTuple

import equinox.internal as eqxi
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from levyjax._arrays import matmul
from levyjax._validation import Scalar
from levyjax.ops.gaussian import Normal
from levyjax.priors.levy.kernels.dense_solver import Solution, WhitenedLikelihood, is_gram_accurate
from levyjax.priors.levy.kernels.state import (
    Latents,
    compute_gaussians,
    compute_jump_gaussians,
    get_first_swappable_index,
)
from levyjax.priors.levy.model import LevyModel

# The tableau is rebuilt in each sweep, so this also bounds the accumulation of rounding errors.
_MOVES_PER_SWEEP = 16
# The last correction, in posterior standard deviations, bounds the error of the draw from far above.
_REFINEMENT_COUNT, _MAX_SQUARED_CORRECTION = 3, 1e-3


class _Pivot(NamedTuple):
    """The change that toggling one jump makes to the off-diagonal entries of a tableau."""

    is_retained: Float[Array, " d"]  # 0 at the pivot, and 1 elsewhere.
    column: Float[Array, " d"]
    row: Float[Array, " d"]

    def update_rows(self, rows: Float[Array, "k d"], sites: Int[Array, " k"] | slice) -> Float[Array, "k d"]:
        """Apply the change to `rows`, which are those of `sites`."""
        return rows * self.is_retained[sites][:, None] * self.is_retained[None] - jnp.outer(
            self.column[sites], self.row
        )


class Tableau(NamedTuple):
    """The normal equations with the active jumps eliminated by the sweep operator (Goodnight, 1979).

    Attributes:
        matrix: The off-diagonal entries, before the `pending` changes.
        diagonal: Minus the posterior variance of an active jump; the curvature of the log likelihood for another.
        rhs: The posterior mean of an active jump; the gradient of the log likelihood at zero for another.
        pending: Changes that are deferred, so that several share one pass over `matrix`.
    """

    matrix: Float[Array, "d d"]
    diagonal: Float[Array, " d"]
    rhs: Float[Array, " d"]
    pending: tuple[_Pivot, ...] = ()

    def toggle_jump(self, site: Int[Array, ""], jump_prior: Normal, sign: Scalar) -> "Tableau":
        """Activate (`sign` 1) or deactivate (−1) the jump at `site`. A `sign` of 0 leaves the tableau unchanged."""
        row, is_pivot = self.matrix[site], (jnp.arange(len(self.rhs)) == site) & (sign != 0)
        for pivot in self.pending:
            row = pivot.update_rows(row[None], site[None])[0]
        precision, information = 1 / jump_prior.variance, jump_prior.mean / jump_prior.variance
        inverse = jnp.where(sign == 0, 0, 1 / (self.diagonal[site] + jnp.where(sign > 0, precision, 0)))
        value = inverse * (self.rhs[site] + jnp.where(sign > 0, information, 0))
        row = jnp.where(is_pivot, -sign, row)
        pivot = jax.lax.optimization_barrier(_Pivot((~is_pivot).astype(row.dtype), inverse * row, row))
        return Tableau(
            self.matrix,
            jnp.where(is_pivot, -inverse - jnp.where(sign < 0, precision, 0), self.diagonal - inverse * pivot.row**2),
            jnp.where(is_pivot, sign * value - jnp.where(sign < 0, information, 0), self.rhs - value * pivot.row),
            (*self.pending, pivot),
        )

    def apply_pending(self) -> "Tableau":
        """Return the same tableau with no pending changes."""
        matrix = self.matrix
        for pivot in self.pending:
            matrix = pivot.update_rows(matrix, slice(None))
        return Tableau(matrix, self.diagonal, self.rhs)

    def compute_log_evidence_gain(self, jump_prior: Normal) -> Float[Array, " d"]:
        """Return the change in log marginal likelihood from activating a jump of `jump_prior` at each inactive site."""
        mean, variance = jump_prior
        gradient, inflation = self.rhs - mean * self.diagonal, 1 + variance * jnp.maximum(self.diagonal, 0)
        return (mean * (self.rhs + gradient) + variance * gradient**2 / inflation - jnp.log(inflation)) / 2


def relocate_jumps(
    key: PRNGKeyArray,
    prior: LevyModel,
    latents: Latents,
    likelihood: WhitenedLikelihood,
    is_free: Bool[Array, " d"] | None = None,
) -> tuple[Latents, WhitenedLikelihood, Solution]:
    """Apply `_MOVES_PER_SWEEP` moves. The increment law must have an atom. Only `is_free` sites may become active.

    Returns:
        The new latents, `likelihood` with a center that is zero at the inactive sites, and a draw of the jumps.
    """
    assert latents.active is not None
    length = len(latents.active)
    law, sites, dtype = prior.increment, jnp.arange(length), likelihood.gram.dtype
    movable = (sites >= get_first_swappable_index(prior)) & (True if is_free is None else is_free)
    log_odds_inactive = jax.scipy.special.logit(law.atom)

    def run_move(carry: tuple, inputs: tuple) -> tuple[tuple, None]:
        (tableau, increment, active), (new_latent, key) = carry, inputs
        source_key, target_key = jax.random.split(key)
        uniform = jax.random.uniform(source_key, (length + 1,), dtype)
        gumbel = jax.random.gumbel(target_key, (length + 1,), dtype)
        source = _find_argmax(jnp.where(active, uniform[:-1], -1), uniform[-1])
        has_source = source < length
        latent = jnp.where(has_source, increment[source], new_latent)
        jump_prior, active = compute_gaussians(law, latent), active & (sites != source)
        tableau = tableau.toggle_jump(source, jump_prior, -has_source.astype(dtype))
        # With n other active jumps, the reverse move has n + 2 possible sources after an insertion, else n + 1.
        discard_log_weight = log_odds_inactive + jnp.log1p(1 / (active.sum().astype(dtype) + 1))
        log_weights = jnp.where(movable & ~active, tableau.compute_log_evidence_gain(jump_prior), -jnp.inf)
        target = _find_argmax(log_weights + gumbel[:-1], discard_log_weight + gumbel[-1])
        tableau = tableau.toggle_jump(target, jump_prior, (target < length).astype(dtype)).apply_pending()
        # Removing a very large jump and inserting it again would leave its rounding error in the other entries.
        tableau = tableau._replace(rhs=jnp.where(target == source, carry[0].rhs, tableau.rhs))
        return (tableau, jnp.where(sites == target, latent, increment), active | (sites == target)), None

    latent_key, move_key, draw_key = jax.random.split(key, 3)
    inputs = (law.draw_latent(latent_key, (_MOVES_PER_SWEEP,)), jax.random.split(move_key, _MOVES_PER_SWEEP))
    # Expanding around the current jumps avoids cancellation. A first sample with its own law remains an offset.
    center, origin = (
        jnp.where(movable & ~latents.active, 0, likelihood.center),
        jnp.where(movable, 0, likelihood.center),
    )
    tableau = _build_tableau(likelihood.move_center(center), compute_jump_gaussians(prior, latents))
    tableau = tableau._replace(rhs=tableau.rhs + (center - origin))
    carry = tableau, latents.increment, movable & latents.active
    (tableau, increment, active), _ = jax.lax.scan(run_move, carry, inputs)
    latents = latents._replace(increment=increment, active=active)
    jump_prior = compute_jump_gaussians(prior, latents)
    likelihood = likelihood.move_center(jnp.where(jump_prior.variance > 0, origin + tableau.rhs, 0))
    return latents, likelihood, _draw_jumps(draw_key, tableau, likelihood, jump_prior)


def _build_tableau(likelihood: WhitenedLikelihood, jump_prior: Normal) -> Tableau:
    def activate_next_jumps(carry: tuple) -> tuple:
        tableau, remaining = carry
        for _ in range(2):
            site = jnp.where(remaining, sites, len(sites) - 1).min()
            offset_prior = Normal((jump_prior.mean - likelihood.center)[site], jump_prior.variance[site])
            tableau = tableau.toggle_jump(site, offset_prior, remaining[site].astype(tableau.rhs.dtype))
            remaining &= sites != site
        return tableau.apply_pending(), remaining

    sites = jnp.arange(len(likelihood.center))
    tableau = Tableau(likelihood.gram, jnp.diagonal(likelihood.gram), likelihood.compute_gradient())
    # Under `vmap`, a condition that differs between chains would add a pass over the matrix to each iteration.
    return jax.lax.while_loop(
        lambda carry: eqxi.unvmap_any(carry[1].any()), activate_next_jumps, (tableau, jump_prior.variance > 0)
    )[0]


def _draw_jumps(key: PRNGKeyArray, tableau: Tableau, likelihood: WhitenedLikelihood, jump_prior: Normal) -> Solution:
    """Solve the normal equations for the mean, and with perturbed data for the deviation, by iterative refinement.

    The active block of the tableau is minus the posterior covariance, up to the rounding errors of its updates.
    """
    is_active, dtype = jump_prior.variance > 0, likelihood.gram.dtype
    prior_precision = jnp.where(is_active, 1 / jump_prior.variance, 0)
    is_diagonal = jnp.eye(len(is_active), dtype=bool)

    def refine_solution(_: Int[Array, ""], carry: tuple) -> tuple:
        solution = carry[0]
        residual = matmul(data - matmul(solution, likelihood.design.T), likelihood.design)
        residual = jnp.where(is_active[None], residual + prior_terms - prior_precision[None] * solution, 0)
        correction = jnp.where(is_active[None], -matmul(residual, matrix), 0)
        return solution + correction, jnp.abs(jnp.sum(correction * residual, axis=1)).sum()

    data_key, prior_key = jax.random.split(key)
    matrix = jnp.where(is_diagonal, tableau.diagonal[None], tableau.matrix)
    data = jnp.stack([likelihood.residual, jax.random.normal(data_key, likelihood.residual.shape, dtype)])
    prior_noise = jnp.sqrt(prior_precision) * jax.random.normal(prior_key, is_active.shape, dtype)
    prior_terms = jnp.stack([prior_precision * (jump_prior.mean - likelihood.center), prior_noise])
    carry = jnp.zeros_like(prior_terms), jnp.zeros((), dtype)
    solution, squared_correction = jax.lax.fori_loop(0, _REFINEMENT_COUNT, refine_solution, carry)
    amplification = jnp.where(
        is_active, jnp.abs(tableau.diagonal) * (jnp.diagonal(likelihood.gram) + prior_precision), 0
    )
    accurate = is_gram_accurate(amplification, jnp.finfo(dtype).eps * amplification.sum(), is_active)
    return Solution(solution[0], solution[1], accurate & (squared_correction < _MAX_SQUARED_CORRECTION))


def _find_argmax(scores: Float[Array, " d"], default_score: Scalar) -> Int[Array, ""]:
    """Return the index of the highest score, or d if `default_score` is higher."""
    # On a CPU these two reductions are several times faster than one argmax.
    scores = jax.lax.optimization_barrier(scores)  # If XLA recomputed them per reduction, they could round differently.
    is_max = scores == jnp.maximum(scores.max(), default_score)
    return jnp.where(is_max & (scores > -jnp.inf), jnp.arange(len(scores)), len(scores)).min()
