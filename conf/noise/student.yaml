_target_: levyjax.StudentT
df: 3.0
