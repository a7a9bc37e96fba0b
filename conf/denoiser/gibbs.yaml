_target_: levyjax.GibbsOracle
# null selects a value from the increment law and the noise level.
burn_in: null
sweeps: null
