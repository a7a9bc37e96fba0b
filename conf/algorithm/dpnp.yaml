_target_: levyjax.samplers.DPnP
eta: ${tuned:null}
eta_min: ${tuned:null}
_search_:
  eta: {low: 0.1, high: 1e4, points: 40}
_budget_search_:
  eta: {low: 0.06325, high: 632.5, points: 17}
  eta_min: {low: 0.01, high: 1.0, points: 9}
_image_:
  _budget_search_:
    eta: {low: 0.03, high: 3.0, points: 9}
    eta_min: {low: 0.005, high: 0.16, points: 6}
