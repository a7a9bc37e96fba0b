import jax.numpy as jnp
import numpy as np
import pytest
import pywt

from levyjax.ops.wavelet import analyze_image, get_filters, synthesize_image


@pytest.mark.filterwarnings("ignore:Level value")
@pytest.mark.parametrize(
    ("wavelet", "shape", "depth"),
    [
        ("db3", (2, 24, 16), 3),  # Filters, then the matrix.
        ("haar", (1, 20, 18), 1),  # Filters alone.
        pytest.param("db2", (1, 64, 64), 6, marks=pytest.mark.exhaustive),
        pytest.param("sym8", (1, 4, 128), 2, marks=pytest.mark.exhaustive),  # The filter is longer than a side.
    ],
)
def test_transform_matches_pywavelets_and_is_inverted(wavelet, shape, depth):
    image = np.random.default_rng(0).standard_normal(shape).astype(np.float32)
    approximation, *levels = pywt.wavedec2(image.astype(float), wavelet, "periodization", level=depth)
    padding = np.zeros_like(approximation)
    # PyWavelets orders the orientations as vertical high-pass, horizontal high-pass, both.
    bands = [np.stack(level, 1).reshape(len(image), 3, -1) for level in [(approximation, padding, padding), *levels]]
    coefficients = analyze_image(jnp.asarray(image), wavelet, depth)
    np.testing.assert_allclose(coefficients, np.concatenate(bands, -1), atol=1e-5)
    np.testing.assert_allclose(synthesize_image(coefficients, wavelet, depth, shape[1:]), image, atol=1e-5)


@pytest.mark.parametrize("wavelet", ["bior2.2", "dmey", "mexh", "db0"])
def test_get_filters_rejects_a_wavelet_that_is_not_orthonormal(wavelet):
    with pytest.raises(ValueError, match="orthonormal wavelet"):
        get_filters(wavelet)
