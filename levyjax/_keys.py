"""Derive an independent random stream for each public call, so that one key can be passed to all of them."""

import enum
import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Key


class Stream(enum.IntEnum):
    """Values to fold into a key. They are far above any index of `jax.random.split` or of a signal.

    Simulation has no entry: it uses the key itself. Changing a value changes results.
    """

    VALIDATION = 2**31 - 1
    EXPORTED_TRAINING = 2**31 - 2
    DENOISER_ERROR = 2**31 - 3
    POSTERIOR = 2**31 - 4
    SAMPLE = 2**31 - 5
    SAMPLE_PRIOR = 2**31 - 6
    DENOISE = 2**31 - 7
    SCORE = 2**31 - 8
    TRAIN = 2**31 - 9


def derive_key(key: object, stream: Stream) -> Key[Array, ""]:
    """Return the key of `stream`. Its draws are independent of those of `key` and of every other stream."""
    return _fold_in(as_threefry_key(key), stream.value)


def as_threefry_key(key: object) -> Key[Array, ""]:
    """Convert a typed or raw key to Threefry. Under `vmap`, `rbg` draws depend on the first key of the batch alone."""
    if not hasattr(key, "dtype"):
        raise TypeError(f"key must come from jax.random.key, but got {key!r:.60}.")
    is_typed = isinstance(key, jax.Array) and jnp.issubdtype(key.dtype, jax.dtypes.prng_key)
    typed = key if isinstance(key, jax.Array) and is_typed else jax.random.wrap_key_data(jnp.asarray(key))
    if typed.shape:
        raise ValueError(f"key must be a single key, but has shape {typed.shape}. Use jax.vmap for several.")
    return typed if jax.random.key_impl(typed) == "threefry2x32" else _hash_key_data(typed)


_fold_in = jax.jit(jax.random.fold_in)


@jax.jit
def _hash_key_data(key: Key[Array, ""]) -> Key[Array, ""]:
    """Return a Threefry key that depends on every word of `key`."""
    return functools.reduce(jax.random.fold_in, jax.random.key_data(key), jax.random.key(0, impl="threefry2x32"))
