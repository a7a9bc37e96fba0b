"""A fast counter-based generator for Gibbs sweeps, which would otherwise spend half of their time in Threefry.

A stream is a counter sent through three keyed rounds of MurmurHash3's finaliser. Its 64-bit key comes from the
caller's own generator, and it serves the `jax.random` functions like any other key.
"""

import math

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Key, PRNGKeyArray, UInt, UInt32

_ROUND_COUNT = 3


def create_stream(key: PRNGKeyArray) -> Key[Array, ""]:
    return jax.random.wrap_key_data(jax.random.bits(key, (2,), jnp.uint32), impl=_STREAM)


def create_fixed_stream() -> Key[Array, ""]:
    """Return a constant key. A law's `draw_latent` compiles faster with it, unless it converts the key."""
    return jax.random.wrap_key_data(np.uint32([0x243F6A88, 0x85A308D3]), impl=_STREAM)  # type: ignore[arg-type]


@jax.jit
def _hash_counters(key: UInt32[Array, "2"], counters: UInt32[Array, "*shape"]) -> UInt32[Array, "*shape"]:
    words = counters
    for round_index in range(_ROUND_COUNT):
        words ^= key[round_index % 2]
        words = (words ^ (words >> 16)) * np.uint32(0x85EBCA6B)
        words = (words ^ (words >> 13)) * np.uint32(0xC2B2AE35)
        words ^= words >> 16
    # Without the barrier, XLA fuses the rounds into each use of the result, and computes them again there.
    return jax.lax.optimization_barrier(words)


def _generate_words(key: UInt32[Array, "2"], shape: tuple[int, ...]) -> UInt32[Array, "..."]:
    return _hash_counters(key, jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape))


def _generate_bits(key: UInt32[Array, "2"], width: int, shape: tuple[int, ...]) -> UInt[Array, "..."]:
    if width == 64:
        high, low = _generate_words(key, (2, *shape)).astype(jnp.uint64)
        return (high << 32) | low
    return _generate_words(key, shape).astype(f"uint{width}")


_STREAM = jax.extend.random.define_prng_impl(
    key_shape=(2,),
    seed=lambda seed: jax.random.bits(jax.random.key(seed), (2,), jnp.uint32),
    split=lambda key, shape: _generate_words(key, (*shape, 2)),
    # Counting down keeps these keys apart from those of `split`, which counts up.
    fold_in=lambda key, data: _hash_counters(key, ~(2 * jnp.uint32(data) + jnp.arange(2, dtype=jnp.uint32))),
    random_bits=_generate_bits,
    name="levyjax_stream",
    tag="stream",
)
