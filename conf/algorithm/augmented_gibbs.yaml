_target_: levyjax.samplers.AugmentedGibbs
step_size: ${tuned:1.2}
friction: ${tuned:0.35}
start: ${tuned:2.0}
_objective_: energy
_search_:
  step_size: [0.9, 1.2, 1.5]
  friction: [0.2, 0.35, 0.7]
  start: [0.5, 2.0, 8.0]
