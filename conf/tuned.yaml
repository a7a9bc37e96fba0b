# For 100 steps, length 64 and Gaussian noise at 25 dB: the values that minimise the MMSE gap with the exact oracle.
# Tuned under the published schedule. `python -m experiments.publish tuned` writes this file.
gauss:
  denoising:
    cdps: {zeta: 0.3665}
    diffpir: {rho: 0.01274, zeta: 0.7}
    dpnp: {eta: 0.0307}
    l1: {weight: 0.02387}
    l2: {weight: 0.06015}
    log: {weight: 0.04421}
  deconvolution:
    cdps: {zeta: 0.9427}
    diffpir: {rho: 0.02336, zeta: 0.7}
    dpnp: {eta: 0.2424}
    l1: {weight: 0.0221}
    l2: {weight: 0.06015}
    log: {weight: 0.0379}
  inpainting:
    cdps: {zeta: 0.4642}
    diffpir: {rho: 0.0006158, zeta: 0.7}
    dpnp: {eta: 0.4375}
    l1: {weight: 0.02047}
    l2: {weight: 0.06497}
    log: {weight: 0.04775}
  fourier:
    cdps: {zeta: 0.2285}
    diffpir: {rho: 0.02336, zeta: 0.7}
    dpnp: {eta: 6.236}
    l1: {weight: 0.1031}
    l2: {weight: 0.1031}
    log: {weight: 0.1114}
laplace:
  denoising:
    cdps: {zeta: 0.2894}
    diffpir: {rho: 0.04281, zeta: 0.7}
    dpnp: {eta: 0.1805}
    daps_exact: {spread: 0.9487}
    l1: {weight: 0.09548}
    l2: {weight: 0.06015}
    log: {weight: 0.1299}
    mcgdiff_frozen: {kappa: 2.154e-10}
    mgps_relative: {learning_rate: 0.2449, midpoint: 0.95}
    pigdm_tweedie: {variance: 100.0}
    pnpdm_exact: {rho: 1.0, rho_min: 0.009487}
    reddiff: {weight: 0.03162, learning_rate: 0.2154}
    tds: {variance: 464.2}
  deconvolution:
    cdps: {zeta: 0.3665}
    diffpir: {rho: 0.1438, zeta: 0.7}
    dpnp: {eta: 0.7897}
    daps_exact: {spread: 0.6463}
    l1: {weight: 0.07579}
    l2: {weight: 0.0557}
    log: {weight: 0.09548}
    mcgdiff_frozen: {kappa: 0.02154}
    mgps_relative: {learning_rate: 0.2449, midpoint: 0.95}
    mmps: {variance: 10.0}
    pigdm_tweedie: {variance: 100.0}
    pnpdm_exact: {rho: 10.0, rho_min: 0.03}
    reddiff: {weight: 0.1, learning_rate: 0.01}
    tds: {variance: 166800000.0}
  inpainting:
    cdps: {zeta: 0.2894}
    diffpir: {rho: 6.158e-09, zeta: 0.7}
    dpnp: {eta: 1.914}
    daps_exact: {spread: 0.6463}
    l1: {weight: 0.06015}
    l2: {weight: 0.06015}
    log: {weight: 0.2062}
    mcgdiff_frozen: {kappa: 0.0002154}
    mgps_relative: {learning_rate: 0.4949, midpoint: 0.75}
    pigdm_tweedie: {variance: 100.0}
    pnpdm_exact: {rho: 10.0, rho_min: 0.03}
    reddiff: {weight: 0.03162, learning_rate: 0.2154}
    tds: {variance: 129.2}
  fourier:
    cdps: {zeta: 0.2285}
    diffpir: {rho: 0.1438, zeta: 0.7}
    dpnp: {eta: 15.12}
    daps_exact: {spread: 0.6463}
    l1: {weight: 0.3536}
    l2: {weight: 0.1031}
    log: {weight: 0.4125}
    mcgdiff_frozen: {kappa: 0.004642}
    mgps_relative: {learning_rate: 0.2449, midpoint: 0.95}
    pigdm_tweedie: {variance: 100.0}
    pnpdm_exact: {rho: 100.0, rho_min: 0.3}
    reddiff: {weight: 0.03162, learning_rate: 0.2154}
    tds: {variance: 3594000.0}
student3:
  denoising:
    cdps: {zeta: 0.08886}
    diffpir: {rho: 0.1438, zeta: 0.7}
    dpnp: {eta: 0.3257}
    l1: {weight: 0.1031}
    l2: {weight: 0.0557}
    log: {weight: 0.1516}
  deconvolution:
    cdps: {zeta: 0.08886}
    diffpir: {rho: 0.1438, zeta: 0.7}
    dpnp: {eta: 15.12}
    l1: {weight: 0.09548}
    l2: {weight: 0.06015}
    log: {weight: 0.1768}
  inpainting:
    cdps: {zeta: 0.1125}
    diffpir: {rho: 0.002069, zeta: 0.7}
    dpnp: {eta: 36.65}
    l1: {weight: 0.08841}
    l2: {weight: 0.07579}
    log: {weight: 0.2806}
  fourier:
    cdps: {zeta: 0.08886}
    diffpir: {rho: 0.1438, zeta: 0.7}
    dpnp: {eta: 1.061}
    l1: {weight: 0.2228}
    l2: {weight: 0.1114}
    log: {weight: 0.4455}
student2:
  denoising:
    cdps: {zeta: 12.66}
    diffpir: {rho: 0.2637, zeta: 0.7}
    dpnp: {eta: 0.4375}
    l1: {weight: 0.2062}
    l2: {weight: 0.03249}
    log: {weight: 0.2806}
  deconvolution:
    cdps: {zeta: 0.1125}
    diffpir: {rho: 0.2637, zeta: 0.7}
    dpnp: {eta: 1701.0}
    l1: {weight: 0.1299}
    l2: {weight: 0.06015}
    log: {weight: 0.191}
  inpainting:
    cdps: {zeta: 0.08886}
    diffpir: {rho: 0.04281, zeta: 0.7}
    dpnp: {eta: 388.8}
    l1: {weight: 0.1516}
    l2: {weight: 0.0557}
    log: {weight: 0.4455}
  fourier:
    cdps: {zeta: 0.07017}
    diffpir: {rho: 0.2637, zeta: 0.7}
    dpnp: {eta: 11.25}
    l1: {weight: 0.4455}
    l2: {weight: 0.1114}
    log: {weight: 0.7637}
student1:
  denoising:
    cdps: {zeta: 1.914}
    diffpir: {rho: 5.456, zeta: 0.7}
    dpnp: {eta: 3.455}
    daps_exact: {spread: 0.9487}
    l1: {weight: 2.078}
    l2: {weight: 0.0001088}
    log: {weight: 4.157}
    mcgdiff_frozen: {kappa: 2.154e-08}
    mgps_relative: {learning_rate: 1.0, midpoint: 0.75}
    pigdm_tweedie: {variance: 1000.0}
    pnpdm_exact: {rho: 10.0, rho_min: 0.3}
    reddiff: {weight: 1.0, learning_rate: 0.002154}
    tds: {variance: 12920000.0}
  deconvolution:
    cdps: {zeta: 0.1425}
    diffpir: {rho: 5.456, zeta: 0.7}
    dpnp: {eta: 388.8}
    daps_exact: {spread: 0.6463}
    l1: {weight: 1.309}
    l2: {weight: 0.08841}
    log: {weight: 2.245}
    mcgdiff_frozen: {kappa: 0.02154}
    mgps_relative: {learning_rate: 0.2449, midpoint: 0.75}
    mmps: {variance: 1000.0}
    pigdm_tweedie: {variance: 3162.0}
    pnpdm_exact: {rho: 1000.0, rho_min: 0.3}
    reddiff: {weight: 1.0, learning_rate: 0.04642}
    tds: {variance: 46420000.0}
  inpainting:
    cdps: {zeta: 0.07017}
    diffpir: {rho: 5.456, zeta: 0.7}
    dpnp: {eta: 32570.0}
    daps_exact: {spread: 0.6463}
    l1: {weight: 1.527}
    l2: {weight: 0.03008}
    log: {weight: 3.848}
    mcgdiff_frozen: {kappa: 0.02154}
    mgps_relative: {learning_rate: 0.2449, midpoint: 0.95}
    pigdm_tweedie: {variance: 100000.0}
    pnpdm_exact: {rho: 1000.0, rho_min: 0.3}
    reddiff: {weight: 0.3162, learning_rate: 0.2154}
    tds: {variance: 12920000.0}
  fourier:
    cdps: {zeta: 0.1805}
    diffpir: {rho: 5.456, zeta: 0.7}
    dpnp: {eta: 66.15}
    daps_exact: {spread: 0.9487}
    l1: {weight: 2.828}
    l2: {weight: 0.191}
    log: {weight: 6.109}
    mcgdiff_frozen: {kappa: 0.4642}
    mgps_relative: {learning_rate: 0.4949, midpoint: 0.95}
    pigdm_tweedie: {variance: 3162.0}
    pnpdm_exact: {rho: 1000.0, rho_min: 3.0}
    reddiff: {weight: 0.1, learning_rate: 0.04642}
    tds: {variance: 3594000.0}
bernoulli_laplace:
  denoising:
    cdps: {zeta: 0.4642}
    diffpir: {rho: 0.01274, zeta: 0.7}
    dpnp: {eta: 0.1343}
    daps_exact: {spread: 0.6463}
    l1: {weight: 0.1299}
    l2: {weight: 0.05157}
    log: {weight: 0.1403}
    mcgdiff_frozen: {kappa: 4.642e-11}
    mgps_relative: {learning_rate: 0.4949, midpoint: 0.95}
    pigdm_tweedie: {variance: 31.62}
    pnpdm_exact: {rho: 0.1, rho_min: 0.03}
    reddiff: {weight: 1.0, learning_rate: 0.2154}
    tds: {variance: 129.2}
  deconvolution:
    cdps: {zeta: 0.5878}
    diffpir: {rho: 0.006952, zeta: 0.7}
    dpnp: {eta: 2.572}
    daps_exact: {spread: 0.6463}
    l1: {weight: 0.04775}
    l2: {weight: 0.08841}
    log: {weight: 0.03509}
    mcgdiff_frozen: {kappa: 1e-05}
    mgps_relative: {learning_rate: 0.4949, midpoint: 0.95}
    mmps: {variance: 0.1}
    pigdm_tweedie: {variance: 31.62}
    pnpdm_exact: {rho: 1.0, rho_min: 0.09487}
    reddiff: {weight: 0.3162, learning_rate: 0.2154}
    tds: {variance: 129.2}
  inpainting:
    cdps: {zeta: 0.5878}
    diffpir: {rho: 0.006952, zeta: 0.7}
    dpnp: {eta: 11.25}
    daps_exact: {spread: 0.6463}
    l1: {weight: 0.09548}
    l2: {weight: 0.06497}
    log: {weight: 0.1031}
    mcgdiff_frozen: {kappa: 4.642e-05}
    mgps_relative: {learning_rate: 0.4949, midpoint: 0.95}
    pigdm_tweedie: {variance: 31.62}
    pnpdm_exact: {rho: 1.0, rho_min: 0.03}
    reddiff: {weight: 0.001, learning_rate: 0.2154}
    tds: {variance: 46420000.0}
  fourier:
    cdps: {zeta: 0.5878}
    diffpir: {rho: 0.01274, zeta: 0.7}
    dpnp: {eta: 0.3257}
    daps_exact: {spread: 0.6463}
    l1: {weight: 0.1299}
    l2: {weight: 0.1637}
    log: {weight: 0.009475}
    mcgdiff_frozen: {kappa: 0.0002154}
    mgps_relative: {learning_rate: 0.4949, midpoint: 0.95}
    pigdm_tweedie: {variance: 1000.0}
    pnpdm_exact: {rho: 1.0, rho_min: 0.09487}
    reddiff: {weight: 0.1, learning_rate: 1.0}
    tds: {variance: 129.2}
