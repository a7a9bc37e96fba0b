# @package _global_
# y = clip(Ax, low, high) + n
likelihood:
  _target_: levyjax.likelihoods.Clipped
  noise: ${noise}
  low: -2.0
  high: 3.0
noise_level: 0.3
_image_:
  likelihood: {low: -0.3, high: 0.3}
  noise_level: 0.05
