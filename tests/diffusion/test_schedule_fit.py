"""The fitted schedule: its range, and its equivariance under a change of units."""

import jax
import numpy as np
import pytest

import levyjax as lj
from benchmarks.references.gaussian_walk import compute_walk_covariance
from levyjax import samplers
from levyjax.diffusion.schedule import check_schedule_range
from levyjax.pipeline import compose_job
from tests.compilation import set_optimizations

LENGTH = 4
Y = np.array([0.5, 2.0, 1.0, -1.5], np.float32)
BENCHMARK_LAWS = [lj.Gauss(0.5), lj.Laplace(), lj.BernoulliLaplace(), *map(lj.StudentT, (1, 2, 3))]


def create_problem(scale, noise_ratio=0.3):
    return lj.Problem(lj.LevyProcess(lj.Gauss(scale), LENGTH), lj.Identity(LENGTH), lj.Gauss(noise_ratio * scale))


@pytest.mark.parametrize("scale", [1e-3, 1.0, 1e3])
@set_optimizations(True)
def test_mmps_with_default_schedule_matches_the_posterior_at_any_scale(key, scale):
    count, problem = 1024, create_problem(scale)
    draws = lj.sample(key, samplers.MMPS(), lj.ExactOracle(problem.prior), problem, scale * Y, count)
    draws = np.asarray(draws, float) / scale
    covariance = np.linalg.inv(np.linalg.inv(compute_walk_covariance(1.0, LENGTH)) + np.eye(LENGTH) / 0.3**2)
    variance = np.diag(covariance)
    np.testing.assert_array_less(np.abs(draws.mean(0) - covariance @ Y / 0.3**2), 5 * np.sqrt(variance / count))
    np.testing.assert_allclose(draws.var(0), variance, rtol=5 * np.sqrt(2 / count))


def test_sample_prior_is_equivariant_under_scaling(key):
    expected, scaled = (
        np.asarray(lj.sample_prior(key, lj.ExactOracle(create_problem(scale).prior), (2,))) / scale
        for scale in (1.0, 2.0**-10)
    )
    np.testing.assert_allclose(scaled, expected, atol=1e-3)


def test_fit_sets_sigma_min_below_the_noise_with_and_without_jit():
    problem = create_problem(2.0, noise_ratio=1e-4)
    schedule = lj.Schedule.fit(problem, 10)
    assert 1e-5 < schedule.sigma_min < 1e-4
    for sigmas in (
        jax.jit(lambda problem: lj.Schedule.fit(problem, 10).sigmas)(problem),
        jax.jit(lambda: lj.Schedule.fit(problem, 10).sigmas)(),
    ):
        np.testing.assert_allclose(sigmas, schedule.sigmas, rtol=1e-5)


def test_fit_uses_quantiles_for_a_law_without_one_scale_parameter():
    prior = lj.LevyProcess(lj.GaussianMixture([0.5, 0.5], [0, 0], [300, 300]), LENGTH, initial=lj.Gauss(1, loc=1e7))
    schedule = lj.Schedule.fit(prior)
    np.testing.assert_allclose(schedule.unit, 300, rtol=0.08)  # 5 standard errors of a quantile of 4,096 draws.
    assert schedule.sigma_max > 1e7


class SigmaMaxSampler(lj.Sampler):
    uses_denoiser = False

    def __call__(self, key, denoiser, problem, y, schedule):
        return schedule.sigma_max + np.zeros(problem.prior.length, np.float32)


def test_fitted_schedule_covers_each_cauchy_signal(key):
    problem = lj.Problem(lj.LevyProcess(lj.StudentT(1), 64), lj.Convolution([25, 50, 25], 64), lj.Gauss(100))
    x, y = jax.device_get(jax.jit(lambda key: problem.simulate(key, (1000,)))(key))
    peaks = np.abs(x).max(-1)
    sigma_max = np.asarray(lj.sample(key, SigmaMaxSampler(), None, problem, y, 1))[:, 0, 0]
    assert peaks.max() > 1e4
    np.testing.assert_array_less(peaks, sigma_max)
    np.testing.assert_allclose(sigma_max[peaks < 20], lj.Schedule().sigma_max, rtol=1e-6)
    assert (
        lj.Schedule.fit(problem, sigma_max=500)
        .extend_for_measurement(problem.operator, jax.device_put(y[0] + 1e9))
        .sigma_max
        == 500
    )


@pytest.mark.parametrize(
    ("scale", "schedule", "cause"),
    [
        (1e3, lj.Schedule(), "sigma_max=157 is below"),
        (1e-3, lj.Schedule(), "sigma_min=0.01 is above"),
        (1e-3, lj.Schedule(10, 1e-5, 0.157), "unit=1 is far"),
    ],
)
def test_sample_raises_with_the_fitted_range_on_a_schedule_of_another_scale(key, scale, schedule, cause):
    problem = create_problem(scale)
    with pytest.raises(ValueError, match=cause) as raised:
        lj.sample(key, samplers.MMPS(), lj.ExactOracle(problem.prior), problem, Y, schedule=schedule)
    assert f"sigma_min={0.01 * scale:.3g}, sigma_max={157.4 * scale:.3g} and unit={scale:.3g}" in str(raised.value)


@pytest.mark.parametrize("law", BENCHMARK_LAWS)
def test_benchmark_laws_accept_the_published_schedule_and_fit_it_in_their_units(law):
    problem, published = lj.Problem(lj.LevyProcess(law, 64), lj.Identity(64), lj.Gauss(0.1)), lj.Schedule()
    check_schedule_range(published, problem)
    np.testing.assert_allclose(lj.Schedule.fit(problem).sigmas, law.scale * published.sigmas, rtol=1e-5)


@pytest.mark.parametrize(
    ("arguments", "target", "overrides"),
    [
        (["preset=paper"], "levyjax.Schedule", ""),
        (["preset=leaderboard"], "levyjax.Schedule", ""),
        (["preset=standard"], "levyjax.Schedule.fit", ""),
        (["preset=standard", "schedule=published"], "levyjax.Schedule", "schedule=published"),
        (["test_set=leaderboard-1"], "levyjax.Schedule.fit", "schedule=fitted test_set=leaderboard-1"),
    ],
)
def test_presets_select_and_label_their_schedule(arguments, target, overrides):
    job = compose_job(*arguments, "algorithm=l2")
    assert (job.settings.schedule.target, " ".join(map(str, job.overrides))) == (target, overrides)


def test_bundled_hyperparameters_depend_on_the_schedule():
    jobs = (compose_job("increment=gauss", "algorithm=cdps", f"schedule={name}") for name in ("published", "fitted"))
    published, fitted = (job.settings.algorithm.arguments["zeta"] for job in jobs)
    assert fitted < published  # The fitted unit is smaller, and the step is proportional to zeta / unit².


@pytest.mark.exhaustive
@set_optimizations(True)
def test_sample_prior_has_the_variance_of_a_wide_initial_law(key):
    prior, count = lj.LevyProcess(lj.Gauss(1.0), 256, initial=lj.Gauss(100.0)), 600
    offsets = np.asarray(lj.sample_prior(key, lj.ExactOracle(prior), (count,)))[:, 0]
    assert abs(np.mean(offsets**2) / 100**2 - 1) < 4 * np.sqrt(2 / count)
