_target_: levyjax.pipeline.config.factories.require_image_prior
_image_:
  _target_: levyjax.Downsample
  shape: ${prior.shape}
  factor: 4
