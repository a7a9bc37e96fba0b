"""The chain driver behind `levyjax.posterior`, its stopping rule and its diagnostics. It works with any prior."""

from levyjax.mcmc.driver import posterior
from levyjax.mcmc.method import ChainMethod
from levyjax.mcmc.result import Posterior

__all__ = ["ChainMethod", "Posterior", "posterior"]
