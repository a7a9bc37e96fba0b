"""Scalar laws for jumps and noise, each represented as a mixture of Gaussians."""

from levyjax.laws.base import Law, check_continuous_law
from levyjax.laws.gauss import Gauss
from levyjax.laws.laplace import BernoulliLaplace, Laplace
from levyjax.laws.mixture import GaussianMixture
from levyjax.laws.student import StudentT

__all__ = ["BernoulliLaplace", "Gauss", "GaussianMixture", "Laplace", "Law", "StudentT", "check_continuous_law"]
