"""PSNR and SSIM. They reward the posterior mean over exact draws, so read them beside their values for exact draws."""

__lazy_modules__ = ["scipy.ndimage"]

from collections.abc import Callable

import numpy as np
import scipy.ndimage
from jaxtyping import Float

from levyjax._validation import ArrayInput, ScalarInput, check_positive

_WINDOW_STD, _WINDOW_RADIUS = 1.5, 5
_MAX_CHANNEL_COUNT = 4  # A last axis of at most this size is taken for misplaced channels.
_LUMINANCE_CONSTANT, _CONTRAST_CONSTANT = 0.01, 0.03


def compute_psnr(x: ArrayInput, samples: ArrayInput, data_range: ScalarInput = 2.0) -> Float[np.ndarray, " n"]:
    """Return each image's peak signal-to-noise ratio in dB, averaged over its finite samples, or NaN if there is none.

    Args:
        x: The true images, of shape (n, height, width) or (n, channels, height, width).
        samples: An array of shape `(n, draws, *x.shape[1:])`, or one estimate for each image with the shape of `x`.
        data_range: The width of the nominal range of a pixel. The default is for [−1, 1]. Nothing is clipped.

    Raises:
        ValueError: If the shapes are inconsistent or channels-last, a dtype is integer, or `data_range` ≤ 0.
    """
    peak = float(check_positive("data_range", data_range))
    return _average_over_draws(
        lambda image, draws: -10 * np.log10(np.mean(((draws - image) / peak) ** 2, axis=(1, 2, 3))), x, samples
    )


def compute_ssim(x: ArrayInput, samples: ArrayInput, data_range: ScalarInput = 2.0) -> Float[np.ndarray, " n"]:
    """Return each image's structural similarity (Wang et al., 2004), averaged over its channels and finite samples.

    The window is an 11 × 11 Gaussian of standard deviation 1.5, at each position where it fits; it is truncated for a
    smaller image. SSIM depends on the origin of the pixel values, so `data_range` / 2 is added to them first.

    Args:
        x: The true images, of shape (n, height, width) or (n, channels, height, width).
        samples: An array of shape `(n, draws, *x.shape[1:])`, or one estimate for each image with the shape of `x`.
        data_range: The width of the nominal range of a pixel, which is centred on 0. The default is for [−1, 1].

    Raises:
        ValueError: If the shapes are inconsistent or channels-last, a dtype is integer, or `data_range` ≤ 0.
    """
    peak = float(check_positive("data_range", data_range))
    return _average_over_draws(
        lambda image, draws: _compare_structure(image / peak + 0.5, draws / peak + 0.5), x, samples
    )


def _compare_structure(
    image: Float[np.ndarray, "1 channels h w"], draws: Float[np.ndarray, "draws channels h w"]
) -> Float[np.ndarray, " draws"]:
    image_mean, draw_mean = _average_in_window(image), _average_in_window(draws)
    mean_product, mean_squares = image_mean * draw_mean, image_mean**2 + draw_mean**2
    covariance = _average_in_window(image * draws) - mean_product
    variances = _average_in_window(image**2 + draws**2) - mean_squares
    luminance = (2 * mean_product + _LUMINANCE_CONSTANT**2) / (mean_squares + _LUMINANCE_CONSTANT**2)
    structure = (2 * covariance + _CONTRAST_CONSTANT**2) / (variances + _CONTRAST_CONSTANT**2)
    return np.mean(luminance * structure, axis=(1, 2, 3))


def _average_in_window(images: Float[np.ndarray, "draws channels h w"]) -> np.ndarray:
    height, width = images.shape[-2:]
    radius = min(_WINDOW_RADIUS, (min(height, width) - 1) // 2)
    means = scipy.ndimage.gaussian_filter(images, _WINDOW_STD, radius=radius, axes=(-2, -1))
    return means[..., radius : height - radius, radius : width - radius]


@np.errstate(divide="ignore", over="ignore", invalid="ignore")
def _average_over_draws(compare_draws: Callable, x: ArrayInput, samples: ArrayInput) -> Float[np.ndarray, " n"]:
    images, draws = np.asarray(x), np.asarray(samples)
    if images.ndim not in (3, 4) or 0 in images.shape[1:]:
        raise ValueError(
            f"x must have shape (n, height, width) or (n, channels, height, width), but has {images.shape}."
        )
    if images.ndim == 4 and images.shape[-1] <= _MAX_CHANNEL_COUNT < images.shape[1]:
        raise ValueError(f"x must have its channels before its height and width, but has shape {images.shape}.")
    if images.dtype.kind in "iub" or draws.dtype.kind in "iub":
        raise ValueError(
            f"x and samples must be floats that are centred on 0, but have dtypes {images.dtype} and {draws.dtype}. "
            "Convert 8-bit pixels with pixels / 127.5 - 1."
        )
    draws = draws[:, None] if draws.shape == images.shape else draws
    if draws.shape[:1] + draws.shape[2:] != images.shape:
        raise ValueError(
            f"samples must have the shape of x, {images.shape}, or a further axis of draws after the first, "
            f"but has shape {draws.shape}."
        )
    results = np.full(len(images), np.nan)
    for index, image in enumerate(images):
        image = image.reshape(1, -1, *image.shape[-2:]).astype(float)
        rows = draws[index].reshape(-1, *image.shape[1:]).astype(float)
        if (is_finite := np.isfinite(rows).all(axis=(1, 2, 3))).any():
            results[index] = compare_draws(image, rows[is_finite]).mean()
    return results
