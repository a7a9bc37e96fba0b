"""Collective operations among the processes of `jax.distributed`. Outside `across_hosts`, there is one host."""

import contextlib
import contextvars
import io
from collections.abc import Callable, Iterator

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh
from jaxtyping import PyTree

from levyjax.parallel import devices
from levyjax.parallel.signature import Signature

type Arrays = dict[str, np.ndarray]

_IS_ENABLED = contextvars.ContextVar("across_hosts", default=False)


@contextlib.contextmanager
def across_hosts() -> Iterator[None]:
    """Return a context in which each levyjax call is split over all processes of `jax.distributed`.

    Every process must make the same calls with the same arguments, and every process receives the whole result.
    Outside this context the processes are independent, so that each can work on its own signals.

    Raises:
        ValueError: From a call inside the context, if its arguments differ between processes.
    """
    token = _IS_ENABLED.set(True)
    try:
        yield
    finally:
        _IS_ENABLED.reset(token)


def count_hosts() -> int:
    return jax.process_count() if _IS_ENABLED.get() else 1


def get_host_index() -> int:
    return jax.process_index() if _IS_ENABLED.get() else 0


def is_first_host() -> bool:
    """Return True on host 0, which does all file I/O, so that the others need no access to the files."""
    return get_host_index() == 0


def create_global_mesh() -> Mesh | None:
    """Return a mesh of the devices of all hosts."""
    return devices.create_mesh(jax.devices() if count_hosts() > 1 else devices.get_local_devices())


def all_gather(chunk: PyTree) -> PyTree:
    """Concatenate the `chunk` of every host, in host order."""
    return multihost_utils.process_allgather(chunk, tiled=True) if count_hosts() > 1 else chunk


def broadcast_from_first_host(read: Callable[[], Arrays]) -> Arrays:
    """Call `read` on the first host only, and return its result on all hosts."""
    if count_hosts() == 1:
        return read()
    buffer = io.BytesIO()
    if is_first_host() and (arrays := read()):
        np.savez(buffer, allow_pickle=False, **arrays)
    # JAX would truncate a 64-bit integer to 32 bits, so the size is sent as bytes too.
    size = int.from_bytes(_broadcast_bytes(buffer.tell().to_bytes(8)))
    return (
        dict(np.load(io.BytesIO(_broadcast_bytes(buffer.getvalue().ljust(size))), allow_pickle=False)) if size else {}
    )


def check_same_work(signature: Signature) -> None:
    """Raise `ValueError` unless `signature` is the same on all hosts."""
    if count_hosts() == 1:
        return
    digests = all_gather(np.frombuffer(signature.digest.encode(), np.uint8)[None])
    is_same = (digests == digests[0]).all()
    if is_same and signature.sketches.size:
        first, *others = all_gather(signature.sketches[None])
        is_same = all(map(signature._replace(sketches=first).agrees_with, others))
    if not is_same:
        raise ValueError(
            "The hosts were given different work. They must make the same calls with the same keys, data and settings."
        )


def _broadcast_bytes(content: bytes) -> bytes:
    return multihost_utils.broadcast_one_to_all(np.frombuffer(content, np.uint8)).astype(np.uint8).tobytes()
