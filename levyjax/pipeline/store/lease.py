"""A lock in an object store, where no operating system releases the lock of a killed process.

The lock object is created by a conditional write, and contains its holder's identifier. The holder renews the lease by
rewriting a heartbeat object of its own, so that a delayed renewal cannot overwrite the lock of a later holder. A waiter
takes over once it has seen no change in either for `LEASE_TIMEOUT_SECONDS`, by its own clock.

A holder that is suspended for longer than that resumes without its lease, so writes under a lease must be idempotent.
"""

import contextlib
import itertools
import threading
import time
import uuid
from collections.abc import Iterator

from upath import UPath

LEASE_TIMEOUT_SECONDS = 30.0
_RENEWALS_PER_TIMEOUT, _POLLS_PER_TIMEOUT = 6, 30


@contextlib.contextmanager
def hold_lease(path: UPath) -> Iterator[None]:
    """Hold the lease on `path`, blocking while another holder renews it."""
    holder_id, released = uuid.uuid4().hex, threading.Event()
    heartbeat_path = _get_heartbeat_path(path, holder_id)
    _acquire_lease(path, holder_id)
    threading.Thread(target=_renew_until_released, args=(heartbeat_path, released), daemon=True).start()
    try:
        yield
    finally:
        with contextlib.suppress(Exception):  # If the release fails, the lease expires.
            try:
                if _read_text(path) == holder_id:
                    path.fs.rm_file(path.path)
            finally:
                released.set()
            path.fs.rm_file(heartbeat_path.path)


def _acquire_lease(path: UPath, holder_id: str) -> None:
    current_holder, last_state, last_change_time = "", ("", ""), time.monotonic()
    while current_holder or not _create_if_absent(path, holder_id):
        time.sleep(LEASE_TIMEOUT_SECONDS / _POLLS_PER_TIMEOUT)
        poll_time = time.monotonic()  # Before the requests, so that a slow response does not count as a missed renewal.
        if (current_holder := _read_text(path)) == holder_id:
            return
        state = current_holder, current_holder and _read_text(_get_heartbeat_path(path, current_holder))
        if state != last_state:
            last_state, last_change_time = state, time.monotonic()
        timeout_count = int((poll_time - last_change_time) / LEASE_TIMEOUT_SECONDS)
        # Only one waiter can create the marker. If that waiter is killed too, the next timeout uses another marker.
        marker_path = path.with_name(f"{path.name}.{'.'.join(state)}.takeover-{timeout_count}")
        if current_holder and timeout_count > 0 and _create_if_absent(marker_path, holder_id):
            path.fs.pipe_file(path.path, holder_id.encode())
            return


def _renew_until_released(heartbeat_path: UPath, released: threading.Event) -> None:
    """Send each renewal from its own thread, because a client may block on one request for longer than the timeout."""

    def write_heartbeat(sequence_number: int) -> None:
        with contextlib.suppress(Exception):  # The next renewal is the retry.
            heartbeat_path.fs.pipe_file(heartbeat_path.path, str(sequence_number).encode())

    for sequence_number in itertools.count():
        if released.wait(LEASE_TIMEOUT_SECONDS / _RENEWALS_PER_TIMEOUT):
            return
        threading.Thread(target=write_heartbeat, args=(sequence_number,), daemon=True).start()


def _create_if_absent(path: UPath, holder_id: str) -> bool:
    """Write `holder_id` to `path` unless it exists, and return whether `path` contains `holder_id`."""
    try:
        path.fs.pipe_file(path.path, holder_id.encode(), mode="create")
    except Exception as error:
        # The error does not determine the outcome: a write can succeed although its response is an error, the client's
        # retry then conflicts with that write, and S3 has several status codes for a conflict.
        content = _read_text(path)
        if not content and not isinstance(error, FileExistsError):
            raise
        return content == holder_id
    return True


def _get_heartbeat_path(path: UPath, holder_id: str) -> UPath:
    return path.with_name(f"{path.name}.{holder_id}.heartbeat")


def _read_text(path: UPath) -> str:
    """Return the content of `path`, or an empty string if it does not exist."""
    try:
        return path.fs.cat_file(path.path).decode()
    except FileNotFoundError:
        return ""
