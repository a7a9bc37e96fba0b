# Takes precedence over tuned.yaml under schedule=fitted, whose unit for this increment is 0.5 and not 1.
# The values that `preset=standard` selected where the value in tuned.yaml gave a larger gap than under the published schedule.
gauss:
  denoising:
    cdps: {zeta: 0.1425}
    dpnp: {eta: 0.07444}
  deconvolution:
    cdps: {zeta: 0.4642}
  inpainting:
    cdps: {zeta: 0.1805}
  fourier:
    cdps: {zeta: 0.1125}
