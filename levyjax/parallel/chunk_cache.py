"""A cache of finished chunks, from which an interrupted computation resumes.

A computation resumes by running again from its start. Each batch is identified by its inputs, and its finished items
are read from the cache, so no loop has to save its own state.
"""

import collections
import contextlib
import contextvars
import time
from collections.abc import Iterator
from typing import NamedTuple, Protocol, runtime_checkable

import jax
import numpy as np
from jaxtyping import PyTree

from levyjax.parallel.hosts import Arrays
from levyjax.parallel.items import concatenate_chunks, count_items
from levyjax.parallel.signature import Signature


@runtime_checkable
class ChunkCache(Protocol):
    """Persistent storage for the chunks of one computation, at one version of the code."""

    def read(self, name: str) -> Arrays:
        """Return the arrays saved as `name`, or an empty dictionary if they are missing or corrupt."""

    def write(self, name: str, arrays: Arrays) -> None:
        """Save `arrays` as `name`."""


class _Batch(NamedTuple):
    name: str
    signature: Signature
    unsaved_chunks: list[tuple[int, list[np.ndarray], float]]  # The start index, results and seconds of each.


class Journal:
    """Buffers the chunks of successive batches, and writes them to `cache` at intervals of `save_every` seconds."""

    def __init__(self, cache: ChunkCache, save_every: float) -> None:
        self.cache, self.save_every = cache, save_every
        self.digest_counts: collections.Counter[str] = collections.Counter()
        self.batches: list[_Batch] = []
        self.last_flush_time = self.last_chunk_time = time.perf_counter()
        self.replayed_seconds = 0.0

    def begin_batch(self, signature: Signature) -> None:
        """Make the batch with this `signature` the current one."""
        # Batches that differ only in real parameters share a digest, so the name includes a counter.
        self.digest_counts[signature.digest] += 1
        self.batches.append(_Batch(f"{signature.digest}-{self.digest_counts[signature.digest]}", signature, []))

    def replay_batch(self) -> Arrays:
        """Return the cached results for the leading items of the current batch, keyed by leaf index."""
        name, signature, _ = self.batches[-1]
        chunks: list[Arrays] = []
        while chunk := self.cache.read(f"{name}-{sum(map(count_items, chunks))}"):
            if not signature.agrees_with(chunk.pop("sketch")):
                break
            self.replayed_seconds += float(chunk.pop("seconds"))
            chunks.append(chunk)
        self.last_chunk_time = time.perf_counter()
        return concatenate_chunks(chunks) if chunks else {}

    def record_chunk(self, start: int, results: PyTree) -> None:
        """Buffer the `results` of the current batch that begin at index `start`."""
        now = time.perf_counter()
        self.batches[-1].unsaved_chunks.append((start, jax.tree.leaves(results), now - self.last_chunk_time))
        self.last_chunk_time = now
        if now - self.last_flush_time >= self.save_every:
            self.flush()

    def flush(self) -> None:
        """Write all buffered chunks."""
        for name, signature, chunks in self.batches:
            if chunks:
                starts, results, seconds = zip(*chunks, strict=True)
                leaves = {str(index): leaf for index, leaf in enumerate(concatenate_chunks(list(results)))}
                metadata = {"sketch": signature.sketches, "seconds": np.array(sum(seconds))}
                self.cache.write(f"{name}-{starts[0]}", leaves | metadata)
                chunks.clear()
        self.last_flush_time = time.perf_counter()


_CURRENT_JOURNAL: contextvars.ContextVar[Journal | None] = contextvars.ContextVar("journal", default=None)
get_current_journal = _CURRENT_JOURNAL.get


@contextlib.contextmanager
def enable_chunk_cache(cache: ChunkCache, save_every: float) -> Iterator[None]:
    """Save finished chunks to `cache` every `save_every` seconds, and on `KeyboardInterrupt`."""
    journal = Journal(cache, save_every)
    token = _CURRENT_JOURNAL.set(journal)
    try:
        yield
    except KeyboardInterrupt:
        journal.flush()
        raise
    finally:
        _CURRENT_JOURNAL.reset(token)


def read_clock() -> float:
    """Return a monotonic time in seconds, which includes the original run time of replayed chunks."""
    journal = get_current_journal()
    return time.perf_counter() + (journal.replayed_seconds if journal else 0)
