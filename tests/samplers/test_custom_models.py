"""The public calls on priors other than a Lévy process, and on likelihoods other than additive noise."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats

import levyjax as lj
from levyjax.samplers import MGDM, MGPS, MMPS, Conditional
from tests.samplers.small_problem import (
    MAX_Z_SCORE,
    SAMPLER_TYPES,
    compute_max_z_score,
    condition_gaussian,
    mark_exhaustive,
)

MEAN = np.float32([[1, 2, 3], [-4, -5, -6]])
STD, NOISE_STD = 2.0, 0.5
MATRIX = np.random.default_rng(0).normal(size=(3, MEAN.size))
Y = np.float32([1, -2, 3])


class ChainState(NamedTuple):
    position: jax.Array


class ExactKernel(eqx.Module):
    """Draws independently from N(mean, precision⁻¹)."""

    mean: jax.Array
    precision: jax.Array

    def init(self, position, key):
        return ChainState(position)

    def step(self, key, state):
        return ChainState(jax.random.multivariate_normal(key, self.mean, jnp.linalg.inv(self.precision))), None


class ImagePrior(lj.Prior):
    """Independent Gaussian pixels around MEAN."""

    event_shape = MEAN.shape

    def sample(self, key, shape=()):
        return jnp.broadcast_to(MEAN, (*shape, *MEAN.shape)) + STD * jax.random.normal(key, (*shape, *MEAN.shape))

    def log_prob(self, x):
        return jax.scipy.stats.norm.logpdf(x, MEAN, STD).sum()

    def build_kernel(self, problem, y):
        design = problem.operator.as_matrix() / problem.noise.scale
        precision = design.T @ design + jnp.eye(MEAN.size) / STD**2
        information = design.T @ y / problem.noise.scale + MEAN.ravel() / STD**2
        return ExactKernel(jnp.linalg.solve(precision, information), precision)


class ImageDenoiser(lj.Denoiser):
    prior: ImagePrior = ImagePrior()
    length: int = MEAN.size

    def __call__(self, key, noisy, sigma):
        assert noisy.shape == (MEAN.size,)
        return MEAN.ravel() + STD**2 / (STD**2 + sigma**2) * (noisy - MEAN.ravel())


class OpaqueLikelihood(lj.Likelihood):
    """Gaussian noise that is not declared as such."""

    def sample(self, key, ax):
        return ax + NOISE_STD * jax.random.normal(key, ax.shape)

    def log_prob(self, y, ax):
        return jax.scipy.stats.norm.logpdf(y, ax, NOISE_STD).sum()


class ApproximatedLikelihood(OpaqueLikelihood):
    def approximate_noise(self):
        return lj.Gauss(NOISE_STD)


class ShrinkageEstimator(lj.estimators.Estimator):
    gain: jax.Array = eqx.field(converter=jnp.asarray)

    def __call__(self, problem, y):
        return MEAN.ravel() + self.gain * (y - MEAN.ravel())


PRIOR, DENOISER = ImagePrior(), ImageDenoiser()
WEIGHTS, MODES, MODE_STD = np.array([0.25, 0.75]), np.array([[-4.0, 6.0], [5.0, 2.0]]), 0.02
MIXTURE = lj.GaussianMixturePrior(WEIGHTS, MODES, [MODE_STD**2 * np.eye(2)] * 2)
MIXTURE_PROBLEM = lj.Problem(MIXTURE, lj.Mask([0], 2), lj.Gauss(1.0))


@pytest.mark.parametrize(
    ("sampler", "likelihood", "steps"),
    [
        (MMPS(), ApproximatedLikelihood(), 1000),
        # A bridge to one exact draw is an exact step, at any step size.
        mark_exhaustive(Conditional(sweeps=1, burn_in=0), lj.likelihoods.Additive(lj.Gauss(NOISE_STD)), 5),
    ],
    ids=["MMPS", "Conditional"],
)
def test_sample_matches_the_posterior_in_the_event_shape(key, sampler, likelihood, steps):
    problem = lj.Problem(PRIOR, lj.Matrix(MATRIX), likelihood=likelihood)
    schedule = lj.Schedule.fit(problem, steps)
    draws, info = lj.sample(key, sampler, DENOISER, problem, Y[None], 1024, schedule=schedule, return_info=True)
    assert draws.shape == (1, 1024, 2, 3) and info.failed.shape == (1, 1024)
    residual = Y - MATRIX @ MEAN.ravel()
    expected = condition_gaussian(STD * np.eye(MEAN.size), STD * MATRIX, [NOISE_STD**2] * len(Y), residual)
    assert compute_max_z_score((np.asarray(draws[0]) - MEAN).reshape(1024, -1), *expected) < MAX_Z_SCORE


def test_denoise_and_score_use_the_event_shape(key):
    noisy, variance = np.arange(24, dtype=np.float32).reshape(4, 2, 3), STD**2 + 0.5**2
    mean, info = lj.denoise(key, DENOISER, noisy, 0.5, return_info=True)
    np.testing.assert_allclose(mean, MEAN + STD**2 / variance * (noisy - MEAN), atol=1e-5)
    assert info.failed.shape == (4,)
    score = lj.score(key, DENOISER, noisy, 1.0, schedule=lj.Schedule(sigma_max=0.5))
    alpha = (1 + 0.5**2) ** -0.5
    np.testing.assert_allclose(score, (alpha * MEAN - noisy) / (alpha**2 * variance), atol=1e-4)


@pytest.mark.parametrize("shape", [(6,), (3, 2), (4, 3)])
def test_denoise_raises_on_another_event_shape(key, shape):
    with pytest.raises(ValueError, match=r"noisy must have a shape that ends in \(2, 3\)"):
        lj.denoise(key, DENOISER, np.zeros(shape), 1.0)


def test_sample_prior_matches_the_prior_in_the_event_shape(key):
    draws = np.asarray(lj.sample_prior(key, DENOISER, (2, 512)))
    assert draws.shape == (2, 512, 2, 3)
    assert compute_max_z_score(draws.reshape(1024, -1), MEAN.ravel(), STD**2 * np.eye(MEAN.size)) < MAX_Z_SCORE


def test_estimate_and_tune_use_the_event_shape(key):
    problem = lj.Problem(PRIOR, lj.Identity(MEAN.size), lj.Gauss(STD))  # The optimal gain is 1/2.
    tuned = lj.tune(key, ShrinkageEstimator, {"gain": [0.1, 0.5, 0.9]}, None, problem, 128, search="grid")
    assert tuned.values == {"gain": 0.5}
    estimates = lj.estimate(tuned.algorithm, problem, np.zeros((16, MEAN.size)))
    np.testing.assert_allclose(estimates, np.broadcast_to(MEAN / 2, (16, 2, 3)))


def test_penalised_estimator_raises_on_an_image_prior():
    with pytest.raises(ValueError, match=r"L1 penalises .* one-dimensional signals, .* event_shape \(2, 3\)"):
        lj.estimate(lj.estimators.L1(), lj.Problem(PRIOR, lj.Matrix(MATRIX), lj.Gauss(NOISE_STD)), Y)


@pytest.mark.parametrize(
    "algorithm_type", [*(cls for cls in SAMPLER_TYPES if not cls.has_nonlinear_form), lj.estimators.L2]
)
def test_algorithm_raises_before_sampling_without_a_gaussian_approximation(key, algorithm_type):
    class UnsampledPrior(ImagePrior):
        event_shape = (MEAN.size,)

        def sample(self, key, shape=()):
            pytest.fail("The prior was sampled before the likelihood was rejected.")

    problem = lj.Problem(UnsampledPrior(), lj.Matrix(MATRIX), likelihood=OpaqueLikelihood())
    message = "requires (a Gaussian approximation|Gaussian noise).*OpaqueLikelihood"
    with pytest.raises(ValueError, match=message):
        lj.sample(key, algorithm_type(), DENOISER, problem, Y)
    with pytest.raises(ValueError, match=message):
        lj.tune(key, algorithm_type, {}, DENOISER, problem)


def test_schedule_fit_accepts_a_likelihood_without_a_noise_scale():
    schedule = lj.Schedule.fit(lj.Problem(PRIOR, lj.Matrix(MATRIX), likelihood=OpaqueLikelihood()))
    np.testing.assert_allclose(schedule.unit, STD, rtol=0.015)  # 5 standard errors of a quantile of 131,070 draws.
    np.testing.assert_allclose(schedule.sigmas, schedule.unit * lj.Schedule().sigmas, rtol=1e-4)


@pytest.mark.exhaustive
def test_sample_prior_resolves_the_narrow_modes_of_a_mixture(key):
    draws = np.asarray(lj.sample_prior(key, lj.ExactOracle(MIXTURE), (1024,)), float)
    is_second_mode = draws[:, 0] > 0
    assert abs(is_second_mode.mean() - WEIGHTS[1]) < MAX_Z_SCORE * np.sqrt(WEIGHTS.prod() / len(draws))
    offsets = draws - MODES[is_second_mode.astype(int)]
    assert compute_max_z_score(offsets, np.zeros(2), MODE_STD**2 * np.eye(2)) < MAX_Z_SCORE


@pytest.mark.parametrize("sampler_type", SAMPLER_TYPES)
def test_sampler_traces_on_a_gaussian_mixture(key, sampler_type):
    arguments = key, lj.ExactOracle(MIXTURE), MIXTURE_PROBLEM, jnp.asarray(np.float32([5])), lj.Schedule(10)
    sampler_type().check_problem(MIXTURE_PROBLEM)
    draw = eqx.filter_eval_shape(sampler_type(), *arguments)
    assert (draw.shape, draw.dtype) == ((2,), np.float32)


@pytest.mark.exhaustive
@pytest.mark.parametrize("sampler_type", SAMPLER_TYPES)
def test_sampler_favours_the_measured_mode_of_a_gaussian_mixture(key, sampler_type):
    schedule = lj.Schedule.fit(MIXTURE_PROBLEM, 100)
    # On this wide range, the authors' MGPS and MGDM fit at levels where the denoiser has already selected a mode.
    sampler = {MGPS: MGPS(midpoint=0.95), MGDM: MGDM(learning_rate=0.3)}.get(sampler_type) or sampler_type()
    draws = np.asarray(lj.sample(key, sampler, lj.ExactOracle(MIXTURE), MIXTURE_PROBLEM, [-4], 256, schedule=schedule))
    # The prior gives the first mode a weight of 1/4, and the posterior nearly 1.
    nearest_modes = np.linalg.norm(draws[:, None] - MODES, axis=-1).argmin(1)
    assert np.isfinite(draws).all()
    assert scipy.stats.binom.sf(np.sum(nearest_modes == 0) - 1, 256, WEIGHTS[0]) < scipy.stats.norm.sf(MAX_Z_SCORE)
