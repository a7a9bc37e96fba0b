"""A scan along the sites of a signal, whose steps are a few scalar operations each."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from levyjax.ops.platform import select_for_platform

_BLOCK_SIZE = 8


def scan_sites(body: Callable, carry: PyTree, sites: PyTree, *, reverse: bool = False) -> tuple[PyTree, PyTree]:
    """Return `jax.lax.scan(body, carry, sites, reverse=reverse)`.

    An accelerator would spend its time launching kernels, so there each kernel processes a block of sites.
    """
    return jax.lax.scan(body, carry, sites, reverse=reverse, unroll=select_for_platform(cpu=1, accelerator=_BLOCK_SIZE))


@jax.jit
def compute_running_sum(jumps: Float[Array, "*batch d"]) -> Float[Array, "*batch d"]:
    """Return the sequential cumulative sum. The parallel scan of `jnp.cumsum` can round a zero jump to non-zero."""
    time_major = jnp.moveaxis(jumps, -1, 0)
    _, sums = scan_sites(lambda total, jump: (total + jump,) * 2, jnp.zeros_like(time_major[0]), time_major)
    return jnp.moveaxis(sums, 0, -1)


def compute_running_sum_adjoint(cotangent: Float[Array, "*batch d"]) -> Float[Array, "*batch d"]:
    """Apply the adjoint of `compute_running_sum`: the sum from each index to the end."""
    return compute_running_sum(cotangent[..., ::-1])[..., ::-1]
