"""Contexts for computations that need float64, which a TPU does not support."""

import contextlib
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np

from levyjax._validation import Tree


@contextlib.contextmanager
def enable_float64_on_cpu() -> Iterator[None]:
    """Enable float64 with the CPU as default device. Pass existing arrays through `copy_to_default_device`."""
    with jax.default_device(jax.local_devices(backend="cpu")[0]), jax.enable_x64(True):
        yield


def enable_float64() -> contextlib.AbstractContextManager:
    """Return a context with float64 on the default device, or on the host's CPU if that device is a TPU."""
    return enable_float64_on_cpu() if jax.default_backend() == "tpu" else jax.enable_x64(True)


def copy_to_default_device(tree: Tree) -> Tree:
    """Return an uncommitted copy of `tree`. JAX runs a computation on the device of any committed argument."""
    return jax.tree.map(lambda leaf: jnp.asarray(np.asarray(leaf)) if isinstance(leaf, jax.Array) else leaf, tree)
