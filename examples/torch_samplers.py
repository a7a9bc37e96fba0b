"""Score five samplers from deepinv, diffusers and azula, without changes to their code.

Run `python -m examples.torch_samplers increment=laplace operator=inpainting`, with any settings of one sweep job.
"""

import sys

import deepinv as dinv
import torch
from azula.guidance import MMPSDenoiser
from azula.linalg.covariance import IsotropicCovariance
from azula.noise import VESchedule
from azula.sample import DDPMSampler
from diffusers import DDPMScheduler

import levyjax.torch as ljt

STEP_COUNT = 100


def sample_deepinv_diffpir(task: ljt.Task) -> torch.Tensor:
    sampler = dinv.sampling.DiffPIR(task.denoiser, dinv.optim.L2(), task.noise_std, STEP_COUNT, zeta=0.7, lambda_=1.0)
    return sampler(task.y, task.physics)


def sample_deepinv_dps(task: ljt.Task) -> torch.Tensor:
    return dinv.sampling.DPS(task.denoiser, num_steps=STEP_COUNT, weight=20.0)(task.y, task.physics)


def sample_deepinv_moment_matching(task: ljt.Task) -> torch.Tensor:
    sde = dinv.sampling.VarianceExplodingDiffusion(None, float(task.sigmas[-1]), float(task.sigmas[0]), alpha=1.0)
    solver = dinv.sampling.DDPMSolver(torch.linspace(1, 0, STEP_COUNT))
    fidelity = dinv.sampling.MomentMatchingDataFidelity()
    sampler = dinv.sampling.PosteriorDiffusion(fidelity, task.denoiser, sde, solver, minus_one_one=False)
    return sampler(task.y, task.physics, x_init=task.shape)


def sample_diffusers_dps(task: ljt.Task) -> torch.Tensor:
    model, scheduler, x = ljt.DiffusersModel(task.denoiser), DDPMScheduler(clip_sample=False), torch.randn(task.shape)
    scheduler.set_timesteps(STEP_COUNT)
    for timestep in scheduler.timesteps:
        step = scheduler.step(model(x.requires_grad_(), timestep).sample, timestep, x)
        residual_norms = (task.y - task.operator(step.pred_original_sample)).flatten(1).norm(dim=1)
        x = (step.prev_sample - 0.3 * torch.autograd.grad(residual_norms.sum(), x)[0]).detach()
    return x


def sample_azula_mmps(task: ljt.Task) -> torch.Tensor:
    model = ljt.AzulaDenoiser(task.denoiser, VESchedule(float(task.sigmas[-1]), float(task.sigmas[0])))
    noise = IsotropicCovariance(torch.tensor(task.noise_std**2))
    guided = MMPSDenoiser(model, task.y.flatten(1), lambda x: task.operator(x).flatten(1), noise, iterations=3)
    sampler = DDPMSampler(guided, steps=STEP_COUNT, silent=True)
    return sampler(sampler.init(task.shape, var=0.0))


# deepinv's DiffPIR and DPS clamp, so they retain the default value_range. The others run in the prior's units.
SAMPLERS: dict = {
    "deepinv-diffpir": (sample_deepinv_diffpir, {}),
    "deepinv-dps": (sample_deepinv_dps, {}),
    "deepinv-moment-matching": (sample_deepinv_moment_matching, {"value_range": None}),
    "diffusers-dps": (sample_diffusers_dps, {"value_range": None}),
    "azula-mmps": (sample_azula_mmps, {"value_range": None}),
}

if __name__ == "__main__":
    for name, (function, options) in SAMPLERS.items():
        print(ljt.evaluate(function, " ".join(sys.argv[1:]), store="results", name=name, **options))
