import numpy as np
import pytest
import scipy.stats

from levyjax.metrics import compute_psnr, compute_ssim
from levyjax.metrics.paired import compute_mean_ranks

GRID = np.arange(3 * 16 * 20).reshape(1, 3, 16, 20)
IMAGES, ESTIMATES = 0.8 * np.sin(0.1 * GRID), 0.7 * np.sin(0.1 * GRID) + 0.2 * np.cos(GRID**2)


def test_psnr_averages_over_finite_draws():
    samples = IMAGES[:, None] + np.reshape([0.02, np.nan, 0.2], (1, 3, 1, 1, 1))
    np.testing.assert_allclose(compute_psnr(IMAGES, samples), [(40 + 20) / 2])
    assert np.isnan(compute_psnr(IMAGES, samples[:, 1:2])).all()


def test_ssim_matches_scikit_image():
    # Of structural_similarity on images in [0, 1], with gaussian_weights=True and use_sample_covariance=False.
    np.testing.assert_allclose(compute_ssim(IMAGES, ESTIMATES), [0.9639044095], rtol=1e-8)
    np.testing.assert_allclose(compute_ssim(IMAGES[..., :4, :4], IMAGES[..., :4, :4]), [1])


def test_image_metrics_reject_flat_or_mismatched_arrays():
    with pytest.raises(ValueError, match="x must have shape"):
        compute_psnr(IMAGES.reshape(1, -1), ESTIMATES.reshape(1, -1))
    with pytest.raises(ValueError, match="samples must have the shape of x"):
        compute_ssim(IMAGES, ESTIMATES[..., 1:])
    with pytest.raises(ValueError, match="channels before"):
        compute_ssim(np.moveaxis(IMAGES, 1, -1), np.moveaxis(ESTIMATES, 1, -1))
    with pytest.raises(ValueError, match="must be floats"):
        compute_psnr(GRID.astype(np.uint8), ESTIMATES)


def test_mean_ranks_match_scipy_with_ties():
    values = np.random.default_rng(0).integers(4, size=(9, 20)).astype(float)
    np.testing.assert_array_equal(compute_mean_ranks(values), scipy.stats.rankdata(values, axis=0))
