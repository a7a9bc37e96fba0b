_target_: levyjax.samplers.Conditional
variant: draw
sweeps: 20
burn_in: 100
