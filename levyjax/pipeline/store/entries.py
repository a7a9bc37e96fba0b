"""A store entry: an archive whose metadata has a format version and the library versions, and its cache key."""

import functools
import importlib.metadata
from collections.abc import Mapping
from pathlib import Path
from typing import IO

import jax
from upath import UPath

from levyjax._archive import Arrays, Metadata, compute_json_checksum, read_archive, write_archive
from levyjax.pipeline.store.migrations import migrate_targets

FORMAT_VERSION = 1
DIGEST_LENGTH = 20


def compute_digest(value: object) -> str:
    """Return a short hexadecimal digest of the JSON-serializable `value`."""
    return compute_json_checksum(value)[:DIGEST_LENGTH]


def compute_entry_key(key_inputs: Mapping[str, object]) -> str:
    """Return the digest of `key_inputs`, the format version, the float type and the PRNG implementation."""
    return compute_digest([FORMAT_VERSION, key_inputs, _get_numerical_config()])


def get_float_name() -> str:
    """Return the name of JAX's default float type: "float32" or "float64"."""
    return jax.dtypes.canonicalize_dtype(float).name


def write_entry(file: IO[bytes], metadata: Mapping[str, object], arrays: Arrays) -> None:
    """Write an archive, adding the format version, numerical configuration and library versions to `metadata`."""
    environment = {**_get_numerical_config(), "versions": _get_library_versions()}
    write_archive(file, {"format": FORMAT_VERSION, **metadata, **environment}, arrays)


def read_entry(path: Path | UPath) -> tuple[Metadata, Arrays]:
    """Return the migrated metadata and the arrays of an entry.

    Raises:
        CorruptFileError: If the file fails its checksum.
    """
    metadata, arrays = read_archive(path)
    return migrate_targets(metadata), arrays


def _get_numerical_config() -> dict[str, object]:
    """Return the JAX settings that determine the precision and the random streams."""
    options = jax.config.values
    streams = [jax.__version__, options["jax_default_prng_impl"], options.get("jax_threefry_partitionable")]
    return {"dtype": get_float_name(), "random_streams": streams}


@functools.cache
def _get_library_versions() -> dict[str, str]:
    return {package: importlib.metadata.version(package) for package in ("jax", "jaxlib", "equinox", "numpy")}
