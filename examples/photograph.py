"""Degrade a photograph from a PNG or JPEG file, restore it, and map the uncertainty of each pixel.

The default is the portrait of Grace Hopper that Matplotlib bundles. It is not among the photographs of `photo`.
"""

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path

import jax
import matplotlib.cbook
import numpy as np
from jaxtyping import Float
from matplotlib.figure import Figure
from PIL import Image, ImageOps

import levyjax as lj
from levyjax.operators import image

NOISE_SCALE, PATCHES_PER_FILE = 0.05, 64
OPERATORS: dict[str, Callable] = {"blur": image.build_gaussian_blur, "mask": image.build_random_mask}

type Pixels = Float[np.ndarray, "channels h w"]


def load_photograph(path: Path, short_side: int, is_colour: bool) -> Pixels:
    """Return the upright image in [−1, 1], resized to `short_side`. Transparent pixels are drawn on white."""
    with Image.open(path, formats=("PNG", "JPEG")) as file:
        photograph = ImageOps.exif_transpose(file)
    if photograph.mode.startswith("I"):  # Pillow would clip 16-bit grey levels instead of scaling them.
        photograph = Image.fromarray(np.round(np.asarray(photograph) / 257).astype(np.uint8))
    photograph = Image.alpha_composite(Image.new("RGBA", photograph.size, "white"), photograph.convert("RGBA"))
    photograph = ImageOps.cover(photograph.convert("RGB" if is_colour else "L"), (short_side, short_side))
    return np.moveaxis(np.atleast_3d(np.asarray(photograph, np.float32)), -1, 0) / 127.5 - 1


def extract_patches(paths: Sequence[Path], side: int, is_colour: bool) -> Float[np.ndarray, "n channels side side"]:
    """Return random square patches of the files `paths`, each resized to twice `side`."""
    generator, patches = np.random.default_rng(0), []
    for path in paths:
        pixels = load_photograph(path, 2 * side, is_colour)
        corners = generator.integers(np.array(pixels.shape[1:]) - side + 1, size=(PATCHES_PER_FILE, 2))
        patches += [pixels[:, row : row + side, column : column + side] for row, column in corners]
    return np.array(patches)


def convert_to_picture(pixels: Pixels) -> Image.Image:
    levels = np.round(127.5 * (np.clip(pixels, -1, 1) + 1)).astype(np.uint8)
    return Image.fromarray(levels[0] if len(levels) == 1 else np.moveaxis(levels, 0, -1)).convert("RGB")


def main(
    output_directory: Path,
    path: Path | None = None,
    side: int = 64,
    operator_name: str = "blur",
    is_colour: bool = False,
    training_paths: Sequence[Path] = (),
) -> tuple[Pixels, lj.Posterior]:
    """Degrade and restore the central square, and save the result and a figure. Return the square and the posterior."""
    prior = lj.WaveletTree.from_preset("photo", (3 if is_colour else 1, side, side))
    path = path or Path(str(matplotlib.cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)))
    pixels = load_photograph(path, side, is_colour)
    top, left = ((size - side) // 2 for size in pixels.shape[1:])
    clean = pixels[:, top : top + side, left : left + side]
    if training_paths:
        prior = lj.fit(prior, extract_patches(training_paths, side, is_colour))
    problem = lj.Problem(prior, OPERATORS[operator_name](prior.event_shape), lj.Gauss(NOISE_SCALE))
    y = problem.likelihood.sample(jax.random.key(0), problem.measure(clean))
    posterior = lj.posterior(jax.random.key(1), problem, y, tolerance=0.01)

    degraded = np.reshape(y if operator_name == "blur" else problem.operator.adjoint(y), clean.shape)
    restored, (lower, upper) = np.asarray(posterior.mean), posterior.quantile([0.05, 0.95])
    before, after = (lj.metrics.compute_psnr(clean[None], estimate[None])[0] for estimate in (degraded, restored))
    # A photograph does not follow the prior, so this may differ from 90%.
    coverage = np.mean((lower <= clean) & (clean <= upper))
    summary = (
        f"PSNR {before:.1f} dB before and {after:.1f} dB after; the 90% intervals cover {coverage:.0%} of the pixels"
    )
    summary += f"; converged {posterior.converged}"
    print(summary)

    output_directory.mkdir(parents=True, exist_ok=True)
    convert_to_picture(restored).save(output_directory / "photograph_restored.png")
    figure = Figure(figsize=(13, 2.7), layout="constrained")
    figure.suptitle(summary)
    panels = figure.subplots(1, 6, subplot_kw={"xticks": [], "yticks": []})
    pictures = {
        "original": clean,
        "measurement": degraded,
        "posterior draw": np.asarray(posterior.samples)[0],
        "posterior mean": restored,
    }
    for axes, (title, picture) in zip(panels, pictures.items(), strict=False):
        axes.imshow(convert_to_picture(np.asarray(picture)), interpolation="nearest")
        axes.set_title(title)
    std, error = np.sqrt(np.mean(posterior.variance, 0)), np.sqrt(np.mean((restored - clean) ** 2, 0))
    for axes, title, values in zip(panels[4:], ("posterior std", "error of the mean"), (std, error), strict=True):
        colour_map = axes.imshow(values, vmin=0, vmax=std.max(), interpolation="nearest")
        axes.set_title(title)
    figure.colorbar(colour_map, ax=panels[4:], extend="max", shrink=0.8)
    figure.savefig(output_directory / "photograph.png", dpi=90)
    return clean, posterior


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photograph", type=Path, nargs="?", help="a clean PNG or JPEG file")
    parser.add_argument(
        "--side", type=int, default=64, choices=[16, 32, 64, 128, 256], help="in pixels, after resizing"
    )
    parser.add_argument("--operator", choices=list(OPERATORS), default="blur")
    parser.add_argument("--colour", action="store_true", help="restore three channels instead of one")
    parser.add_argument("--fit", type=Path, nargs="+", default=(), metavar="FILE", help="fit the prior to these files")
    parser.add_argument("--output", type=Path, default=Path("results/examples"), help="output directory")
    options = parser.parse_args()
    try:
        main(options.output, options.photograph, options.side, options.operator, options.colour, options.fit)
    except (OSError, Image.DecompressionBombError) as error:
        parser.error(str(error))
