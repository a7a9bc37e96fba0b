"""Open a user's .npy or .npz file, without unpickling anything."""

import contextlib
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

SUFFIXES = (".npy", ".npz")
UNNAMED_ARRAY = "arr_0"  # The name that `np.savez` gives its first positional argument.
_MAX_FILE_BYTES = 4e9
_FORMAT_ERRORS = ValueError, EOFError, zipfile.BadZipFile, zlib.error


class NumpyFile:
    """The arrays of an open file. Each is read on request, so that Python objects beside them are harmless.

    Attributes:
        path: The file.
        names: The names of its arrays. A .npy file has the one array `UNNAMED_ARRAY`.
    """

    def __init__(self, path: Path, arrays: Mapping[str, np.ndarray]) -> None:
        self.path, self.names, self._arrays = path, list(arrays), arrays

    def read_array(self, name: str) -> np.ndarray:
        """Return the array `name`. Raise ValueError if it is corrupt or pickled."""
        try:
            return np.asarray(self._arrays[name])
        except _FORMAT_ERRORS as error:
            raise ValueError(f"{name} in {self.path} is corrupt, or is a Python object and not an array.") from error


@contextlib.contextmanager
def open_numpy_file(path: Path) -> Iterator[NumpyFile]:
    """Open a file that `np.save`, `np.savez` or `np.savez_compressed` wrote, whatever its suffix is.

    Raises:
        ValueError: If the file has another format, or its arrays exceed 4 GB.
    """
    format_error = ValueError(
        f"{path} is not a complete .npy or .npz file of numbers. Save arrays with np.save or np.savez: "
        "pickles, such as those of torch.save, are never opened."
    )
    with path.open("rb") as stream:
        _check_size(path, path.stat().st_size)
        try:
            content = np.load(stream, allow_pickle=False)
        except _FORMAT_ERRORS as error:
            raise format_error from error
        if isinstance(content, np.ndarray):
            if stream.read(1):
                raise ValueError(f"{path} has data after its first array. Stack the arrays, and call np.save once.")
            content = {UNNAMED_ARRAY: content}
        else:
            members = content.zip.infolist()
            if not all(member.filename.endswith(".npy") for member in members):
                raise format_error
            _check_size(path, sum(member.file_size for member in members))
        yield NumpyFile(path, content)


def _check_size(path: Path, byte_count: int) -> None:
    if byte_count > _MAX_FILE_BYTES:
        raise ValueError(f"{path} holds {byte_count / 1e9:.1f} GB, and the limit is {_MAX_FILE_BYTES / 1e9:.0f} GB.")
