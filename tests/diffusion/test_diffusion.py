"""The schedule, `denoise`, `score` and the default `Denoiser.draw`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import levyjax as lj
from benchmarks.references.gaussian_walk import compute_gaussian_posterior, compute_walk_covariance
from tests.gaussian_denoiser import WalkDenoiser, WalkOracle, create_tracing_denoiser_class

SCALE, LENGTH = 0.5, 6
NOISY = np.random.default_rng(0).normal(size=(2, 3, LENGTH)).astype(np.float32)


def test_default_schedule_has_the_published_levels(float64):
    alpha_bar = np.cumprod(1 - np.linspace(1e-4, 0.02, 1000))
    sigmas, alphas = jax.jit(lambda schedule: (schedule.sigmas, schedule.alpha(np.arange(1000) / 999)))(lj.Schedule())
    np.testing.assert_allclose(sigmas, np.sqrt((1 - alpha_bar) / alpha_bar), rtol=1e-10)
    np.testing.assert_allclose(alphas, np.sqrt(alpha_bar), rtol=1e-10)


def test_schedule_spans_its_range_at_any_step_count():
    schedules = lj.Schedule(steps=10), lj.Schedule(), lj.Schedule(steps=50, sigma_min=1e-3, sigma_max=1e4)
    coarse, published, wide = jax.device_get(jax.jit(lambda values: [value.sigmas for value in values])(schedules))
    np.testing.assert_allclose(coarse, published[::111], rtol=1e-5)
    np.testing.assert_allclose(wide[[0, -1]], [1e-3, 1e4], rtol=1e-5)
    assert (np.diff(wide) > 0).all()


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit, jax.vmap], ids=["bare", "jit", "vmap"])
def test_denoise_matches_the_posterior_mean(key, transform):
    mean = transform(lambda noisy: lj.denoise(key, WalkDenoiser(SCALE, LENGTH), noisy, 0.7))(NOISY)
    np.testing.assert_allclose(mean, compute_gaussian_posterior(SCALE, np.eye(LENGTH), 0.7, NOISY)[0], atol=1e-5)


@pytest.mark.parametrize("jacobian", [jax.jacfwd, jax.jacrev])
def test_denoise_jacobian_is_the_covariance_over_the_noise_variance(key, jacobian):
    actual = jax.jit(jacobian(lambda noisy: lj.denoise(key, WalkDenoiser(SCALE, LENGTH), noisy, 0.7)))(NOISY[0, 0])
    np.testing.assert_allclose(
        actual, compute_gaussian_posterior(SCALE, np.eye(LENGTH), 0.7, NOISY)[1] / 0.49, atol=1e-5
    )


@pytest.mark.parametrize("index", [0, 300, 999])
def test_score_is_the_gradient_of_the_log_density(key, float64, index):
    alpha_bar = np.cumprod(1 - np.linspace(1e-4, 0.02, 1000))[index]
    covariance = alpha_bar * compute_walk_covariance(SCALE, LENGTH) + (1 - alpha_bar) * np.eye(LENGTH)
    score = lj.score(key, WalkDenoiser(SCALE, LENGTH), NOISY.astype(float), index / 999)
    np.testing.assert_allclose(score, -NOISY @ np.linalg.inv(covariance), rtol=1e-7)


def test_denoise_and_score_return_the_dtype_of_the_data(key, float64):
    denoiser = WalkDenoiser(SCALE, LENGTH)
    assert lj.denoise(key, denoiser, NOISY, 0.7).dtype == lj.score(key, denoiser, NOISY, 0.5).dtype == np.float32


def test_default_draw_matches_the_denoising_posterior(key):
    denoiser, schedule, draw_count = WalkDenoiser(SCALE, LENGTH), lj.Schedule(), 2000
    sigma, noisy = schedule.sigmas[300], jnp.asarray(NOISY[0, 0])
    draw_batch = jax.vmap(lambda key: denoiser.draw(key, noisy, sigma, schedule))
    actual = np.asarray(jax.jit(lambda key: draw_batch(jax.random.split(key, draw_count)))(key))
    mean, covariance = compute_gaussian_posterior(SCALE, np.eye(LENGTH), float(sigma), noisy)
    variance = np.diag(covariance)
    assert (np.abs(actual.mean(0) - mean) < 4.5 * np.sqrt(variance / draw_count)).all()
    np.testing.assert_allclose(actual.var(0), variance, rtol=4.5 * np.sqrt(2 / draw_count))
    assert denoiser.calls_per_draw(sigma * 1.001, schedule) == 300
    assert WalkOracle(SCALE, LENGTH).calls_per_draw(sigma, schedule) == 1


def test_denoise_and_score_do_not_recompile_for_new_values(key):
    denoiser_type, traces = create_tracing_denoiser_class()
    for value in [0.3, 0.6]:
        lj.denoise(key, denoiser_type(value, LENGTH), NOISY, value)
        lj.score(key, denoiser_type(value, LENGTH), NOISY, value, schedule=lj.Schedule(sigma_max=100 * value))
    assert len(traces) == 2


def test_denoise_reports_a_failure_only_for_its_signal(key):
    class FailingDenoiser(WalkDenoiser):
        def __call__(self, key, noisy, sigma):
            return jnp.log(noisy[0]) * noisy

    _, info = lj.denoise(key, FailingDenoiser(SCALE, LENGTH), NOISY, 1.0, return_info=True)
    np.testing.assert_array_equal(info.failed, NOISY[..., 0] < 0)
    assert info.denoiser_calls == 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda key, denoiser: lj.denoise(key, denoiser, NOISY, -1.0), "sigma must be positive"),
        (lambda key, denoiser: lj.denoise(key, denoiser, NOISY, [1.0, 2.0]), "sigma must be a single number"),
        (lambda key, denoiser: lj.denoise(key, denoiser, NOISY * np.nan, 1.0), "noisy must be finite"),
        (lambda key, denoiser: lj.denoise(key, denoiser, NOISY[..., 1:], 1.0), "noisy must have 6 entries"),
        (lambda key, denoiser: lj.denoise(key, jnp.tanh, NOISY, 1.0), "instance of Denoiser"),
        (lambda key, denoiser: lj.score(key, denoiser, NOISY, 500), "t must be between 0 and 1"),
        (lambda key, denoiser: lj.Schedule.fit(lj.Gauss()), "problem must be a Problem or a Prior"),
        (lambda key, denoiser: lj.Schedule(steps=1), "steps must be at least 2"),
        (lambda key, denoiser: lj.Schedule(sigma_min=200), "sigma_max / sigma_min must be above 1"),
    ],
)
def test_diffusion_functions_raise_on_an_invalid_argument(key, call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(key, WalkDenoiser(SCALE, LENGTH))
