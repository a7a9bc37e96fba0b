_target_: levyjax.estimators.L2
weight: ${tuned:1.0}
_search_:
  weight: {low: 1e-5, high: 1e5, points: 300}
_image_:
  _search_:
    weight: {low: 1e-3, high: 10, points: 30}
