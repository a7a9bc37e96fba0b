# Not the authors' rule: the learning rate is relative to the bridge.
_target_: levyjax.samplers.MGPS
variant: relative
learning_rate: ${tuned:0.3}
midpoint: ${tuned:0.75}
gradient_steps: 4
_search_:
  learning_rate: {low: 0.06, high: 1.0, points: 5}
  midpoint: [0.5, 0.75, 0.95]
