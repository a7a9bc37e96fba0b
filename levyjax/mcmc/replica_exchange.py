"""Non-reversible parallel tempering (Syed et al., 2022) over powers of the likelihood, for any prior."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from levyjax._validation import Scalar


class Ladder(NamedTuple):
    """The levels, from the posterior to the prior, and the history of the replicas that occupy them.

    Attributes:
        powers: The decreasing powers of the likelihood, from 1 to 0.
        is_from_prior: Whether each replica has been at the last level since it was at the first.
        parity: Which of the two sets of adjacent pairs swaps next.
        round_trips: The number of replicas that have travelled from the prior to the posterior.
    """

    powers: Float[Array, "*batch levels"]
    is_from_prior: Bool[Array, "*batch levels"]
    parity: Int[Array, "*batch"]
    round_trips: Float[Array, "*batch"]


def build_ladder(level_count: int, log_likelihood_spread: Scalar) -> Ladder:
    """Return geometric powers, from 1 to the reciprocal of the spread of the log likelihood under the prior, then 0."""
    dtype = log_likelihood_spread.dtype
    powers = jnp.ones(1, dtype)
    if level_count > 1:
        powers = jnp.pad(log_likelihood_spread ** -jnp.linspace(0, 1, level_count - 1, dtype=dtype), (0, 1))
    return Ladder(powers, jnp.zeros(level_count, bool), jnp.zeros((), jnp.int32), jnp.zeros((), dtype))


def swap_replicas(
    key: PRNGKeyArray, ladder: Ladder, log_likelihoods: Float[Array, " levels"]
) -> tuple[Ladder, Int[Array, " levels"]]:
    """Propose to swap every other adjacent pair. Return the ladder, and each level's new replica as an old level."""
    levels = jnp.arange(len(log_likelihoods), dtype=jnp.int32)
    log_ratios = -jnp.diff(ladder.powers) * jnp.diff(log_likelihoods)
    thresholds = -jax.random.exponential(key, log_ratios.shape, log_ratios.dtype)
    is_swapped = ((levels[:-1] % 2 == ladder.parity) & (thresholds < log_ratios)).astype(levels.dtype)
    order = levels + jnp.pad(is_swapped, (0, 1)) - jnp.pad(is_swapped, (1, 0))
    is_from_prior = ladder.is_from_prior.at[-1].set(True)[order]
    round_trips = ladder.round_trips + is_from_prior[0]
    return Ladder(ladder.powers, is_from_prior.at[0].set(False), 1 - ladder.parity, round_trips), order
