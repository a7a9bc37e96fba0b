"""The store: a cache in which each entry is computed once, and an interrupted computation resumes by chunk."""

import contextlib
import errno
import io
import os
from collections.abc import Callable, Hashable, Iterator, Mapping
from pathlib import Path
from typing import IO

import numpy as np
from upath import UPath

from levyjax._archive import Arrays, CorruptFileError
from levyjax._files import path_exists
from levyjax._validation import ArrayInput, as_scalar, check_values
from levyjax.parallel import chunk_cache, hosts
from levyjax.pipeline.store.backends import StorageBackend, WorkingDirectory, open_backend, parse_root
from levyjax.pipeline.store.entries import compute_entry_key, read_entry, write_entry


class Store:
    """The directory or bucket that holds the results of jobs. Any number of processes may share one.

    When several hosts share a job, only the first accesses the files. On the others the store is empty and writes have
    no effect, but `fetch_entry` returns the first host's entries. Each `name` is a path relative to `root`.

    Args:
        root: A directory, or a URL that starts with `gs://` or `s3://`.
        save_every: The minimum interval, in seconds, between saves of the finished chunks of an entry.
        read_only: If True, nothing under `root` is created, locked or moved, and `fetch_entry` saves nothing.

    Raises:
        ValueError: If `root` has another URL scheme, or `save_every` is negative.
        OSError: If `read_only` is False and `root` is not writable.
    """

    def __init__(self, root: str | os.PathLike | UPath, save_every: float = 2.0, *, read_only: bool = False) -> None:
        check_values("save_every", as_scalar("save_every", save_every), lambda seconds: seconds >= 0, "0 or more")
        self.root, self.save_every, self.read_only = parse_root(root), float(save_every), read_only
        self._backend = open_backend(root) if hosts.is_first_host() else None
        if self._writable_backend is None:
            return
        try:
            self._writable_backend.check_writable()
        except Exception as error:  # Bucket clients have their own exception types, as for missing credentials.
            cause = str(getattr(error, "strerror", None) or error).rstrip(".")
            raise OSError(f"Cannot write to the store {root}: {cause}. Select another with store=PATH.") from error

    @property
    def _writable_backend(self) -> StorageBackend | None:
        return None if self.read_only else self._backend

    def fetch_entry(
        self, kind: str, key_inputs: Mapping[str, object], compute: Callable[[], Mapping[str, ArrayInput]]
    ) -> Arrays:
        """Return the arrays of an entry, computing and saving it if it is absent or corrupt.

        Args:
            kind: The entry's directory, such as `"truth"`.
            key_inputs: JSON-serializable values that determine the result. They become the entry's metadata.
            compute: Returns the arrays. Of all processes that request the entry, only one calls it.
        """
        key = compute_entry_key(key_inputs)
        name, chunk_directory = f"{kind}/{key}.npz", f"unfinished/{kind}-{key}"
        if self.read_only:
            return self.read_arrays(name) or _as_numpy_arrays(compute())
        with self.hold_lock(name):
            if not (arrays := hosts.broadcast_from_first_host(lambda: self.read_arrays(name))):
                with chunk_cache.enable_chunk_cache(_StoreChunkCache(self, chunk_directory), self.save_every):
                    arrays = _as_numpy_arrays(compute())
                self.save_entry(name, key_inputs, arrays)
            if self._backend:
                self._backend.remove_directory(chunk_directory)
        return arrays

    def read_arrays(self, name: str) -> Arrays:
        """Return the arrays of the entry `name`, or an empty dictionary if it is absent or corrupt.

        A corrupt entry is quarantined, so the caller must hold a lock that covers `name`.
        """
        try:
            return read_entry(self.root / name)[1] if self._backend else {}
        except CorruptFileError:
            if self._writable_backend:
                self._writable_backend.quarantine_path(name)
        except FileNotFoundError:
            pass
        return {}

    def save_entry(self, name: str, metadata: Mapping[str, object], arrays: Arrays) -> None:
        """Write `metadata` and `arrays` as the entry `name`, atomically. The caller must hold a lock that covers it."""
        with self.open_for_writing(name) as file:
            write_entry(file, metadata, arrays)

    def get_entry_path(self, kind: str, entry: str) -> Path | UPath:
        """Return the path of the entry with key `entry` in the directory `kind`."""
        return self.root / kind / f"{entry}.npz"

    def contains(self, name: str) -> bool:
        """Return whether the file `name` exists."""
        return self._backend is not None and path_exists(self.root / name)

    def read_bytes(self, name: str) -> bytes | None:
        """Return the content of the file `name`, or None if it does not exist."""
        try:
            return (self.root / name).read_bytes() if self._backend else None
        except (FileNotFoundError, NotADirectoryError):
            return None

    def list_files(self, directory: str, suffix: str = ".npz") -> dict[str, Hashable]:
        """Return the names in `directory` that end with `suffix`, each with a version that a rewrite changes."""
        return self._backend.list_files(directory, suffix) if self._backend else {}

    def hold_lock(self, name: str) -> contextlib.AbstractContextManager[None]:
        """Return a context manager that holds the exclusive lock called `name`. It is not reentrant."""
        return self._writable_backend.hold_lock(name) if self._writable_backend else contextlib.nullcontext()

    @contextlib.contextmanager
    def open_for_writing(self, name: str) -> Iterator[IO[bytes]]:
        """Yield a file that atomically replaces `name` on success. The caller must hold a lock that covers `name`."""
        if self.read_only:
            raise PermissionError(f"Cannot write {name}, because the store {self.root} was opened with read_only=True.")
        with self._explain_full_disk(), self._backend.open_for_writing(name) if self._backend else io.BytesIO() as file:
            yield file

    @contextlib.contextmanager
    def open_working_directory(self, name: str) -> Iterator[WorkingDirectory | None]:
        """Yield the directory `name` as a local one, or None on a host that does not access the files."""
        if self._backend is None:
            yield None
            return
        with self._explain_full_disk(), self._backend.open_working_directory(name) as directory:
            yield directory

    @contextlib.contextmanager
    def _explain_full_disk(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            raise OSError(
                f"The disk of {self.root} is full. The store is intact: free some space, and rerun the command."
            ) from error


class _StoreChunkCache:
    """The `ChunkCache` of one entry, in a directory that the entry's lock covers."""

    def __init__(self, store: Store, directory: str) -> None:
        self.store, self.directory = store, directory

    def read(self, name: str) -> Arrays:
        return self.store.read_arrays(f"{self.directory}/{name}.npz")

    def write(self, name: str, arrays: Arrays) -> None:
        self.store.save_entry(f"{self.directory}/{name}.npz", {}, arrays)


def _as_numpy_arrays(arrays: Mapping[str, ArrayInput]) -> Arrays:
    return {name: np.asarray(array) for name, array in arrays.items()}
