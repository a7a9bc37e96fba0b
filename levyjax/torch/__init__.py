"""Adapters between levyjax and PyTorch. They need the `torch` extra, and `import levyjax` does not load them."""

import importlib.util

if importlib.util.find_spec("torch") is None:
    raise ModuleNotFoundError('levyjax.torch needs PyTorch. In a clone, run: pip install ".[torch]"', name="torch")

from levyjax.torch.denoiser import Denoiser
from levyjax.torch.evaluation import Result, evaluate
from levyjax.torch.models import AzulaDenoiser, DiffusersModel, EpsilonModel
from levyjax.torch.operator import Operator
from levyjax.torch.sampler import Sampler, SamplerWarning
from levyjax.torch.task import Task, build_physics
from levyjax.torch.value_map import ValueMap
from levyjax.torch.wrapped_module import wrap_module

__all__ = [
    "AzulaDenoiser",
    "Denoiser",
    "DiffusersModel",
    "EpsilonModel",
    "Operator",
    "Result",
    "Sampler",
    "SamplerWarning",
    "Task",
    "ValueMap",
    "build_physics",
    "evaluate",
    "wrap_module",
]
