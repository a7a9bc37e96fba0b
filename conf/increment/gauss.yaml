_target_: levyjax.Gauss
scale: 0.5
