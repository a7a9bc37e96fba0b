_target_: levyjax.samplers.PnPDM
exact_draws: false
rho: ${tuned:null}
rho_min: ${tuned:null}
decay: 0.9
rounds: 100
draw_steps: null  # 35, or derived from the budget.
_objective_: energy
_search_:
  rho: {low: 0.1, high: 1000.0, points: 9}
  rho_min: {low: 0.009487, high: 3.0, points: 11}
_image_:
  _search_:
    rho: {low: 0.1, high: 10.0, points: 5}
    rho_min: {low: 0.009375, high: 0.3, points: 11}
