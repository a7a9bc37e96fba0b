_target_: levyjax.samplers.MGDM
learning_rate: ${tuned:0.03}
gradient_steps: null  # 3, or derived from the budget.
draw_steps: null  # 19, or derived from the budget.
_objective_: energy
_search_:
  learning_rate: {low: 0.015, high: 1.92, points: 8}
