# Not the authors' rule: expired potentials replace the likelihood.
_target_: levyjax.samplers.MCGDiff
variant: frozen
kappa: ${tuned:null}
particles: 16
_search_:
  kappa: {low: 1.0e-5, high: 10.0, points: 10}
