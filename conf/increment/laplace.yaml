_target_: levyjax.Laplace
scale: 1.0
