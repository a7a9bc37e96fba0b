"""The data that are bundled with the package: the leaderboard's test signals, scores and networks."""

import functools
import json
from pathlib import Path
from typing import NamedTuple

import numpy as np

from levyjax._archive import Arrays, Metadata, compute_checksum
from levyjax.pipeline.config.settings import CellSettings
from levyjax.pipeline.store import read_entry

DATA = Path(__file__).resolve().parent / "data"
CHECKSUM_FILE = "checksums.json"


class Signals(NamedTuple):
    """The test signals of one cell.

    Attributes:
        x: The signals, of shape (signals, d).
        y: Their measurements, of shape (signals, m).
        noise_scale: The `scale` of the noise in `y`.
    """

    x: np.ndarray
    y: np.ndarray
    noise_scale: float


def load_checksums(test_set: str) -> dict[str, str]:
    """Return the checksum of each file of `test_set`, or raise ValueError if there is no such test set."""
    test_sets = sorted(path.parent.name for path in DATA.glob(f"*/{CHECKSUM_FILE}"))
    if test_set not in test_sets:
        raise ValueError(f"test_set must be null or one of {', '.join(test_sets)}, but got {test_set!r}.")
    return json.loads((DATA / test_set / CHECKSUM_FILE).read_text("utf-8"))


def get_verified_file(test_set: str, name: str) -> Path:
    """Return the path of the file `name` of `test_set`, after verifying its checksum.

    Raises:
        ValueError: If there is no such test set or file.
        OSError: If the file does not match its checksum.
    """
    file, checksums = DATA / test_set / name, load_checksums(test_set)
    if name not in checksums:
        raise ValueError(f"test_set={test_set} has no file {name}. Its files are {', '.join(checksums)}.")
    if compute_checksum(file.read_bytes()) != checksums[name]:
        raise OSError(f"{file} does not match its checksum. Reinstall levyjax.")
    return file


@functools.cache
def load_contents(test_set: str, name: str) -> tuple[Metadata, Arrays]:
    """Return the metadata and arrays of the archive `name` of `test_set`. They are cached, so do not modify them."""
    return read_entry(get_verified_file(test_set, name))


def load_test_signals(cell: CellSettings, seed: int | None = None) -> Signals:
    """Return the bundled signals of `cell`. If `seed` is not None, it must be the seed that they were sampled with.

    Raises:
        ValueError: If `cell.test_set` has no signals for these settings.
    """
    assert cell.test_set is not None
    metadata, arrays = load_contents(cell.test_set, "signals.npz")
    for name, settings in metadata["cells"].items():
        if CellSettings.from_json(settings | {"test_set": cell.test_set}) == cell and seed in (None, settings["seed"]):
            return Signals(arrays[f"{name}/x"], arrays[f"{name}/y"], float(arrays[f"{name}/noise_scale"]))
    raise ValueError(
        f"test_set={cell.test_set} has only the {len(metadata['cells'])} cells of its leaderboard, with their default "
        "settings and seed. Remove the overrides of those, or sample new signals with test_set=null."
    )
