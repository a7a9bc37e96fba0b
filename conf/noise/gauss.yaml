_target_: levyjax.Gauss
