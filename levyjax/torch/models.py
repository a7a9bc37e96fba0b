"""A denoiser in the calling conventions of guided-diffusion, diffusers and azula."""

import types
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch

from levyjax import diffusion
from levyjax.diffusion.schedule import _PUBLISHED_SIGMAS
from levyjax.torch.denoiser import Denoiser


class EpsilonModel(torch.nn.Module):
    """Predicts the noise as `model(x_t, timestep)`, which is the convention of guided-diffusion.

    With σ = √(1/ᾱ − 1) and z = x_t / √ᾱ at that timestep, the prediction is (z − E[x | z]) / σ.

    Args:
        denoiser: A `levyjax.torch.Denoiser`, or an `lj.Denoiser` to wrap in one.
        alphas_cumprod: ᾱ at each timestep. None is the published schedule: β linear from 1e-4 to 0.02 in 1,000 steps.
        learn_sigma: Whether to append as many channels again, filled with −1, which selects the bridge's variance.

    Raises:
        ValueError: If `alphas_cumprod` is not a vector with entries strictly between 0 and 1.
    """

    def __init__(self, denoiser: Any, alphas_cumprod: Any = None, learn_sigma: bool = False) -> None:
        super().__init__()
        self.denoiser, self.learn_sigma, sigmas = _as_module(denoiser), learn_sigma, _PUBLISHED_SIGMAS
        if alphas_cumprod is not None:
            alphas = torch.as_tensor(alphas_cumprod, dtype=torch.float64).numpy(force=True)
            if alphas.ndim != 1 or not len(alphas) or not np.all((alphas > 0) & (alphas < 1)):
                raise ValueError("alphas_cumprod must be a vector with entries strictly between 0 and 1.")
            sigmas = np.sqrt(1 / alphas - 1)
        self._log_sigmas = np.log(sigmas)

    def forward(self, x_t: torch.Tensor, timestep: Any, *arguments: Any, **options: Any) -> Any:
        """Return the predicted noise, with the shape of `x_t`, or twice its channels under `learn_sigma`.

        Args:
            x_t: The variance-preserving states, with the batch on the first axis.
            timestep: One timestep, or one for each state. Between integers, log σ is interpolated.
            *arguments: Ignored.
            **options: Ignored.

        Raises:
            ValueError: If `timestep` is outside the schedule.
        """
        steps = np.array(torch.as_tensor(timestep).flatten().tolist(), float)
        if not np.all((steps >= 0) & (steps <= len(self._log_sigmas) - 1)):
            raise ValueError(f"timestep must be between 0 and {len(self._log_sigmas) - 1}, but got {timestep!s:.60}.")
        sigmas = torch.from_numpy(np.exp(np.interp(steps, np.arange(len(self._log_sigmas)), self._log_sigmas)))
        sigma = _align_with_batch(sigmas, x_t)
        noisy = x_t * (1 + sigma**2).sqrt()
        noise = ((noisy - self.denoiser(noisy, sigmas)) / sigma).to(x_t.dtype)
        return torch.cat([noise, torch.full_like(noise, -1)], dim=1) if self.learn_sigma else noise


class _DiffusersOutput(NamedTuple):
    sample: torch.Tensor


class DiffusersModel(EpsilonModel):
    """An `EpsilonModel` in place of the `UNet2DModel` of diffusers: `model(sample, timestep).sample` is the noise.

    Args:
        denoiser: A `levyjax.torch.Denoiser`, or an `lj.Denoiser` to wrap in one.
        alphas_cumprod: `scheduler.alphas_cumprod`. None is the default of `DDPMScheduler`.

    Attributes:
        config: Has `in_channels`, `out_channels`, and `sample_size`, which is (height, width).
    """

    def __init__(self, denoiser: Any, alphas_cumprod: Any = None) -> None:
        super().__init__(denoiser, alphas_cumprod)
        channels, *size = self.denoiser.signal_shape
        self.config = types.SimpleNamespace(in_channels=channels, out_channels=channels, sample_size=tuple(size))

    @property
    def dtype(self) -> torch.dtype:
        """The dtype that the module was last converted to."""
        return self.denoiser.placeholder.dtype

    @property
    def device(self) -> torch.device:
        """The device that the module was last moved to."""
        return self.denoiser.placeholder.device

    def forward(self, sample: torch.Tensor, timestep: Any, *arguments: Any, **options: Any) -> Any:  # type: ignore[override]
        """Return a tuple whose only entry, `.sample`, is `EpsilonModel.forward(sample, timestep)`."""
        return _DiffusersOutput(super().forward(sample, timestep))


class _AzulaPosterior(NamedTuple):
    mean: torch.Tensor


class AzulaDenoiser(torch.nn.Module):
    """A denoiser for azula's samplers: `model(x_t, t).mean` is E[x | x_t], where x_t = α(t) x + σ(t) ε.

    Args:
        denoiser: A `levyjax.torch.Denoiser`, or an `lj.Denoiser` to wrap in one.
        schedule: Maps t to (α, σ), as `azula.noise.VPSchedule()` does.
    """

    def __init__(self, denoiser: Any, schedule: Callable) -> None:
        super().__init__()
        self.denoiser, self.schedule = _as_module(denoiser), schedule

    def forward(self, x_t: torch.Tensor, t: torch.Tensor, **options: Any) -> Any:
        """Return an object whose `mean` has the shape of `x_t`. `t` has shape () or (B,); `options` are ignored."""
        alpha, sigma = self.schedule(t)
        return _AzulaPosterior(self.denoiser(x_t / _align_with_batch(alpha, x_t), sigma / alpha).to(x_t.dtype))


def _as_module(denoiser: Denoiser | diffusion.Denoiser | object) -> Denoiser:
    return denoiser if isinstance(denoiser, Denoiser) else Denoiser(denoiser)  # type: ignore[arg-type]


def _align_with_batch(values: torch.Tensor, batch: torch.Tensor) -> torch.Tensor:
    """Reshape `values` to broadcast along the first axis of `batch`, on its device and in at least float32."""
    dtype = torch.promote_types(batch.dtype, torch.float32)
    return values.to(batch.device, dtype).reshape(-1, *[1] * (batch.ndim - 1))
