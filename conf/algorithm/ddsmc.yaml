_target_: levyjax.samplers.DDSMC
spread: ${tuned:0.47}
eta: ${tuned:0.5}
particles: ${tuned:null}  # 16, or derived from the budget.
_objective_: energy
_search_:
  spread: {low: 0.05875, high: 1.88, points: 11}
  eta: [0.0, 0.5, 1.0]
_budget_search_:
  particles: [1, null]
