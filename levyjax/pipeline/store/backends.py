"""Storage backends: a local directory, or a bucket. Each provides atomic writes and locks between processes."""

import abc
import contextlib
import io
import os
import shutil
import sys
import tempfile
import uuid
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import IO, NamedTuple

from upath import UPath

from levyjax._archive import CorruptFileError, open_zip_file, replace_atomically
from levyjax._file_lock import hold_file_lock
from levyjax._files import list_directory
from levyjax.pipeline.store.lease import hold_lease

_BUCKET_SCHEMES = ("gs", "s3")
_QUARANTINE_DIRECTORY = "damaged"


class WorkingDirectory(NamedTuple):
    """A directory of the store, for a library that needs a local path.

    Attributes:
        path: The local path, which may not exist yet.
        publish: Makes the store contain the current content of `path`.
        quarantine: Moves the directory to the store's quarantine, and leaves `path` absent.
    """

    path: Path
    publish: Callable[[], object]
    quarantine: Callable[[], object]


class StorageBackend(abc.ABC):
    """File operations under `root`. Each `name` is a relative path with forward slashes."""

    def __init__(self, root: Path | UPath) -> None:
        self.root = root

    @abc.abstractmethod
    def hold_lock(self, name: str) -> AbstractContextManager[None]:
        """Hold the exclusive lock called `name`. It is not reentrant."""

    @abc.abstractmethod
    def open_for_writing(self, name: str) -> AbstractContextManager[IO[bytes]]:
        """Yield a file that atomically replaces `name` on success. The caller holds a lock that covers `name`."""

    @abc.abstractmethod
    def open_working_directory(self, name: str) -> AbstractContextManager[WorkingDirectory]:
        """Yield the directory `name` as a local one."""

    @abc.abstractmethod
    def list_files(self, directory: str, suffix: str) -> dict[str, Hashable]:
        """Return the names in `directory` that end with `suffix`, each with a version that a rewrite changes."""

    @abc.abstractmethod
    def remove_directory(self, name: str) -> None:
        """Delete the directory `name` recursively, if it exists."""

    @abc.abstractmethod
    def _move_path(self, source: str, destination: str) -> None: ...

    def check_writable(self) -> None:
        """Write and delete a probe file, so that a missing permission raises before any computation."""
        probe_name = f"locks/probe-{uuid.uuid4().hex}"
        with self.open_for_writing(probe_name):
            pass
        (self.root / probe_name).unlink(missing_ok=True)

    def quarantine_path(self, name: str) -> None:
        """Move a corrupt file or directory to the quarantine directory, and report that on stderr."""
        destination = f"{_QUARANTINE_DIRECTORY}/{uuid.uuid4().hex[:8]}-{name.replace('/', '-')}"
        self._move_path(name, destination)
        print(f"{self.root / name} is corrupt. It was moved to {destination}, and is recomputed.", file=sys.stderr)


class LocalBackend(StorageBackend):
    """A directory on a file system that supports `flock`."""

    root: Path

    def hold_lock(self, name: str) -> AbstractContextManager[None]:
        return hold_file_lock(self.root / _get_lock_name(name))

    def open_for_writing(self, name: str) -> AbstractContextManager[IO[bytes]]:
        return replace_atomically(self.root / name, is_locked=True)

    def open_working_directory(self, name: str) -> AbstractContextManager[WorkingDirectory]:
        directory = WorkingDirectory(self.root / name, lambda: None, lambda: self.quarantine_path(name))
        return contextlib.nullcontext(directory)

    def list_files(self, directory: str, suffix: str) -> dict[str, Hashable]:
        versions: dict[str, Hashable] = {}
        for path in list_directory(self.root / directory, suffix):
            with contextlib.suppress(FileNotFoundError):  # Another process may have quarantined it.
                status = path.stat()
                versions[f"{directory}/{path.name}"] = status.st_ino, status.st_mtime_ns, status.st_size
        return versions

    def remove_directory(self, name: str) -> None:
        shutil.rmtree(self.root / name, ignore_errors=True)

    def _move_path(self, source: str, destination: str) -> None:
        (self.root / destination).parent.mkdir(exist_ok=True)
        (self.root / source).rename(self.root / destination)


class ObjectStoreBackend(StorageBackend):
    """A prefix in an S3 or Google Cloud Storage bucket that supports conditional writes."""

    root: UPath

    def hold_lock(self, name: str) -> AbstractContextManager[None]:
        return hold_lease(self.root / _get_lock_name(name))

    def check_writable(self) -> None:
        try:
            super().check_writable()
        except FileNotFoundError as error:  # The message of gcsfs is only a URL.
            raise OSError("there is no such bucket") from error

    @contextlib.contextmanager
    def open_for_writing(self, name: str) -> Iterator[IO[bytes]]:
        # Buffered, because closing a remote file after an exception would commit its partial content.
        yield (buffer := io.BytesIO())
        self.root.fs.pipe_file((self.root / name).path, buffer.getvalue())

    @contextlib.contextmanager
    def open_working_directory(self, name: str) -> Iterator[WorkingDirectory]:
        # The bucket holds the directory as one ZIP file, which it can replace atomically.
        with tempfile.TemporaryDirectory() as temporary_directory:
            path, zip_name = Path(temporary_directory) / "content", f"{name}.zip"

            def upload_directory() -> None:
                with self.open_for_writing(zip_name) as file:
                    file.write(Path(shutil.make_archive(str(path), "zip", path)).read_bytes())

            def quarantine_directory() -> None:
                shutil.rmtree(path, ignore_errors=True)
                self.quarantine_path(zip_name)

            try:
                with open_zip_file(self.root / zip_name) as zip_file:
                    zip_file.extractall(path)
            except CorruptFileError:
                quarantine_directory()
            except FileNotFoundError:
                pass
            yield WorkingDirectory(path, upload_directory, quarantine_directory)

    def list_files(self, directory: str, suffix: str) -> dict[str, Hashable]:
        try:
            listing = self.root.fs.ls((self.root / directory).path, detail=True)
        except FileNotFoundError:
            return {}
        # An object's attributes include its ETag, under a key that depends on the service.
        return {
            f"{directory}/{attributes['name'].rpartition('/')[2]}": repr(attributes)
            for attributes in listing
            if attributes["name"].endswith(suffix)
        }

    def remove_directory(self, name: str) -> None:
        with contextlib.suppress(FileNotFoundError):  # A process whose lease expired may delete the same objects.
            if paths := self.root.fs.find((self.root / name).path):
                self.root.fs.rm(paths)

    def _move_path(self, source: str, destination: str) -> None:
        self.root.fs.cp_file((self.root / source).path, (self.root / destination).path)
        self.root.fs.rm_file((self.root / source).path)


def parse_root(root: str | os.PathLike | UPath) -> Path | UPath:
    """Return the path of a directory, or of a `gs://` or `s3://` URL, without accessing it."""
    scheme, separator, _ = str(root).partition("://")
    if not separator:
        return Path(str(root)).expanduser()
    if scheme not in _BUCKET_SCHEMES:
        raise ValueError(f"store must be a directory, or a URL that starts with gs:// or s3://, but got {root}.")
    # Another process may change the bucket at any time, so listings are not cached.
    return UPath(str(root).rstrip("/") + "/", use_listings_cache=False)


def open_backend(root: str | os.PathLike | UPath) -> StorageBackend:
    """Return the backend for a directory, or for a `gs://` or `s3://` URL."""
    path = parse_root(root)
    if isinstance(path, Path):
        return LocalBackend(path)
    try:
        assert path.fs
    except ImportError as error:
        raise OSError(f"The store {root} needs levyjax's extra `buckets`: {error}") from error
    return ObjectStoreBackend(path)


def _get_lock_name(name: str) -> str:
    return f"locks/{name.replace('/', '-')}"
