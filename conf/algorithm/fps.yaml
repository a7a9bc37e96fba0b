_target_: levyjax.samplers.FPS
noise_fraction: ${tuned:0.95}
particles: ${tuned:null}  # 5, or derived from the budget.
_objective_: energy
_search_:
  noise_fraction: [0.05, 0.15, 0.3, 0.5, 0.8, 0.95, 1.0]
_budget_search_:
  particles: [1, null]
