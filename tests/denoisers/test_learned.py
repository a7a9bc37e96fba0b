"""Training and evaluation of the learned denoiser. All tests use one set of shapes, so the update compiles once."""

import json
import shutil
from pathlib import Path

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import levyjax as lj
from benchmarks.references.gaussian_walk import compute_gaussian_posterior
from levyjax.denoisers import learned
from levyjax.denoisers.learned import training
from levyjax.denoisers.learned.scales import measure_scales
from levyjax.denoisers.learned.weights import build_abstract_denoiser
from tests.user_law import Contaminated

DATA = Path(__file__).parents[1] / "data"
LENGTH, SIGNAL_COUNT, SCALE, DRIFT = 9, 512, 300.0, 100.0
SETTINGS = {"steps": 600, "batch_size": 32, "learning_rate": 0.01, "channels": (8, 8)}


class TrainingInterruptedError(Exception):
    pass


def interrupt_training(step_count):
    raise TrainingInterruptedError


def build_prior(scale=SCALE):
    return lj.LevyProcess(lj.Gauss(scale, loc=DRIFT), LENGTH)


def denoise_padded_batch(denoiser, noisy, sigma):
    batch = np.resize(noisy, (SIGNAL_COUNT, LENGTH)).astype(np.float32)
    return np.asarray(lj.denoise(jax.random.key(0), denoiser, batch, sigma))[: len(noisy)]


def compute_relative_error(denoiser, sigma):
    """Return the mean squared distance from the closed-form posterior mean, divided by the posterior variance."""
    rng, trend, shape = np.random.default_rng(0), DRIFT * np.arange(1, LENGTH + 1), (SIGNAL_COUNT, LENGTH)
    noisy = np.cumsum(rng.normal(0, SCALE, shape), axis=1) + rng.normal(0, sigma, shape)
    mean, covariance = compute_gaussian_posterior(SCALE, np.eye(LENGTH), sigma, noisy)
    estimate = denoise_padded_batch(denoiser, noisy + trend, sigma) - trend
    return np.mean((estimate - mean) ** 2) / np.mean(np.diag(covariance))


def read_file_contents(directory):
    return {file: file.read_bytes() for file in directory.rglob("*") if file.is_file()}


def assert_output_matches_recording(denoiser, recording_path):
    recording = json.loads(recording_path.read_text())
    mean = denoise_padded_batch(denoiser, [recording["noisy"]], recording["sigma"])[0]
    np.testing.assert_allclose(mean, recording["mean"], atol=1e-4 * max(1, recording["sigma"] / 10))


@pytest.fixture(scope="module")
def trained_denoiser():
    return learned.train(jax.random.key(0), build_prior(), **SETTINGS)


@pytest.fixture(scope="module")
def resumed_training(tmp_path_factory):
    """The directory of a training that was interrupted once, its result, and the progress after the interruption."""
    directory, step_counts = tmp_path_factory.mktemp("training"), []
    arguments = {"key": jax.random.key(0), "prior": build_prior(), **SETTINGS, "folder": directory}
    with pytest.raises(TrainingInterruptedError):
        learned.train(**arguments, progress=interrupt_training)
    with pytest.raises(ValueError, match="150 of 600 steps"):
        learned.load(directory)
    return directory, learned.train(**arguments, progress=step_counts.append), step_counts


def test_train_learns_gaussian_prior_from_wrong_preconditioning(key, monkeypatch):
    """The correct preconditioning alone is exact for a Gaussian prior, so the scale is tripled and the drift zeroed."""

    def measure_wrong_scales(key, prior):
        scales = measure_scales(key, prior)
        return type(scales)(0 * scales.centres, 3 * scales.spreads, scales.log_sigmas)

    monkeypatch.setattr(training, "measure_scales", measure_wrong_scales)
    untrained = learned.train(key, build_prior(), **SETTINGS | {"steps": 1, "learning_rate": 1e-9})
    denoiser = learned.train(key, build_prior(), **SETTINGS)
    for sigma in SCALE * np.array([1, 3, 10]):
        assert compute_relative_error(untrained, sigma) > 0.2
        assert compute_relative_error(denoiser, sigma) < 0.02


@pytest.mark.parametrize("sigma", [1e-3, 0.1, 1, 10, 100])
def test_trained_denoiser_matches_closed_form(trained_denoiser, sigma):
    assert compute_relative_error(trained_denoiser, sigma * SCALE) < 0.02


def test_resumed_training_equals_uninterrupted_training(trained_denoiser, resumed_training):
    directory, denoiser, step_counts = resumed_training
    chex.assert_trees_all_equal(denoiser, trained_denoiser, strict=True)
    assert step_counts == [150] * 3
    assert [path.name for path in (directory / "checkpoints").iterdir()] == ["600"]


def test_train_resumes_checkpoint_of_release_0_3(key, tmp_path):
    directory, step_counts = shutil.copytree(DATA / "release-0.3.0/checkpoint", tmp_path / "copy"), []
    denoiser = learned.train(key, build_prior(), **SETTINGS, folder=directory, progress=step_counts.append)
    assert step_counts == [150] * 3
    assert compute_relative_error(denoiser, SCALE) < 0.02


def test_train_runs_no_step_in_finished_directory(key, trained_denoiser, resumed_training, monkeypatch):
    directory = resumed_training[0]
    monkeypatch.setattr(training, "run_train_steps", None)
    monkeypatch.chdir(directory.parent)
    restored = learned.train(key, build_prior(), **SETTINGS, folder=directory.name, progress=interrupt_training)
    chex.assert_trees_all_equal(restored, trained_denoiser, learned.load(directory), strict=True)


def test_train_rejects_directory_with_other_settings_without_modifying_it(key, resumed_training):
    directory = resumed_training[0]
    expected_contents = read_file_contents(directory)
    changes = [
        ("key", jax.random.key(1)),
        ("prior", build_prior(scale=301.0)),
        ("prior", lj.LevyProcess(lj.Laplace(SCALE, loc=DRIFT), LENGTH)),
        ("steps", 601),
        ("batch_size", 8),
        ("learning_rate", 0.02),
        ("channels", [8]),
    ]
    for name, value in changes:
        with pytest.raises(ValueError, match=f"another training: its {name} is"):
            learned.train(**{"key": key, "prior": build_prior(), **SETTINGS, name: value}, folder=directory)
    assert read_file_contents(directory) == expected_contents


def test_load_restores_checkpoint_of_release_0_2_without_modifying_it(caplog):
    directory = DATA / "checkpoint-1"
    expected_contents = read_file_contents(directory)
    assert_output_matches_recording(learned.load(directory), directory / "expected.json")
    assert read_file_contents(directory) == expected_contents
    assert not caplog.records


def test_load_weights_restores_file_of_release_0_3():
    denoiser = learned.load_weights(DATA / "release-0.3.0/weights.npz")
    assert_output_matches_recording(denoiser, DATA / "release-0.3.0/expected.json")


@given(st.integers(-6, 30), st.integers(-6, 8))
def test_estimate_stays_near_input_of_any_magnitude(trained_denoiser, log_magnitude, log_sigma):
    noisy = 10.0**log_magnitude * np.random.default_rng(0).standard_cauchy((SIGNAL_COUNT, LENGTH))
    sigma = 10.0**log_sigma
    # Jumps beyond six standard deviations are preserved, which bounds the total correction.
    bound = 6 * LENGTH * (2 * sigma + SCALE) + 1e-6 * np.abs(noisy)
    assert np.all(np.abs(denoise_padded_batch(trained_denoiser, noisy, sigma) - noisy) < bound)


def test_jacobian_matches_finite_differences(key, float64):
    denoiser, sigma = learned.load(DATA / "checkpoint-1"), jnp.array(0.5)
    noisy, direction = np.random.default_rng(0).normal(size=(2, LENGTH))
    compute_jvp = jax.jit(lambda x: jax.jvp(lambda x: denoiser(key, x, sigma), (x,), (direction,)))
    (upper, _), (lower, _), (mean, product) = (compute_jvp(noisy + step * direction) for step in (1e-6, -1e-6, 0))
    assert mean.dtype == jnp.float64
    np.testing.assert_allclose(product, (np.asarray(upper) - np.asarray(lower)) / 2e-6, atol=1e-6)


@pytest.mark.parametrize("length", [1, 2, 7, 65])
def test_denoiser_preserves_any_signal_length(key, length):
    denoiser = build_abstract_denoiser(length, (4, 6, 8))
    output = jax.eval_shape(lambda denoiser, x: denoiser(key, x, 1.0), denoiser, np.zeros(length, np.float32))
    assert output.shape == (length,)


def test_measure_scales_supports_custom_and_initial_laws(key):
    scales = measure_scales(key, lj.LevyProcess(Contaminated(0.0, 1e-3), LENGTH, initial=lj.Gauss(50.0, loc=1e3)))
    # Five standard errors of a median and of a ninth decile, among the 14,563 first samples.
    np.testing.assert_allclose((np.asarray(scales.centres) - [1e3, 0]) / np.asarray(scales.spreads), 0, atol=0.052)
    np.testing.assert_allclose(scales.spreads, [50, 1e-3], rtol=0.037)


def test_measure_scales_covers_both_components_of_scale_mixture(key):
    mixture = lj.GaussianMixture(weights=[0.5, 0.5], locs=[0.0, 0.0], scales=[1e-3, 1e3])
    min_sigma, _, upper_sigma, _ = np.exp(measure_scales(key, lj.LevyProcess(mixture, LENGTH)).log_sigmas)
    assert min_sigma < 1e-4 and upper_sigma > 1e3


@pytest.mark.parametrize(
    ("name", "value"),
    [("steps", 0), ("steps", 1e4), ("batch_size", 7), ("learning_rate", -1), ("channels", 16), ("channels", [8, 0])],
)
def test_training_raises_on_invalid_setting(name, value):
    with pytest.raises((TypeError, ValueError), match=name):
        learned.Training(**{name: value})


def test_training_converts_numpy_settings_to_python_values():
    settings = learned.Training(np.int64(5), np.int32(4), np.float32(0.5), np.array([2, 3]))
    assert repr(settings) == "Training(steps=5, batch_size=4, learning_rate=0.5, channels=(2, 3))"


def test_train_raises_on_divergence(key):
    with pytest.raises(ValueError, match=r"diverged before step 150 with learning_rate=1e\+30"):
        learned.train(key, build_prior(), **SETTINGS | {"learning_rate": 1e30})


def test_train_rejects_prior_that_is_not_levy_process(key, tmp_path):
    with pytest.raises(TypeError, match=r"prior must be a LevyProcess.* but got Gauss"):
        learned.train(key, lj.Gauss(), folder=tmp_path / "training")
    assert not (tmp_path / "training").exists()
