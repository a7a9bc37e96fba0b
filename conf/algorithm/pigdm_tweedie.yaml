# Not the authors' rule: the guidance has the weight of Tweedie's formula.
_target_: levyjax.samplers.PiGDM
variant: tweedie
variance: ${tuned:null}
eta: 1.0
_search_:
  variance: {low: 10.0, high: 1.0e+6, points: 11}
