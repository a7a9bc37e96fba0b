"""Find and read the files of samples that NumPy, PyTorch or JAX code saved."""

import math
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from levyjax._files import list_directory, path_exists
from levyjax.pipeline.exchange.numpy_files import SUFFIXES, NumpyFile, open_numpy_file

COST_NAMES = ("denoiser_calls", "seconds")


class SampleFile(NamedTuple):
    """The content of a file of samples.

    Attributes:
        path: The file.
        samples: The samples in float64, in the shape in which they were saved.
        export_identifier: The file's `cell` array, or None if it has none.
        costs: Those of `COST_NAMES` that the file specifies.
    """

    path: Path
    samples: np.ndarray
    export_identifier: str | None
    costs: dict[str, float]


def list_sample_files(paths: Iterable[Path]) -> list[Path]:
    """Return `paths` without duplicates, with each directory replaced by its visible .npy and .npz files."""
    files: dict[Path, Path] = {}
    for path in paths:
        children = [
            child
            for child in list_directory(path)
            if not child.name.startswith(".") and child.suffix.lower() in SUFFIXES
        ]
        if not children and (not path_exists(path) or path.is_dir()):
            raise ValueError(f"{path} is neither a file nor a directory with .npy or .npz files.")
        for file in children or [path]:
            files.setdefault(file.resolve(), file)
    return list(files.values())


def read_sample_file(path: Path) -> SampleFile:
    """Read the array `samples`, or the only array besides `cell` and the costs.

    Raises:
        ValueError: If the file cannot be read, or an array is missing or invalid.
        TypeError: If the samples are not real floating-point numbers.
    """
    with open_numpy_file(path) as file:
        costs = {
            name: check_cost(f"{name} in {path}", file.read_array(name)) for name in COST_NAMES if name in file.names
        }
        identifier = read_cell_array(file) if "cell" in file.names else None
        other_names = [name for name in file.names if name not in ("cell", *COST_NAMES)]
        if "samples" not in other_names and len(other_names) != 1:
            raise ValueError(
                f"{path} must have an array named samples, but has {', '.join(other_names[:10]) or 'none'}."
            )
        samples = file.read_array("samples" if "samples" in other_names else other_names[0])
    if samples.dtype == np.dtype("V2"):  # NumPy saves bfloat16 as raw bytes.
        samples = samples.view(jnp.bfloat16)
    if not jnp.issubdtype(samples.dtype, jnp.floating):
        raise TypeError(f"The samples in {path} must be real floating-point numbers, but have dtype {samples.dtype}.")
    with np.errstate(over="ignore", invalid="ignore"):
        return SampleFile(path, samples.astype(float), identifier, costs)


def read_cell_array(file: NumpyFile) -> str:
    """Return the identifier in the array `cell`. Raise ValueError unless that is one string."""
    array = file.read_array("cell")
    if array.size != 1 or array.dtype.kind not in "SU":
        raise ValueError(f'cell in {file.path} must be a copy of the export\'s array "cell", but got {array!s:.60}.')
    return array.astype(str).item()


def check_cost(name: str, value: np.ndarray | float) -> float:
    """Return `value` as a float. Raise ValueError unless it is one finite, non-negative number."""
    array = np.asarray(value)
    if array.size != 1 or array.dtype.kind not in "iuf" or not 0 <= array.item() < math.inf:
        raise ValueError(f"{name} must be one finite, non-negative number, but got {value!s:.40}.")
    return float(array.item())


def flatten_samples(
    file: SampleFile, signal_count: int, event_shape: tuple[int, ...]
) -> Float[np.ndarray, "n draws d"]:
    """Return the samples as flat signals.

    They may have the shape `event_shape` or be flat. Axes of size 1 are ignored, so a channel axis is optional, and so
    is the axis of a single draw.

    Raises:
        ValueError: If the samples have another shape.
    """
    length, sizes = math.prod(event_shape), _drop_unit_axes(file.samples.shape)
    draw_count = file.samples.size // (signal_count * length)
    valid_sizes = [_drop_unit_axes((signal_count, draw_count, *shape)) for shape in (event_shape, (length,))]
    if draw_count and sizes in valid_sizes:
        return file.samples.reshape(signal_count, draw_count, length)
    hint = ""
    if sorted(sizes) in map(sorted, valid_sizes):
        hint = " Their axes are in another order."
    elif sizes[:1] == [signal_count * draw_count]:
        hint = " With signals and draws on one axis, their order is ambiguous."
    raise ValueError(
        f"The samples in {file.path} must have shape ({signal_count}, draws, {', '.join(map(str, event_shape))}), with "
        f"or without a channel axis of size 1, but have shape {file.samples.shape}.{hint}"
    )


def _drop_unit_axes(shape: tuple[int, ...]) -> list[int]:
    return [size for size in shape if size != 1]
