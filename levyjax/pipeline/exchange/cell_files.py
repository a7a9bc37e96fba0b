"""The .npz file of an exported cell. It holds all that a sampler may use, and nothing that reveals the test signals."""

import dataclasses
import json
from pathlib import Path

import jax
import numpy as np

from levyjax import parallel
from levyjax._archive import replace_atomically
from levyjax._files import path_exists
from levyjax._keys import Stream, derive_key
from levyjax.pipeline.config.settings import ADDITIVE_TARGET, Component
from levyjax.pipeline.exchange.exports import Export
from levyjax.pipeline.exchange.numpy_files import open_numpy_file
from levyjax.pipeline.exchange.sample_files import read_cell_array
from levyjax.pipeline.jobs.job import Job
from levyjax.problem import Problem

_MAX_LENGTH = 4096
_MAX_TRAINING_ENTRIES = 2**28


def check_file_size(length: int, training_signal_count: int) -> None:
    """Raise ValueError if the operator's matrix or the training signals would exceed their size limit."""
    if length > _MAX_LENGTH:
        raise ValueError(
            f"An export holds the operator as a matrix, so length must be at most {_MAX_LENGTH:,}, but got {length:,}."
        )
    if training_signal_count * length > _MAX_TRAINING_ENTRIES:
        raise ValueError(
            f"training_signals must be at most {_MAX_TRAINING_ENTRIES // length:,} for length={length}, "
            f"but got {training_signal_count:,}."
        )


def write_cell_file(path: Path, job: Job, export: Export, training_signal_count: int) -> None:
    """Write `export`, the cell of `job`, to `path`, with `training_signal_count` flat draws from its prior."""
    prior, settings = job.problem.prior, export.spec.settings
    keys = parallel.derive_signal_keys(derive_key(job.key, Stream.EXPORTED_TRAINING), np.arange(training_signal_count))
    x_train = parallel.map_items(_simulate_signal, job.problem, keys, working_set_size=prior.length)
    noise = settings.cell.noise and settings.cell.noise.with_arguments(scale=job.cell.noise_scale).to_json()
    likelihood = settings.cell.likelihood or Component(ADDITIVE_TARGET)
    description = {name: settings.to_json()[name] for name in ("prior", "increment", "operator", "preset")} | {
        "noise": noise,
        "likelihood": likelihood.with_arguments(**{"noise": noise} if noise else {}).to_json(),
        "measurement_model": (type(job.problem.likelihood).__doc__ or "").strip().partition("\n")[0],
        "event_shape": prior.event_shape,
    }
    arrays = export.arrays | {
        "x_train": prior.flatten_signals(np.asarray(x_train)),
        "num_samples": np.array(settings.preset.num_samples),
        "cell": np.array(export.identifier),
        "about": np.array(json.dumps(description)),
    }
    with replace_atomically(path) as stream:
        np.savez(stream, allow_pickle=False, **arrays)


def _simulate_signal(problem: Problem, key: jax.Array) -> jax.Array:
    """Return the signal of `problem.simulate`. The compiler removes its measurement, which can cost more."""
    return problem.simulate(key)[0]


def read_identifier(path: Path) -> str:
    """Return the identifier in the cell file `path`. Raise ValueError if it is another kind of file."""
    with open_numpy_file(path) as file:
        if not {"cell", "y_test", "about"} <= set(file.names):
            raise ValueError(f"{path} is not a file that `levyjax export` wrote.")
        return read_cell_array(file)


def match_existing_file(path: Path, export: Export) -> Export:
    """Return `export`, with the identifier in `path` if that file exists and has the same content.

    The identifier of one cell differs between releases, and samples that were saved with it must remain valid.

    Raises:
        ValueError: If `path` holds an export with other settings.
    """
    if not path_exists(path) or (identifier := read_identifier(path)) == export.identifier:
        return export
    with open_numpy_file(path) as file:
        has_same_preset = json.loads(file.read_array("about").item())["preset"] == vars(export.spec.settings.preset)
        has_same_arrays = all(
            name in file.names and _is_close(file.read_array(name), array) for name, array in export.arrays.items()
        )
    if not (has_same_preset and has_same_arrays):
        raise ValueError(
            f"{path} has the identifier {identifier!r}, but the current settings give {export.identifier!r}. "
            "Delete the file, or set cells=PATH to another output directory."
        )
    return dataclasses.replace(export, identifier=identifier)


def _is_close(first: np.ndarray, second: np.ndarray) -> bool:
    return first.shape == second.shape and np.allclose(first, second, rtol=1e-5, atol=1e-6 * np.abs(second).max())
