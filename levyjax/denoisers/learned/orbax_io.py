"""Save and restore nested arrays with Orbax, raising `OSError` for I/O errors and `CorruptFileError` for corruption."""

import errno
import os
import shutil
import tempfile
import traceback
from pathlib import Path

import jax
import numpy as np
import orbax.checkpoint as ocp

from levyjax._archive import Arrays, CorruptFileError, compute_checksum

# The errors that say nothing about a file's content. A missing file, in contrast, is corruption of the checkpoint.
_IO_ERROR_CODES = errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.ESTALE, errno.EMFILE, errno.ENOMEM, errno.EACCES


def save_checkpoint(directory: Path, step: int, groups: dict[str, Arrays]) -> None:
    """Save `groups` with their checksum as the checkpoint of `step`, and delete the earlier checkpoints."""
    directory.mkdir(exist_ok=True)
    try:
        with _create_manager(directory) as manager:
            is_saved = manager.save(step, args=ocp.args.PyTreeSave(groups | {"checksum": _hash_arrays(groups)}))
    except ValueError as error:
        _raise_if_io_error(error, directory)
        raise
    if not is_saved:
        raise FileExistsError(f"{directory} already has a checkpoint at or after step {step}.")


def restore_checkpoint(directory: Path, step: int) -> dict[str, Arrays]:
    """Return the groups of arrays that `save_checkpoint` saved for `step`."""
    # Orbax takes some unreadable files for missing ones, so it reads a local copy, and the copying raises I/O errors.
    with tempfile.TemporaryDirectory() as local_directory:
        shutil.copytree(directory / str(step), Path(local_directory, str(step)), copy_function=shutil.copyfile)
        try:
            # Host arrays need no sharding, and without a template Orbax casts no dtype.
            with _create_manager(Path(local_directory)) as manager:
                groups = manager.restore(step, args=ocp.args.PyTreeRestore())
        except MemoryError:
            raise
        except Exception as error:  # Orbax raises a bare Exception for some corrupt files.
            _raise_if_io_error(error, directory)
            raise CorruptFileError(f"The checkpoint in {directory} is corrupt: {error!s:.200}") from error
    checksum = groups.pop("checksum", None)  # Checkpoints of 0.2.0 have none.
    if checksum is not None and not np.array_equal(checksum, _hash_arrays(groups)):
        raise CorruptFileError(f"The checkpoint in {directory} is corrupt: it does not match its checksum.")
    return groups


def _create_manager(directory: Path) -> ocp.CheckpointManager:
    """Create a synchronous manager for this process alone. By default, Orbax waits for all processes."""
    options = ocp.CheckpointManagerOptions(
        create=False,
        cleanup_tmp_directories=True,
        enable_async_checkpointing=False,
        multiprocessing_options=ocp.options.MultiprocessingOptions(jax.process_index(), {jax.process_index()}),
        preservation_policy=ocp.checkpoint_managers.LatestN(1),
    )
    return ocp.CheckpointManager(directory, options=options)


def _raise_if_io_error(error: Exception, directory: Path) -> None:
    """Raise the `OSError` that caused `error`, if any. TensorStore, which Orbax uses, reports it only as text."""
    messages = "".join(traceback.format_exception(error, limit=0))
    for code in _IO_ERROR_CODES:
        if os.strerror(code) in messages:
            raise OSError(code, os.strerror(code), str(directory)) from error


def _hash_arrays(groups: dict[str, Arrays]) -> np.ndarray:
    """Return the checksum of all arrays, as bytes. Orbax verifies its index, but not the content of a large array."""
    checksum = compute_checksum(b"".join(np.asarray(leaf).tobytes() for leaf in jax.tree.leaves(groups)))
    return np.frombuffer(bytes.fromhex(checksum), np.uint8)
