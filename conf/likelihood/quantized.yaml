# @package _global_
# y = step · round((Ax + n) / step)
likelihood:
  _target_: levyjax.likelihoods.Quantized
  noise: ${noise}
  step: 2.0
noise_level: 0.3
_image_:
  likelihood: {step: 0.5}
  noise_level: 0.05
