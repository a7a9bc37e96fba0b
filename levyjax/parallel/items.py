"""Operations on a batch: a pytree of arrays with one item in each row."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Int, Key, PRNGKeyArray, PyTree

from levyjax._keys import as_threefry_key


def derive_signal_keys(key: object, indices: Int[ArrayLike, " n"]) -> Key[Array, " n"]:
    """Return one key for each signal index. It does not depend on the chunk size."""
    return _fold_in_indices(as_threefry_key(key), indices)


def count_items(items: PyTree) -> int:
    return len(jax.tree.leaves(items)[0])


def take_items(items: PyTree, indices: np.ndarray | slice) -> PyTree:
    """Index each leaf on the host, where a new shape needs no compilation."""

    def take_from_leaf(leaf: PyTree) -> PyTree:
        if is_key(leaf):
            return jax.random.wrap_key_data(take_from_leaf(jax.random.key_data(leaf)), impl=jax.random.key_impl(leaf))
        return np.asarray(leaf)[indices]

    return jax.tree.map(take_from_leaf, items)


def build_padded_indices(start: int, size: int, item_count: int) -> Int[np.ndarray, " size"]:
    """Return `size` indices from `start`. The padding repeats the last item, which is known to be valid input."""
    return np.minimum(np.arange(start, start + size), item_count - 1)


def concatenate_chunks(chunks: list[PyTree]) -> PyTree:
    return jax.tree.map(lambda *leaves: np.concatenate(leaves), *chunks)


def is_key(leaf: Array | np.ndarray | np.generic) -> bool:
    return jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


@jax.jit
def _fold_in_indices(key: PRNGKeyArray, indices: Int[ArrayLike, " n"]) -> Key[Array, " n"]:
    return jax.vmap(jax.random.fold_in, (None, 0))(key, indices)
