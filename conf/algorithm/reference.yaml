_target_: levyjax.Reference
