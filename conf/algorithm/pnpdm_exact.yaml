# Not the authors' rule: an oracle draws x exactly, in one call.
_target_: levyjax.samplers.PnPDM
exact_draws: true
rho: ${tuned:null}
rho_min: ${tuned:null}
decay: 0.93
rounds: 100
_search_:
  rho: {low: 1.0, high: 1000.0, points: 4}
  rho_min: {low: 0.03, high: 3.0, points: 5}
