_target_: levyjax.Identity
length: ${length}
