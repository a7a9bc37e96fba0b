"""One Metropolis proposal for each latent. The acceptance ratios exclude the likelihood."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, Shaped

from levyjax._arrays import tree_where
from levyjax._validation import Scalar
from levyjax.laws import Law
from levyjax.priors.levy.kernels.state import (
    RESAMPLING_UPDATE_COUNT,
    Latents,
    build_placeholder_latent,
    compute_gaussians,
    compute_jump_gaussians,
    get_first_swappable_index,
    repeat_update,
)
from levyjax.priors.levy.model import LevyModel
from levyjax.priors.levy.tempering.boost import compute_jump_log_boost, compute_log_boost
from levyjax.problem import Problem

# The range of the factor on the standard deviation of the auxiliary value in `_propose_through_value`.
_MIN_SCALE, _MAX_SCALE = 0.2, 50.0
_SWAP_PROBABILITY = 0.25


class Proposal(NamedTuple):
    """New latents for all jumps and measurements, which are accepted for one pair of adjacent sites at a time.

    Attributes:
        latents: The proposed latents of the jumps.
        noise_latents: The proposed latents of the noise. None for Gaussian noise.
        jump_log_ratio: Each jump's log acceptance ratio, without the likelihood.
        noise_log_ratio: The same for each measurement's noise.
        swapped: Whether the site exchanges latents with its partner, in which case both or neither are accepted.
        parity: 0 for the pairs (0, 1), (2, 3) and so on; 1 for (1, 2), (3, 4) and so on.
    """

    latents: Latents
    noise_latents: Shaped[Array, " m"] | None
    jump_log_ratio: Float[Array, " d"]
    noise_log_ratio: Float[Array, " m"] | None
    swapped: Bool[Array, " d"]
    parity: Int[Array, ""]


def propose_latents(
    key: PRNGKeyArray,
    problem: Problem,
    y: Float[Array, " m"],
    latents: Latents,
    noise_latents: Shaped[Array, " m"] | None,
    parity: Int[Array, ""],
    boost_exponents: Float[Array, "2"],
) -> Proposal:
    """Return a proposal for the prior times the boosts of the jumps and of the noise, raised to `boost_exponents`."""
    prior, noise = problem.prior, problem.noise
    # The largest variance of a jump or an outlier that is consistent with the range of y.
    max_variance = 4 * jnp.ptp(y) ** 2 if len(y) else jnp.zeros(())
    jump_key, swap_key, first_key, noise_key = jax.random.split(key, 4)
    proposed, log_ratio = _propose_jump_latents(jump_key, prior, latents, max_variance)

    sites = jnp.arange(prior.length)
    partners = ((sites + parity) ^ 1) - parity
    swaps_first_sample = prior.initial is not None and not prior.initial.gaussian and prior.length > 1
    first_site = 0 if swaps_first_sample else get_first_swappable_index(prior)
    can_swap = (jnp.minimum(sites, partners) >= first_site) & (partners < prior.length)
    selected = jax.random.uniform(swap_key, (prior.length,), jnp.float32)[(sites + parity) // 2] < _SWAP_PROBABILITY
    swapped = selected & can_swap & (not prior.increment.gaussian)
    increment, active = tree_where(swapped, jax.tree.map(lambda values: values[partners], latents[:2]), proposed[:2])
    proposed, log_ratio = Latents(increment, active, proposed.initial), jnp.where(swapped, 0, log_ratio)
    if swaps_first_sample:
        proposed, log_ratio = tree_where(
            swapped[0], _propose_first_swap(first_key, prior, latents, proposed, log_ratio), (proposed, log_ratio)
        )
    log_ratio += boost_exponents[0] * (compute_jump_log_boost(prior, proposed) - compute_jump_log_boost(prior, latents))
    if noise_latents is None:
        return Proposal(proposed, None, log_ratio, None, swapped, parity)

    proposed_noise, noise_log_ratio = _propose_for_law(noise_key, noise, noise_latents, max_variance)
    log_boost = compute_log_boost(noise, proposed_noise, None) - compute_log_boost(noise, noise_latents, None)
    return Proposal(
        proposed, proposed_noise, log_ratio, noise_log_ratio + boost_exponents[1] * log_boost, swapped, parity
    )


def _propose_first_swap(
    key: PRNGKeyArray, prior: LevyModel, latents: Latents, proposed: Latents, log_ratio: Float[Array, " d"]
) -> tuple[Latents, Float[Array, " d"]]:
    """Return `proposed` and `log_ratio` with a swap of sites 0 and 1, whose laws differ and cannot share latents.

    Each site draws a value from its Gaussian, and then a latent from its law given the other site's value.
    """
    assert prior.initial is not None
    normal_key, first_key, second_key = jax.random.split(key, 3)
    mean, variance = (moment[:2] for moment in compute_jump_gaussians(prior, latents))
    values = mean + jnp.sqrt(variance) * jax.random.normal(normal_key, (2,))

    def draw_latent(key: PRNGKeyArray, law: Law, value: Scalar) -> Array:
        placeholder = build_placeholder_latent(law, ())
        return repeat_update(
            key, lambda key, old: law.update_latent(key, old, value), placeholder, RESAMPLING_UPDATE_COUNT
        )

    increment = proposed.increment.at[1].set(draw_latent(second_key, prior.increment, values[0]))
    active = None if proposed.active is None else proposed.active.at[1].set(True)
    log_odds = prior.initial.log_prob(values) - prior.increment.log_prob(values)
    first_log_ratio = jnp.where(variance[1] > 0, log_odds[1] - log_odds[0], -jnp.inf)  # The initial law has no atom.
    initial = draw_latent(first_key, prior.initial, values[1])
    return Latents(increment, active, initial), log_ratio.at[0].set(first_log_ratio)


def _propose_jump_latents(
    key: PRNGKeyArray, prior: LevyModel, latents: Latents, max_variance: Scalar
) -> tuple[Latents, Float[Array, " d"]]:
    increment_key, birth_key, death_key, initial_key = jax.random.split(key, 4)
    law, active, initial = prior.increment, None, None
    increment, log_ratio = _propose_for_law(increment_key, law, latents.increment, max_variance)
    if latents.active is not None:
        # An inactive jump always proposes a birth, with a new latent. An active one proposes a death half the time.
        active = ~latents.active | (jax.random.uniform(death_key, log_ratio.shape, jnp.float32) < 0.5)
        increment = jnp.where(latents.active, increment, law.draw_latent(birth_key, log_ratio.shape))
        death_log_ratio = jnp.log(2 * law.atom) - jnp.log1p(-law.atom)
        log_ratio = jnp.where(latents.active, jnp.where(active, log_ratio, death_log_ratio), -death_log_ratio)
    if prior.initial is not None and latents.initial is not None:
        first, first_log_ratio = _propose_for_law(initial_key, prior.initial, latents.initial[None], max_variance)
        initial, log_ratio = first[0], log_ratio.at[:1].set(first_log_ratio)
    return Latents(increment, active, initial), log_ratio


def _propose_for_law(
    key: PRNGKeyArray, law: Law, latents: Shaped[Array, " n"], max_variance: Scalar
) -> tuple[Shaped[Array, " n"], Float[Array, " n"]]:
    if law.gaussian:
        return latents, jnp.zeros(latents.shape)
    if (weights := law.latent_weights) is not None:
        steps = 1 + jax.random.uniform(key, latents.shape, jnp.float32) * (len(weights) - 1)
        proposed = ((latents + steps.astype(jnp.int32)) % len(weights)).astype(latents.dtype)
        return proposed, jnp.log(weights)[proposed] - jnp.log(weights)[latents]
    value_key, draw_key, choice_key = jax.random.split(key, 3)
    proposed, log_ratio = law.propose_latent(draw_key, latents, max_variance)
    independent = proposed, jnp.zeros(latents.shape) + log_ratio
    use_independent = jax.random.bernoulli(choice_key, shape=latents.shape)
    return tree_where(use_independent, independent, _propose_through_value(value_key, law, latents))


def _propose_through_value(
    key: PRNGKeyArray, law: Law, latents: Shaped[Array, " n"]
) -> tuple[Shaped[Array, " n"], Float[Array, " n"]]:
    """Draw a value from the latent's Gaussian, rescaled with probability 1/2, and update the latent given it.

    The update is reversible for the original Gaussian, so the ratio needs no density of the latent.
    """
    scale_key, normal_key, update_key = jax.random.split(key, 3)
    uniform = 2 * jax.random.uniform(scale_key, latents.shape)
    scale = jnp.where(uniform < 1, _MIN_SCALE * jnp.exp(uniform * jnp.log(_MAX_SCALE / _MIN_SCALE)), 1)
    current, standardized = compute_gaussians(law, latents), scale * jax.random.normal(normal_key, latents.shape)
    value = current.mean + jnp.sqrt(current.variance) * standardized
    proposed = law.update_latent(update_key, latents, value)
    updated = compute_gaussians(law, proposed)
    log_ratio = (1 - scale**-2) * ((value - updated.mean) ** 2 / updated.variance - standardized**2) / 2
    return jax.lax.optimization_barrier((proposed, log_ratio))  # Otherwise XLA recomputes them in each gather.
