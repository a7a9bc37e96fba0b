_target_: levyjax.samplers.DDRM
eta: ${tuned:0.85}
eta_b: ${tuned:1.0}
_objective_: energy  # The gap selects values that collapse its draws.
_search_:
  eta: [0.1, 0.4, 0.7, 0.85, 1.0]
  eta_b: [0.4, 0.7, 1.0]
