_target_: levyjax.samplers.MMPS
variance: ${tuned:null}
products: null  # 3, or derived from the budget.
_search_:
  variance: [0.1, 10.0, 1000.0]
