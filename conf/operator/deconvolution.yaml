_target_: levyjax.pipeline.config.factories.build_gaussian_blur
length: ${length}
taps: 13
width: 2.0
_image_:
  _target_: levyjax.operators.image.build_gaussian_blur
  shape: ${prior.shape}
  std: 1.5
