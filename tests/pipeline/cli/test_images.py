"""The commands on images."""

import json

import numpy as np
import pandas as pd
import pytest

from levyjax.pipeline import compose_job

CELL = ["prior=photo", "prior.shape=[8,8]", "preset=smoke", "schedule=published"]


@pytest.mark.parametrize(
    ("operator", "row_count"),
    [("denoising", 64), ("deconvolution", 64), ("super_resolution", 4), ("box_inpainting", 48), ("inpainting", 19)],
)
def test_operator_follows_shape_of_prior(operator, row_count):
    problem = compose_job(*CELL, f"operator={operator}", "algorithm=reference").problem
    assert (problem.prior.event_shape, problem.operator.rows) == ((8, 8), row_count)
    assert float(problem.noise.scale) == pytest.approx(0.05)


@pytest.mark.exhaustive
def test_exported_images_are_scored_with_psnr_beside_that_of_exact_draws(levyjax, tmp_path):
    levyjax("export", *CELL, "preset.num_signals=32", "preset.tolerance=0.01", "training_signals=2")
    cell = np.load("cells/photo-denoising.npz")
    shape = json.loads(cell["about"].item())["event_shape"]
    np.save("photo-denoising.npy", cell["y_test"].reshape(32, 1, *shape).repeat(4, axis=1))
    (row,) = levyjax("score", "photo-denoising.npy")
    assert (row["prior"], row["shape"], row["length"], row["snr_db"]) == ("photo", "8x8", "64", "")

    # The measurement differs from the image by the noise, whose standard deviation is 0.05 of a range of 2.
    truth = np.load(f"results/truth/{row['truth_entry']}.npz")
    assert abs(float(row["psnr"]) - 20 * np.log10(2 / 0.05)) < 4 * float(row["psnr_se"])
    squared_errors = np.mean((truth["samples"] - truth["x"][:, None]) ** 2, axis=-1)
    assert float(row["ideal_psnr"]) == pytest.approx(np.mean(10 * np.log10(4 / squared_errors)), abs=1e-3)
    assert truth["samples"].shape == (32, 64, 64)
    assert len(list((tmp_path / "results/figures").glob("photo-denoising-*.png"))) == 1


@pytest.mark.exhaustive
def test_train_measures_image_network_and_wiener_filter(levyjax, tmp_path):
    levyjax("train", *CELL, "denoiser.steps=4", "denoiser.batch_size=4", "denoiser.channels=[4,4]")
    (path,) = (tmp_path / "results/networks").glob("photo-learned-*.csv")
    errors = pd.read_csv(path)
    assert np.isfinite(errors.network).all()
    # Far above the signal's scale, the posterior mean is linear in the noisy image.
    assert errors.linear.iloc[-1] < 1e-3 < errors.linear.max()
