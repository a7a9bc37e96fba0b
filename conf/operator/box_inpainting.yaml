_target_: levyjax.pipeline.config.factories.require_image_prior
_image_:
  _target_: levyjax.operators.image.build_box_mask
  shape: ${prior.shape}
  side_fraction: 0.5  # The side of the hidden, centred box, relative to that of the image.
