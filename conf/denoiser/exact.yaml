_target_: levyjax.ExactOracle
