"""Metropolis moves on the latents of a few pairs of adjacent sites, with all jumps integrated out.

Under a blur, a large jump can move to the next site only if the surrounding jumps compensate. A swap at fixed jumps
would be rejected, so these moves use the marginal likelihood of the latents. The factorization that integrates out the
other jumps does not depend on the selected latents, so it also serves to draw the signal after the moves.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, Shaped

from levyjax._arrays import matmul, tree_where
from levyjax._validation import Scalar
from levyjax.ops.gaussian import Normal
from levyjax.priors.levy.kernels.dense_solver import (
    FURTHER_COLUMNS,
    PROBE_COLUMNS,
    Factorization,
    Solution,
    WhitenedLikelihood,
    build_probes,
    factorize_precision,
)
from levyjax.priors.levy.kernels.metropolis import draw_swap_thresholds
from levyjax.priors.levy.kernels.state import (
    Latents,
    compute_gaussians,
    compute_jump_gaussians,
    get_first_swappable_index,
)
from levyjax.priors.levy.model import LevyModel

_MAX_PAIR_COUNT = 4


class _Block(NamedTuple):
    """The latents of the selected sites, and the jumps around which their evidence is expanded."""

    latents: Shaped[Array, " sites"]
    center: Float[Array, " sites"]


class _BlockLikelihood(NamedTuple):
    """The quadratic log likelihood of the jumps at `sites` around their center, with all other jumps integrated out.

    Attributes:
        likelihood: The likelihood of all jumps.
        sites: The selected sites.
        others: The factorization for the other jumps. Its further columns are those of the Gram matrix at `sites`.
        gram: The Schur complement of the Gram matrix.
        gradient: The gradient at the center.
        probe_products: The products of the further columns of `others.solved` with those of its probes.
    """

    likelihood: WhitenedLikelihood
    sites: Int[Array, " sites"]
    others: Factorization
    gram: Float[Array, "sites sites"]
    gradient: Float[Array, " sites"]
    probe_products: Float[Array, "sites probes"]

    def compute_log_evidence(self, jump_prior: Normal, center: Float[Array, " sites"]) -> Scalar:
        """Return the log marginal likelihood under `jump_prior`, or NaN (which rejects a move) if it is inaccurate.

        The value is independent of `center`, but its rounding error is smallest near the posterior mean.
        """
        factor, shift, gradient = self._factorize(jump_prior, center)
        prior_terms = (jump_prior.mean - center) ** 2 / jump_prior.variance
        terms = (shift * (self.gradient + gradient) + factor.solved[:, 0] ** 2 - prior_terms) / 2
        accurate = self._are_others_accurate() & factor.is_accurate(jnp.diagonal(self.gram))
        return jnp.where(accurate, jnp.sum(terms - jnp.log(jnp.diagonal(factor.lower))), jnp.nan)

    def draw_jumps(self, key: PRNGKeyArray, jump_prior: Normal, center: Float[Array, " sites"]) -> Solution:
        """Draw the jumps at `sites` under `jump_prior`, and then the others given them."""
        gram_diagonal = jnp.diagonal(self.likelihood.gram)[self.sites]
        probes = build_probes(gram_diagonal, jump_prior) - jnp.sqrt(jump_prior.variance)[:, None] * self.probe_products
        factor, shift, _ = self._factorize(jump_prior, center, probes)
        normal = jax.random.normal(key, self.others.std.shape, center.dtype)
        offset, deviation = factor.solve_backward(factor.solved[:, 0], normal[self.sites])
        offset += shift
        coupling = self.others.solved[:, FURTHER_COLUMNS]
        offsets, deviations = self.others.solve_backward(
            self.others.solved[:, 0] - matmul(coupling, offset), normal - matmul(coupling, deviation)
        )
        accurate = self._are_others_accurate() & factor.is_accurate(gram_diagonal)
        return Solution(offsets.at[self.sites].set(offset), deviations.at[self.sites].set(deviation), accurate)

    def _factorize(
        self, jump_prior: Normal, center: Float[Array, " sites"], probes: Float[Array, "sites probes"] | None = None
    ) -> tuple[Factorization, Float[Array, " sites"], Float[Array, " sites"]]:
        """Return the factorization around `center`, the shift of the center, and the gradient there."""
        shift = center - self.likelihood.center[self.sites]
        gradient = self.gradient - matmul(self.gram, shift)
        offset_prior = Normal(jump_prior.mean - center, jump_prior.variance)
        return factorize_precision(self.gram, gradient, offset_prior, probes=probes), shift, gradient

    def _are_others_accurate(self) -> Bool[Array, ""]:
        return self.others.is_accurate(jnp.diagonal(self.likelihood.gram))


def update_initial_latent(
    key: PRNGKeyArray, prior: LevyModel, latents: Latents, likelihood: WhitenedLikelihood
) -> Latents:
    """Propose the first sample's latent from its prior, and accept it by Barker's rule."""
    assert prior.initial is not None and latents.initial is not None
    proposal_key, accept_key = jax.random.split(key)
    marginal = _marginalize_other_jumps(likelihood, compute_jump_gaussians(prior, latents), jnp.arange(1))
    proposal = prior.initial.draw_latent(proposal_key, ())
    proposed_evidence, current_evidence = (
        marginal.compute_log_evidence(compute_gaussians(prior.initial, latent[None]), likelihood.center[:1])
        for latent in (proposal, latents.initial)
    )
    log_ratio = proposed_evidence - current_evidence
    accept = jax.random.logistic(accept_key, (), log_ratio.dtype) < log_ratio
    return latents._replace(initial=jnp.where(accept, proposal, latents.initial))


def count_block_pairs(prior: LevyModel, length: int) -> int:
    """Return the number of pairs that `update_block` selects among `length` jumps. It requires at least one."""
    return min(_MAX_PAIR_COUNT, (length - get_first_swappable_index(prior) - 1) // 2)


def update_block(
    key: PRNGKeyArray, prior: LevyModel, latents: Latents, likelihood: WhitenedLikelihood
) -> tuple[Latents, Solution]:
    """Propose a swap within each selected pair and, unless the law is a scale mixture, a new latent at each site.

    Returns:
        The new latents, and a draw of the jumps given them.
    """
    law, first_index, dtype = prior.increment, get_first_swappable_index(prior), likelihood.gram.dtype
    pair_count = count_block_pairs(prior, len(likelihood.center))
    selection_key, swap_key, proposal_key, accept_key, draw_key = jax.random.split(key, 5)
    jump_prior = compute_jump_gaussians(prior, latents)
    # New latents change the variances. If those are proposed, reversibility requires a uniform selection.
    variances = jump_prior.variance if law.scale_mixture else jnp.ones_like(jump_prior.variance)
    sites = _select_pairs(selection_key, variances, first_index, pair_count)
    marginal = _marginalize_other_jumps(likelihood, jump_prior, sites)
    block = _Block(latents.increment[sites], likelihood.center[sites])
    indices = jnp.arange(2 * pair_count)

    def compute_log_evidence(block: _Block) -> Scalar:
        return marginal.compute_log_evidence(compute_gaussians(law, block.latents), block.center)

    def run_metropolis(propose: Callable, block: _Block, thresholds: Float[Array, " steps"]) -> _Block:
        def run_step(current: tuple[_Block, Scalar], index: Int[Array, ""]) -> tuple[tuple[_Block, Scalar], None]:
            proposal = propose(current[0], index)
            evidence = compute_log_evidence(proposal)
            accept = (index < 0) | (thresholds[index] < evidence - current[1])
            return tree_where(accept, (proposal, evidence), current), None

        # Step -1 proposes no change, and so computes the initial evidence without a second copy of the code.
        return jax.lax.scan(run_step, (block, jnp.zeros((), dtype)), jnp.arange(-1, len(thresholds)))[0][0]

    def propose_swap(block: _Block, pair_index: Int[Array, ""]) -> _Block:
        return tree_where(indices // 2 == pair_index, _Block(*(array[indices ^ 1] for array in block)), block)

    def propose_latent(block: _Block, index: Int[Array, ""]) -> _Block:
        return block._replace(latents=jnp.where(indices == index, proposals, block.latents))

    block = run_metropolis(propose_swap, block, draw_swap_thresholds(swap_key, pair_count, dtype))
    if not law.scale_mixture:
        proposals = law.draw_latent(proposal_key, indices.shape)
        block = run_metropolis(propose_latent, block, jax.random.logistic(accept_key, indices.shape, dtype))
    latents = latents._replace(increment=latents.increment.at[sites].set(block.latents))
    return latents, marginal.draw_jumps(draw_key, compute_gaussians(law, block.latents), block.center)


def _select_pairs(
    key: PRNGKeyArray, variances: Float[Array, " d"], first_index: int, pair_count: int
) -> Int[Array, " sites"]:
    """Sample disjoint pairs of adjacent sites without replacement, with weights that increase with `variances`.

    The selection probability is invariant under a swap within a pair, so it cancels in the acceptance ratio.
    """
    parity_key, sample_key = jax.random.split(key)
    geometric_mean = jnp.exp(jnp.log(variances).mean())
    weights = jnp.log1p(variances / (6 * geometric_mean)) ** 2
    starts = jnp.arange(first_index, len(variances) - 1, 2) + jax.random.bernoulli(parity_key)
    pair_weights = weights[starts] + weights.at[starts + 1].get(mode="fill", fill_value=-jnp.inf)
    scores = pair_weights / jax.random.exponential(sample_key, starts.shape, variances.dtype)
    _, selected = jax.lax.top_k(scores, pair_count)
    return jnp.stack([starts[selected], starts[selected] + 1], axis=1).ravel()


def _marginalize_other_jumps(
    likelihood: WhitenedLikelihood, jump_prior: Normal, sites: Int[Array, " sites"]
) -> _BlockLikelihood:
    """Integrate out the jumps that are not in `sites`, by a Schur complement."""
    offset_prior = Normal(jump_prior.mean - likelihood.center, jump_prior.variance.at[sites].set(0))
    gradient, rows = likelihood.compute_gradient(), likelihood.gram[sites]
    others = factorize_precision(likelihood.gram, gradient, offset_prior, rows.T)
    products = matmul(others.solved.T, others.solved)[FURTHER_COLUMNS]  # One product is faster than three.
    block_gram, block_gradient = rows[:, sites] - products[:, FURTHER_COLUMNS], gradient[sites] - products[:, 0]
    return _BlockLikelihood(likelihood, sites, others, block_gram, block_gradient, products[:, PROBE_COLUMNS])
