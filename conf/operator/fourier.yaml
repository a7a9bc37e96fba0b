_target_: levyjax.pipeline.config.factories.build_fourier_bands
length: ${length}
period: 64
frequencies: [0, 1, 2, 3, 4, 6, 8, 9, 12, 13, 17, 18, 19, 21, 25, 27, 29, 31, 32]
_image_:
  _target_: levyjax.operators.image.build_fourier_lines
  shape: ${prior.shape}
  fraction: 0.25  # Of the lines that are measured.
  seed: 0
