"""Samplers of deepinv, diffusers and azula against ours at the same settings, and against the true posterior."""

# ruff: noqa: E402

import pytest

for _package in ("azula", "deepinv", "diffusers"):  # The extra `frameworks`, which `.ci/run` installs.
    pytest.importorskip(_package)

import deepinv as dinv
import numpy as np
import torch
from azula.guidance import MMPSDenoiser
from azula.linalg.covariance import IsotropicCovariance
from azula.sample import DDPMSampler
from diffusers import DDPMPipeline, DDPMScheduler

import levyjax as lj
import levyjax.torch as ljt
from examples import torch_samplers
from tests.marks import mark_exhaustive, mark_exhaustive_except
from tests.torch.gaussian_problem import COVARIANCE, LENGTH, NOISE_STD, build_denoiser, build_problem

Y, DRAW_COUNT = np.array([1.0, -1.0, 0.5, 3.0], np.float32), 4000
MAX_Z_SCORE = 4.5  # For 44 moments.
STEP_COUNT = 38  # The levels are every 27th of the published 1,000.


def draw_samples(key, sampler, schedule=None, count=DRAW_COUNT):
    return np.asarray(lj.sample(key, sampler, build_denoiser(), build_problem(), Y, count, schedule=schedule), float)


def compute_max_z_score(first, second):
    """Compare the means and the covariances of two sets of draws."""
    rows, columns = np.triu_indices(LENGTH)
    statistics = [
        np.hstack([draws, (draws - draws.mean(0))[:, rows] * (draws - draws.mean(0))[:, columns]])
        for draws in (first, second)
    ]
    errors = np.sqrt(sum(values.var(0) / len(values) for values in statistics))
    return np.max(np.abs(statistics[0].mean(0) - statistics[1].mean(0)) / errors)


def interpolate_sigmas(task):
    """Return the map from a step index to the task's noise levels, in which 0 is no noise."""
    sigmas = torch.cat([torch.zeros(1), task.sigmas.flip(0)])
    return lambda index: sigmas[torch.as_tensor(index).round().long()]


def sample_deepinv_mmps(task):
    sigma_t = interpolate_sigmas(task)
    sde = dinv.sampling.EDMDiffusionSDE(sigma_t, sigma_prime_t=torch.ones_like, variance_exploding=True)
    solver = dinv.sampling.DDPMSolver(torch.arange(STEP_COUNT, -1, -1.0))
    fidelity = dinv.sampling.MomentMatchingDataFidelity(cg_max_iter=4)
    sampler = dinv.sampling.PosteriorDiffusion(fidelity, task.denoiser, sde, solver, minus_one_one=False)
    return sampler(task.y, task.physics, x_init=task.shape)


def sample_azula_mmps(task):
    sigma_t = interpolate_sigmas(task)
    model = ljt.AzulaDenoiser(task.denoiser, lambda t: (torch.ones_like(t), sigma_t(t)))
    noise = IsotropicCovariance(torch.tensor(task.noise_std**2))
    guided = MMPSDenoiser(model, task.y.flatten(1), lambda x: task.operator(x).flatten(1), noise, "cg", iterations=4)
    sampler = DDPMSampler(guided, start=STEP_COUNT, steps=STEP_COUNT, silent=True)
    return sampler(sampler.init(task.shape, var=0.0))


@pytest.mark.parametrize("function", [*mark_exhaustive(sample_deepinv_mmps), sample_azula_mmps])
def test_moment_matching_agrees_with_mmps(key, function):
    schedule = lj.Schedule(STEP_COUNT)
    expected = draw_samples(key, lj.samplers.MMPS(products=5), schedule)
    sampler = ljt.Sampler(function, signal_range=(-2, 2))  # A wider range would raise sigma_max.
    assert compute_max_z_score(draw_samples(key, sampler, schedule), expected) < MAX_Z_SCORE


def test_deepinv_diffpir_agrees_with_ours_on_evenly_spaced_timesteps(key):
    class EvenlySpacedDiffPIR(dinv.sampling.DiffPIR):
        def get_noise_schedule(self, sigma):
            return *super().get_noise_schedule(sigma)[:2], torch.linspace(0, 999, STEP_COUNT).round().int()

    def sample(task):
        sampler = EvenlySpacedDiffPIR(
            task.denoiser, dinv.optim.L2(), task.noise_std, zeta=0.7, lambda_=2 * rho / NOISE_STD**2
        )
        return sampler(task.y, task.physics)

    rho, radius, published = 2.0, 12.0, lj.Schedule()
    schedule = lj.Schedule(STEP_COUNT, radius * published.sigma_min, radius * published.sigma_max, unit=radius)
    expected = draw_samples(key, lj.samplers.DiffPIR(rho, zeta=0.7), schedule)
    # Ours omits the fresh noise of the last step.
    expected += np.sqrt(0.7) * float(schedule.sigma_min) * np.random.default_rng(0).normal(size=expected.shape)
    actual = draw_samples(key, ljt.Sampler(sample, signal_range=(-radius, radius)), schedule)
    assert compute_max_z_score(actual, expected) < MAX_Z_SCORE


@pytest.mark.exhaustive
def test_diffusers_scheduler_samples_the_prior():
    scheduler, model = DDPMScheduler(clip_sample=False), ljt.DiffusersModel(build_denoiser())
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(DRAW_COUNT // 4, model.config.in_channels, *model.config.sample_size, generator=generator)
    for timestep in scheduler.timesteps:
        x = scheduler.step(model(x, timestep).sample, timestep, x, generator).prev_sample
    expected = np.random.default_rng(0).multivariate_normal(np.zeros(LENGTH), COVARIANCE, DRAW_COUNT)
    assert compute_max_z_score(x.flatten(1).double().numpy(), expected) < MAX_Z_SCORE


def test_diffusers_pipeline_accepts_model():
    pipeline = DDPMPipeline(ljt.DiffusersModel(build_denoiser()), DDPMScheduler())
    assert pipeline(batch_size=3, num_inference_steps=2, output_type="np").images.shape == (3, 1, LENGTH, 1)


@pytest.mark.parametrize(
    "name", mark_exhaustive_except({name: name for name in torch_samplers.SAMPLERS}, "diffusers-dps")
)
def test_example_sampler_fits_the_measurement(key, name, monkeypatch):
    monkeypatch.setattr(torch_samplers, "STEP_COUNT", 50)
    function, options = torch_samplers.SAMPLERS[name]
    draws = draw_samples(key, ljt.Sampler(function, **options), count=64)
    # Unconditional draws have a mean of 0, which is 3.4 from Y.
    assert np.linalg.norm(draws.mean(0)[[0, 2, 3, 7]] - Y) < 1.7


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", torch_samplers.SAMPLERS)
def test_example_sampler_denoises_photo(key, name):
    prior, (function, options) = lj.WaveletTree.from_preset("photo", (16, 16)), torch_samplers.SAMPLERS[name]
    problem = lj.Problem(prior, lj.Identity(prior.length), lj.Gauss(0.05))
    x, y = problem.simulate(key, (4,))
    draws = lj.sample(
        key,
        ljt.Sampler(function, **options),
        lj.ExactOracle(prior),
        problem,
        y,
        2,
        schedule=lj.Schedule.fit(problem, 100),
    )
    # Unconditional draws have twice the variance of the prior as their squared error.
    assert draws.shape == (4, 2, 16, 16) and np.mean((draws - x[:, None]) ** 2) < np.mean(x**2) / 2


def test_deepinv_ddrm_runs_on_decomposable_physics(key):
    def sample(task):
        return dinv.sampling.DDRM(task.denoiser, task.sigmas.numpy())(task.y, task.decomposable_physics)

    draws = draw_samples(key, ljt.Sampler(sample), lj.Schedule(STEP_COUNT), count=64)
    assert np.linalg.norm(draws.mean(0)[[0, 2, 3, 7]] - Y) < 1.7
