"""Operators on one-dimensional signals. They also accept leading batch axes."""

__lazy_modules__ = ["scipy.fft"]


import equinox as eqx
import jax.numpy as jnp
import numpy as np
import scipy.fft
from jax.typing import DTypeLike
from jaxtyping import Array, Complex, Float, Int

from levyjax._arrays import matmul
from levyjax._validation import (
    ArrayInput,
    IntegerInput,
    as_float_array,
    check_distinct_indices,
    check_instance,
    check_integer,
)
from levyjax.operators.base import Operator


class Identity(Operator):
    """The identity, Ax = x, for denoising.

    Args:
        length: The number of samples in a signal.

    Raises:
        TypeError: If `length` is not an integer.
        ValueError: If `length` is below 1.
    """

    length: int = eqx.field(static=True)

    def __init__(self, length: IntegerInput) -> None:
        self.length = check_integer("length", length)

    @property
    def rows(self) -> int:
        return self.length

    @property
    def observed(self) -> Int[Array, " rows"]:
        return jnp.arange(self.length)

    def __call__(self, x: ArrayInput) -> Float[Array, "... rows"]:
        return self._check_signal(x)


class Mask(Operator):
    """Subsampling, Ax = x[indices], for inpainting.

    Args:
        indices: Distinct indices in [0, length), of shape (rows,), in the order of the measurements. Convert a
            boolean mask with `np.flatnonzero`.
        length: The number of samples in a signal.

    Raises:
        TypeError: If `indices` or `length` is not of integer type.
        ValueError: If `indices` is not a vector, an index is repeated or out of range, or `length` is below 1.
    """

    indices: Int[Array, " rows"]
    length: int = eqx.field(static=True)

    def __init__(self, indices: ArrayInput, length: IntegerInput) -> None:
        self.length = check_integer("length", length)
        self.indices = check_distinct_indices("Mask indices", indices, self.length - 1)

    @property
    def rows(self) -> int:
        return len(self.indices)

    @property
    def observed(self) -> Int[Array, " rows"]:
        return self.indices

    def __call__(self, x: ArrayInput) -> Float[Array, "... rows"]:
        return self._check_signal(x)[..., self.indices]


class Matrix(Operator):
    """Multiplication by a dense matrix.

    Args:
        matrix: A real matrix of shape (rows, length), of any rank.

    Raises:
        TypeError: If `matrix` is not real.
        ValueError: If `matrix` is not two-dimensional, has no columns, or is not finite.
    """

    matrix: Float[Array, "rows length"]

    def __init__(self, matrix: ArrayInput) -> None:
        self.matrix = as_float_array("matrix", matrix, ndim=2)
        check_integer("The number of columns of matrix", self.length)

    @property
    def length(self) -> int:
        return self.matrix.shape[1]

    @property
    def rows(self) -> int:
        return self.matrix.shape[0]

    def __call__(self, x: ArrayInput) -> Float[Array, "... rows"]:
        x = self._check_signal(x)
        return matmul(x, self.matrix.T.astype(x.dtype))


class Convolution(Operator):
    """Convolution, by default circular and centred: (Ax)[i] = Σⱼ kernel[j] x[i − j + len(kernel) // 2].

    Args:
        kernel: The impulse response, of shape (taps,). Taps beyond `length` wrap around, or are ignored if `causal`.
        length: The number of samples in a signal, and of measurements.
        causal: If True, (Ax)[i] = Σⱼ kernel[j] x[i − j], with x[i] = 0 for i < 0.

    Raises:
        TypeError: If `kernel` is not real, `length` is not an integer, or `causal` is not a bool.
        ValueError: If `kernel` is not a finite, non-empty vector, or `length` is below 1.
    """

    kernel: Float[Array, " taps"]
    length: int = eqx.field(static=True)
    causal: bool = eqx.field(static=True)

    def __init__(self, kernel: ArrayInput, length: IntegerInput, causal: bool = False) -> None:
        self.kernel = as_float_array("Convolution kernel", kernel, ndim=1)
        self.length = check_integer("length", length)
        self.causal = check_instance("causal", causal, bool)
        check_integer("The number of kernel taps", len(self.kernel))

    @property
    def rows(self) -> int:
        return self.length

    def __call__(self, x: ArrayInput) -> Float[Array, "... rows"]:
        x = self._check_signal(x)
        period, response = self._build_circulant_column(x.dtype)
        spectrum = jnp.fft.rfft(x, period)
        spectrum *= jnp.broadcast_to(jnp.fft.rfft(response), spectrum.shape)
        return jnp.fft.irfft(spectrum, period)[..., : self.length]

    def frequency_response(self, dtype: DTypeLike) -> Complex[Array, " length"] | None:
        return None if self.causal else jnp.fft.fft(self._build_circulant_column(dtype)[1])

    def as_matrix(self, dtype: DTypeLike = float) -> Float[Array, "rows length"]:
        # Indexing keeps the zeros exact. An FFT would add rounding errors, which a large jump amplifies.
        period, response = self._build_circulant_column(dtype)
        return response[jnp.subtract.outer(jnp.arange(self.length), jnp.arange(self.length)) % period]

    def _build_circulant_column(self, dtype: DTypeLike) -> tuple[int, Float[Array, " period"]]:
        """Return the period and first column of a circulant matrix whose leading `length` × `length` block is A."""
        taps = len(self.kernel)
        period = scipy.fft.next_fast_len(self.length + taps - 1, real=True) if self.causal else self.length
        delays = np.arange(taps) - (0 if self.causal else taps // 2)
        return period, jnp.zeros(period, dtype).at[delays % period].add(self.kernel.astype(dtype))


class PartialFourier(Operator):
    """Orthonormal real rows of the DFT: the real parts at `frequencies`, then their imaginary parts.

    Frequencies 0 and length / 2 have no imaginary part; the others are scaled by √2.

    Args:
        frequencies: Distinct integers in [0, length // 2].
        length: The number of samples in a signal.

    Raises:
        TypeError: If `frequencies` or `length` is not of integer type.
        ValueError: If `frequencies` is not a vector, a frequency is repeated or out of range, or `length` is below 1.
    """

    frequencies: tuple[int, ...] = eqx.field(static=True)
    length: int = eqx.field(static=True)

    def __init__(self, frequencies: ArrayInput, length: IntegerInput) -> None:
        self.length = check_integer("length", length)
        self.frequencies = tuple(check_distinct_indices("frequencies", frequencies, self.length // 2).tolist())

    @property
    def rows(self) -> int:
        return len(self.frequencies) + int(self._has_imaginary_part().sum())

    @property
    def has_orthonormal_rows(self) -> bool:
        return True

    def __call__(self, x: ArrayInput) -> Float[Array, "... rows"]:
        x, is_complex = self._check_signal(x), self._has_imaginary_part()
        spectrum = jnp.fft.rfft(x, norm="ortho")[..., np.array(self.frequencies, int)]
        gain = np.broadcast_to(np.where(is_complex, 2**0.5, 1).astype(x.dtype), spectrum.shape)
        return jnp.concatenate([gain * spectrum.real, 2**0.5 * spectrum.imag[..., np.flatnonzero(is_complex)]], -1)

    def _has_imaginary_part(self) -> np.ndarray:
        return 2 * np.array(self.frequencies, int) % self.length != 0
