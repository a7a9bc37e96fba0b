"""File system queries distinguish a missing path from an I/O error."""

import errno
import os
from pathlib import Path

import jax.numpy as jnp
import jaxtyping
import pytest

from levyjax._files import list_directory, path_exists
from levyjax.denoisers.learned.checkpoints import TrainingDirectory
from levyjax.ops.tridiagonal import compute_covariance_product


def inject_stale_handle(monkeypatch, owner, function_name, file_name):
    original = getattr(owner, function_name)

    def raise_stale_handle(path, *arguments, **options):
        if Path(path).name == file_name:
            raise OSError(errno.ESTALE, os.strerror(errno.ESTALE))
        return original(path, *arguments, **options)

    monkeypatch.setattr(owner, function_name, raise_stale_handle)


def test_path_queries_report_missing_paths_as_absent(tmp_path):
    (tmp_path / "a.npz").touch()
    (tmp_path / "b.txt").touch()
    assert [path_exists(tmp_path / name) for name in ("a.npz", "c", "a.npz/c")] == [True, False, False]
    assert list_directory(tmp_path, ".npz") == [tmp_path / "a.npz"]
    assert list_directory(tmp_path / "c") == []


def test_training_directory_raises_on_io_errors(tmp_path, monkeypatch):
    (tmp_path / "checkpoints/600").mkdir(parents=True)
    inject_stale_handle(monkeypatch, os, "stat", "training.json")
    for function_name in ("scandir", "listdir"):  # Path.iterdir calls the second on Python 3.12.
        inject_stale_handle(monkeypatch, os, function_name, "checkpoints")
    for query in (TrainingDirectory.is_corrupt, TrainingDirectory.get_latest_step):
        with pytest.raises(OSError, match="Stale"):
            query(TrainingDirectory(tmp_path))


def test_shape_checks_raise_on_mismatched_shapes():
    with pytest.raises(jaxtyping.TypeCheckError):
        compute_covariance_product(jnp.ones(3), jnp.ones(3), jnp.ones(4))
