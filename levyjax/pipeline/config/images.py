"""The settings that depend on whether the prior is one of images."""

import math
from collections.abc import Sequence

from omegaconf import DictConfig, OmegaConf

from levyjax.pipeline.config.settings import TARGET_KEY, is_image_shape

IMAGE_KEY = "_image_"

OmegaConf.register_new_resolver("product", math.prod, replace=True)


def select_variants(configs: Sequence[DictConfig], prior: DictConfig | None) -> None:
    """Remove the `_image_` block of each of `configs`, and apply it if `prior` has a `shape` of 2 or 3 entries.

    A block with a `_target_` replaces the other keys of its file. Any other block is merged into them.
    """
    is_image = prior is not None and is_image_shape(OmegaConf.to_container(prior).get("shape"))  # type: ignore[union-attr]
    for config in configs:
        variant = config.pop(IMAGE_KEY) if IMAGE_KEY in config else None
        if is_image and variant is not None:
            if not isinstance(variant, DictConfig):
                raise ValueError(f"{IMAGE_KEY} must be a mapping of `key: value` pairs, but got {variant!r:.80}.")
            for key in list(config) if TARGET_KEY in variant else ():
                del config[key]  # `clear` would resolve the interpolations.
            config.merge_with(variant)
