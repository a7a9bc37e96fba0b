"""The programs in examples/, against independent references."""

from pathlib import Path

import blackjax.diagnostics
import jax
import numpy as np
import pytest
import scipy.linalg
import scipy.signal
import scipy.stats
import soundfile

import examples
from examples import hierarchical, prices, speech
from tests.compilation import set_optimizations


@pytest.mark.exhaustive
def test_prices_example_matches_brownian_bridge(tmp_path, capsys):
    posteriors = prices.main(tmp_path)
    assert (tmp_path / "prices.png").exists()
    assert capsys.readouterr().out.count("converged True") == 3

    history, recent = np.split(prices.load_log_prices()[1], [-prices.DAY_COUNT])
    days, observed = np.arange(prices.DAY_COUNT), np.flatnonzero(prices.IS_OBSERVED)
    bridge = np.interp(days, observed, recent[observed])
    for posterior in posteriors.values():
        # The jumps in a gap are exchangeable, so the posterior mean is linear there under any law.
        assert np.mean((posterior.mean - bridge) ** 2) / posterior.variance.mean() < 5**2 * 2e-3
    hidden = np.flatnonzero(~prices.IS_OBSERVED)
    days_since, days_until = (
        hidden - observed[np.searchsorted(observed, hidden) - 1],
        observed[np.searchsorted(observed, hidden)] - hidden,
    )
    variance = np.diff(history).var() * days_since * days_until / (days_since + days_until)
    np.testing.assert_allclose(posteriors["Gauss"].variance[hidden], variance, rtol=1e-3)


@pytest.mark.exhaustive
@set_optimizations(True)
def test_speech_example_is_close_to_wiener_estimate(tmp_path):
    posterior = speech.main(tmp_path, start=0.3, seconds=0.08)
    clean, degraded, restored = (
        soundfile.read(tmp_path / f"speech_{name}.wav")[0] for name in ("clean", "degraded", "restored")
    )
    assert (tmp_path / "speech.png").exists()
    assert posterior.converged
    assert speech.compute_snr_db(restored, clean) > speech.compute_snr_db(degraded, clean)

    problem, y, indices = speech.degrade_audio(clean)
    response = np.pad(problem.operator.inner.kernel, (0, len(clean)))[: len(clean)]
    matrix = np.tril(scipy.linalg.toeplitz(response))[indices] / float(problem.noise.scale)
    differences = np.diff(np.eye(len(clean)), axis=0) / np.diff(clean).std()
    wiener = np.linalg.solve(matrix.T @ matrix + differences.T @ differences, matrix.T @ y / float(problem.noise.scale))
    # Speech follows neither prior, so the two estimates differ, but by less than the posterior standard deviation.
    assert np.mean((restored - wiener) ** 2) < posterior.variance.mean()


@pytest.mark.parametrize(
    ("subtype", "rate", "gains"),
    [("PCM_U8", 8000, [1]), ("PCM_16", 44100, [0.5, 1.5]), ("PCM_24", 48000, [2, 0]), ("FLOAT", 22050, [1])],
)
def test_load_excerpt_resamples_common_wav_formats(tmp_path, subtype, rate, gains):
    def compute_tone(times):
        return 0.4 * np.sin(2 * np.pi * 313 * times)

    soundfile.write(tmp_path / "tone.wav", np.outer(compute_tone(np.arange(rate) / rate), gains), rate, subtype)
    audio = speech.load_excerpt(tmp_path / "tone.wav", start=0.2, seconds=0.1)
    np.testing.assert_allclose(
        audio[20:-20], compute_tone(0.2 + np.arange(800) / speech.SAMPLE_RATE)[20:-20], atol=1 / 2**7
    )
    with pytest.raises(ValueError, match=r"duration is 1\.00 s"):
        speech.load_excerpt(tmp_path / "tone.wav", start=2, seconds=1)


def compute_log_evidence(y, scale, noise):
    """Return log p(y | scale), by filtering on a grid."""
    grid = np.arange(np.floor(min(y.min(), 0)) - 6, max(y.max(), 0) + 6, 0.02)
    edges = 0.02 * (np.arange(-len(grid) + 1, len(grid) + 1) - 0.5)
    jump = np.diff(scipy.stats.laplace.cdf(edges, 0, scale))
    filtered, total = np.isclose(grid, 0, atol=1e-3).astype(float), 0
    for likelihood in scipy.stats.norm.pdf(y[:, None], grid, noise):
        filtered = scipy.signal.fftconvolve(jump, filtered, "valid") * likelihood
        filtered, total = filtered / filtered.sum(), total + np.log(filtered.sum())
    return total


@pytest.mark.exhaustive
def test_hierarchical_example_matches_grid_posterior_of_scale(tmp_path):
    y, draws = hierarchical.main(tmp_path)
    assert (tmp_path / "hierarchical.png").exists()

    scales = np.linspace(0.1, 2, 60)
    weights = np.exp([compute_log_evidence(np.asarray(y, float), scale, hierarchical.NOISE_SCALE) for scale in scales])
    weights *= scipy.stats.invgamma.pdf(scales, hierarchical.PRIOR_SHAPE, scale=hierarchical.PRIOR_RATE)
    mean = np.average(scales, weights=weights)
    compute_ess = jax.jit(blackjax.diagnostics.effective_sample_size)
    for statistic in (lambda scale: scale, lambda scale: (scale - mean) ** 2):
        values = statistic(np.asarray(draws.scale))
        error = values.std() / np.sqrt(compute_ess(values))
        assert abs(values.mean() - np.average(statistic(scales), weights=weights)) < 5 * error


@pytest.mark.exhaustive
def test_sweep_tunes_and_scores_custom_sampler(levyjax):
    directory = Path(examples.__file__).parent
    sizes = ["preset=smoke", "increment=gauss", "length=8", "preset.num_signals=16", "preset.steps=30"]
    arguments = ["sweep", f"--config-dir={directory / 'mine'}", "algorithm=projected", *sizes, "tuning.num_signals=8"]
    levyjax(*arguments, "algorithm.weight=1000")
    untuned, tuned = levyjax(*arguments, "tuning.search=halving", "tuning.num_samples=64")
    assert tuned["denoiser_calls"] == "29" and tuned["tuning_objective"] == "gap"
    assert float(tuned["mmse_gap_db"]) + 4 * float(tuned["mmse_gap_se"]) < float(untuned["mmse_gap_db"])
    assert len((directory / "projected.py").read_text().splitlines()) <= 30
