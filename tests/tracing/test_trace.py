"""The trace of samplers whose path is known, and the conditional oracle that defines the true guidance."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import levyjax as lj
from benchmarks.references.gaussian_walk import compute_walk_covariance
from levyjax.diffusion import scan_noise_levels
from levyjax.metrics.distances import compute_energy_distances
from levyjax.tracing.recorder import PathRecorder
from levyjax.tracing.trace import build_trace
from tests.gaussian_denoiser import WalkOracle

LENGTH, NOISE_STD = 16, 0.3
LEVEL_RATIO = 1.3  # Adjacent levels of a trace differ by 10^0.1, up to the spacing of the schedule.
SIGMAS = np.geomspace(100, 0.01, 21)


class ScaledGuidance(lj.Sampler):
    """Reverse diffusion with the true guidance, which is multiplied by `gain` between σ = 1 and 3."""

    gain: jax.Array

    def __call__(self, key, denoiser, problem, y, schedule):
        oracle = lj.ConditionalOracle(problem, y, burn_in=0, sweeps=1)  # One sweep is exact for a Gaussian prior.

        def update_signal(noisy, step):
            mean = denoiser(step.key, noisy, step.sigma)
            gain = jnp.where((step.sigma > 1) & (step.sigma < 3), self.gain, 1)
            return step.sample_bridge(noisy, mean + gain * (oracle(step.key, noisy, step.sigma) - mean))

        return scan_noise_levels(key, update_signal, denoiser.length, schedule)


@pytest.fixture(scope="module")
def problem():
    return lj.Problem(lj.LevyProcess(lj.Gauss(1.0), LENGTH), lj.Identity(LENGTH), lj.Gauss(NOISE_STD))


def trace_sampler(sampler, problem, steps):
    y = np.random.default_rng(0).normal(size=(16, LENGTH)).cumsum(1).astype(np.float32)
    schedule = lj.Schedule(steps)
    return lj.trace_sampler(jax.random.key(0), sampler, WalkOracle(1.0, LENGTH), problem, y, schedule=schedule)


def trace_draws(generate_inputs, seed, signal_count=8, length=4):
    """Trace `generate_inputs(exact inputs, sigma)` for standard normal posteriors."""
    generator, recorder = np.random.default_rng(seed), PathRecorder(signal_count, 16)
    x, noise = (
        generator.normal(size=(signal_count, 16, length)),
        generator.normal(size=(len(SIGMAS), signal_count, 16, length)),
    )
    for sigma, level_noise in zip(SIGMAS, noise, strict=True):
        inputs = generate_inputs(x + sigma * level_noise, sigma)
        for signal_index, draw_index in np.ndindex(signal_count, 16):
            recorder.record_input(signal_index, draw_index, sigma, inputs[signal_index, draw_index])
    return build_trace(recorder, generator.normal(size=(signal_count, 64, length)), np.ones(signal_count, bool))


def test_trace_names_the_range_of_doubled_guidance(problem):
    trace = trace_sampler(ScaledGuidance(jnp.array(2.0)), problem, 400)
    start, peak, _, fault = trace.departure
    assert 3 / LEVEL_RATIO < start < 3 * LEVEL_RATIO and 1 / LEVEL_RATIO < peak < LEVEL_RATIO
    assert fault == "too narrow" and f"between σ = {start:.3g} and {peak:.3g}" in str(trace)


@pytest.mark.exhaustive
def test_trace_names_no_range_for_true_guidance(problem):
    trace = trace_sampler(ScaledGuidance(jnp.array(1.0)), problem, 400)
    assert trace.departure is None and len(trace.sigmas) > 35 and not trace.notes


def test_trace_says_that_split_gibbs_has_no_path(problem):
    trace = trace_sampler(lj.samplers.DPnP(), problem, 10)
    assert "split Gibbs" in str(trace) and not len(trace.sigmas) and not trace.plot().axes


@pytest.mark.parametrize(("signal_count", "length"), [(1, 1), (2, 16)])
def test_trace_rarely_flags_exact_draws(signal_count, length):
    traces = [trace_draws(lambda inputs, _: inputs, seed, signal_count, length) for seed in range(40)]
    # At a false-alarm rate of 5%, more than 6 of 40 has a probability of 0.3%.
    assert sum(trace.departure is not None for trace in traces) <= 6


@pytest.mark.parametrize(
    ("fault", "distort"),
    [
        ("biased", lambda inputs: inputs + 1),
        ("too wide", lambda inputs: 1.4 * inputs),
        ("too narrow", lambda inputs: 0 * inputs),
        ("not finite", lambda inputs: np.nan * inputs),
    ],
)
def test_trace_names_fault_and_return(fault, distort):
    trace = trace_draws(lambda inputs, sigma: distort(inputs) if 0.05 < sigma < 0.2 else inputs, 0)
    assert trace.departure.fault == fault
    assert (trace.departure.start_sigma, trace.departure.return_sigma) == pytest.approx(SIGMAS[[13, 17]])
    assert all(axes.get_xlabel() and axes.get_ylabel() for axes in trace.plot().axes)


def test_trace_detects_collapse_of_entries_with_small_variance():
    generator, recorder, stds = np.random.default_rng(0), PathRecorder(8, 10), np.repeat([1, 0.05], 16)
    x = generator.normal(size=(8, 10, 32)) * np.repeat([1, 0], 16)
    for sigma, index in itertools.product(SIGMAS, np.ndindex(8, 10)):
        recorder.record_input(*index, sigma, x[index] + sigma * generator.normal(size=32))
    trace = build_trace(recorder, stds * generator.normal(size=(8, 64, 32)), np.ones(8, bool))
    assert trace.departure.fault == "too narrow" and trace.departure.start_sigma < 0.3


def test_trace_statistics_match_their_definitions():
    trace = trace_draws(lambda inputs, _: 2 * inputs + 1, 0, signal_count=32, length=16)
    groups, references = (np.random.default_rng(count).normal(size=(200, count, 16)) for count in (16, 48))
    energy = np.mean(
        [
            compute_energy_distances(2 * group[None] + 1, reference).biased
            for group, reference in zip(groups, references, strict=True)
        ]
    )
    # The squared bias of k = 16 against m = 48 draws adds the variances of both means.
    expected = np.sqrt(1 + 4 / 16 + 1 / 48), np.sqrt(1 / 16 + 1 / 48), 2, energy
    actual = trace.bias.value[-1], trace.bias.floor[-1], trace.spread.value[-1], trace.energy.value[-1]
    np.testing.assert_allclose(actual, expected, rtol=0.08)  # 4 standard errors of the bias, the noisiest.


def test_recorder_omits_inner_loops_and_predictors():
    recorder = PathRecorder(1, 1)
    for call_index, sigma in enumerate([8, 2, 0.5, 4, 1, 2, 2, 0]):
        recorder.record_input(0, 0, float(sigma), np.array([call_index], float))
    assert [(call.sigma, call.noisy[0]) for call in recorder.paths[0][0]] == [(8, 0), (4, 3), (2, 6)]
    assert recorder.has_restarts


def test_conditional_oracle_matches_gaussian_mean(key, problem):
    y, noisy = np.random.default_rng(0).normal(size=(2, LENGTH)).astype(np.float32)
    precision = np.linalg.inv(compute_walk_covariance(1.0, LENGTH)) + np.eye(LENGTH) * (NOISE_STD**-2 + 0.5**-2)
    oracle = lj.ConditionalOracle(problem, y, burn_in=0, sweeps=1)
    mean = lj.denoise(key, oracle, noisy, 0.5)
    np.testing.assert_allclose(mean, np.linalg.solve(precision, y / NOISE_STD**2 + noisy / 0.25), atol=1e-4)


def test_conditional_oracle_mean_and_jacobian_match_quadrature_under_laplace_prior(key):
    problem = lj.Problem(lj.LevyProcess(lj.Laplace(0.5), 2), lj.Matrix(np.array([[0.0, 1.0]])), lj.Gauss(0.5))
    first, second = grid = np.array(np.meshgrid(*[np.linspace(-6, 8, 1401)] * 2))
    log_prior = -(np.abs(first) + np.abs(second - first)) / 0.5
    weights = np.exp(log_prior - (second - 3) ** 2 / 0.5 - ((first + 1) ** 2 + (second - 1) ** 2) / 8)
    weights /= weights.sum()
    expected_mean = (grid * weights).sum((1, 2))
    expected_row = ((grid - expected_mean[:, None, None]) * (first - expected_mean[0]) * weights).sum((1, 2)) / 4
    oracle, noisy = lj.ConditionalOracle(problem, [3.0], burn_in=20), np.tile(np.float32([-1, 1]), (32, 1))
    means, pullback = jax.vjp(lambda noisy: lj.denoise(key, oracle, noisy, 2.0), noisy)
    (rows,) = pullback(np.tile(np.float32([1, 0]), (32, 1)))
    for estimates, expected in [(np.asarray(means), expected_mean), (np.asarray(rows), expected_row)]:
        assert np.all(np.abs(estimates.mean(0) - expected) < 4 * estimates.std(0) / np.sqrt(len(estimates)))


def test_trace_command_writes_sentence_table_and_figure(levyjax, tmp_path, capsys):
    levyjax("trace", "increment=gauss", "length=8", "preset=smoke", "algorithm=diffpir")
    (sentence_file,) = tmp_path.glob("results/traces/*.txt")
    assert sentence_file.read_text("utf-8").splitlines()[1] in capsys.readouterr().out
    assert sentence_file.with_suffix(".csv").read_text("utf-8").startswith("sigma,bias,bias_floor")
    assert sentence_file.with_suffix(".pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ["CDPS", "DAPS", "DDRM", "MCGDiff", "MGPS", "MMPS", "PiGDM", "REDDiff", "TDS"])
def test_trace_of_bundled_sampler_has_the_levels_of_its_schedule(problem, name):
    trace = trace_sampler(getattr(lj.samplers, name)(), problem, 8)
    # MGPS also has the midpoint levels that fall between two steps. Some samplers omit the lowest level.
    expected = np.asarray(lj.Schedule(8).sigmas)[1:]
    assert np.isclose(trace.sigmas[:, None], expected[None], rtol=1e-3).any(0).all()
