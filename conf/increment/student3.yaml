_target_: levyjax.StudentT
df: 3.0
scale: 1.0
