"""Operators on images of shape (height, width) or (channels, height, width), flattened in row-major order.

They act on each channel separately, and accept leading batch axes.
"""

import abc
import math
from collections.abc import Sequence

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Complex, Float

from levyjax._validation import (
    ArrayInput,
    IntegerInput,
    ScalarInput,
    ShapeInput,
    as_float_array,
    check_fraction,
    check_integer,
    check_positive,
    check_seed,
)
from levyjax.operators.base import Composition, Operator
from levyjax.operators.periodic_svd import PeriodicSVD
from levyjax.operators.signal import Identity, Mask, PartialFourier
from levyjax.operators.svd import SVD, OrthogonalSVD

_GAUSSIAN_RADIUS = 4  # In standard deviations.


def check_image_shape(shape: ShapeInput) -> tuple[int, ...]:
    """Return the argument `shape` as a tuple of two or three positive integers."""
    if not isinstance(shape, Sequence | np.ndarray) or isinstance(shape, str):
        raise TypeError(f"shape must be a tuple, such as (32, 32), but got {shape!r:.60}.")
    if len(shape) not in (2, 3):
        raise ValueError(f"shape must be (height, width) or (channels, height, width), but got {tuple(shape)}.")
    return tuple(check_integer("Each size in shape", size) for size in shape)


class _ImageOperator(Operator):
    shape: tuple[int, ...] = eqx.field(static=True)

    @property
    def length(self) -> int:
        return math.prod(self.shape)

    def _check_signal_shape(self, shape: tuple[int, ...]) -> None:
        if len(shape) > 1 and shape[-2:] != self.shape[-2:]:
            raise ValueError(
                f"{type(self).__name__} has shape {self.shape}, but is applied to images of shape {shape}. "
                "Both must be (height, width) or (channels, height, width)."
            )

    def _reshape_images(self, x: ArrayInput) -> Float[Array, "... channels h w"]:
        x = self._check_signal(x)
        return x.reshape(*x.shape[:-1], math.prod(self.shape[:-2]), *self.shape[-2:])


class _PeriodicOperator(_ImageOperator):
    """A periodic filter, followed by the selection of one pixel in `_get_stride()` along each axis."""

    @property
    def rows(self) -> int:
        return self.length // self._get_stride() ** 2

    def build_svd(self, dtype: DTypeLike) -> SVD | None:
        return self.build_composed_svd(Identity(self.rows), dtype)

    def build_composed_svd(self, outer: Operator, dtype: DTypeLike) -> SVD | None:
        """Combine any sequence of `Blur` and `Downsample`, which may end in `FourierLines`."""
        factors = [factor for factor in _list_factors(outer @ self) if type(factor) is not Identity]
        operator = self if len(factors) == 1 else outer @ self
        selection = factors.pop() if type(factors[-1]) is FourierLines else None
        response, stride = jnp.ones(self.shape[-2:], dtype), 1
        for factor in factors:
            # A subclass may compute something else.
            if type(factor) not in (Blur, Downsample) or not self._is_coarse_shape(factor.shape, stride):
                return None
            response = response * jnp.tile(factor._compute_response(dtype), (stride, stride))
            stride *= factor._get_stride()
        if selection is not None:
            if not self._is_coarse_shape(selection.shape, stride):
                return None
            response = jnp.where(np.tile(selection._get_measured_rows(), stride)[:, None], response, 0)
        return PeriodicSVD(operator, response, stride, selection)

    def _get_output_shape(self) -> tuple[int, ...]:
        return *self.shape[:-2], *(side // self._get_stride() for side in self.shape[-2:])

    def _is_coarse_shape(self, shape: tuple[int, ...], stride: int) -> bool:
        return tuple(stride * side for side in shape[-2:]) == self.shape[-2:]

    @abc.abstractmethod
    def _get_stride(self) -> int: ...

    @abc.abstractmethod
    def _compute_response(self, dtype: DTypeLike) -> Complex[Array, "h w"]: ...


class Blur(_PeriodicOperator):
    """Periodic convolution with any kernel, for deblurring. The kernel's origin is at index `size // 2` on each axis.

    Args:
        kernel: The point spread function, a matrix. If it is larger than the image, it wraps around.
        shape: The shape of an image: (height, width) or (channels, height, width).

    Raises:
        TypeError: If `kernel` is not real, or `shape` is not a tuple of integers.
        ValueError: If `kernel` is not a finite, non-empty matrix, or `shape` does not have 2 or 3 positive sizes.
    """

    kernel: Float[Array, "kernel_height kernel_width"]

    def __init__(self, kernel: ArrayInput, shape: ShapeInput) -> None:
        self.kernel, self.shape = as_float_array("Blur kernel", kernel, ndim=2), check_image_shape(shape)
        check_integer("The number of kernel taps", self.kernel.size)

    def __call__(self, x: ArrayInput) -> Float[Array, "... rows"]:
        images = self._reshape_images(x)
        spectrum = jnp.fft.rfft2(images)
        spectrum *= jnp.broadcast_to(jnp.fft.rfft2(self._wrap_kernel(images.dtype)), spectrum.shape)
        return jnp.fft.irfft2(spectrum, self.shape[-2:]).reshape(*images.shape[:-3], self.rows)

    def _get_stride(self) -> int:
        return 1

    def _compute_response(self, dtype: DTypeLike) -> Complex[Array, "h w"]:
        return jnp.fft.fft2(self._wrap_kernel(dtype))

    def _wrap_kernel(self, dtype: DTypeLike) -> Float[Array, "h w"]:
        sides = self.shape[-2:]
        delays = [(np.arange(size) - size // 2) % side for size, side in zip(self.kernel.shape, sides, strict=True)]
        return jnp.zeros(sides, dtype).at[np.ix_(*delays)].add(self.kernel.astype(dtype))


class Downsample(_PeriodicOperator):
    """The mean of each block of `factor` × `factor` pixels, for super-resolution. The result is a flat, smaller image.

    Args:
        factor: The side of a block. It must divide the height and the width.
        shape: The shape of an image: (height, width) or (channels, height, width).

    Raises:
        TypeError: If `factor` is not an integer, or `shape` is not a tuple of integers.
        ValueError: If `factor` does not divide both sides, or `shape` does not have 2 or 3 positive sizes.
    """

    factor: int = eqx.field(static=True)

    def __init__(self, factor: IntegerInput, shape: ShapeInput) -> None:
        self.factor, self.shape = check_integer("factor", factor), check_image_shape(shape)
        if any(side % self.factor for side in self.shape[-2:]):
            raise ValueError(f"factor must divide the height and width of shape {self.shape}, but is {self.factor}.")

    def __call__(self, x: ArrayInput) -> Float[Array, "... rows"]:
        images, factor = self._reshape_images(x), self.factor
        (height, width), batch_shape = self.shape[-2:], images.shape[:-3]
        blocks = images.reshape(*images.shape[:-2], height // factor, factor, width // factor, factor)
        return blocks.mean((-3, -1)).reshape(*batch_shape, self.rows)

    def build_composed_svd(self, outer: Operator, dtype: DTypeLike) -> SVD | None:
        """Also combine with a mask, or any other operator with orthonormal rows."""
        if outer.has_orthonormal_rows:
            return OrthogonalSVD(self if type(outer) is Identity else outer @ self, dtype, 1 / self.factor)
        return super().build_composed_svd(outer, dtype)

    def _get_stride(self) -> int:
        return self.factor

    def _compute_response(self, dtype: DTypeLike) -> Complex[Array, "h w"]:
        window = jnp.full((self.factor, self.factor), self.factor**-2, dtype)
        return jnp.fft.fft2(window, self.shape[-2:]).conj()


class FourierLines(_ImageOperator):
    """Whole rows of the two-dimensional DFT, as in Cartesian MRI, in a real and orthonormal form.

    It applies `PartialFourier(frequencies, height)` to each column, and returns a flat array of shape (channels, lines,
    width). A further DFT along the width would be orthonormal, so it would not change the posterior.

    Args:
        frequencies: Distinct vertical frequencies in [0, height // 2]. Each also measures its negative.
        shape: The shape of an image: (height, width) or (channels, height, width).

    Raises:
        TypeError: If `frequencies` or `shape` is not of integer type.
        ValueError: If a frequency is repeated or out of range, or `shape` does not have 2 or 3 positive sizes.
    """

    column_operator: PartialFourier

    def __init__(self, frequencies: ArrayInput, shape: ShapeInput) -> None:
        self.shape = check_image_shape(shape)
        self.column_operator = PartialFourier(frequencies, self.shape[-2])

    @property
    def rows(self) -> int:
        return self.length // self.shape[-2] * self.column_operator.rows

    @property
    def has_orthonormal_rows(self) -> bool:
        return True

    def __call__(self, x: ArrayInput) -> Float[Array, "... rows"]:
        images = self._reshape_images(x)
        return self.column_operator(images.mT).mT.reshape(*images.shape[:-3], self.rows)

    def _get_measured_rows(self) -> Bool[np.ndarray, " h"]:
        indices = np.arange(self.shape[-2])
        return np.isin(np.minimum(indices, len(indices) - indices), self.column_operator.frequencies)


def build_gaussian_blur(shape: ShapeInput, std: ScalarInput = 1.5) -> Blur:
    """Return the blur of images of shape `shape` by a normalized Gaussian, whose `std` is in pixels."""
    shape, scale = check_image_shape(shape), float(check_positive("std", std))
    radius = math.ceil(_GAUSSIAN_RADIUS * min(scale, max(shape[-2:])))
    taps = np.exp(-((np.arange(-radius, radius + 1) / scale) ** 2) / 2)
    return Blur(np.outer(taps, taps) / taps.sum() ** 2, shape)


def build_random_mask(shape: ShapeInput, fraction: ScalarInput = 0.3, seed: IntegerInput = 0) -> Mask:
    """Return a mask that observes `fraction` of the pixels of `shape`, in all channels. `seed` selects the pixels."""
    shape = check_image_shape(shape)
    ranks = np.random.default_rng(check_seed("seed", seed)).permutation(shape[-2] * shape[-1])
    is_observed = ranks < round(float(check_fraction("fraction", fraction)) * len(ranks))
    return _build_pixel_mask(shape, is_observed.reshape(shape[-2:]))


def build_box_mask(shape: ShapeInput, side_fraction: ScalarInput = 0.5) -> Mask:
    """Return a mask that hides a centred box, whose sides are `side_fraction` of those of `shape`."""
    shape, fraction = check_image_shape(shape), float(check_fraction("side_fraction", side_fraction))
    is_observed = np.ones(shape[-2:], bool)
    box_sides = [(side, round(fraction * side)) for side in shape[-2:]]
    is_observed[tuple(slice((side - size) // 2, (side + size) // 2) for side, size in box_sides)] = False
    return _build_pixel_mask(shape, is_observed)


def build_fourier_lines(shape: ShapeInput, fraction: ScalarInput = 0.25, seed: IntegerInput = 0) -> FourierLines:
    """Return an operator that measures about `fraction` of the Fourier lines of images of shape `shape`.

    Half of its frequencies are the lowest ones, and `seed` selects the others at random.
    """
    shape = check_image_shape(shape)
    frequency_count = shape[-2] // 2 + 1
    count = min(math.floor(float(check_fraction("fraction", fraction)) * shape[-2] / 2) + 1, frequency_count)
    low_count = math.ceil(count / 2)
    others = np.random.default_rng(check_seed("seed", seed)).permutation(np.arange(low_count, frequency_count))
    return FourierLines(np.sort([*range(low_count), *others[: count - low_count]]), shape)


def _build_pixel_mask(shape: tuple[int, ...], is_observed: Bool[np.ndarray, "h w"]) -> Mask:
    return Mask(np.flatnonzero(np.broadcast_to(is_observed, shape)), math.prod(shape))


def _list_factors(operator: Operator) -> list:
    """Return the factors of a composition, in the order of application."""
    if isinstance(operator, Composition):
        return [*_list_factors(operator.inner), *_list_factors(operator.outer)]
    return [operator]
