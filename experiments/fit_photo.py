"""Fit the preset `photo`, and write its parameters into the package: `python -m experiments.fit_photo`.

It needs scikit-image, whose sample photographs are credited in docs/images.md.
"""

import json
from pathlib import Path

import jax
import numpy as np
import skimage

import levyjax as lj

OUTPUT_PATH = Path(lj.__file__).parent / "priors/wavelet_tree/photo.json"
PHOTOGRAPH_NAMES = "astronaut", "camera", "chelsea", "coffee", "rocket"
SIDE, DEPTH, STATE_COUNT, PATCHES_PER_PHOTOGRAPH = 64, 6, 6, 48


def extract_patches(is_colour: bool) -> np.ndarray:
    """Return random patches in [−1, 1] of the photographs at half their resolution, which removes most JPEG noise."""
    generator, patches = np.random.default_rng(0), []
    for name in PHOTOGRAPH_NAMES:
        pixels = np.atleast_3d(getattr(skimage.data, name)())
        if is_colour and pixels.shape[-1] == 1:
            continue
        # Dequantization keeps flat regions from having coefficients of exactly zero.
        image = (pixels + generator.uniform(size=pixels.shape)) / 128 - 1
        image = np.moveaxis(image if is_colour else image.mean(-1, keepdims=True), -1, 0)
        image = skimage.transform.downscale_local_mean(image, (1, 2, 2))[:, :-1, :-1]
        for row, column in generator.integers(np.array(image.shape[1:]) - SIDE + 1, size=(PATCHES_PER_PHOTOGRAPH, 2)):
            patches.append(image[:, row : row + SIDE, column : column + SIDE])
    return np.array(patches)


def fit_parameters(is_colour: bool) -> dict:
    patches = extract_patches(is_colour)
    affinities = 0.3 ** np.abs(np.subtract.outer(np.arange(STATE_COUNT), np.arange(STATE_COUNT)))
    initial = lj.WaveletTree(
        shape=patches.shape[1:],
        wavelet="db2",
        scales=np.outer(2.0 ** np.arange(DEPTH)[::-1], np.geomspace(0.003, 0.3, STATE_COUNT)),
        root_probs=np.full(STATE_COUNT, 1 / STATE_COUNT),
        transition_probs=np.tile(affinities / affinities.sum(1, keepdims=True), (DEPTH - 1, 1, 1)),
        approximation_scale=0.4 * SIDE,
        channel_scales=[1.7, 0.3, 0.15] if is_colour else None,
    )
    tree = lj.fit(initial, patches)
    names = "scales", "root_probs", "transition_probs", "approximation_scale", "channel_scales"
    round_values = np.vectorize(lambda value: float(f"{value:.5g}"))
    return {"wavelet": tree.wavelet} | {name: round_values(np.asarray(getattr(tree, name))).tolist() for name in names}


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    OUTPUT_PATH.write_text(json.dumps({"grey": fit_parameters(False), "colour": fit_parameters(True)}) + "\n", "utf-8")
