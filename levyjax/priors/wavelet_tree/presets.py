"""The bundled wavelet trees, for images in [−1, 1]. `experiments/fit_photo.py` writes the parameters of `photo`."""

import importlib.resources
import json
import math
from typing import Any

import numpy as np

from levyjax._validation import ShapeInput
from levyjax.operators.image import check_image_shape

_MAX_DEPTH = 8
_MAX_APPROXIMATION_SIDE = 16  # The approximation is white noise, so a larger one is a poor model of an image.


def build_preset_parameters(name: str, shape: ShapeInput) -> dict[str, Any]:
    """Return the arguments of `WaveletTree` for the preset `name`, with as many levels as `shape` allows."""
    shape = check_image_shape(shape)
    depth = min(math.gcd(*shape[-2:], 2**_MAX_DEPTH).bit_length() - 1, _MAX_DEPTH)
    if depth == 0 or min(shape[-2:]) >> depth > _MAX_APPROXIMATION_SIDE:
        raise ValueError(
            f"The height and width of a preset must be multiples of a power of two that is at least 2, and at least "
            f"1/{_MAX_APPROXIMATION_SIDE} of the shorter one, but shape is {shape}. "
            "Crop the image, and put any channels first."
        )
    builders = {"photo": _build_photo_parameters, "blocks": _build_blocks_parameters}
    if not isinstance(name, str) or name not in builders:
        raise ValueError(f"name must be one of {list(builders)}, but got {name!r:.60}.")
    return {"shape": shape, **builders[name](math.prod(shape[:-2]), depth)}


def _build_blocks_parameters(channel_count: int, depth: int) -> dict[str, Any]:
    return {
        "wavelet": "haar",
        "scales": np.outer(2.0 ** np.arange(depth)[::-1], [0, 0.3]),
        "root_probs": [0.1, 0.9],
        "transition_probs": np.tile([[1, 0], [0.5, 0.5]], (depth - 1, 1, 1)),
        "approximation_scale": 0.2 * 2**depth,
    }


def _build_photo_parameters(channel_count: int, depth: int) -> dict[str, Any]:
    """Take the finest levels of the fitted tree. Each further level has the law of the coarsest, at twice the scale."""
    if channel_count not in (1, 3):
        raise ValueError(f"The preset 'photo' has 1 or 3 channels, but shape has {channel_count}.")
    text = importlib.resources.files(__package__).joinpath("photo.json").read_text("utf-8")
    fitted = json.loads(text)["grey" if channel_count == 1 else "colour"]
    scales, root_probs, transitions = (np.array(fitted[name]) for name in ("scales", "root_probs", "transition_probs"))
    added_count = depth - len(scales)
    for _ in range(added_count):
        scales = np.concatenate([2 * scales[:1], scales])
        # A child has its parent's state, or else an independent one, which preserves the marginal.
        transitions = np.concatenate([np.eye(len(root_probs))[None] * 0.5 + root_probs * 0.5, transitions])
    for _ in range(-added_count):
        scales, root_probs, transitions = scales[1:], root_probs @ transitions[0], transitions[1:]
    return fitted | {
        "scales": scales,
        "root_probs": root_probs,
        "transition_probs": transitions,
        "approximation_scale": fitted["approximation_scale"] * 2.0**added_count,
    }
