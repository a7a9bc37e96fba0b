"""The store's entries, writes and locks, in a local directory and in a bucket."""

import contextlib
import errno
import fcntl
import json
import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import numpy as np
import pytest

import levyjax as lj
from levyjax.denoisers import learned
from levyjax.parallel import hosts
from levyjax.pipeline.store import CorruptFileError, Store, lease, read_entry


@pytest.fixture(params=["directory", "bucket"])
def root(request, tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "LEASE_TIMEOUT_SECONDS", 5.0)
    return tmp_path if request.param == "directory" else request.getfixturevalue("bucket")


class CallCounter:
    """A computation whose result is the number of its calls."""

    def __init__(self):
        self.call_count = 0

    def __call__(self):
        self.call_count += 1
        time.sleep(0.05)
        return {"value": np.array(self.call_count)}


def test_fetch_computes_once_per_key_and_float_type(tmp_path):
    store, compute = Store(tmp_path), CallCounter()
    assert store.fetch_entry("kind", {"a": 1, "b": 2}, compute) == {"value": 1}
    assert Store(tmp_path).fetch_entry("kind", {"b": 2, "a": 1}, compute) == {"value": 1}
    assert store.fetch_entry("kind", {"a": 1, "b": 3}, compute) == {"value": 2}
    with jax.enable_x64(True):
        assert store.fetch_entry("kind", {"a": 1, "b": 2}, compute) == {"value": 3}


def test_concurrent_fetches_share_one_computation(root):
    compute = CallCounter()
    with ThreadPoolExecutor(4) as pool:
        entries = list(pool.map(lambda _: Store(root).fetch_entry("kind", {}, compute), range(4)))
    assert entries == [{"value": 1}] * 4


def test_entry_metadata_has_settings_and_versions(tmp_path):
    Store(tmp_path).fetch_entry("kind", {"settings": {"seed": 3}}, CallCounter())
    (file,) = (tmp_path / "kind").iterdir()
    with np.load(file, allow_pickle=False) as entry:
        metadata = json.loads(entry["about"].item())
    assert (metadata["format"], metadata["settings"], metadata["dtype"]) == (1, {"seed": 3}, "float32")
    assert metadata["versions"]["jax"] == jax.__version__


def test_interrupted_write_preserves_previous_content(root):
    store = Store(root)
    with store.open_for_writing("directory/file") as file:
        file.write(b"old")
    with pytest.raises(KeyboardInterrupt), store.open_for_writing("directory/file") as file:
        file.write(b"partial")
        file.flush()
        assert store.read_bytes("directory/file") == b"old"
        raise KeyboardInterrupt
    assert [file.read_bytes() for file in (store.root / "directory").iterdir()] == [b"old"]


def test_list_files_changes_version_of_rewritten_file_only(root):
    store = Store(root)
    assert store.list_files("kind") == {}
    for name in ("kind/a.npz", "kind/b.npz", "kind/c.txt"):
        store.save_entry(name, {"value": 1}, {})
    previous = store.list_files("kind")
    store.save_entry("kind/a.npz", {"value": 2}, {})
    is_changed = {name: version != previous[name] for name, version in store.list_files("kind").items()}
    assert is_changed == {"kind/a.npz": True, "kind/b.npz": False}


def test_fetch_rejects_object_arrays(tmp_path):
    with pytest.raises(ValueError, match="allow_pickle"):
        Store(tmp_path).fetch_entry("kind", {}, lambda: {"value": np.array([{}])})
    assert not list((tmp_path / "kind").iterdir())


def test_fetch_quarantines_and_recomputes_corrupt_entry(root, capsys):
    store, compute = Store(root), CallCounter()
    store.fetch_entry("kind", {}, compute)
    (file,) = (store.root / "kind").iterdir()
    file.write_bytes(truncated := file.read_bytes()[:100])
    assert store.fetch_entry("kind", {}, compute) == store.fetch_entry("kind", {}, compute) == {"value": 2}
    assert [path.read_bytes() for path in (store.root / "damaged").iterdir()] == [truncated]
    assert f"{file.name} is corrupt" in capsys.readouterr().err


def test_read_entry_detects_bit_flip_in_any_byte(tmp_path):
    Store(tmp_path).fetch_entry("kind", {}, lambda: {"first": np.arange(12.0), "second": np.ones(3, bool)})
    (file,) = (tmp_path / "kind").iterdir()
    content, expected = np.frombuffer(file.read_bytes(), np.uint8), read_entry(file)
    for index, bit in enumerate(np.random.default_rng(0).integers(8, size=len(content))):
        file = tmp_path / f"{index}.npz"
        file.write_bytes((content ^ (np.arange(len(content)) == index) << bit).astype(np.uint8).tobytes())
        with contextlib.suppress(CorruptFileError):  # Some bytes, such as the timestamps, are never read.
            np.testing.assert_equal(read_entry(file), expected)


def test_read_only_store_modifies_nothing(tmp_path):
    compute = CallCounter()
    Store(tmp_path).fetch_entry("intact", {}, compute)
    Store(tmp_path).fetch_entry("corrupt", {}, compute)
    next((tmp_path / "corrupt").iterdir()).write_bytes(b"truncated")
    expected_times = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    store = Store(tmp_path, read_only=True)
    assert [store.fetch_entry(kind, {}, compute)["value"] for kind in ("intact", "corrupt", "missing")] == [1, 3, 4]
    with (
        pytest.raises(PermissionError, match="read_only=True"),
        store.hold_lock("file"),
        store.open_for_writing("file"),
    ):
        pass
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")} == expected_times


def test_store_on_secondary_host_accesses_no_file(tmp_path, monkeypatch):
    Store(tmp_path).save_entry("kind/a.npz", {}, {"value": np.ones(1)})
    monkeypatch.setattr(hosts, "is_first_host", lambda: False)
    store = Store(tmp_path)
    with store.hold_lock("kind/b.npz"), store.open_working_directory("networks/a") as directory:
        store.save_entry("kind/b.npz", {}, {})
    assert directory is None and not store.contains("kind/a.npz") and store.read_bytes("kind/a.npz") is None
    assert store.read_arrays("kind/a.npz") == store.list_files("kind") == {}
    assert [path.name for path in tmp_path.rglob("*.npz")] == ["a.npz"]


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_write_to_full_disk_raises_and_preserves_previous_content(tmp_path):
    store = Store(tmp_path)
    with store.open_for_writing("results.csv") as file:
        file.write(b"old")
    (tmp_path / ".results.csv.partial").symlink_to("/dev/full")
    with pytest.raises(OSError, match="The store is intact"), store.open_for_writing("results.csv") as file:
        file.write(b"new")
    assert [file.read_bytes() for file in tmp_path.glob("*results*")] == [b"old"]


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_locks_raise_on_file_system_without_flock(key, tmp_path, monkeypatch, code):
    def fail_flock(descriptor, operation):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "flock", fail_flock)
    with pytest.raises(OSError, match="locks does not support flock"):
        Store(tmp_path).fetch_entry("kind", {}, CallCounter())
    with pytest.raises(OSError, match="training does not support flock"):
        learned.train(key, lj.LevyProcess(lj.Gauss(), 4), folder=tmp_path / "training")


def test_working_directory_in_bucket_restores_last_published_content(bucket):
    store = Store(bucket)
    with store.open_working_directory("networks/one") as directory:
        directory.path.mkdir()
        (directory.path / "state").write_text("published")
        directory.publish()
        (directory.path / "state").write_text("unpublished")
    with store.open_working_directory("networks/one") as directory:
        assert (directory.path / "state").read_text() == "published"
    (store.root / "networks/one.zip").write_bytes(b"corrupt")
    with store.open_working_directory("networks/one") as directory:
        assert not directory.path.exists() and len(list((store.root / "damaged").iterdir())) == 1


@pytest.mark.parametrize(
    ("url", "message"), [("ftp://host/store", "gs:// or s3://"), ("s3://absent/a", "Cannot write.*no such bucket")]
)
def test_store_raises_on_invalid_url(object_store, url, message):
    with pytest.raises((ValueError, OSError), match=message):
        Store(url)
