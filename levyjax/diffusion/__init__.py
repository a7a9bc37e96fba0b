"""The noise schedule, the denoiser interface, Tweedie's formula and the reverse-diffusion loop."""

from levyjax.diffusion.denoiser import Denoiser
from levyjax.diffusion.info import FailureCause, Info
from levyjax.diffusion.reverse import Step, reverse_diffusion, scan_noise_levels
from levyjax.diffusion.schedule import Schedule
from levyjax.diffusion.tweedie import denoise, score

__all__ = [
    "Denoiser",
    "FailureCause",
    "Info",
    "Schedule",
    "Step",
    "denoise",
    "reverse_diffusion",
    "scan_noise_levels",
    "score",
]
