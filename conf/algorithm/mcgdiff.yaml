_target_: levyjax.samplers.MCGDiff
variant: released
kappa: ${tuned:null}
particles: ${tuned:null}  # 64, or derived from the budget.
_objective_: energy
_search_:
  kappa: {low: 1.0e-5, high: 10.0, points: 13}
_budget_search_:
  particles: [1, null]
