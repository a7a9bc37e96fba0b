"""Measurement models: the law of y given the operator's output Ax."""

from levyjax.likelihoods.additive import Additive, gaussian_stand_in
from levyjax.likelihoods.base import Likelihood, PointwiseLikelihood
from levyjax.likelihoods.clipped import Clipped
from levyjax.likelihoods.magnitude import Magnitude
from levyjax.likelihoods.nonlinear import Nonlinear
from levyjax.likelihoods.poisson import Poisson
from levyjax.likelihoods.quantized import Quantized

__all__ = [
    "Additive",
    "Clipped",
    "Likelihood",
    "Magnitude",
    "Nonlinear",
    "PointwiseLikelihood",
    "Poisson",
    "Quantized",
    "gaussian_stand_in",
]
