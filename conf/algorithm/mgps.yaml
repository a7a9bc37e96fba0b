_target_: levyjax.samplers.MGPS
variant: released
learning_rate: ${tuned:0.1}
midpoint: ${tuned:0.5}
gradient_steps: null  # 2, and 20 at some levels.
_objective_: energy
_search_:
  learning_rate: {low: 0.0125, high: 1.6, points: 8}
  midpoint: [0.5, 0.75, 0.9, 0.95]
