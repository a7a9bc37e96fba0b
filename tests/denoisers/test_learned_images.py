import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import levyjax as lj
from levyjax.denoisers import learned
from levyjax.denoisers.learned.image_denoiser import LearnedImageDenoiser
from levyjax.denoisers.learned.scales import Scales


def test_untrained_network_is_the_wiener_filter_after_saving_and_loading(key, tmp_path):
    generator, shape = np.random.default_rng(0), (3, 5, 6)
    spectrum = np.broadcast_to(generator.uniform(size=(3, 1, 4)), (3, 5, 4)).astype(np.float32)
    scales = Scales(jnp.array([0.5, 0]), jnp.ones(2), jnp.arange(-3.0, 1))
    denoiser = eqx.filter_jit(LearnedImageDenoiser)(key, scales, jnp.asarray(spectrum), shape, (2, 2))
    learned.save_weights(tmp_path / "weights.npz", denoiser)
    noisy = generator.standard_normal(shape, np.float32)
    expected = 0.5 + np.fft.irfft2(spectrum / (spectrum + 0.3**2) * np.fft.rfft2(noisy - 0.5))
    actual = lj.denoise(key, learned.load_weights(tmp_path / "weights.npz"), noisy, 0.3)
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.exhaustive
def test_training_closes_half_the_gap_between_wiener_filter_and_oracle(key, tmp_path):
    prior, sigma = lj.WaveletTree.from_preset("blocks", (8, 8)), 0.1
    trained = learned.train(key, prior, steps=600, batch_size=32, channels=(16, 16), folder=tmp_path)
    assert eqx.tree_equal(learned.load(tmp_path), trained)
    untrained = LearnedImageDenoiser(key, trained.scales, trained.spectrum, (8, 8), (16, 16))
    x, noisy = lj.Problem(prior, lj.Identity(64), lj.Gauss(sigma)).simulate(jax.random.key(1), (2000,))
    wiener_error, network_error, oracle_error = (
        np.mean((lj.denoise(key, denoiser, noisy.reshape(x.shape), sigma) - x) ** 2)
        for denoiser in (untrained, trained, lj.ExactOracle(prior))
    )
    assert oracle_error < network_error < (wiener_error + oracle_error) / 2
