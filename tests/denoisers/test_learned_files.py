"""Training directories and weights files: their format, corruption, and I/O errors. No test trains a network."""

import builtins
import errno
import json
import os
import shutil
from pathlib import Path

import chex
import numpy as np
import orbax.checkpoint as ocp
import pytest

import levyjax as lj
from levyjax.denoisers import learned
from levyjax.denoisers.learned import orbax_io
from levyjax.denoisers.learned.checkpoints import TrainingDirectory, convert_to_json

RELEASE_DATA = Path(__file__).parents[1] / "data/release-0.3.0"


@pytest.fixture
def directory(tmp_path):
    return TrainingDirectory(shutil.copytree(RELEASE_DATA / "checkpoint", tmp_path / "copy"))


@pytest.fixture(scope="module")
def denoiser():
    return learned.load_weights(RELEASE_DATA / "weights.npz")


@pytest.mark.parametrize("case", json.loads((RELEASE_DATA / "priors.json").read_text()), ids=lambda case: case["law"])
def test_prior_is_recorded_as_in_release_0_3(case):
    """Otherwise `train` would reject that release's checkpoints as another training."""
    prior = lj.LevyProcess(getattr(lj, case["law"])(*case["arguments"]), 9, initial=lj.Gauss(4.0))
    assert convert_to_json(prior) == case["recorded"]


def test_load_raises_on_invalid_directory(directory, tmp_path):
    with pytest.raises(ValueError, match="not a training directory"):
        learned.load(tmp_path)
    for file in directory.path.rglob("manifest.ocdbt"):
        file.write_bytes(b"truncated")
    with pytest.raises(ValueError, match="corrupt"):
        directory.load_checkpoint()
    directory.settings_path.write_text('{"format": 2}')
    with pytest.raises(ValueError, match="has format 2"):
        learned.load(directory.path)


def test_bit_flip_in_checkpoint_is_detected(directory):
    file = max(directory.path.rglob("ocdbt.process_0/d/*"), key=lambda file: file.stat().st_size)
    content, expected = file.read_bytes(), directory.load_checkpoint()
    for index in np.random.default_rng(0).integers(len(content), size=4):
        file.write_bytes(content[:index] + bytes([content[index] ^ 64]) + content[index + 1 :])
        if not directory.is_corrupt():  # Some bytes are never read.
            np.testing.assert_equal(directory.load_checkpoint(), expected)


def test_checkpoint_with_wrong_checksum_is_corrupt(directory, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(orbax_io, "compute_checksum", lambda content: "00" * 32)
        orbax_io.save_checkpoint(directory.checkpoint_directory, 300, {"errors": {"": np.ones(3)}})
    with pytest.raises(ValueError, match="does not match its checksum"):
        directory.load_checkpoint()


def test_settings_checksum_detects_changed_value_and_ignores_formatting(directory):
    settings = json.loads(directory.settings_path.read_text())
    directory.settings_path.write_text(json.dumps(settings, sort_keys=True))
    assert not directory.is_corrupt()
    directory.settings_path.write_text(json.dumps(settings | {"batch_size": settings["batch_size"] + 1}))
    assert directory.is_corrupt()


@pytest.mark.parametrize("file_name", ["manifest.ocdbt", "_METADATA"])
def test_read_error_in_checkpoint_is_not_corruption(directory, monkeypatch, file_name):
    def open_with_io_error(path, *arguments, open_file=open, **options):
        if not isinstance(path, int) and Path(path).name == file_name and Path(path).is_relative_to(directory.path):
            raise OSError(errno.EIO, os.strerror(errno.EIO))
        return open_file(path, *arguments, **options)

    monkeypatch.setattr(builtins, "open", open_with_io_error)
    with pytest.raises(OSError, match=os.strerror(errno.EIO)):
        directory.is_corrupt()


@pytest.mark.parametrize(("method", "code"), [("restore", errno.EIO), ("save", errno.ENOSPC)])
def test_io_error_that_tensorstore_reports_as_text_raises_os_error(directory, monkeypatch, method, code):
    def raise_wrapped_error(*arguments, **options):
        raise ValueError("Error in a leaf") from ValueError(
            f"FAILED_PRECONDITION [OS error {code}: {os.strerror(code)}]"
        )

    monkeypatch.setattr(ocp.CheckpointManager, method, raise_wrapped_error)
    with pytest.raises(OSError) as raised:
        directory.is_corrupt()
        orbax_io.save_checkpoint(directory.checkpoint_directory, 300, {})
    assert raised.value.errno == code


def test_weights_round_trip(denoiser, tmp_path):
    learned.save_weights(tmp_path / "weights.npz", denoiser)
    chex.assert_trees_all_equal(learned.load_weights(tmp_path / "weights.npz"), denoiser, strict=True)


def test_failed_save_weights_preserves_existing_file(denoiser, tmp_path, monkeypatch):
    def write_until_disk_is_full(file, **arrays):
        file.write(b"partial")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    (tmp_path / "weights.npz").write_bytes(b"previous")
    monkeypatch.setattr(np, "savez_compressed", write_until_disk_is_full)
    with pytest.raises(OSError, match=os.strerror(errno.ENOSPC)):
        learned.save_weights(tmp_path / "weights.npz", denoiser)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"previous"]


@pytest.mark.parametrize(
    ("replacement", "message"),
    [
        ({"about": '{"format": 2}'}, "has format 2"),
        ({"about": '{"format": 1}'}, "length and channels"),
        ({"about": "[]"}, "not written by save_weights"),
        ({"scales-spreads": np.ones(2)}, "lacks scales-spreads as a float32"),
        ({"scales-spreads": np.array([{}, {}])}, "not written by save_weights"),
    ],
)
def test_load_weights_raises_on_invalid_member(tmp_path, replacement, message):
    np.savez(tmp_path / "weights.npz", **dict(np.load(RELEASE_DATA / "weights.npz")) | replacement)
    with pytest.raises(ValueError, match=message):
        learned.load_weights(tmp_path / "weights.npz")


def test_load_weights_raises_on_truncated_file(tmp_path):
    (tmp_path / "weights.npz").write_bytes((RELEASE_DATA / "weights.npz").read_bytes()[:1000])
    with pytest.raises(ValueError, match="corrupt"):
        learned.load_weights(tmp_path / "weights.npz")
