"""The orthonormal periodic wavelet transform of an image: PyWavelets' `wavedec2` in the mode "periodization".

Coefficients have the shape (channels, 3, nodes). A node is a level and a location, with its three orientations. The
nodes run from coarse to fine, each level in row-major order. They are preceded by one node for each approximation
coefficient, whose other two orientations are zero padding.
"""

__lazy_modules__ = ["pywt"]

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pywt
from jaxtyping import Array, Float

from levyjax._arrays import matmul

# Once the approximation has at most this many pixels, one matrix product replaces all remaining levels.
_MAX_MATRIX_PIXELS = 256


@functools.cache
def get_filters(wavelet: str) -> Float[np.ndarray, "2 taps"]:
    """Return the low-pass and high-pass filters, or raise ValueError unless `wavelet` names an orthonormal wavelet."""
    if wavelet in pywt.wavelist(kind="discrete"):
        filters = np.array(pywt.Wavelet(wavelet).filter_bank[:2])[:, ::-1]
        matrix = _build_level_matrix(filters, 2 * filters.shape[1]).reshape(2 * filters.shape[1], -1)
        if np.allclose(matrix @ matrix.T, np.eye(len(matrix)), atol=1e-8, rtol=0):
            return filters
    raise ValueError(
        f"wavelet must name an orthonormal wavelet of PyWavelets, such as 'haar', 'db2' or 'sym4', but got {wavelet!r}."
    )


@functools.partial(jax.jit, static_argnums=(1, 2))
def analyze_image(image: Float[Array, "channels h w"], wavelet: str, depth: int) -> Float[Array, "channels 3 nodes"]:
    """Return the coefficients of `depth` levels. Both sides of `image` must be multiples of 2**depth."""
    filters, channel_count = get_filters(wavelet).astype(image.dtype), len(image)
    approximation, levels = image, []
    for _ in range(_count_filtered_levels(image.shape[1:], depth)):
        bands = _split_axis(_split_axis(approximation, filters, -2), filters, -1)
        bands = bands.reshape(channel_count, 4, *bands.shape[-2:])
        approximation = bands[:, 0]
        levels.append(bands[:, 1:].reshape(channel_count, 3, -1))
    coarse = approximation.reshape(channel_count, -1)
    if len(levels) < depth:
        matrix = _build_coarse_matrix(wavelet, approximation.shape[1:], depth - len(levels)).astype(image.dtype)
        coarse = matmul(coarse, matrix.T).reshape(channel_count, 3, -1)
    else:
        coarse = jnp.pad(coarse[:, None], ((0, 0), (0, 2), (0, 0)))
    return jnp.concatenate([coarse, *reversed(levels)], axis=-1)


@functools.partial(jax.jit, static_argnums=(1, 2, 3))
def synthesize_image(
    coefficients: Float[Array, "channels 3 nodes"], wavelet: str, depth: int, shape: tuple[int, int]
) -> Float[Array, "channels h w"]:
    """Invert `analyze_image` for an image whose sides are `shape`. The padding is ignored."""
    filters, channel_count = get_filters(wavelet).astype(coefficients.dtype), len(coefficients)
    level_count = _count_filtered_levels(shape, depth)
    height, width = (side >> level_count for side in shape)
    if level_count < depth:
        matrix = _build_coarse_matrix(wavelet, (height, width), depth - level_count).astype(coefficients.dtype)
        start = len(matrix) // 3
        image = matmul(coefficients[..., :start].reshape(channel_count, -1), matrix)
    else:
        start = height * width
        image = coefficients[:, 0, :start]
    for _ in range(level_count):
        details = coefficients[..., start : start + height * width]
        bands = jnp.concatenate([image.reshape(channel_count, 1, -1), details], axis=1)
        image = _merge_axis(_merge_axis(bands.reshape(channel_count, 2, 2, height, width), filters, -1), filters, -2)
        start, height, width = start + height * width, 2 * height, 2 * width
    return image.reshape(channel_count, *shape)


def _count_filtered_levels(shape: tuple[int, ...], depth: int) -> int:
    return sum(shape[0] * shape[1] > _MAX_MATRIX_PIXELS * 4**level for level in range(depth))


def _pad_periodically(array: Float[Array, "..."], width: int, axis: int) -> Float[Array, "..."]:
    widths = [(width, width) if index == axis % array.ndim else (0, 0) for index in range(array.ndim)]
    # Without the barrier, XLA fuses the concatenation into each tap, and does not vectorize the filter.
    return jax.lax.optimization_barrier(jnp.pad(array, widths, mode="wrap"))


def _split_axis(array: Float[Array, "..."], filters: np.ndarray, axis: int) -> Float[Array, "..."]:
    """Filter and decimate along `axis`, which is −2 or −1. The result has an axis of two bands at index 1."""
    size, tap_count = array.shape[axis], filters.shape[1]
    padded = _pad_periodically(array, tap_count // 2 - 1, axis)[:, None]
    taps = filters.T.reshape(tap_count, 1, 2, *[1] * (array.ndim - 1))
    terms = [taps[index] * jax.lax.slice_in_dim(padded, index, index + size - 1, 2, axis) for index in range(tap_count)]
    return functools.reduce(jnp.add, terms)


def _merge_axis(bands: Float[Array, "..."], filters: np.ndarray, axis: int) -> Float[Array, "..."]:
    """Apply the adjoint of `_split_axis`."""
    size, tap_count = bands.shape[axis], filters.shape[1]
    radius = tap_count // 4
    padded = _pad_periodically(bands, radius, axis)
    margin = 2 * radius + 1 - tap_count // 2
    # For each shift, the two taps that reach the even and the odd output.
    tap_pairs = np.pad(filters, ((0, 0), (margin, margin))).reshape(2, -1, 2)[:, ::-1]
    pair_shape = [1] * bands.ndim
    pair_shape[axis] = 2
    terms = [
        tap_pairs[band, shift].reshape(pair_shape)
        * jnp.expand_dims(jax.lax.slice_in_dim(padded[:, band], shift, shift + size, 1, axis), axis)
        for band, shift in np.ndindex(2, 2 * radius + 1)
    ]
    shape = [len(bands), *bands.shape[2:]]
    shape[axis] *= 2
    return functools.reduce(jnp.add, terms).reshape(shape)


def _build_level_matrix(filters: np.ndarray, size: int) -> Float[np.ndarray, "2 half size"]:
    matrix, rows = np.zeros((2, size // 2, size)), np.arange(size // 2)
    for index, taps in enumerate(filters.T):
        matrix[:, rows, (2 * rows + index + 1 - filters.shape[1] // 2) % size] += taps[:, None]
    return matrix


@functools.cache
def _build_coarse_matrix(wavelet: str, shape: tuple[int, int], depth: int) -> Float[np.ndarray, "padded pixels"]:
    """Return the matrix of `analyze_image` for one channel."""
    pixel_count = shape[0] * shape[1]
    approximation, levels = np.eye(pixel_count).reshape(*shape, pixel_count), []
    for _ in range(depth):
        rows, columns = (_build_level_matrix(get_filters(wavelet), side) for side in approximation.shape[:2])
        bands = np.einsum("aih,bjw,hwp->baijp", rows, columns, approximation, optimize=True)
        approximation = bands[0, 0]
        levels.append(bands.reshape(4, -1, pixel_count)[1:])
    padded = np.pad(approximation.reshape(1, -1, pixel_count), ((0, 2), (0, 0), (0, 0)))
    return np.concatenate([padded, *reversed(levels)], axis=1).reshape(-1, pixel_count)
