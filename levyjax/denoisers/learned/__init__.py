"""A neural denoiser that is trained on samples of a Lévy process, or of a prior on images."""

from levyjax.denoisers.learned.checkpoints import load
from levyjax.denoisers.learned.denoiser import LearnedDenoiser
from levyjax.denoisers.learned.training import train
from levyjax.denoisers.learned.updates import Training
from levyjax.denoisers.learned.weights import load_weights, save_weights

__all__ = ["LearnedDenoiser", "Training", "load", "load_weights", "save_weights", "train"]
