"""Overdispersed initial states for the untempered chains of a Lévy process."""

import jax
import jax.numpy as jnp

from levyjax.mcmc.rounds import Chain, build_chain_kernel, derive_chain_key
from levyjax.priors.levy.kernels.state import State
from levyjax.problem import Problem


def init_dispersed_chain(problem: Problem, chain: Chain) -> State:
    """Return a state at a draw of the prior, at a scaled back-projection of y, or at their sum, by chain index.

    The first attributes an outlier in y to the noise, and the second to the signal, so both modes get a chain.
    """
    prior_key, latent_key = jax.random.split(derive_chain_key(chain, 0))
    y = jnp.asarray(chain.y)
    back_projection = problem.operator.adjoint(y)
    gain = (jnp.linalg.norm(back_projection) / jnp.linalg.norm(problem.operator(back_projection))) ** 2
    data_term = jnp.where(jnp.isfinite(gain) & (jnp.mod(chain.chain_index, 2) == 0), gain, 0) * back_projection
    prior_term = jnp.where(jnp.mod(chain.chain_index, 4) == 0, 0, problem.prior.sample(prior_key).astype(y.dtype))
    return build_chain_kernel(problem, chain).init_chain(latent_key, data_term + prior_term)
