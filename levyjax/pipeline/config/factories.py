"""Factories for the operators, noise laws and priors that `conf/` names, at any length and scale."""

import itertools
from collections.abc import Sequence
from typing import NoReturn

import numpy as np

import levyjax as lj
from levyjax._validation import check_distinct_indices, check_integer, check_positive
from levyjax.priors.gaussian_mixture import MAX_POSTERIOR_LENGTH

_MAX_MODES_PER_AXIS = 10


def build_gaussian_blur(length: int, taps: int, width: float) -> lj.Convolution:
    """Return the convolution with a normalized Gaussian kernel of `taps` entries and standard deviation `width`."""
    offsets = np.arange(check_integer("taps", taps)) - taps // 2
    kernel = np.exp(-((offsets / float(check_positive("width", width))) ** 2) / 2)
    return lj.Convolution(kernel / kernel.sum(), length)


def build_periodic_mask(length: int, period: int, indices: Sequence[int]) -> lj.Mask:
    """Return the mask that observes `indices` in every `period` entries.

    It also observes the last entry, whose posterior mean may otherwise not exist.
    """
    pattern = check_distinct_indices("indices", indices, check_integer("period", period) - 1)
    is_observed = np.isin(np.arange(length) % period, pattern)
    is_observed[-1] = True
    return lj.Mask(np.flatnonzero(is_observed), length)


def build_fourier_bands(length: int, period: int, frequencies: Sequence[int]) -> lj.PartialFourier:
    """Return the operator that measures the bands, in cycles per sample, of `frequencies` at length `period`."""
    pattern = check_distinct_indices("frequencies", frequencies, check_integer("period", period) // 2)
    bands = np.arange(length // 2 + 1) * period // length
    return lj.PartialFourier(np.flatnonzero(np.isin(bands, pattern)), length)


def require_image_prior() -> NoReturn:
    """Raise UnsupportedProblemError. It is the target, for other priors, of an operator that needs images."""
    raise lj.samplers.UnsupportedProblemError("It needs an image prior, such as prior=photo or prior=blocks.")


def build_outlier_noise(scale: float, share: float, ratio: float) -> lj.GaussianMixture:
    """Return Gaussian noise whose scale is `ratio` times `scale` on the fraction `share` of the measurements."""
    return lj.GaussianMixture(weights=[1 - share, share], locs=[0, 0], scales=[scale, ratio * scale])


def build_mixture_grid(length: int, modes_per_axis: int, spacing: float) -> lj.GaussianMixturePrior:
    """Return the equal mixture of N(`spacing` · (i, j, i, j, ...), I) over a square grid of (i, j) centred on 0."""
    if length > MAX_POSTERIOR_LENGTH:  # Checked before the covariances are allocated.
        raise ValueError(f"length must be at most {MAX_POSTERIOR_LENGTH:,} for a Gaussian mixture, but is {length:,}.")
    if check_integer("modes_per_axis", modes_per_axis) > _MAX_MODES_PER_AXIS:
        raise ValueError(f"modes_per_axis must be at most {_MAX_MODES_PER_AXIS}, but is {modes_per_axis}.")
    coordinates = float(check_positive("spacing", spacing)) * (np.arange(modes_per_axis) - (modes_per_axis - 1) / 2)
    means = np.array([np.resize(point, length) for point in itertools.product(coordinates, repeat=2)])
    return lj.GaussianMixturePrior(np.ones(len(means)), means, np.tile(np.eye(length), (len(means), 1, 1)))
