"""The state of a Gibbs chain, and the update of its latents given the signal, which is independent of the operator."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, Shaped

from levyjax._validation import Scalar
from levyjax.laws import Law
from levyjax.ops.gaussian import Normal
from levyjax.priors.levy.model import LevyModel

# `Law.update_latent` may return the previous latent with probability 0.2. After this many consecutive updates, the
# probability that the result depends on the initial latent is below 3e-6.
RESAMPLING_UPDATE_COUNT = 8


class Latents(NamedTuple):
    """The latent variables that select each jump's Gaussian mixture component.

    Attributes:
        increment: Each jump's latent under the increment law, of shape (..., d).
        active: False for a jump at the atom, of shape (..., d). None if the increment law has no atom.
        initial: The first sample's latent, of shape (...). None if the prior has no initial law.
    """

    increment: Shaped[Array, "..."]
    active: Bool[Array, "..."] | None
    initial: Shaped[Array, "..."] | None


class State(NamedTuple):
    """The state of a Gibbs chain.

    Attributes:
        position: The signal, of shape (..., d).
        jumps: Its increments, of shape (..., d), stored because differencing `position` loses the small ones.
        latents: The latents of the jumps.
        noise_latents: The latents of the noise, of shape (..., m). None for Gaussian noise.
    """

    position: Float[Array, "..."]
    jumps: Float[Array, "..."]
    latents: Latents
    noise_latents: Shaped[Array, "..."] | None


def get_first_swappable_index(prior: LevyModel) -> int:
    """Return the index from which all jumps have the same law, and are therefore exchangeable."""
    return 0 if prior.initial is None else 1


def build_placeholder_latent(law: Law, shape: tuple[int, ...]) -> Shaped[Array, "..."]:
    """Return latents of value 1 for the first update to replace. Drawing them can cost more than all updates."""
    return jnp.ones(shape, jax.eval_shape(lambda: law.draw_latent(jax.random.key(0), ())).dtype)


def build_placeholder_latents(prior: LevyModel) -> Latents:
    """Return placeholder latents for all jumps of `prior`, with every jump active."""
    active = jnp.ones(prior.length, bool) if prior.increment.has_atom else None
    initial = None if prior.initial is None else build_placeholder_latent(prior.initial, ())
    return Latents(build_placeholder_latent(prior.increment, (prior.length,)), active, initial)


def update_latents(
    key: PRNGKeyArray,
    prior: LevyModel,
    latents: Latents,
    jumps: Float[Array, " d"],
    correlation: Scalar | None = None,
) -> Latents:
    """Update `latents` given `jumps`. A `correlation` selects over-relaxation (`Law.relax_latent`)."""
    update_key, inactive_key, initial_key = jax.random.split(key, 3)
    law, active, initial = prior.increment, None, None
    if correlation is None:
        increment = law.update_latent(update_key, latents.increment, jumps)
    else:
        increment = law.relax_latent(update_key, latents.increment, jumps, correlation)
    if law.has_atom:
        # The latent of an inactive jump is independent of the signal, so it is drawn from its prior.
        active = jumps != 0
        increment = jnp.where(active, increment, law.draw_latent(inactive_key, jumps.shape))
    if prior.initial is not None and latents.initial is not None:
        initial = prior.initial.update_latent(initial_key, latents.initial, jumps[0])
    return Latents(increment, active, initial)


def repeat_update[Tree](
    key: PRNGKeyArray, update: Callable[[PRNGKeyArray, Tree], Tree], latents: Tree, count: Int[ArrayLike, ""]
) -> Tree:
    """Apply `update(key, latents)` `count` times, each time with a new key."""
    return jax.lax.fori_loop(0, count, lambda index, current: update(jax.random.fold_in(key, index), current), latents)


def compute_gaussians(law: Law, latents: Shaped[Array, "..."]) -> Normal:
    """Return the mean and variance of the component of `law` that each latent selects."""
    return Normal(*(jnp.broadcast_to(moment, latents.shape) for moment in law.moments(latents)))


def compute_jump_gaussians(prior: LevyModel, latents: Latents) -> Normal:
    """Return each jump's prior given its latent. An inactive jump has zero mean and zero variance."""
    jump_prior = compute_gaussians(prior.increment, latents.increment)
    if latents.active is not None:
        jump_prior = Normal(*(jnp.where(latents.active, moment, 0) for moment in jump_prior))
    if prior.initial is not None and latents.initial is not None:
        initial_prior = compute_gaussians(prior.initial, latents.initial)
        jump_prior = jax.tree.map(lambda moment, value: moment.at[0].set(value), jump_prior, initial_prior)
    return jump_prior


def compute_noise_gaussians(noise: Law, latents: Shaped[Array, " m"] | None, row_count: int) -> Normal:
    """Return the law of each measurement's noise given its latent. `latents` is None for Gaussian noise."""
    return compute_gaussians(noise, build_placeholder_latent(noise, (row_count,)) if latents is None else latents)
