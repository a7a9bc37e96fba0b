# y = Ax + n
_target_: levyjax.likelihoods.Additive
noise: ${noise}
