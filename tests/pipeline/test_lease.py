"""Leases in a bucket, with a killed holder, stalled requests and failed responses."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from levyjax.pipeline.store import Store, lease

TIMEOUT_SECONDS = 1.0


@pytest.fixture
def store(bucket, monkeypatch):
    monkeypatch.setattr(lease, "LEASE_TIMEOUT_SECONDS", TIMEOUT_SECONDS)
    return Store(bucket)


def run_two_contenders(store):
    """Return the events of two threads that take the same lock. The first holds it for longer than the timeout."""
    events = []

    def run_critical_section(_):
        with store.hold_lock("name"):
            events.append("enter")
            time.sleep(2 * TIMEOUT_SECONDS if len(events) == 1 else 0)
            events.append("exit")

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(run_critical_section, range(2)))
    return events


def test_expired_lease_passes_to_one_waiter_and_is_renewed(store):
    (store.root / "locks/name").write_text("killed")
    assert run_two_contenders(store) == ["enter", "exit"] * 2


def test_lease_is_renewed_while_one_renewal_stalls(store, monkeypatch):
    pipe_file, has_stalled, test_finished = store.root.fs.pipe_file, threading.Event(), threading.Event()

    def stall_first_renewal(path, content, mode="overwrite"):
        if mode == "overwrite" and not has_stalled.is_set():
            has_stalled.set()
            test_finished.wait(5 * TIMEOUT_SECONDS)
            raise TimeoutError
        pipe_file(path, content, mode=mode)

    monkeypatch.setattr(store.root.fs, "pipe_file", stall_first_renewal)
    assert run_two_contenders(store) == ["enter", "exit"] * 2
    assert has_stalled.is_set()
    test_finished.set()


@pytest.mark.parametrize("error", [OSError("500"), FileExistsError("412 on retry"), RuntimeError("500 from gcsfs")])
def test_lease_is_acquired_when_create_succeeds_with_error_response(store, monkeypatch, error):
    pipe_file = store.root.fs.pipe_file

    def write_then_fail(path, content, mode="overwrite"):
        pipe_file(path, content, mode=mode)
        raise error

    monkeypatch.setattr(store.root.fs, "pipe_file", write_then_fail)
    with store.hold_lock("name"):
        # A holder that waited for its own lease to expire would have created a takeover marker.
        assert (store.root / "locks/name").read_text() and not store.root.fs.glob(f"{store.root.path}/locks/*takeover*")
    assert not store.contains("locks/name")


def test_failed_create_raises_client_error(store, monkeypatch):
    def deny_write(path, content, mode):
        raise PermissionError("403")

    monkeypatch.setattr(store.root.fs, "pipe_file", deny_write)
    with pytest.raises(PermissionError, match="403"), store.hold_lock("name"):
        pass


def test_holder_of_expired_lease_does_not_modify_lock_of_next_holder(store):
    with store.hold_lock("name"):
        (store.root / "locks/name").write_text("next")
        time.sleep(TIMEOUT_SECONDS / 2)
    assert (store.root / "locks/name").read_text() == "next"
