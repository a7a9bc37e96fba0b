"""Update the latents site by site with the signal integrated out, in O(d) (Gerlach, Carter and Kohn, 2000).

A forward Kalman filter under the current latents summarizes the measurements before each site. A backward pass then
updates each site, and accumulates the evidence of the later measurements under the new latents. Proposals are accepted
by Barker's rule, which for a binary latent is the Gibbs update.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from levyjax._arrays import tree_where
from levyjax._validation import Scalar
from levyjax.ops import tridiagonal
from levyjax.ops.gaussian import Normal
from levyjax.ops.scan import scan_sites
from levyjax.ops.tridiagonal import Evidence
from levyjax.priors.levy.kernels.state import Latents, compute_jump_gaussians
from levyjax.priors.levy.model import LevyModel


def propose_jump_latents(
    key: PRNGKeyArray, prior: LevyModel, latents: Latents, max_variance: Scalar
) -> tuple[Latents, Float[Array, " d"]]:
    """Return a proposal for each jump's latent, and its log acceptance ratio without the likelihood.

    `max_variance` is the largest variance of a jump that the noise could mask; see `Law.propose_latent`.
    """
    increment_key, initial_key = jax.random.split(key)
    if latents.active is None:
        increment, log_ratio = prior.increment.propose_latent(increment_key, latents.increment, max_variance)
        proposed = latents._replace(increment=increment)
    else:
        log_odds_inactive = jax.scipy.special.logit(prior.increment.atom)
        log_ratio = jnp.where(latents.active, log_odds_inactive, -log_odds_inactive)
        proposed = latents._replace(active=~latents.active)
    log_ratios = jnp.broadcast_to(log_ratio, prior.length).astype(max_variance.dtype)
    if prior.initial is None or latents.initial is None:
        return proposed, log_ratios
    initial, initial_log_ratio = prior.initial.propose_latent(initial_key, latents.initial, max_variance)
    return proposed._replace(initial=initial), log_ratios.at[0].set(initial_log_ratio)


def accept_latents(accept: Bool[Array, " d"], proposed: Latents, current: Latents) -> Latents:
    """Return the `proposed` latents at the sites where `accept` is True, and the `current` ones elsewhere."""
    increment, active = tree_where(accept, proposed[:2], current[:2])
    return Latents(increment, active, tree_where(accept[0], proposed.initial, current.initial))


def update_collapsed_latents(
    key: PRNGKeyArray, prior: LevyModel, latents: Latents, anchor: Float[Array, " d"], evidence: Evidence
) -> tuple[Latents, Evidence]:
    """Return the latents after one backward pass, and the output of `tridiagonal.run_backward_filter` for them."""
    proposal_key, accept_key = jax.random.split(key)
    proposed, log_ratio = propose_jump_latents(proposal_key, prior, latents, 16 / evidence.precision.max())
    steps, proposed_steps = (
        tridiagonal.compute_offset_steps(anchor, compute_jump_gaussians(prior, candidate))
        for candidate in (latents, proposed)
    )

    def update_site(later: Evidence, site: tuple) -> tuple:
        step, proposed_step, filtered, site_evidence, threshold = site
        backward = later.combine(site_evidence)
        accept = threshold < _compute_log_evidence_ratio(filtered, proposed_step, step, backward)
        # The barrier makes this one kernel. On a CPU, a loop body with more than 8 kernels costs 1 µs per iteration.
        accept = jax.lax.optimization_barrier(accept)
        return backward.propagate_back(tree_where(accept, proposed_step, step)), (accept, backward)

    zero = jnp.zeros_like(anchor[0])
    filtered = tridiagonal.run_forward_filter(steps, evidence)
    sites: tuple = (steps, proposed_steps, filtered, evidence, _draw_barker_thresholds(accept_key, log_ratio))
    outputs: tuple = scan_sites(update_site, Evidence(zero, zero), sites, reverse=True)[1]
    accept, backward = outputs
    return accept_latents(accept, proposed, latents), backward


def accept_steps_and_noise(
    key: PRNGKeyArray,
    current: tuple[Normal, Evidence],
    proposed: tuple[Normal, Evidence],
    log_ratio: Float[Array, " d"],
) -> Bool[Array, " d"]:
    """Return whether each site accepts a joint proposal for its step and its measurement's noise."""

    def update_site(later: Evidence, site: tuple) -> tuple:
        old, new, filtered, threshold = site
        accept = threshold < compute_log_evidence(filtered, [new], later) - compute_log_evidence(filtered, [old], later)
        step, evidence = tree_where(accept, new, old)
        return later.combine(evidence).propagate_back(step), accept

    zero = jnp.zeros_like(log_ratio[0])
    filtered = tridiagonal.run_forward_filter(*current)
    sites: tuple = (current, proposed, filtered, _draw_barker_thresholds(key, log_ratio))
    return scan_sites(update_site, Evidence(zero, zero), sites, reverse=True)[1]


def _draw_barker_thresholds(key: PRNGKeyArray, log_ratio: Float[Array, " d"]) -> Float[Array, " d"]:
    """Draw the thresholds that the log likelihood ratios must exceed, given the other terms' `log_ratio`."""
    return jax.random.logistic(key, log_ratio.shape, log_ratio.dtype) - log_ratio


def _compute_mode(evidence: Evidence) -> Float[Array, "..."]:
    return evidence.information / jnp.maximum(evidence.precision, jnp.finfo(evidence.information.dtype).tiny)


def _compute_log_evidence_ratio(filtered: Normal, new: Normal, old: Normal, backward: Evidence) -> Scalar:
    """Return the log likelihood of all measurements under the step `new`, minus that under `old`."""
    target = _compute_mode(backward) - filtered.mean
    new_inflation, old_inflation = (1 + backward.precision * (filtered.variance + step.variance) for step in (new, old))
    squared_error_change = (target - new.mean) ** 2 / new_inflation - (target - old.mean) ** 2 / old_inflation
    return -(backward.precision * squared_error_change + jnp.log(new_inflation / old_inflation)) / 2


def compute_log_evidence(
    filtered: Normal, sites: list[tuple[Normal, Evidence]], later: Evidence | None = None
) -> Float[Array, "..."]:
    """Return the log likelihood of the measurements at consecutive `sites` and of `later` ones, up to a constant.

    Each site is a step and a measurement. `filtered` is the law of the offset before the first site.
    """
    (mean, variance), total = filtered, jnp.zeros_like(filtered.mean)
    for step, evidence in sites if later is None else [*sites, (None, later)]:
        if step is not None:
            mean, variance = mean + step.mean, variance + step.variance
        inflation = 1 + evidence.precision * variance
        normalizer = inflation if step is None else inflation / jnp.where(evidence.precision > 0, evidence.precision, 1)
        total -= evidence.precision * (_compute_mode(evidence) - mean) ** 2 / inflation + jnp.log(normalizer)
        mean, variance = (mean + variance * evidence.information) / inflation, variance / inflation
    return total / 2
