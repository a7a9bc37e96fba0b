"""`lj.evaluate` and its stages."""

import re

import jax
import numpy as np
import pytest

import levyjax as lj
from levyjax.evaluate import count_reference_draws, noise_level, simulate_signals
from tests.gaussian_denoiser import create_walk_oracle

PROBLEM = lj.Problem(lj.LevyProcess(lj.Gauss(0.5), 8), lj.Identity(8), lj.Gauss(0.4))


class DenoiserDraw(lj.Sampler):
    """A custom sampler, which is exact for denoising if `sigma` is the true noise level."""

    sigma: jax.Array

    def __call__(self, key, denoiser, problem, y, schedule):
        return denoiser.draw(key, y, self.sigma, schedule)


def test_evaluate_gives_ideal_scores_only_to_exact_sampler(key):
    exact, misspecified = (
        lj.evaluate(
            key, DenoiserDraw(sigma), create_walk_oracle(PROBLEM.prior), PROBLEM, num_signals=1000, num_samples=10
        )
        for sigma in [PROBLEM.noise.scale, PROBLEM.noise.scale / 2]
    )
    assert abs(exact.mmse_gap_db - 10 * np.log10(1.1)) < 4 * exact.mmse_gap_se
    assert abs(exact.mean_error - 0.1) < 4 * exact.mean_error_se
    assert abs(exact.coverage_90 - 9 / 11) < 4 * exact.coverage_90_se
    assert exact.failed_samples == exact.unconverged_references == 0
    assert misspecified.mean_error > 0.1 + 4 * misspecified.mean_error_se
    assert misspecified.ball_coverage_90 < 9 / 11 - 4 * misspecified.ball_coverage_90_se


def test_simulate_signals_extends_smaller_test_set(key):
    for small_set, large_set in zip(
        simulate_signals(key, PROBLEM, 3), simulate_signals(key, PROBLEM, 1000), strict=True
    ):
        np.testing.assert_allclose(small_set, large_set[:3], atol=1e-6)


def test_noise_level_is_snr_below_median_power():
    x = np.cumsum(np.random.default_rng(0).laplace(size=(100_000, 10)), axis=-1)
    problem = lj.Problem(lj.LevyProcess(lj.Laplace(), 64), lj.Mask(np.arange(10), 64), lj.Gauss())
    sigma = float(noise_level(problem, 25))
    fraction_below = np.mean(np.mean(x**2, axis=-1) < sigma**2 * 10**2.5)
    assert abs(fraction_below - 0.5) < 4 * 0.5 * np.sqrt(1 / 2**14 + 1 / len(x))


def test_count_reference_draws_decreases_only_for_long_signals():
    assert [count_reference_draws(length) for length in (1, 167_772, 10**6, 10**7)] == [200, 200, 33, 32]


def test_noise_level_draws_long_signals_in_bounded_memory():
    problem = lj.Problem(lj.LevyProcess(lj.Gauss(), 10**6), lj.Identity(10**6), lj.Gauss())
    shapes = re.findall(r"f32\[(\d+),1000000\]", str(jax.make_jaxpr(lambda: noise_level(problem, 25))()))
    assert max(map(int, shapes)) == 16  # Of the 256 signals.


@pytest.mark.parametrize(
    ("options", "message"),
    [({"num_signals": 0}, "num_signals must be at least 1"), ({"tolerance": -1}, "tolerance must be positive")],
)
def test_evaluate_raises_on_invalid_argument(key, options, message):
    with pytest.raises(ValueError, match=message):
        lj.evaluate(key, lj.samplers.DiffPIR(), create_walk_oracle(PROBLEM.prior), PROBLEM, **options)
