"""The boost: a bias on the prior of the latents that makes rare components and far tails common at low β."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Shaped

from levyjax.laws import Law
from levyjax.priors.levy.kernels.state import Latents, build_placeholder_latent, compute_gaussians
from levyjax.priors.levy.model import LevyModel


def compute_log_boost(law: Law, latents: Shaped[Array, " n"], active: Bool[Array, " n"] | None) -> Float[Array, " n"]:
    """Return the log boost of each of the n `latents`, which is zero where `active` is False.

    Under the boosted prior, a rare component or a sparse law's nonzero jump occurs about once in n sites, and a power
    tail has the Cauchy tail index beyond the variance that is exceeded with probability about 1/n.
    """
    probability = jnp.ones(latents.shape) if law.latent_weights is None else law.latent_weights[latents]
    log_boost = jnp.maximum(-jnp.log((1 - law.atom) * probability * len(latents)), 0)
    if law.scale_mixture:
        tail_index = jnp.where(jnp.isfinite(law.tail_index), law.tail_index, 1)
        unit_variance = compute_gaussians(law, build_placeholder_latent(law, ())).variance
        relative_variance = compute_gaussians(law, latents).variance / unit_variance
        log_excess = jnp.log(relative_variance) - 1 - 2 * jnp.log(len(latents)) / tail_index
        log_boost += jnp.maximum(tail_index - 1, 0) / 2 * jnp.maximum(log_excess, 0)
    return jax.lax.optimization_barrier(log_boost if active is None else jnp.where(active, log_boost, 0))


def compute_jump_log_boost(prior: LevyModel, latents: Latents) -> Float[Array, " d"]:
    """Return `compute_log_boost` for each jump, with the initial law for the first one if there is one."""
    log_boost = compute_log_boost(prior.increment, latents.increment, latents.active)
    if prior.initial is None or latents.initial is None:
        return log_boost
    return log_boost.at[:1].set(compute_log_boost(prior.initial, latents.initial[None], None))
