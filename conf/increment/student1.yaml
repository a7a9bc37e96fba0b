_target_: levyjax.StudentT
df: 1.0
scale: 1.0
