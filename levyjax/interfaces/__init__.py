"""The base classes that a prior implements. Inference code depends on these alone, never on a particular prior."""

from levyjax.interfaces.denoising import DenoisingPosterior, ExactDenoiser, SweepCounts
from levyjax.interfaces.kernel import GibbsInfo, Kernel, as_kernel, run_chain
from levyjax.interfaces.prior import Prior

__all__ = [
    "DenoisingPosterior",
    "ExactDenoiser",
    "GibbsInfo",
    "Kernel",
    "Prior",
    "SweepCounts",
    "as_kernel",
    "run_chain",
]
