"""An exclusive lock between processes, which the operating system releases when its holder exits."""

import contextlib
import errno
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock

_FLOCK_UNSUPPORTED = errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP


@contextlib.contextmanager
def hold_file_lock(path: Path) -> Iterator[None]:
    """Hold `flock` on `path`, blocking while another process or thread holds it.

    Raises:
        OSError: If the file system does not support `flock`.
    """
    # The fallback is a marker file, which blocks forever if a process on another host is killed while it holds it.
    lock = FileLock(path, fallback_to_soft=False)
    try:
        lock.acquire()
    except OSError as error:
        if error.errno not in _FLOCK_UNSUPPORTED:
            raise
        raise OSError(
            f"The file system of {path.parent} does not support flock ({error.strerror}). "
            "Use a directory on another file system, or mount this one with flock enabled."
        ) from error
    try:
        yield
    finally:
        lock.release()
