_target_: levyjax.StudentT
df: 2.0
scale: 1.0
