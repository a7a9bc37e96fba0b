"""Map a function over the items of a batch, one chunk at a time."""

import contextlib
import functools
import math
from collections.abc import Callable, Generator, Iterator
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from levyjax._validation import is_traced
from levyjax.parallel import chunk_cache, devices, hosts, segments
from levyjax.parallel.items import build_padded_indices, concatenate_chunks, count_items, take_items
from levyjax.parallel.signature import Signature
from levyjax.parallel.sizes import fit_chunk_to_memory, get_compilation_cost, select_chunk_size

type Progress = Callable[[int], object] | None
_run_chunk: Any = eqx.filter_jit(devices.vmap_over_mesh)


def map_items(
    function: Callable,
    shared: PyTree,
    items: PyTree,
    *,
    working_set_size: int,
    use_fixed_chunk_size: bool = False,
    progress: Progress = None,
) -> PyTree:
    """Compute `function(shared, item)` for each item. Under `jit`, the caller selects the devices.

    Args:
        function: A module-level function. A closure would be compiled again on each call.
        shared: The argument common to all items. Leaves that are not arrays are static.
        items: Arrays with one item in each row.
        working_set_size: The number of elements in each working array of one item.
        use_fixed_chunk_size: Whether batches of all sizes share one compilation.
        progress: Called with the number of items in each finished chunk.

    Returns:
        The results, stacked along a leading axis.
    """
    item_count = count_items(items)
    if item_count == 0 or is_traced((shared, items, jnp.zeros(()))):
        return _map_traced(function, shared, items, select_chunk_size(working_set_size, item_count))
    chunk_size = select_chunk_size(working_set_size, _count_items_per_device(item_count), use_fixed_chunk_size)
    return jax.tree.map(jnp.asarray, _map_chunks(function, shared, items, chunk_size, progress))


class ShrinkingBatch:
    """`map_items` for a host loop that removes finished items. The results are NumPy arrays."""

    def __init__(self, working_set_size: int, item_count: int) -> None:
        self.working_set_size, self.padding_cost = working_set_size, 0
        self.chunk_size = select_chunk_size(working_set_size, _count_items_per_device(item_count))

    def map(self, function: Callable, shared: PyTree, items: PyTree, repeats: int = 1) -> PyTree:
        """Map `function`, which passes `repeats` times over its working set.

        The chunk size decreases once the padding since the last compilation costs more than another one.
        """
        unpadded_size = select_chunk_size(self.working_set_size, _count_items_per_device(count_items(items)))
        self.padding_cost += max(self.chunk_size - unpadded_size, 0) * self.working_set_size * repeats
        if self.padding_cost > get_compilation_cost():
            self.chunk_size, self.padding_cost = unpadded_size, 0
        return _map_chunks(function, shared, items, self.chunk_size)


def scale_progress(progress: Progress, factor: int) -> Progress:
    """Return a callback that calls `progress` with its count multiplied by `factor`."""
    return None if progress is None else lambda count: progress(count * factor)


@eqx.filter_jit  # Otherwise a `vjp` or `vmap` outside `jit` compiles the loop on each call.
def _map_traced(function: Callable, shared: PyTree, items: PyTree, chunk_size: int) -> PyTree:
    return jax.lax.map(lambda item: function(shared, item), items, batch_size=chunk_size)


def _count_items_per_device(item_count: int) -> int:
    return math.ceil(item_count / (len(devices.get_local_devices()) * hosts.count_hosts()))


def _map_chunks(
    function: Callable, shared: PyTree, items: PyTree, chunk_size: int, progress: Progress = None
) -> PyTree:
    chunks = []
    with contextlib.closing(_ChunkedMap(function, shared, items, chunk_size).iterate_results()) as results:
        for chunk in results:
            chunks.append(chunk)
            if progress is not None:
                progress(count_items(chunk))
    return concatenate_chunks(chunks)


class _ChunkedMap:
    """Each host processes `host_chunk_size` items at a time, divided equally among its devices."""

    def __init__(self, function: Callable, shared: PyTree, items: PyTree, chunk_size: int) -> None:
        local_devices = devices.get_local_devices()
        self.function, self.shared, self.items, self.item_count = function, shared, items, count_items(items)
        self.mesh = devices.create_mesh(local_devices)
        self.replicated_shared = devices.replicate_tree(self.mesh, shared)
        chunk_size = fit_chunk_to_memory(chunk_size, lambda size: self._measure_device_bytes(size * len(local_devices)))
        self.host_chunk_size = int(hosts.all_gather(np.array([len(local_devices) * chunk_size])).min())

    def iterate_results(self) -> Generator[PyTree]:
        """Yield the results in order: first those in the chunk cache, then each computed chunk."""
        journal, cached_count = chunk_cache.get_current_journal(), 0
        if journal or hosts.count_hosts() > 1:
            hosts.check_same_work(signature := Signature.from_trees((self.function, self.items), self.shared))
        if journal:
            journal.begin_batch(signature)
        if leaves := hosts.broadcast_from_first_host(journal.replay_batch if journal else dict):
            shapes = eqx.filter_eval_shape(_run_chunk, *self._build_arguments(0, self.host_chunk_size))
            yield jax.tree.unflatten(jax.tree.structure(shapes), [leaves[str(index)] for index in range(len(leaves))])
            cached_count = count_items(leaves)
        for start, chunk in self._compute_chunks(cached_count):
            if journal:
                journal.record_chunk(start, chunk)
            yield chunk

    def _compute_chunks(self, first_index: int) -> Iterator[tuple[int, PyTree]]:
        starts = range(first_index, self.item_count, self.host_chunk_size * hosts.count_hosts())
        host_offset = self.host_chunk_size * hosts.get_host_index()

        run_chunk = _run_chunk
        if segments.is_segmentation_enabled() and devices.is_on_cpu():
            run_chunk = functools.partial(segments.call_in_segments, devices.vmap_over_mesh)

        def compute_chunk(start: int) -> PyTree:
            return jax.device_get(run_chunk(*self._build_arguments(start + host_offset, self.host_chunk_size)))

        for start, chunk in zip(starts, devices.map_in_threads(compute_chunk, starts), strict=True):
            yield start, take_items(hosts.all_gather(chunk), slice(self.item_count - start))

    def _build_arguments(self, start: int, size: int) -> tuple:
        chunk = take_items(self.items, build_padded_indices(start, size, self.item_count))
        return self.mesh, self.function, self.replicated_shared, chunk

    def _measure_device_bytes(self, host_chunk_size: int) -> int:
        compiled = _run_chunk.lower(*self._build_arguments(0, host_chunk_size)).compile().compiled
        return _measure_executable_bytes(compiled.runtime_executable())


@functools.lru_cache(maxsize=16)  # On a GPU the analysis can take longer than the chunk itself.
def _measure_executable_bytes(executable: Any) -> int:
    usage = executable.get_compiled_memory_stats()
    return usage.temp_size_in_bytes + usage.argument_size_in_bytes + usage.output_size_in_bytes
