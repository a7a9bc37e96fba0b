_target_: levyjax.samplers.PiGDM
variant: null  # released, or tweedie if variance is given.
variance: ${tuned:null}
signal_variance: ${tuned:null}
weight: ${tuned:1.0}
eta: ${tuned:1.0}
_objective_: energy
_search_:
  weight: {low: 0.0625, high: 4.0, points: 13}
  eta: [0.2, 1.0]
_budget_search_:
  signal_variance: [1.0, 100.0]
_image_:
  signal_variance: ${tuned:1.0}
