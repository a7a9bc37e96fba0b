_target_: levyjax.samplers.PnPFlow
step_size: ${tuned:1.0}
alpha: ${tuned:1.0}
noise_draws: null  # 5, or 1 under a budget.
_objective_: energy
_search_:
  step_size: [0.5, 1.0, 1.5, 2.0]
  alpha: {low: 0.01, high: 1.0, points: 9}
