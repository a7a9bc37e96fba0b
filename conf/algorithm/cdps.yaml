_target_: levyjax.samplers.CDPS
zeta: ${tuned:null}
_search_:
  zeta: {low: 1e-3, high: 10, points: 40}
_budget_search_:
  zeta: {low: 0.03162, high: 31.62, points: 19}
_image_:
  _budget_search_:
    zeta: {low: 0.01, high: 3.162, points: 16}
