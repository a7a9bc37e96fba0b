"""A training directory: `training.json` records the settings, and `checkpoints/` holds the latest state.

`orbax_io` is imported on first use, because importing Orbax is slow.
"""

import contextlib
import dataclasses
import json
import os
from collections.abc import Iterator
from pathlib import Path

import equinox as eqx
import jax
import numpy as np

from levyjax._archive import Arrays, CorruptFileError, Metadata, compute_json_checksum, replace_atomically
from levyjax._file_lock import hold_file_lock
from levyjax._files import list_directory, path_exists
from levyjax.denoisers.learned.denoiser import LearnedDenoiser
from levyjax.denoisers.learned.updates import TrainState
from levyjax.denoisers.learned.weights import FORMAT_VERSION, check_format_version, flatten_to_arrays, restore_denoiser


class TrainingDirectory:
    """The settings and the latest checkpoint of one training run."""

    def __init__(self, path: str | os.PathLike) -> None:
        self.path = Path(path).expanduser().resolve()  # Orbax accepts only absolute paths.
        self.settings_path, self.checkpoint_directory = self.path / "training.json", self.path / "checkpoints"

    def read_settings(self) -> Metadata:
        """Return the content of `training.json`, after verifying its checksum and format version."""
        try:
            settings = dict(json.loads(self.settings_path.read_bytes()))
        except (FileNotFoundError, NotADirectoryError):
            raise ValueError(f"{self.path} is not a training directory: it has no {self.settings_path.name}.") from None
        except (TypeError, ValueError) as error:
            raise CorruptFileError(f"{self.settings_path} is corrupt: it is not a JSON object.") from error
        check_format_version(settings, self.path)
        checksum = settings.pop("checksum", None)  # Files of 0.2.0 have none.
        if checksum not in (None, compute_json_checksum(settings)):
            raise CorruptFileError(f"{self.settings_path} is corrupt: it does not match its checksum.")
        return settings

    @contextlib.contextmanager
    def lock_for_training(self, **settings: object) -> Iterator[None]:
        """Lock the directory, and record `settings` in it. Raise `ValueError` if it already has different ones."""
        expected = {"format": FORMAT_VERSION} | {name: convert_to_json(value) for name, value in settings.items()}
        with hold_file_lock(self.path / ".lock"):
            if not self._has_training():
                content = json.dumps(expected | {"checksum": compute_json_checksum(expected)}, indent=2) + "\n"
                with replace_atomically(self.settings_path, is_locked=True) as file:
                    file.write(content.encode())
            recorded = self.read_settings()
            if mismatches := [name for name in expected if recorded.get(name) != expected[name]]:
                details = "; ".join(f"{name} is {recorded.get(name)}, not {expected[name]}" for name in mismatches)
                raise ValueError(f"{self.path} holds another training: its {details}. Pass a different `folder`.")
            yield

    def get_latest_step(self) -> int:
        """Return the step of the latest checkpoint, or 0. Only a complete checkpoint has a number as its name."""
        names = [path.name for path in list_directory(self.checkpoint_directory)]
        return max((int(name) for name in names if name.isdigit()), default=0)

    def load_checkpoint(self) -> Arrays:
        """Return `step`, and each array of the latest state as `field/name`; an empty dictionary if there is none."""
        if not (step := self.get_latest_step()):
            return {}
        from levyjax.denoisers.learned import orbax_io

        groups = orbax_io.restore_checkpoint(self.checkpoint_directory, step)
        arrays = {f"{field}/{name}": array for field, group in groups.items() for name, array in group.items()}
        return arrays | {"step": np.array(step)}

    def save_checkpoint(self, step: int, state: TrainState) -> None:
        """Replace the checkpoint by `state`."""
        from levyjax.denoisers.learned import orbax_io

        groups = {field: flatten_to_arrays(tree) for field, tree in state._asdict().items()}
        orbax_io.save_checkpoint(self.checkpoint_directory, step, groups)

    def is_corrupt(self) -> bool:
        """Return whether the settings or the checkpoint are invalid. An I/O error raises `OSError`."""
        try:
            if self._has_training():
                self.read_settings()
                self.load_checkpoint()
        except ValueError:
            return True
        return False

    def _has_training(self) -> bool:
        return path_exists(self.settings_path) or path_exists(self.checkpoint_directory)


def load(folder: str | os.PathLike) -> LearnedDenoiser:
    """Return the network of a finished training.

    Args:
        folder: The directory that was passed to `train`. It is not modified.

    Raises:
        ValueError: If `folder` has no training, an unfinished one, or a corrupt file.
        OSError: If a file cannot be read.
    """
    directory = TrainingDirectory(folder)
    settings, step = directory.read_settings(), directory.get_latest_step()
    if step != settings["steps"]:
        raise ValueError(f"{directory.path} has {step} of {settings['steps']} steps. Call train again to finish it.")
    return restore_denoiser(settings, select_field(directory.load_checkpoint(), "denoiser"), directory.path)


def select_field(checkpoint: Arrays, field: str) -> Arrays:
    """Return the arrays of one field of `TrainState`, from the result of `load_checkpoint`."""
    prefix = f"{field}/"
    return {name.removeprefix(prefix): array for name, array in checkpoint.items() if name.startswith(prefix)}


def convert_to_json(value: object) -> object:
    """Represent modules by class name and dataclass fields, and arrays by value, as `training.json` records them."""
    if isinstance(value, eqx.Module):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return {type(value).__qualname__: convert_to_json(fields)}
    if isinstance(value, dict):
        return {str(name): convert_to_json(element) for name, element in value.items()}
    if isinstance(value, tuple | list):
        return [convert_to_json(element) for element in value]
    if isinstance(value, jax.Array | np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, int | float | str | None):
        return value
    return getattr(value, "__qualname__", None) or repr(value)
