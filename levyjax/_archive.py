"""The `.npz` format of store entries and network weights, with the atomic write and checksum that all files share.

An archive is a plain NumPy `.npz` file without pickles. Its member `about` is a JSON object, whose key `arrays` lists
the other members. ZIP's CRC-32 covers each member's bytes, and that list covers the set of members.
"""

import contextlib
import hashlib
import io
import json
import os
import uuid
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
from upath import UPath

type Arrays = dict[str, np.ndarray]
type Metadata = dict[str, Any]  # Parsed JSON.


class CorruptFileError(ValueError):
    """A file was read without an I/O error, but its content is invalid."""


def compute_checksum(content: bytes) -> str:
    """Return the SHA-256 digest of `content`, in hexadecimal."""
    return hashlib.sha256(content).hexdigest()


def compute_json_checksum(value: object) -> str:
    """Return the checksum of `value` serialized as JSON, independent of the order of its keys."""
    return compute_checksum(json.dumps(value, sort_keys=True).encode())


@contextlib.contextmanager
def replace_atomically(path: Path, *, is_locked: bool = False) -> Iterator[IO[bytes]]:
    """Yield a temporary file that replaces `path` if the block exits without an exception.

    Args:
        path: The destination. Its parent directories are created.
        is_locked: Whether the caller holds a lock on `path`. The temporary file then has a fixed name, so that the
            next write reuses one that a killed process left.
    """
    unique_suffix = "" if is_locked else f".{uuid.uuid4().hex[:8]}"
    temporary_path = path.with_name(f".{path.name}{unique_suffix}.partial")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with temporary_path.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_archive(
    file: IO[bytes] | io.BufferedIOBase,
    metadata: Mapping[str, object],
    arrays: Mapping[str, np.ndarray],
    *,
    compress: bool = False,
) -> None:
    """Write `metadata` as JSON and `arrays` by name. An array of Python objects raises `ValueError`."""
    save_arrays = np.savez_compressed if compress else np.savez
    save_arrays(file, allow_pickle=False, about=json.dumps({**metadata, "arrays": [*arrays]}), **arrays)


def read_archive(path: Path | UPath) -> tuple[Metadata, Arrays]:
    """Return the metadata and the arrays of an archive.

    Raises:
        CorruptFileError: If the file is not an archive, fails a checksum, or contains a pickle.
        OSError: If the file cannot be read.
    """
    with open_zip_file(path) as archive:
        # `np.load(path)` would not reach the CRC if a corrupt header gave a smaller shape.
        arrays = {
            name.removesuffix(".npy"): np.load(io.BytesIO(archive.read(name)), allow_pickle=False)
            for name in archive.namelist()
        }
        metadata = json.loads(arrays.pop("about").item())
        return metadata, {name: arrays[name] for name in metadata.get("arrays", arrays)}


@contextlib.contextmanager
def open_zip_file(path: Path | UPath) -> Iterator[zipfile.ZipFile]:
    """Yield a ZIP file. An exception in the block becomes `CorruptFileError`, unless the system caused it."""
    content = io.BytesIO(path.read_bytes())  # Outside the `try`, so that a network error is not taken for corruption.
    try:
        yield zipfile.ZipFile(content)
    except Exception as error:  # The exception type depends on which byte is corrupt.
        if isinstance(error, MemoryError) or getattr(error, "errno", None):
            raise
        raise CorruptFileError(f"{path} is corrupt.") from error
