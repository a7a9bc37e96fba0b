"""Query the local devices and cores, and run a chunk on them."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import equinox as eqx
import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import PyTree

from levyjax._threads import bind_jax_options
from levyjax._validation import is_traced
from levyjax.parallel.items import build_padded_indices, count_items

_SHARDED, _REPLICATED = PartitionSpec("items"), PartitionSpec()


def get_local_devices() -> list:
    """Return this process's devices, or only one if the caller has set `jax.default_device` or a mesh."""
    default = jax.config.jax_default_device  # type: ignore[attr-defined]
    devices = jax.local_devices(backend=default) if default is None or isinstance(default, str) else [default]
    return devices if jax.sharding.get_abstract_mesh().empty else devices[:1]


def is_on_cpu() -> bool:
    return get_local_devices()[0].platform == "cpu"


def get_memory_limit() -> int | None:
    """Return the number of bytes that JAX may allocate on each device, or None on a CPU."""
    return (get_local_devices()[0].memory_stats() or {}).get("bytes_limit")


def count_workers() -> int:
    """Return the number of worker threads: one per core of a single CPU device, as XLA runs a scan on one core."""
    if not is_on_cpu() or len(get_local_devices()) > 1:
        return 1
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def create_mesh(devices: list) -> Mesh | None:
    """Return a one-dimensional mesh, or None for a single device."""
    return Mesh(np.array(devices), ("items",)) if len(devices) > 1 else None


def vmap_over_mesh(mesh: Mesh | None, function: Callable, shared: PyTree, items: PyTree) -> PyTree:
    """Compute `function(shared, item)` for each item, with `items` sharded over `mesh`. Call it under `jit`."""
    arrays, static = eqx.partition(shared, eqx.is_array)
    batched = jax.vmap(lambda arrays, item: function(eqx.combine(arrays, static), item), (None, 0))
    if mesh is None:
        return batched(arrays, items)
    item_count = count_items(items)
    if padding := -item_count % mesh.size:
        items = jax.tree.map(lambda leaf: leaf[build_padded_indices(0, item_count + padding, item_count)], items)
    # With `check_vma`, a scan whose carry starts from a constant is a type error, in users' code too.
    sharded = jax.shard_map(batched, mesh=mesh, in_specs=(_REPLICATED, _SHARDED), out_specs=_SHARDED, check_vma=False)
    return jax.tree.map(lambda leaf: leaf[:item_count], sharded(arrays, items))


def replicate_tree(mesh: Mesh | None, tree: PyTree) -> PyTree:
    """Return `tree` with each array replicated on every device of `mesh`."""
    if mesh is None:
        return tree
    arrays, static = eqx.partition(tree, eqx.is_array)
    apply_sharding: Callable = jax.lax.with_sharding_constraint if is_traced(arrays) else jax.device_put
    return eqx.combine(apply_sharding(arrays, NamedSharding(mesh, _REPLICATED)), static)


def map_in_threads(function: Callable, arguments: range) -> Iterator:
    """Yield `function(argument)` in order, computed by worker threads under the calling thread's JAX options."""
    if min(len(arguments), count_workers()) <= 1 or not jax.sharding.get_abstract_mesh().empty:
        yield from map(function, arguments)
        return
    pool = ThreadPoolExecutor(count_workers())
    try:
        yield from pool.map(bind_jax_options(function), arguments)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)  # An interrupt must not wait for a long chunk.
