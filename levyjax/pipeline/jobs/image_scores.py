"""PSNR and SSIM of a job's images, beside the values that exact draws score."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from levyjax.metrics import Truth, compute_psnr, compute_ssim
from levyjax.metrics.scores import compute_mean_and_error


class ImageScores(NamedTuple):
    """The scores of each test image. Those of draws are means over the finite draws, and NaN if there is none.

    Attributes:
        psnr: The PSNR of a single draw, in dB, for the range [−1, 1].
        ideal_psnr: `psnr` of the gold standard's draws; for a point estimate, that of the posterior mean.
        ssim: The SSIM of a single draw.
        ideal_ssim: `ssim` of the gold standard's draws; for a point estimate, that of the posterior mean.
    """

    psnr: Float[np.ndarray, " n"]
    ideal_psnr: Float[np.ndarray, " n"]
    ssim: Float[np.ndarray, " n"]
    ideal_ssim: Float[np.ndarray, " n"]

    def summary(self) -> dict[str, float]:
        """Return the mean over images of each field as `name`, and its standard error as `name_se`."""
        summary = {}
        for name, values in self._asdict().items():
            summary[name], summary[f"{name}_se"] = compute_mean_and_error(values)
        return summary


def compute_image_scores(
    truth: Truth, samples: Float[np.ndarray, "n draws d"], shape: tuple[int, ...], point_estimate: bool
) -> ImageScores:
    """Score the flat `samples` against `truth.x`, as images of `shape`."""
    ideal_samples = truth.mean[:, None] if point_estimate else truth.samples
    x, *groups = (array.reshape(*array.shape[:-1], *shape) for array in (truth.x, samples, ideal_samples))
    return ImageScores(*(compute(x, images) for compute in (compute_psnr, compute_ssim) for images in groups))
