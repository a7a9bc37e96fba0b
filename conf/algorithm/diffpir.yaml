_target_: levyjax.samplers.DiffPIR
rho: ${tuned:null}
zeta: ${tuned:0.7}
_search_:
  rho: {low: 1e-4, high: 10, points: 20}
  zeta: [0.3, 0.7]
_budget_search_:
  rho: {low: 0.002, high: 200, points: 21}
  zeta: [0.3, 0.7, 1.0]
_image_:
  _budget_search_:
    rho: {low: 1e-4, high: 0.1, points: 13}
