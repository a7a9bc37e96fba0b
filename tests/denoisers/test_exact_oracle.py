"""The exact oracle of a Lévy process, against independent references.

Each combination of law class, length and dtype takes seconds to compile, so the tests share a few jitted functions.
"""

import functools
import itertools
import os
import subprocess
import sys

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats

import levyjax as lj
from benchmarks.references.cases import build_case_problem, compute_relative_error, load_cases
from tests.oracle_reference import compute_reference

pytestmark = pytest.mark.usefixtures("optimized_compilation")

CASES = load_cases("posteriors", "denoising", "off-prior")
KEY = jax.random.key(0)

# Compiles faster and runs slower, for programs whose cost is mostly compilation.
jit_unoptimized = functools.partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})


class SkewLaplace(lj.Law):
    """A custom law, with a cusp at `loc`: N(loc + skew · z, z) for z exponential with mean 2."""

    skew: jax.Array
    loc: jax.Array

    def log_prob(self, value):
        rate, value = jnp.hypot(1, self.skew), value - self.loc
        return self.skew * value - rate * jnp.abs(value) - jnp.log(2 * rate)

    def draw_latent(self, key, shape):
        return 2 * jax.random.exponential(key, shape, self.skew.dtype)

    def update_latent(self, key, latent, value):
        rate = jnp.hypot(1, self.skew)
        return lj.Laplace(1 / rate, self.loc).update_latent(key, latent, value) / rate**2

    def moments(self, latent):
        return self.loc + self.skew * latent, latent


@jax.jit
def compute_mean_and_product(oracle, noisy, sigma, vector):
    mean, apply_vjp = jax.vjp(lambda noisy: oracle(KEY, noisy, sigma), noisy)
    return mean, sigma**2 * apply_vjp(vector)[0]


@jax.jit
def compute_log_density_and_score(oracle, noisy, sigma):
    return jax.value_and_grad(oracle.log_density)(noisy, sigma)


def compute_mean(oracle, noisy, sigma):
    noisy = jnp.asarray(noisy, jnp.float32)
    return np.asarray(compute_mean_and_product(oracle, noisy, np.float32(sigma), noisy)[0])


@jit_unoptimized
def compute_log_probs(prior, values):
    return (prior.initial or prior.increment).log_prob(values), prior.increment.log_prob(values)


def compute_grid_reference(prior, noisy, sigma, spacing):
    """Return the mean, variance and log density by float64 sums on one fine grid. The laws must have no atom."""
    radius = round((np.abs(noisy).max() + 6 * sigma + 8) / spacing)
    grid, steps = (spacing * np.arange(-n, n + 1) for n in (radius, 2 * radius))
    with jax.enable_x64(True):
        first, kernel = spacing * np.exp(compute_log_probs(prior, steps))
    first = first[radius:-radius]
    likelihoods = scipy.stats.norm.pdf(np.asarray(noisy, float)[:, None], grid, sigma)
    forward, backward, log_density = [], [np.ones_like(grid)], 0.0
    for likelihood in likelihoods:
        joint = likelihood * (np.convolve(kernel, forward[-1], "valid") if forward else first)
        forward.append(joint / joint.sum())
        log_density += np.log(joint.sum())
    for likelihood in likelihoods[:0:-1]:
        message = np.correlate(kernel, likelihood * backward[-1], "valid")[::-1]
        backward.append(message / message.max())
    marginals = np.array(forward) * backward[::-1]
    marginals /= marginals.sum(1, keepdims=True)
    mean = marginals @ grid
    return mean, marginals @ grid**2 - mean**2, log_density


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_mean_and_covariance_match_stored_reference_in_float32(case):
    oracle, sigma = lj.ExactOracle(build_case_problem(case).prior), np.float32(case["noise"]["scale"])
    probes = np.broadcast_to(case.get("probe", 1.0), np.shape(case["y"]))
    for row, (noisy, probe) in enumerate(zip(np.float32(case["y"]), np.float32(probes), strict=True)):
        mean, product = compute_mean_and_product(oracle, noisy, sigma, probe)
        assert compute_relative_error(mean, case["mean"][row], case["variance"][row]) <= 1e-4
        if "probe" in case:
            expected = np.array(case["covariance_times_probe"][row])
            assert np.linalg.norm(product - expected) <= 1e-2 * np.linalg.norm(expected)


@pytest.mark.exhaustive
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_log_density_gradient_matches_stored_reference_in_float64(float64, case):
    prior, sigma = build_case_problem(case).prior, np.float64(case["noise"]["scale"])
    if case["increment"]["law"] == "Laplace":  # An equal law, whose class is already compiled.
        prior = lj.LevyProcess(lj.BernoulliLaplace(1.0, prior.increment.scale), prior.length)
    oracle, direction = lj.ExactOracle(prior), np.random.default_rng(0).normal(size=prior.length)
    for noisy, mean, variance in zip(np.array(case["y"]), case["mean"], case["variance"], strict=True):
        score = np.asarray(compute_log_density_and_score(oracle, noisy, sigma)[1])
        assert score.dtype == np.float64
        assert compute_relative_error(noisy + sigma**2 * score, mean, variance) <= max(1e-7, case["error"])
    step = 1e-2 * sigma * direction
    above, below = (compute_log_density_and_score(oracle, noisy + shift, sigma)[0] for shift in (step, -step))
    assert above - below == pytest.approx(2 * score @ step, abs=2e-3 * np.linalg.norm(score) * np.linalg.norm(step))


def build_spike(height):
    return height * (np.arange(64) == 20)


@pytest.mark.parametrize(
    ("law", "noisy", "sigma", "spacing"),
    [
        pytest.param(lj.StudentT(8.0, 1.5), build_spike(1000), 90.0, 1.0, id="ignored spike"),
        pytest.param(lj.StudentT(0.6, 0.4, loc=-0.7), build_spike(9) - np.arange(64), 1.1, 0.1, id="drift"),
        pytest.param(lj.StudentT(1.5, 2.0), 60 * np.sin(np.arange(64)), 13.0, 0.5, id="sinusoid"),
        pytest.param(lj.Laplace(0.7), np.full(64, 150.0), 15.0, 0.1, id="offset of 9 sigma"),
        pytest.param(lj.Laplace(2.5, loc=1.0), build_spike(-90), 4.0, 0.1, id="clipped spike"),
    ],
)
def test_mean_matches_grid_reference_for_out_of_distribution_input(law, noisy, sigma, spacing):
    prior = lj.LevyProcess(law, 64)
    mean, variance, _ = compute_grid_reference(prior, noisy, sigma, spacing)
    assert compute_relative_error(compute_mean(lj.ExactOracle(prior), noisy, sigma), mean, variance) <= 1e-4


def test_mean_finds_a_mode_outside_the_first_windows():
    """The mode at the spike is 10 nats below the mode at zero, and every path between them is far lower."""
    sigma = 5000.0
    mean = compute_mean(lj.ExactOracle(lj.LevyProcess(lj.StudentT(3.0), 64)), build_spike(10.5 * sigma), sigma)
    assert np.abs(mean).max() < 0.01 * sigma


@pytest.mark.parametrize("df", [50.0, 100.0])
def test_mean_ignores_a_30_sigma_spike_under_nearly_gaussian_tails(df):
    """The spike has a local mode, over 100 nats below the mode at zero."""
    sigma, last = 1000.0, np.arange(64) == 63
    noisy = 30 * sigma * last if df == 100 else build_spike(30 * sigma)
    assert np.abs(compute_mean(lj.ExactOracle(lj.LevyProcess(lj.StudentT(df), 64)), noisy, sigma)).max() < 0.01 * sigma


def test_mean_stays_accurate_after_a_large_jump_in_float32():
    """After a jump this large, the rest of the signal is independent of its size."""
    oracle = lj.ExactOracle(lj.LevyProcess(lj.StudentT(1.0), 64))
    sinusoid, step = np.round(4 * np.sin(np.arange(64))), np.arange(64) >= 10
    near, far = (compute_mean(oracle, sinusoid + size * step, 2.0) - size * step for size in (2.0**12, 2.0**17))
    np.testing.assert_allclose(far, near, atol=0.02)


@pytest.mark.parametrize("case", load_cases("hard-oracle-cases"), ids=lambda case: case["name"])
def test_mean_and_covariance_match_hard_reference_cases_in_float32(case):
    oracle, sigma = lj.ExactOracle(build_case_problem(case).prior), np.float32(case["noise"]["scale"])
    noisy = np.float32(case["y"][0])
    mean, product = compute_mean_and_product(oracle, noisy, sigma, np.float32(case.get("probe", noisy)))
    assert compute_relative_error(mean, case["mean"][0], case["variance"][0]) <= 1e-4
    if "probe" in case:
        expected = np.array(case["covariance_times_probe"][0])
        assert np.linalg.norm(product - expected) <= 1e-2 * np.linalg.norm(expected)


@functools.partial(jit_unoptimized, static_argnames="length")
def draw_jumps(law, length):
    return law.sample(KEY, (length,))


def simulate_shifted_signal(law, length, sigma, start, amplitude):
    """Return a noisy draw of the prior with `amplitude` sigmas added from index `start` on, and a probe vector."""
    noise, probe = np.random.default_rng(0).normal(size=(2, length))
    signal = np.cumsum(np.clip(draw_jumps(law, length), -100, 100))  # Clipped to keep the reference's grid small.
    return np.float32(signal + sigma * (noise + amplitude * (np.arange(length) >= start))), np.float32(probe)


def assert_matches_reference(oracle, noisy, sigma, probe):
    expected = compute_reference(oracle.prior.increment, noisy, sigma, probe)
    mean, product = compute_mean_and_product(oracle, noisy, np.float32(sigma), probe)
    assert compute_relative_error(mean, expected.mean, expected.variance) <= 1e-3
    assert np.linalg.norm(product - expected.product) <= 1e-2 * np.linalg.norm(expected.product)


SIGNS = lj.GaussianMixture([0.5, 0.5], [-1.0, 1.0], [0.01, 0.01])
DISTANT_COMPONENTS = lj.GaussianMixture([0.7, 0.3], [-3.0, 10.0], [0.02, 0.3])
SCHEDULE_SIGMAS = (0.01, 0.1, 0.5, 2.5, 12.0, 45.0, 157.0)


@pytest.mark.parametrize(
    ("law", "length", "sigmas", "amplitudes"),
    [
        pytest.param(SIGNS, 8, SCHEDULE_SIGMAS, (0, 3, -12, 100), id="signs"),
        pytest.param(DISTANT_COMPONENTS, 8, SCHEDULE_SIGMAS, (0, 3, -12, 100), id="distant components"),
        pytest.param(lj.Laplace(), 64, (0.01, 5.0), (-100,), id="Laplace"),
        pytest.param(lj.Laplace(0.1), 64, (60.0,), (25,), id="narrow Laplace", marks=pytest.mark.exhaustive),
        pytest.param(lj.BernoulliLaplace(0.1), 64, (60.0,), (0, 30), id="Bernoulli-Laplace"),
        pytest.param(lj.StudentT(0.5), 64, (0.01, 2.5), (100,), id="Student-t 0.5"),
        pytest.param(lj.StudentT(100.0), 64, (12.0,), (4, -100), id="Student-t 100"),
        *(
            pytest.param(law, 64, sigmas, (3, -12, 100), marks=pytest.mark.exhaustive)
            for law, sigmas in [
                (lj.Laplace(), SCHEDULE_SIGMAS),
                (lj.BernoulliLaplace(0.1), SCHEDULE_SIGMAS),
                *((lj.StudentT(df), SCHEDULE_SIGMAS[:-1]) for df in (0.5, 3.0, 30.0, 100.0)),
            ]
        ),
    ],
)
def test_mean_and_covariance_match_float64_reference_for_offsets_and_steps(law, length, sigmas, amplitudes):
    oracle = lj.ExactOracle(lj.LevyProcess(law, length))
    for sigma, start, amplitude in itertools.product(sigmas, (0, length // 2), amplitudes):
        noisy, probe = simulate_shifted_signal(law, length, sigma, start, amplitude)
        assert_matches_reference(oracle, noisy, sigma, probe)


def test_mean_finds_the_best_of_many_distant_modes():
    """No sum of these jumps stays near zero, so every mode is tens of sigmas from the data."""
    oracle = lj.ExactOracle(lj.LevyProcess(lj.GaussianMixture([0.5, 0.5], [-1.0, 0.41], [0.001, 0.001]), 8))
    for noise, probe in np.float32(np.random.default_rng(0).normal(size=(20, 2, 8))):
        assert_matches_reference(oracle, 0.01 * noise, 0.01, probe)


@pytest.mark.exhaustive
def test_mean_includes_a_mode_that_a_coarse_lattice_omits():
    law = lj.GaussianMixture([0.06278526, 0.1066645, 0.83055024], [-4.0564313, 1.5893322, 0], [0.0068, 0.0333, 0.0186])
    noisy = np.float32([0.88461304, 2.2008123, 2.712575, 2.3823335, 2.1116734, 3.858196])
    assert_matches_reference(lj.ExactOracle(lj.LevyProcess(law, 6)), noisy, 0.2254, np.ones(6, np.float32))


@pytest.mark.parametrize(
    ("df", "sigma", "site_count", "heights"),
    [
        pytest.param(8.5, 34.0, 5, np.arange(5.0, 7.0, 0.1), id="coarse weights lower the flat mode"),
        pytest.param(18.0, 128.0, 8, np.arange(7.0, 9.0, 0.4), id="both jumps underflow"),
        pytest.param(18.0, 128.0, 24, np.arange(3.8, 5.0, 0.3), id="both jumps underflow around many sites"),
    ],
)
def test_mean_weighs_a_flat_mode_against_a_mode_with_two_jumps(df, sigma, site_count, heights):
    oracle, probe = lj.ExactOracle(lj.LevyProcess(lj.StudentT(df), 64)), np.ones(64, np.float32)
    is_raised = (np.arange(64) >= 32) & (np.arange(64) < 32 + site_count)
    for height in heights:
        assert_matches_reference(oracle, np.float32(sigma * height * is_raised), sigma, probe)


def test_mean_includes_a_mode_that_needs_a_drift_within_one_coarse_cell():
    values = (
        "0.0 0.0 -1.3945562 -1.3945562 -1.3945562 -1.6477004 -0.2531443 -0.2531443 -0.2531443 -0.2531443 -0.2531443 "
        "-0.2531443 -0.2531443 -0.2531443 -1.0432614 -1.0432614 -2.414013 -1.5903957 -1.5903957 -1.5903957 "
        "-1.8232393 -1.3707515 -1.3707515 -1.3707515 -1.3707515 -1.3707515 -1.3707515 -1.3707515 -1.184202 "
        "1.2023839 1.3889334 1.575483 1.7620325 1.1192974 1.305847 1.4923966 1.6789461 1.8654957 3.0925925 3.279142 "
        "2.4251444 2.611694 2.7982435 2.9847932 3.1713426 3.3578923 3.544442 3.7309914 3.917541 4.1040907 4.104706 "
        "4.104706 4.104706 4.104706 4.104706 4.104706 4.104706 4.104706 4.104706 7.357385 4.104706 3.9377677 "
        "4.1300406 4.1300406 "
    )
    noisy = np.float32(values.split())
    oracle = lj.ExactOracle(lj.LevyProcess(lj.StudentT(15.0, 0.05), 64))
    assert_matches_reference(oracle, noisy, 1.0, np.ones(64, np.float32))


def test_mean_is_nan_if_the_density_overflows_at_the_data():
    noisy = 1e20 * np.random.default_rng(0).normal(size=64)
    assert np.isnan(compute_mean(lj.ExactOracle(lj.LevyProcess(lj.StudentT(1.0), 64)), noisy, 1e6)).all()


def test_laplace_mean_of_other_samples_is_independent_of_spike_height():
    """At 1e9, float32 rounds the log density of the spike's jumps by 100 nats."""
    oracle, noisy = lj.ExactOracle(lj.LevyProcess(lj.Laplace(), 64)), np.ones(64)
    expected, others = compute_reference(lj.Laplace(), noisy + build_spike(40), 1.0, noisy), np.arange(64) != 20
    mean = compute_mean(oracle, noisy + build_spike(1e9), 1.0)
    assert compute_relative_error(mean[others], expected.mean[others], expected.variance) <= 1e-4
    assert mean[20] == pytest.approx(1e9)


@pytest.mark.exhaustive
def test_cdps_with_oscillating_steps_returns_finite_samples(key):
    problem = lj.Problem(lj.LevyProcess(lj.Laplace(), 64), lj.Identity(64), lj.Gauss(0.5))
    oracle, (_, y) = lj.ExactOracle(problem.prior), problem.simulate(key, (4,))
    assert np.isfinite(lj.sample(key, lj.samplers.CDPS(1.2), oracle, problem, y, 2, schedule=lj.Schedule(300))).all()


@pytest.mark.parametrize("with_product", [False, pytest.param(True, marks=pytest.mark.exhaustive)])
def test_accelerator_form_matches_float64_reference(monkeypatch, with_product):
    """The noise levels need windows of each compiled capacity, and the offset needs the fallback."""
    monkeypatch.setattr(lj.parallel.devices, "is_on_cpu", lambda: False)
    law, length = lj.BernoulliLaplace(0.1), 33  # No other test has this length, so no trace for a CPU is reused.
    sigmas, amplitudes = np.float32([0.05, 0.3, 2.0, 10.0, 60.0, 60.0]), (0, 20, -8, 0, 0, 30)
    signals = [
        simulate_shifted_signal(law, length, sigma, 9, size) for sigma, size in zip(sigmas, amplitudes, strict=True)
    ]
    noisy, probes = np.stack(signals, axis=1)

    @jit_unoptimized
    def compute_results(oracle, noisy, sigmas, probes):
        means, products = jax.vmap(compute_mean_and_product, (None, 0, 0, 0))(oracle, noisy, sigmas, probes)
        return means, products if with_product else None

    means, products = compute_results(lj.ExactOracle(lj.LevyProcess(law, length)), noisy, sigmas, probes)
    for row, sigma in enumerate(sigmas):
        expected = compute_reference(law, noisy[row], sigma, probes[row])
        assert compute_relative_error(means[row], expected.mean, expected.variance) <= 1e-3
        if with_product:
            assert np.linalg.norm(products[row] - expected.product) <= 1e-2 * np.linalg.norm(expected.product)


class UnlistedSigns(lj.GaussianMixture):
    """A custom law with several narrow peaks that does not list its components."""

    latent_weights = None


@pytest.mark.exhaustive
def test_denoise_info_reports_each_failure_cause(key):
    oracle = lj.ExactOracle(lj.LevyProcess(UnlistedSigns(SIGNS.weights, SIGNS.locs, SIGNS.scales), 3))
    noisy = jnp.array([[1, 0, 1], [1, jnp.nan, 1], [30, 30, 30], [3e38, -3e38, 0]])

    @jit_unoptimized
    def get_causes(oracle, noisy, sigma):
        mean, info = lj.denoise(key, oracle, noisy, sigma, return_info=True)
        return info.cause, info.failed, jnp.isnan(mean).all(1)

    causes, failed, is_nan = get_causes(oracle, noisy, 0.02)
    names = [lj.FailureCause(cause).name for cause in causes.tolist()]
    assert names == ["NONE", "INVALID_INPUT", "UNRESOLVED_LAW", "INSUFFICIENT_PRECISION"]
    assert failed.tolist() == is_nan.tolist() == [False, True, True, True]
    assert (get_causes(oracle, noisy, -0.02)[0] == lj.FailureCause.INVALID_INPUT).all()
    stale = eqx.tree_at(lambda oracle: oracle.prior.increment.scales, oracle, 2 * SIGNS.scales)
    assert (get_causes(stale, noisy, 0.02)[0] == lj.FailureCause.STALE_PRIOR).all()


@pytest.fixture(scope="module")
def custom_oracle():
    """An oracle with skewed, shifted jumps, and an initial law of two narrow components and a rare third."""
    initial = lj.GaussianMixture([0.6, 0.39999, 1e-5], [-1.0, 0.7, 7.0], [0.02, 0.03, 0.02])
    return lj.ExactOracle(lj.LevyProcess(SkewLaplace(jnp.float32(0.6), jnp.float32(-0.4)), 5, initial))


@jax.jit
def compute_mean_density_and_draws(oracle, noisy, sigma, keys):
    posterior = oracle._compute_posterior(noisy, sigma)  # The public methods would each compile the posterior.
    return posterior.compute_mean(), posterior.compute_log_density(), jax.vmap(posterior.draw)(keys)


@pytest.mark.parametrize(("start", "sigma"), [(0.65, 0.04), (0.0, 0.7), (6.0, 1.0), (-3.0, 6.0), (-9.0, 0.5)])
@pytest.mark.exhaustive
def test_posterior_matches_grid_reference_for_custom_law_with_initial_law(custom_oracle, start, sigma):
    noisy, draw_count = np.float32(start + np.array([0, 0.5, -1, 4, 3])), 4000
    mean, variance, log_density = compute_grid_reference(
        custom_oracle.prior, noisy, sigma, 0.005 if sigma < 0.1 else 0.02
    )
    actual_mean, actual_log_density, draws = compute_mean_density_and_draws(
        custom_oracle, noisy, np.float32(sigma), jax.random.split(KEY, draw_count)
    )
    assert compute_relative_error(actual_mean, mean, variance) <= 1e-4
    assert actual_log_density == pytest.approx(log_density, abs=5e-3)
    draws = np.asarray(draws, float)
    squares = (draws - mean) ** 2
    assert (np.abs(draws.mean(0) - mean) < 4.5 * np.sqrt(variance / draw_count)).all()
    assert (np.abs(squares.mean(0) - variance) < 4.5 * squares.std(0) / np.sqrt(draw_count))[1:].all()


def test_gaussian_posterior_matches_dense_closed_form(key):
    oracle, sigma = lj.ExactOracle(lj.LevyProcess(lj.Gauss(0.5, loc=0.2), 7, initial=lj.Gauss(3.0, loc=-1.0))), 0.8
    sums, noisy = np.tri(7), np.float32([4, -3, 0, 1, 9, 2, 2])
    prior_mean, prior_covariance = sums @ [-1, *[0.2] * 6], sums @ np.diag([9, *[0.25] * 6]) @ sums.T
    noisy_covariance = prior_covariance + sigma**2 * np.eye(7)
    gain = prior_covariance @ np.linalg.inv(noisy_covariance)
    denoise = functools.partial(lj.denoise, key, oracle, sigma=sigma)
    np.testing.assert_allclose(denoise(noisy), prior_mean + gain @ (noisy - prior_mean), atol=1e-5)
    for jacobian in jit_unoptimized(lambda noisy: (jax.jacfwd(denoise)(noisy), jax.jacrev(denoise)(noisy)))(noisy):
        np.testing.assert_allclose(jacobian, gain, atol=1e-5)
    assert oracle.log_density(noisy, sigma) == pytest.approx(
        scipy.stats.multivariate_normal.logpdf(noisy, prior_mean, noisy_covariance)
    )


@pytest.mark.exhaustive
def test_sample_prior_reproduces_the_increment_law(key):
    """At the last noise level a jump below 0.05 is indistinguishable from zero, so the thresholds start there."""
    law, schedule = lj.BernoulliLaplace(0.3, 1.0), lj.Schedule(steps=400, sigma_max=40.0)
    x = lj.sample_prior(key, lj.ExactOracle(lj.LevyProcess(law, 12)), (256,), schedule=schedule)
    jumps = np.abs(np.diff(x, prepend=0)).ravel()
    for threshold in (0.05, 0.5, 1.5, 3.0):
        expected = 0.3 * np.exp(-threshold)
        assert scipy.stats.binomtest(int((jumps > threshold).sum()), len(jumps), expected).pvalue > 1e-4


def test_oracle_raises_on_unsupported_derivatives(key):
    def sum_output(noisy, sigma, scale, method):
        return method(lj.ExactOracle(lj.LevyProcess(lj.Gauss(scale), 3)), noisy, sigma).sum()

    def compute_posterior_mean(oracle, noisy, sigma):
        return lj.denoise(key, oracle, noisy, sigma)

    def draw_signal(oracle, noisy, sigma):
        return oracle.draw(key, noisy, sigma, lj.Schedule())

    derivatives = (jax.grad(sum_output, 1), jax.grad(sum_output, 2), jax.hessian(sum_output))
    unsupported = itertools.product(derivatives, (compute_posterior_mean, lj.ExactOracle.log_density))
    for derivative, method in [*unsupported, (jax.grad(sum_output), draw_signal)]:
        with pytest.raises(TypeError, match="one derivative"):
            jax.eval_shape(functools.partial(derivative, method=method), np.ones(3, np.float32), *np.float32([1, 1]))


@pytest.mark.parametrize("tolerance", [0.0, 0.5, float("nan")])
def test_oracle_raises_on_tolerance_out_of_range(tolerance):
    with pytest.raises(ValueError, match="tolerance"):
        lj.ExactOracle(lj.LevyProcess(lj.Gauss(), 3), tolerance)


def test_call_accepts_a_python_float_as_sigma():
    oracle = lj.ExactOracle(lj.LevyProcess(lj.Laplace(), 64))
    mean = jax.eval_shape(lambda noisy: oracle(KEY, noisy, 0.5), jnp.zeros(64))
    assert (mean.shape, mean.dtype) == ((64,), jnp.float32)


@pytest.mark.exhaustive
def test_xla_compiles_each_loop_over_sites_as_one_kernel():
    """Otherwise a Jacobian product is 30 times slower. XLA declines only if it has several threads."""
    program = (
        "import jax, levyjax as lj; oracle = lj.ExactOracle(lj.LevyProcess(lj.Laplace(), 64)); "
        "jax.jit(jax.grad(lambda x: oracle(None, x, 1.0).sum()))(jax.numpy.ones(64))"
    )
    settings = {"JAX_PLATFORMS": "cpu", "TF_CPP_MIN_LOG_LEVEL": "0", "TF_CPP_VMODULE": "thunk_emitter=3"}
    log = subprocess.run(
        [sys.executable, "-c", program], env=os.environ | settings, capture_output=True, text=True, check=True
    ).stderr
    assert "thunk_emitter" in log and "as a call thunk" not in log
