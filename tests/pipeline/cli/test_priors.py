"""`levyjax sweep` and `levyjax report` on priors other than a Lévy process."""

import numpy as np
import pytest

from tests.pipeline.config.composition import write_file

CUSTOM_PRIOR = """
from types import SimpleNamespace
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import pytest
import levyjax as lj

class State(NamedTuple):
    position: jax.Array

class WhiteNoise(lj.Prior):
    event_shape: tuple = eqx.field(static=True)
    scale: float

    def __init__(self, shape, scale):
        self.event_shape, self.scale = tuple(shape), scale

    def sample(self, key, shape=()):
        return self.scale * jax.random.normal(key, (*shape, *self.event_shape))

    def log_prob(self, x):
        return jax.scipy.stats.norm.logpdf(x, scale=self.scale).sum()

    def build_kernel(self, problem, y):
        # Exact draws, for the identity operator.
        gain = self.scale**2 / (self.scale**2 + problem.noise.scale**2)

        def step(key, state):
            return State(gain * y + jnp.sqrt(gain) * problem.noise.scale * jax.random.normal(key, y.shape)), None

        return SimpleNamespace(init=lambda position, key: State(position), step=step)
"""


@pytest.mark.exhaustive
def test_sweep_scores_sampler_on_custom_prior(levyjax, tmp_path):
    write_file(tmp_path / "white_noise.py", CUSTOM_PRIOR)
    write_file(tmp_path / "custom/prior/white.yaml", "{_target_: white_noise.WhiteNoise, shape: [2, 4], scale: 3.0}")
    sizes = ["preset=smoke", "preset.num_signals=32", "preset.steps=100", "preset.tolerance=0.002", "length=8"]
    sampler = ["algorithm=diffpir", "denoiser.burn_in=1", "denoiser.sweeps=4"]
    (row,) = levyjax("sweep", "--config-dir=custom", "prior=white", "snr_db=0", *sizes, *sampler)
    assert (row["prior"], row["increment"], row["failed_samples"]) == ("white", "none", "0")

    truth = np.load(tmp_path / f"results/truth/{row['truth_entry']}.npz")
    x, mean = truth["x"], truth["mean"]
    noise_variance = float(row["noise_level"]) ** 2
    gain = 9 / (9 + noise_variance)
    assert np.mean((mean - gain * truth["y"]) ** 2) < 0.002 * gain * noise_variance * (1 + 4 * np.sqrt(2 / x.size))
    estimate = np.load(tmp_path / f"results/jobs/{row['entry']}.npz")["samples"].mean(1)
    expected_gap = np.mean(10 * np.log10(((estimate - x) ** 2).sum(-1) / ((mean - x) ** 2).sum(-1)))
    np.testing.assert_allclose(float(row["mmse_gap_db"]), expected_gap, atol=1e-4)

    levyjax("report")
    assert "white" in (tmp_path / "results/report/index.html").read_text("utf-8")


@pytest.mark.exhaustive
def test_reference_scores_ideal_error_on_gaussian_mixture(levyjax):
    sizes = ["preset=smoke", "preset.num_signals=64", "length=8"]
    (row,) = levyjax("sweep", "prior=gaussian_mixture", "operator=inpainting", "algorithm=reference", *sizes)
    assert (row["prior"], row["increment"]) == ("gaussian_mixture", "none")
    assert abs(float(row["mean_error"]) - 1 / 4) < 4 * float(row["mean_error_se"])
