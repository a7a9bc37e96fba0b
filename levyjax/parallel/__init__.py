"""Split a batch into padded chunks, and distribute them over cores, devices and hosts."""

from levyjax.parallel.chunks import Progress, ShrinkingBatch, map_items, scale_progress
from levyjax.parallel.devices import count_workers
from levyjax.parallel.hosts import across_hosts
from levyjax.parallel.items import derive_signal_keys, take_items
from levyjax.parallel.sizes import select_chunk_size

__all__ = [
    "Progress",
    "ShrinkingBatch",
    "across_hosts",
    "count_workers",
    "derive_signal_keys",
    "map_items",
    "scale_progress",
    "select_chunk_size",
    "take_items",
]
