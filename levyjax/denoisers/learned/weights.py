"""A trained denoiser as one archive: its arrays by name, and the architecture as metadata."""

import math
import os
from collections.abc import Mapping
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from levyjax._archive import Arrays, CorruptFileError, Metadata, read_archive, replace_atomically, write_archive
from levyjax._validation import cast_floats, check_instance, check_integer
from levyjax.denoisers.learned.denoiser import LearnedDenoiser
from levyjax.denoisers.learned.image_denoiser import LearnedImageDenoiser
from levyjax.denoisers.learned.scales import Scales
from levyjax.denoisers.learned.updates import Training
from levyjax.operators.image import check_image_shape

# Of weights and of checkpoints. A change to the network, its field names or its preconditioning needs a new version.
FORMAT_VERSION = 1


def save_weights(file: str | os.PathLike, denoiser: LearnedDenoiser) -> None:
    """Write a network to one `.npz` file, in float32 and without the optimizer's state.

    The write is atomic. The file records the signal's length or shape, but not the prior.

    Args:
        file: The path to create or replace.
        denoiser: The network.

    Raises:
        TypeError: If `denoiser` is not a `LearnedDenoiser`.
    """
    check_instance("denoiser", denoiser, LearnedDenoiser)
    metadata = {"format": FORMAT_VERSION, "length": denoiser.length, "channels": denoiser.network.channels}
    if isinstance(denoiser, LearnedImageDenoiser):
        metadata["image_shape"] = denoiser.event_shape
    with replace_atomically(Path(file).expanduser().resolve()) as stream:
        write_archive(stream, metadata, flatten_to_arrays(cast_floats(denoiser, jnp.float32)), compress=True)


def load_weights(file: str | os.PathLike) -> LearnedDenoiser:
    """Read a network that `save_weights` wrote. Nothing is unpickled.

    Args:
        file: The path of the `.npz` file.

    Returns:
        The network, with float32 weights.

    Raises:
        ValueError: If the file is corrupt, is not a weights file, or has another format version.
        OSError: If the file cannot be read.
    """
    try:
        metadata, arrays = read_archive(Path(file).expanduser())
    except CorruptFileError as error:
        raise CorruptFileError(f"{file} is corrupt, or was not written by save_weights.") from error
    check_format_version(metadata, file)
    return restore_denoiser(metadata, arrays, file)


def check_format_version(metadata: Metadata, source: str | os.PathLike) -> None:
    """Raise `ValueError`, naming `source`, unless `metadata` has the current format version."""
    if (version := metadata.get("format")) != FORMAT_VERSION:
        raise ValueError(f"{source} has format {version!r}, but this version of levyjax reads format {FORMAT_VERSION}.")


def restore_denoiser(
    metadata: Metadata, arrays: Mapping[str, np.ndarray], source: str | os.PathLike
) -> LearnedDenoiser:
    """Build the denoiser from the `length`, `channels` and any `image_shape` in `metadata`, and from `arrays`."""
    try:
        length = check_integer("length", metadata["length"])
        channels = Training(channels=metadata["channels"]).channels
        image_shape = check_image_shape(metadata["image_shape"]) if "image_shape" in metadata else None
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{source} does not specify a valid length and channels.") from error
    return unflatten_from_arrays(build_abstract_denoiser(length, channels, image_shape), arrays, source)


def build_abstract_denoiser(
    length: int, channels: tuple[int, ...], image_shape: tuple[int, ...] | None = None
) -> LearnedDenoiser:
    """Return a denoiser whose leaves are `jax.ShapeDtypeStruct`s."""

    def build_denoiser() -> LearnedDenoiser:
        scales = Scales(*(jnp.zeros(size, jnp.float32) for size in (2, 2, 4)))
        if image_shape is None:
            return LearnedDenoiser(jax.random.key(0), scales, length, channels)
        spectrum = jnp.zeros((math.prod(image_shape[:-2]), image_shape[-2], image_shape[-1] // 2 + 1), jnp.float32)
        return LearnedImageDenoiser(jax.random.key(0), scales, spectrum, image_shape, channels)

    return eqx.filter_eval_shape(build_denoiser)


def flatten_to_arrays(tree: PyTree) -> Arrays:
    """Return the leaves of `tree` as NumPy arrays, named by their key paths."""
    return {_format_key_path(key_path): np.asarray(leaf) for key_path, leaf in jax.tree.leaves_with_path(tree)}


def unflatten_from_arrays(template: PyTree, arrays: Mapping[str, np.ndarray], source: str | os.PathLike) -> PyTree:
    """Replace each leaf of `template` by the array of its name, which must have the same shape and dtype."""

    def load_leaf(key_path: tuple, leaf: jax.ShapeDtypeStruct) -> jax.Array:
        array = arrays.get(name := _format_key_path(key_path))
        if array is None or (array.shape, array.dtype) != (leaf.shape, leaf.dtype):
            raise ValueError(f"{source} lacks {name} as a {leaf.dtype} array of shape {leaf.shape}.")
        return jax.device_put(array)

    return jax.tree.map_with_path(load_leaf, template)


def _format_key_path(key_path: tuple) -> str:
    return jax.tree_util.keystr(key_path, simple=True, separator="-")
