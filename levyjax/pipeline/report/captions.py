"""Values and sentences that the captions of several tables share."""

from collections.abc import Iterable

import numpy as np

from levyjax.metrics.scores import compute_mean_and_error
from levyjax.pipeline.report.records import Record, select_samplers

STANDARD_ERROR_NOTE = "± is one standard error."
SEPARATE_MODES_NOTE = (
    "If a posterior has separate modes, exact draws score a lower gap, and draws from only its largest mode a negative "
    "one. Use the verdict and the energy distance there."
)
IMAGE_SCORES_NOTE = (
    "PSNR and SSIM are those of a single draw. Ideal is the score of exact draws, or for a point estimate that of the "
    "posterior mean. A sampler above the ideal is too narrow, not better."
)
# The heading and the format of each of the `ImageScores`.
IMAGE_COLUMNS = {
    "psnr": ("PSNR (dB)", ".2f"),
    "ideal_psnr": ("ideal PSNR", ".2f"),
    "ssim": ("SSIM", ".3f"),
    "ideal_ssim": ("ideal SSIM", ".3f"),
}


def compute_energy_floor(records: Iterable[Record]) -> float:
    """Return the mean energy distance of exact draws over all cells, between which it varies little."""
    floors = [record.job.energy_floor for record in select_samplers(records)]
    return compute_mean_and_error(np.concatenate([np.zeros(0), *floors]))[0]


def describe_omitted_checks(records: Iterable[Record]) -> str:
    """Return a sentence for a caption if some `records` are bundled without the statistics for every check."""
    if not any(record.is_bundled and np.isnan(record.job.comparison.far_off_p_value).all() for record in records):
        return ""
    return " Bundled results have no samples, so they are not tested for far-off signals or dependent draws."
