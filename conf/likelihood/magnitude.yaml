# @package _global_
# y = |Ax − center| + n
likelihood:
  _target_: levyjax.likelihoods.Magnitude
  noise: ${noise}
  center: 1.0
noise_level: 0.3
_image_:
  likelihood: {center: 0.1}
  noise_level: 0.05
