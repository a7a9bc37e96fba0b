_target_: levyjax.samplers.REDDiff
weight: ${tuned:0.25}
learning_rate: ${tuned:0.1}
_search_:
  weight: {low: 0.00390625, high: 4.0, points: 11}
  learning_rate: {low: 0.0015625, high: 0.8, points: 10}
