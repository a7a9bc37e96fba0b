"""Four samplers built from azula's classes, as references for `benchmarks.azula_comparison`."""

from typing import NamedTuple

import numpy as np
import torch
from azula.denoise import Denoiser, DiracPosterior
from azula.guidance import DiffPIRDenoiser, DPSSampler, MMPSDenoiser, TDSSampler
from azula.linalg.covariance import IsotropicCovariance
from azula.sample import DDIMSampler, DDPMSampler
from torch import Tensor

import levyjax as lj
import levyjax.torch as ljt
from levyjax.pipeline import pretrained


class AzulaDenoiser(Denoiser):
    """The pretrained network behind azula's interface. Time is the index of a noise level; 0 means no noise."""

    def __init__(self, sigmas: np.ndarray) -> None:
        super().__init__()
        self.steps, self.sigmas = len(sigmas), torch.tensor([0, *sigmas.tolist()])
        self.denoise = ljt.Denoiser(pretrained(lj.LevyProcess(lj.Laplace(1.0), 64), "leaderboard-1"))

    def schedule(self, t: Tensor) -> tuple[Tensor, Tensor]:
        sigma = self.sigmas[t.round().long()]
        alpha = (1 + sigma**2).rsqrt()
        return alpha, alpha * sigma

    def forward(self, x_t: Tensor, t: Tensor) -> DiracPosterior:
        alpha, sigma = self.schedule(t)
        return DiracPosterior(self.denoise(x_t / alpha, sigma / alpha))

    def build_sampler_options(self, start: int, stop: int) -> dict:
        return {"start": start, "stop": stop, "steps": start - stop, "silent": True}


class Measurements(NamedTuple):
    y: Tensor  # One row for each draw.
    matrix: Tensor
    noise_variance: float

    def measure(self, x: Tensor) -> Tensor:
        return x @ self.matrix.T


def sample_mmps(network: AzulaDenoiser, data: Measurements, x: Tensor, products: int) -> Tensor:
    noise = IsotropicCovariance(torch.tensor(data.noise_variance))
    guided = MMPSDenoiser(network, data.y, data.measure, noise, solver="gmres", iterations=products)
    return DDPMSampler(guided, **network.build_sampler_options(network.steps, 0))(x)


def sample_diffpir(network: AzulaDenoiser, data: Measurements, x: Tensor, rho: float, zeta: float) -> Tensor:
    # Under a mask, one iteration solves the proximal step exactly.
    guided = DiffPIRDenoiser(network, data.y, data.measure, data.noise_variance, lmbda=rho / data.noise_variance)
    for step_index in range(network.steps, 1, -1):
        # azula's eta scales the bridge's fraction of fresh noise, which changes with the noise level.
        fraction = 1 - float(network.sigmas[step_index - 1] / network.sigmas[step_index]) ** 2
        x = DDIMSampler(guided, eta=zeta / fraction, **network.build_sampler_options(step_index, step_index - 1))(x)
    return x


def sample_pigdm(network: AzulaDenoiser, data: Measurements, x: Tensor, variance: float, eta: float) -> Tensor:
    """With one particle, TDS is its own proposal. azula's PGDMSampler is for measurements without noise."""
    assert eta == 1

    def compute_log_twist(denoised: Tensor, sigma: Tensor) -> Tensor:
        std = (1 / (1 / variance + 1 / sigma**2) + data.noise_variance).sqrt()  # Under a mask, AAᵀ = I.
        return torch.distributions.Normal(data.measure(denoised), std).log_prob(data.y)

    return TDSSampler(network, compute_log_twist, **network.build_sampler_options(network.steps, 0))(x[None])[0]


def sample_cdps(network: AzulaDenoiser, data: Measurements, x: Tensor, zeta: float) -> Tensor:
    # azula takes one norm over the whole batch. Summing the per-draw norms keeps the draws independent.
    def compute_residual_norm(denoised: Tensor) -> Tensor:
        return (data.y - data.measure(denoised)).norm(dim=-1).sum()

    return DPSSampler(
        network,
        torch.zeros(()),
        compute_residual_norm,
        zeta=2**0.5 * zeta,
        **network.build_sampler_options(network.steps, 1),
    )(x)
