"""Diffusion posterior samplers, and the components for writing new ones.

The docstrings share this notation:

- y = Ax + noise is the measurement. Every sampler but `Conditional` replaces the noise by its Gaussian approximation
  (`gaussian_stand_in`), of standard deviation σ_y.
- Under a non-linear likelihood, h(Ax) is the measurement without noise, and σ_y is `estimate_noise_scale()`.
- z = x + σε is the signal at the noise level σ, with standard normal ε, and σ′ is the next lower level.
- x̂ is the denoiser's estimate of x given z, and J its Jacobian.
- The bridge to a clean signal x is the law of the next z given x and z: N((1 − a)x + az, σ′²(1 − a)I), a = σ′²/σ².

Under a budget, each denoiser call and each Jacobian product counts as one call. In `denoiser_calls`, which a run
without a budget reports, a call and its first product count as one.
"""

from levyjax.diffusion import Step, reverse_diffusion
from levyjax.likelihoods import gaussian_stand_in
from levyjax.likelihoods.linear_gaussian import Proximal
from levyjax.samplers.augmented_gibbs import AugmentedGibbs
from levyjax.samplers.base import Algorithm, Sampler, UnsupportedProblemError
from levyjax.samplers.cdps import CDPS
from levyjax.samplers.conditional import Conditional
from levyjax.samplers.daps import DAPS
from levyjax.samplers.ddrm import DDRM
from levyjax.samplers.ddsmc import DDSMC
from levyjax.samplers.diffpir import DiffPIR
from levyjax.samplers.dpnp import DPnP
from levyjax.samplers.flower import Flower
from levyjax.samplers.fps import FPS
from levyjax.samplers.mcgdiff import MCGDiff
from levyjax.samplers.mgdm import MGDM
from levyjax.samplers.mgps import MGPS
from levyjax.samplers.mmps import MMPS
from levyjax.samplers.pigdm import PiGDM
from levyjax.samplers.pnp_flow import PnPFlow
from levyjax.samplers.pnpdm import PnPDM
from levyjax.samplers.reddiff import REDDiff
from levyjax.samplers.run import sample, sample_prior
from levyjax.samplers.tds import TDS
from levyjax.samplers.wiener import Wiener

__all__ = [
    "CDPS",
    "DAPS",
    "DDRM",
    "DDSMC",
    "FPS",
    "MGDM",
    "MGPS",
    "MMPS",
    "TDS",
    "Algorithm",
    "AugmentedGibbs",
    "Conditional",
    "DPnP",
    "DiffPIR",
    "Flower",
    "MCGDiff",
    "PiGDM",
    "PnPDM",
    "PnPFlow",
    "Proximal",
    "REDDiff",
    "Sampler",
    "Step",
    "UnsupportedProblemError",
    "Wiener",
    "gaussian_stand_in",
    "reverse_diffusion",
    "sample",
    "sample_prior",
]
