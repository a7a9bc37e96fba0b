"""How far is a diffusion posterior sampler from the true posterior?"""

# The command line imports this package before it parses `--help` or installs its signal handlers.
__lazy_modules__ = [
    "levyjax",
    "levyjax.denoisers.conditional_oracle",
    "levyjax.denoisers.exact_oracle",
    "levyjax.denoisers.gibbs_oracle",
    "levyjax.diffusion",
    "levyjax.estimators",
    "levyjax.evaluate",
    "levyjax.interfaces",
    "levyjax.laws",
    "levyjax.laws.fitting",
    "levyjax.likelihoods",
    "levyjax.mcmc",
    "levyjax.operators",
    "levyjax.parallel",
    "levyjax.priors.gaussian_mixture",
    "levyjax.priors.levy.process",
    "levyjax.priors.wavelet_tree.prior",
    "levyjax.problem",
    "levyjax.samplers",
    "levyjax.samplers.reference",
    "levyjax.tracing",
    "levyjax.tuning",
]

import sys
import types

from levyjax import estimators, gibbs, likelihoods, metrics, samplers, testing
from levyjax.denoisers.conditional_oracle import ConditionalOracle
from levyjax.denoisers.exact_oracle import ExactOracle
from levyjax.denoisers.gibbs_oracle import GibbsOracle
from levyjax.diffusion import Denoiser, FailureCause, Schedule, denoise, score
from levyjax.estimators import estimate
from levyjax.evaluate import evaluate
from levyjax.interfaces import Prior
from levyjax.laws import BernoulliLaplace, Gauss, GaussianMixture, Laplace, Law, StudentT
from levyjax.laws.fitting import fit
from levyjax.likelihoods import Likelihood
from levyjax.mcmc import Posterior, posterior
from levyjax.operators import (
    Blur,
    Convolution,
    Downsample,
    FourierLines,
    Identity,
    Mask,
    Matrix,
    Operator,
    PartialFourier,
)
from levyjax.parallel import across_hosts
from levyjax.priors.gaussian_mixture import GaussianMixturePrior
from levyjax.priors.levy.process import LevyProcess
from levyjax.priors.wavelet_tree.prior import WaveletTree
from levyjax.problem import Problem
from levyjax.samplers import Sampler, sample, sample_prior
from levyjax.samplers.reference import Reference
from levyjax.tracing import trace_sampler
from levyjax.tuning import tune

__all__ = [
    "BernoulliLaplace",
    "Blur",
    "ConditionalOracle",
    "Convolution",
    "Denoiser",
    "Downsample",
    "ExactOracle",
    "FailureCause",
    "FourierLines",
    "Gauss",
    "GaussianMixture",
    "GaussianMixturePrior",
    "GibbsOracle",
    "Identity",
    "Laplace",
    "Law",
    "LevyProcess",
    "Likelihood",
    "Mask",
    "Matrix",
    "Operator",
    "PartialFourier",
    "Posterior",
    "Prior",
    "Problem",
    "Reference",
    "Sampler",
    "Schedule",
    "StudentT",
    "WaveletTree",
    "across_hosts",
    "denoise",
    "estimate",
    "estimators",
    "evaluate",
    "fit",
    "gibbs",
    "likelihoods",
    "metrics",
    "posterior",
    "sample",
    "sample_prior",
    "samplers",
    "score",
    "testing",
    "trace_sampler",
    "tune",
]


class _Package(types.ModuleType):
    """Keeps `evaluate` bound to the function: importing the submodule of that name would replace the lazy import."""

    def __setattr__(self, name: str, value: object) -> None:
        if not (name == "evaluate" and isinstance(value, types.ModuleType)):
            super().__setattr__(name, value)


sys.modules[__name__].__class__ = _Package
