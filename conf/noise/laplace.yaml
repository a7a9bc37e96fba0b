_target_: levyjax.Laplace
