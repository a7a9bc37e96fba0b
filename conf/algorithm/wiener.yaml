_target_: levyjax.samplers.Wiener
training_signals: 16384
