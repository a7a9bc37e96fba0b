_target_: examples.projected.Projected
weight: 0.3
_search_:
  weight: {low: 1e-3, high: 100, points: 20}
