_target_: levyjax.samplers.Flower
variance: ${tuned:null}
gamma: ${tuned:1.0}
_objective_: energy
_search_:
  variance: {low: 0.01, high: 100.0, points: 9}
  gamma: [0.0, 1.0]
