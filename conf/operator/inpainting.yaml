_target_: levyjax.pipeline.config.factories.build_periodic_mask
length: ${length}
period: 64
indices: [0, 3, 6, 8, 9, 12, 13, 17, 18, 19, 21, 25, 27, 29, 31, 32, 33, 35, 38, 39, 42, 43, 44, 47, 48, 50, 53,
  55, 57, 58, 60, 62, 63]
_image_:
  _target_: levyjax.operators.image.build_random_mask
  shape: ${prior.shape}
  fraction: 0.3  # Of the pixels that are observed.
  seed: 0
