_target_: levyjax.samplers.TDS
variance: ${tuned:null}
particles: null  # 16, or derived from the budget.
_search_:
  variance: {low: 10.0, high: 1.0e+6, points: 10}
_budget_search_:
  variance: {low: 100.0, high: 1.0e+6, points: 5}
_image_:
  _budget_search_:
    variance: {low: 1.0, high: 1.0e+4, points: 5}
