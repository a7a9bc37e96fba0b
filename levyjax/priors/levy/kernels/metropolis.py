"""The Metropolis acceptance rule for swaps of two jumps."""

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, PRNGKeyArray

# At 1, a swap that leaves the likelihood unchanged would be accepted in every sweep, making the chain periodic.
_MAX_SWAP_PROBABILITY = 0.75


def draw_swap_thresholds(key: PRNGKeyArray, count: int, dtype: DTypeLike) -> Float[Array, " count"]:
    """Draw `count` thresholds. A swap is accepted if its log likelihood ratio exceeds its threshold."""
    threshold = jnp.log(jax.random.uniform(key, (count,), dtype) / _MAX_SWAP_PROBABILITY)
    return jnp.where(threshold < 0, threshold, jnp.inf)
