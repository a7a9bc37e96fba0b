"""The photograph example, and the figure of an image's posterior."""

import numpy as np
import pytest
from PIL import Image

import levyjax as lj
from examples import photograph
from levyjax.operators.image import build_box_mask
from levyjax.pipeline.report.figures.images import plot_image_posterior

LEVELS = np.add.outer(12 * np.arange(8), 10 * np.arange(16)).astype(np.uint8)


def save_rotated_jpeg(path):
    exif = Image.Exif()
    exif[0x0112] = 6  # The orientation tag: rotate clockwise to display.
    Image.fromarray(np.rot90(LEVELS)).save(path, "JPEG", quality=100, exif=exif)


@pytest.mark.parametrize(
    "save_file",
    [
        *(
            lambda path, mode=mode: Image.fromarray(LEVELS).convert(mode).save(path)
            for mode in ("L", "P", "RGBA", "LA")
        ),
        lambda path: Image.fromarray(257 * LEVELS.astype(np.uint16)).save(path),
        lambda path: Image.fromarray(LEVELS).convert("CMYK").save(path, "JPEG", quality=100),
        save_rotated_jpeg,
    ],
)
def test_load_photograph_reads_each_encoding_alike(tmp_path, save_file):
    save_file(tmp_path / "image.png")
    pixels = photograph.load_photograph(tmp_path / "image.png", 8, is_colour=True)
    np.testing.assert_allclose(127.5 * (pixels + 1), np.broadcast_to(LEVELS, (3, 8, 16)), atol=2.01)


@pytest.mark.exhaustive
def test_example_restores_a_colour_photograph_with_a_fitted_prior(tmp_path):
    path = photograph.matplotlib.cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)
    clean, posterior = photograph.main(tmp_path, None, 16, "mask", is_colour=True, training_paths=[path])
    assert posterior.converged and (tmp_path / "photograph.png").exists()
    assert np.mean((posterior.mean - clean) ** 2) < clean.var()


@pytest.mark.parametrize("finite_count", [0, 1, 4])
def test_image_figure_shows_the_measurement_and_both_standard_deviations(finite_count):
    shape, generator = (4, 4), np.random.default_rng(0)
    problem = lj.Problem(lj.WaveletTree.from_preset("blocks", shape), build_box_mask(shape), lj.Gauss(0.1))
    x, draws = np.linspace(-1, 1, 16), generator.standard_normal((5, 16))
    samples = np.where(np.arange(5)[:, None] < finite_count, draws, np.nan)
    figure = plot_image_posterior(problem, x, x[problem.operator.indices], x, np.full(16, 0.25), draws, samples, "$a")
    figure.draw_without_rendering()
    panels = {axes.get_title(): axes.images[0].get_array() for axes in figure.axes if axes.images}
    assert (panels["measurement"][..., 3] == 0).sum() == 4
    np.testing.assert_allclose(panels["true std"], 0.5)
    assert ("every sample failed" in panels) == (finite_count == 0)
    if finite_count > 1:
        np.testing.assert_allclose(panels["sampler's std"].ravel(), draws[:4].std(0, ddof=1))
