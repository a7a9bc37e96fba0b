"""The marginal likelihood of the latents under a mask, by Kalman filters in O(d)."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray, Shaped

from levyjax._arrays import tree_where
from levyjax._validation import Scalar
from levyjax.ops import tridiagonal
from levyjax.ops.gaussian import Draw, Normal
from levyjax.ops.tridiagonal import Evidence
from levyjax.priors.levy.kernels.collapsed import compute_log_evidence
from levyjax.priors.levy.kernels.direct import DirectSweep
from levyjax.priors.levy.kernels.state import (
    Latents,
    compute_gaussians,
    compute_jump_gaussians,
    compute_noise_gaussians,
)
from levyjax.priors.levy.tempering.marginal import Acceptance, Marginal
from levyjax.priors.levy.tempering.pairs import (
    OUTCOMES,
    draw_outcome_scores,
    group_pairs,
    select_outcome,
    ungroup_outcomes,
)
from levyjax.priors.levy.tempering.proposals import Proposal


class DirectMarginal(Marginal):
    """The Gaussian model at fixed latents, after a forward Kalman filter. Means are offsets from `sweep.anchor`.

    Attributes:
        sweep: The problem, the measurement y and the anchor.
        jump_prior: The prior of each jump given its latent.
        steps: The prior of the change between consecutive offsets.
        evidence: The likelihood of each offset from its own measurement.
        filtered: For each site, the law of the previous offset given the earlier measurements.
        log_likelihood: log p(y | latents), up to a constant.
    """

    sweep: DirectSweep
    jump_prior: Normal
    steps: Normal
    evidence: Evidence
    filtered: Normal
    log_likelihood: Scalar

    def __init__(self, sweep: DirectSweep, latents: Latents, noise_latents: Shaped[Array, " m"] | None) -> None:
        self.sweep, self.jump_prior = sweep, compute_jump_gaussians(sweep.problem.prior, latents)
        self.steps = tridiagonal.compute_offset_steps(sweep.anchor, self.jump_prior)
        self.evidence = sweep.build_evidence(compute_noise_gaussians(sweep.problem.noise, noise_latents, len(sweep.y)))
        self.filtered = tridiagonal.run_forward_filter(self.steps, self.evidence)
        self.log_likelihood = compute_log_evidence(self.filtered, [(self.steps, self.evidence)]).sum()

    def draw_signal(self, key: PRNGKeyArray) -> Draw:
        backward = tridiagonal.run_backward_filter(self.steps, self.evidence)
        return tridiagonal.draw_signal(key, self.sweep.anchor, self.jump_prior, backward)

    def accept_proposal(self, key: PRNGKeyArray, proposal: Proposal, beta: Scalar) -> Acceptance:
        """Each site proposes its jump, its noise or both, so that an outlier and a jump can replace each other."""
        selection_key, score_key = jax.random.split(key)
        sweep, problem = self.sweep, self.sweep.problem
        steps = sweep.compute_steps(proposal.latents)
        evidence, log_ratio = self.evidence, proposal.jump_log_ratio
        with_jump, with_noise = jnp.ones_like(proposal.swapped), jnp.zeros_like(proposal.swapped)
        if proposal.noise_latents is not None and proposal.noise_log_ratio is not None:
            uniform = jax.random.uniform(selection_key, log_ratio.shape, jnp.float32)
            noise_fraction = 1 if all(law.gaussian for law in problem.prior.laws) else 0.6
            with_noise = (uniform < noise_fraction) & (evidence.precision > 0) & ~proposal.swapped
            with_jump = ~with_noise | (uniform < 0.2)
            steps = tree_where(with_jump, steps, self.steps)
            proposed_evidence = sweep.build_evidence(compute_gaussians(problem.noise, proposal.noise_latents))
            evidence = tree_where(with_noise, proposed_evidence, evidence)
            noise_log_ratio = sweep.index_by_sample(proposal.noise_log_ratio)
            log_ratio = jnp.where(with_jump, log_ratio, 0) + jnp.where(with_noise, noise_log_ratio, 0)

        def update_pair(later: Evidence, pair: tuple) -> tuple[Evidence, tuple[Array, Scalar]]:
            current, proposed, filtered, scores = pair
            current, proposed = ([_index_tree(sites, index) for index in (0, 1)] for sites in (current, proposed))
            options = [tree_where(jnp.asarray(OUTCOMES[:, index]), proposed[index], current[index]) for index in (0, 1)]
            log_evidence = compute_log_evidence(_index_tree(filtered, 0), options, later)
            gains = log_evidence - log_evidence[0]
            outcome = select_outcome(scores, gains, beta)
            for step, site_evidence in reversed(_index_tree(options, outcome)):
                later = later.combine(site_evidence).propagate_back(step)
            return later, (outcome, gains[outcome])

        pairs = group_pairs(((self.steps, self.evidence), (steps, evidence), self.filtered), proposal.parity)
        scores = draw_outcome_scores(score_key, log_ratio, proposal.swapped, proposal.parity)
        zero = jnp.zeros_like(beta)
        inputs: tuple = (*pairs, scores)
        outputs: tuple = jax.lax.scan(update_pair, Evidence(zero, zero), inputs, reverse=True)[1]
        outcomes, gains = outputs
        accepted = ungroup_outcomes(outcomes, proposal.parity, len(log_ratio))
        return Acceptance(accepted & with_jump, (accepted & with_noise)[problem.operator.observed], gains.sum())


def _index_tree[Tree](tree: Tree, index: int | Array) -> Tree:
    return jax.tree.map(lambda leaf: leaf[index], tree)
