# y ~ Poisson(gain · softplus(Ax))
_target_: levyjax.likelihoods.Poisson
gain: 5.0
_image_:
  gain: 20.0
