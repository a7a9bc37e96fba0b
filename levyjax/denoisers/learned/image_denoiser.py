"""The learned denoiser for images: a two-dimensional U-Net that corrects the Wiener filter."""

import math

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from levyjax._validation import Scalar
from levyjax.denoisers.learned.denoiser import LearnedDenoiser
from levyjax.denoisers.learned.scales import Scales
from levyjax.denoisers.learned.unet import UNet
from levyjax.interfaces import Prior

_FEATURES_PER_CHANNEL = 4
_MIN_IMAGE_COUNT, _PIXEL_COUNT = 32, 2**19  # Of the samples from which the constants are estimated.


class LearnedImageDenoiser(LearnedDenoiser):
    """The `LearnedDenoiser` of a prior whose signals have shape (height, width) or (channels, height, width).

    Untrained, it is the Wiener filter for the prior's power spectrum. Its convolutions are periodic.

    Args:
        key: A PRNG key for the initial weights.
        scales: The preconditioning constants. The first centre and spread describe the pixels, and the second ones the
            differences of adjacent pixels.
        spectrum: The mean squared magnitude of the orthonormal `rfft2` of each channel of a centred image.
        event_shape: The shape of an image.
        channels: The width of each level of the U-Net.
    """

    spectrum: Float[Array, "channels h frequencies"]
    event_shape: tuple[int, ...] = eqx.field(static=True)

    def __init__(
        self,
        key: PRNGKeyArray,
        scales: Scales,
        spectrum: Float[Array, "image_channels h frequencies"],
        event_shape: tuple[int, ...],
        channels: tuple[int, ...],
    ) -> None:
        self.network = UNet(key, _FEATURES_PER_CHANNEL * len(spectrum), len(spectrum), channels, axis_count=2)
        self.scales, self.spectrum, self.event_shape, self.length = (
            scales,
            spectrum,
            event_shape,
            math.prod(event_shape),
        )

    def encode_signal(self, x: Float[Array, "*batch d"]) -> Float[Array, "*batch d"]:
        """Return the flat images `x`, which `predict_noise` takes as they are."""
        return x

    def sample_encoded(self, key: PRNGKeyArray, prior: Prior, count: int) -> Float[Array, "count d"]:
        """Return `count` flat draws of `prior`, from the random key `key`."""
        return prior.sample(key, (count,)).reshape(count, self.length)

    def predict_noise(self, encoded: Float[Array, " d"], sigma: Scalar) -> Float[Array, " d"]:
        """Return the estimate of n, shape (d,), given the flat image `encoded` = x + `sigma`·n."""
        sides = self.event_shape[-2:]
        image = encoded.reshape(-1, *sides) - self.scales.centres[0]
        gains = self.spectrum / (self.spectrum + sigma**2)
        noise_gains = sigma / (self.spectrum + sigma**2)
        wiener_mean, wiener_noise = jnp.fft.irfft2(jnp.stack([gains, noise_gains]) * jnp.fft.rfft2(image)[None], sides)
        # In units of σ, an edge may be many orders of magnitude above the noise.
        differences = [(image - jnp.roll(image, 1, axis)) / (2**0.5 * sigma) for axis in (1, 2)]
        features = jnp.concatenate(
            [wiener_mean / self.scales.spreads[0], *map(jnp.arcsinh, (wiener_noise, *differences))]
        )
        outputs = self.network(jnp.moveaxis(features, 0, -1), self.scales.compute_noise_level(sigma))
        return (wiener_noise + jnp.sqrt(gains.mean()) * jnp.moveaxis(outputs, -1, 0)).ravel()


@eqx.filter_jit
def measure_image_constants(key: PRNGKeyArray, prior: Prior) -> tuple[Scales, Float[Array, "channels h frequencies"]]:
    """Estimate the scales and the power spectrum from samples of `prior`."""
    count = max(_PIXEL_COUNT // prior.length, _MIN_IMAGE_COUNT)
    images = prior.sample(key, (count,)).reshape(count, -1, *prior.event_shape[-2:]).astype(jnp.float32)
    mean, pixel_std = images.mean(), images.std()
    spectrum = jnp.mean(jnp.abs(jnp.fft.rfft2(images - mean, norm="ortho")) ** 2, axis=0)
    difference_std = jnp.maximum((images - jnp.roll(images, (1, 1), (-2, -1))).std() / 2**0.5, 1e-3 * pixel_std)
    # An image is informative until σ exceeds the amplitude of its strongest frequency.
    amplitude = jnp.sqrt(spectrum.max())
    sigmas = jnp.stack([0.002 * difference_std, 0.02 * difference_std, amplitude, 20 * amplitude])
    return Scales(jnp.stack([mean, 0 * mean]), jnp.stack([pixel_std, difference_std]), jnp.log(sigmas)), spectrum
