_target_: levyjax.samplers.DAPS
variant: langevin
spread: ${tuned:1.0}
noise_factor: ${tuned:0.1414}
ode_steps: null  # 5, or derived from the budget.
products: 0
_objective_: energy
_search_:
  spread: {low: 0.125, high: 2.0, points: 9}
  noise_factor: [0.1414, 1.0]
