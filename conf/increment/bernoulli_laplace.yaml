_target_: levyjax.BernoulliLaplace
p: 0.1
scale: 1.0
