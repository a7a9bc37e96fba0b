"""A cache of results and partial results, in a directory or bucket that several processes may share."""

from levyjax._archive import Arrays, CorruptFileError
from levyjax.pipeline.store.entries import compute_digest, compute_entry_key, get_float_name, read_entry
from levyjax.pipeline.store.store import Store

__all__ = [
    "Arrays",
    "CorruptFileError",
    "Store",
    "compute_digest",
    "compute_entry_key",
    "get_float_name",
    "read_entry",
]
