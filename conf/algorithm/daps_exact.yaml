# Not the authors' rule: x is drawn exactly, under the true noise level.
_target_: levyjax.samplers.DAPS
variant: exact
spread: ${tuned:1.0}
ode_steps: 3
products: 0
_search_:
  spread: {low: 0.03, high: 3.0, points: 13}
