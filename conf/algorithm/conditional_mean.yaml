# Bridges to the conditional mean, and so shows the variance that a schedule loses.
_target_: levyjax.samplers.Conditional
variant: mean
sweeps: 20
burn_in: 100
