"""The singular value decomposition of a periodic two-dimensional filter followed by decimation."""

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Complex, Float

from levyjax.operators.base import Operator
from levyjax.operators.svd import SVD, truncate_singular_values


class PeriodicSVD(SVD):
    """The decomposition of an operator that filters each channel, and retains one pixel in `stride` along each axis.

    AAᵀ is then a convolution on the coarse grid, so U is that grid's Hartley transform. Each singular value combines
    the `stride`² frequencies that alias to one coarse frequency.

    Attributes:
        shape: The channel count, height and width of a signal.
        stride: The decimation factor.
        unit_response: The frequency response divided by the singular value of each frequency.
        selection: None, or an operator with orthonormal rows that A applies last. It must remove exactly those coarse
            frequencies at which the frequency response is given as zero.
    """

    shape: tuple[int, int, int] = eqx.field(static=True)
    stride: int = eqx.field(static=True)
    unit_response: Complex[Array, "h w"]
    selection: Operator | None

    def __init__(
        self, operator: Operator, response: Complex[Array, "h w"], stride: int, selection: Operator | None = None
    ) -> None:
        self.operator, self.stride, self.selection = operator, stride, selection
        self.shape = operator.length // response.size, response.shape[0], response.shape[1]
        values = truncate_singular_values(jnp.sqrt(self._sum_aliases(jnp.abs(response) ** 2) / stride), len(response))
        divisors = jnp.tile(values, (stride, stride))
        self.unit_response = jnp.where(divisors > 0, response / jnp.where(divisors > 0, divisors, 1), 0)
        self.singular_values = jnp.tile(values.ravel(), self.shape[0])

    def project_measurement(self, y: Float[Array, " m"]) -> Float[Array, " k"]:
        coarse = self._reshape_coarse(y if self.selection is None else self.selection.adjoint(y))
        spectrum = jnp.fft.fft2(coarse, norm="ortho")
        return (spectrum.real - spectrum.imag).ravel()

    def project_signal(self, x: Float[Array, " d"]) -> Float[Array, " k"]:
        spectrum = self._sum_aliases(self.unit_response[None] * jnp.fft.fft2(x.reshape(self.shape), norm="ortho"))
        return (spectrum.real - spectrum.imag).ravel()

    def reconstruct_signal(self, coefficients: Float[Array, " k"]) -> Float[Array, " d"]:
        tiled = jnp.tile(self._reshape_coarse(coefficients), (1, self.stride, self.stride))
        image = jnp.fft.ifft2(self.unit_response.conj()[None] * tiled, norm="ortho") / self.stride
        return (image.real + image.imag).ravel()

    def filter_signal(self, x: Float[Array, " d"], gains: Float[Array, " k"]) -> Float[Array, " d"]:
        if self.stride > 1:
            return super().filter_signal(x, gains)
        spectrum = jnp.fft.rfft2(x.reshape(self.shape))
        gains = jnp.where(self.singular_values > 0, gains, 0).reshape(self.shape)[..., : spectrum.shape[-1]]
        return jnp.fft.irfft2(gains * spectrum, self.shape[1:]).ravel()

    def _reshape_coarse(self, values: Float[Array, " k"]) -> Float[Array, "channels rows columns"]:
        return values.reshape(self.shape[0], self.shape[1] // self.stride, self.shape[2] // self.stride)

    def _sum_aliases(self, spectrum: Array) -> Array:
        """Return the orthonormal DFT of the decimated image, given that of the image."""
        stride, (height, width) = self.stride, spectrum.shape[-2:]
        aliases = spectrum.reshape(*spectrum.shape[:-2], stride, height // stride, stride, width // stride)
        return aliases.sum((-4, -2)) / stride
