import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
import scipy.ndimage

import levyjax as lj
from levyjax.operators import image
from levyjax.operators.svd import build_implicit_svd

SHAPE, COARSE_SHAPE = (2, 8, 6), (2, 4, 3)
IMAGES = np.random.default_rng(0).standard_normal((3, *SHAPE)).astype(np.float32)
KERNEL = np.random.default_rng(1).standard_normal((3, 4))
OPERATORS = {
    "blur": lambda: lj.Blur(KERNEL, SHAPE),
    "downsample_blur": lambda: lj.Downsample(2, SHAPE) @ lj.Blur(KERNEL, SHAPE),
    "lines_blur_downsample": lambda: (
        lj.FourierLines([0, 1], COARSE_SHAPE) @ (lj.Blur(KERNEL, COARSE_SHAPE) @ lj.Downsample(2, SHAPE))
    ),
    "mask_downsample": lambda: image.build_random_mask(COARSE_SHAPE, 0.5) @ lj.Downsample(2, SHAPE),
    "singular_blur": lambda: lj.Blur([[1, 1]], SHAPE) @ lj.Blur(KERNEL, SHAPE),
    "downsample": lambda: lj.Downsample(2, SHAPE),
    "lines": lambda: lj.FourierLines([0, 3, 4], SHAPE),
    "mask": lambda: image.build_box_mask(SHAPE),
}


def apply_to_images(operator):
    return np.asarray(eqx.filter_jit(operator)(IMAGES.reshape(3, -1)))


def test_blur_matches_scipy_convolution():
    expected = scipy.ndimage.convolve(IMAGES, KERNEL[None, None], mode="wrap")
    np.testing.assert_allclose(apply_to_images(lj.Blur(KERNEL, SHAPE)), expected.reshape(3, -1), atol=1e-5)


def test_downsample_returns_block_means():
    expected = sum(IMAGES[..., row::2, column::2] for row, column in np.ndindex(2, 2)) / 4
    np.testing.assert_allclose(apply_to_images(lj.Downsample(2, SHAPE)), expected.reshape(3, -1), atol=1e-6)


def test_fourier_lines_have_the_energy_of_the_measured_rows():
    expected = (np.abs(np.fft.fft2(IMAGES, norm="ortho"))[:, :, [0, 3, 4, 5]] ** 2).sum((1, 2, 3))
    np.testing.assert_allclose((apply_to_images(OPERATORS["lines"]()) ** 2).sum(1), expected, rtol=1e-5)


@pytest.mark.parametrize(
    "name", [*list(OPERATORS)[:4], *(pytest.param(name, marks=pytest.mark.exhaustive) for name in list(OPERATORS)[4:])]
)
def test_implicit_svd_reproduces_the_matrix(name):
    @eqx.filter_jit
    def compute_matrices(operator):
        svd, identity = build_implicit_svd(operator, jnp.float32), jnp.eye(operator.length)
        return (
            jax.vmap(operator)(identity).T,
            jax.vmap(svd.project_measurement)(jnp.eye(operator.rows)),
            svd.singular_values,
            jax.vmap(svd.project_signal)(identity),
            jax.vmap(svd.reconstruct_signal)(jnp.eye(len(svd.singular_values))),
            jax.vmap(svd.filter_signal, (0, None))(identity, svd.singular_values**2),
        )

    matrix, left, values, right, right_transposed, gram = map(np.asarray, compute_matrices(OPERATORS[name]()))
    np.testing.assert_allclose(left * values @ right.T, matrix, atol=2e-5)
    np.testing.assert_allclose(right_transposed, right.T, atol=1e-5)
    np.testing.assert_allclose(gram, matrix.T @ matrix, atol=2e-4)
    for vectors in left[:, values > 0], right[:, values > 0]:
        np.testing.assert_allclose(vectors.T @ vectors, np.eye(vectors.shape[1]), atol=1e-5)
    expected_values = scipy.linalg.svdvals(matrix)
    np.testing.assert_allclose(np.sort(values)[::-1][: len(expected_values)], expected_values, atol=2e-5)


def test_compositions_without_periodic_structure_have_no_implicit_svd():
    blur = lj.Blur(KERNEL, SHAPE)
    assert eqx.filter_eval_shape(build_implicit_svd, image.build_box_mask(SHAPE) @ blur, jnp.float32) is None


def test_builders_measure_the_requested_fraction():
    shape = 3, 32, 32
    is_observed = np.isin(np.arange(3072), image.build_random_mask(shape, 0.3).indices).reshape(shape)
    assert is_observed[0].sum() == 307 and (is_observed == is_observed[0]).all()
    hidden = np.setdiff1d(np.arange(1024), image.build_box_mask(shape[1:]).indices)
    assert set(hidden // 32) == set(hidden % 32) == set(range(8, 24)) and len(hidden) == 256
    assert image.build_fourier_lines(shape, 0.25).rows == 3 * 9 * 32
    kernel = np.asarray(image.build_gaussian_blur(shape, 1.5).kernel)
    assert kernel.sum(0) @ np.arange(-6, 7) ** 2 == pytest.approx(1.5**2, rel=1e-3)


@pytest.mark.parametrize(
    ("build_operator", "message"),
    [
        (lambda: lj.Blur([1, 2], SHAPE), "kernel must be a matrix"),
        (lambda: lj.Blur(KERNEL, 48), "shape must be a tuple"),
        (lambda: lj.Blur(KERNEL, (48,)), r"shape must be \(height, width\)"),
        (lambda: lj.Downsample(2, (2, 6, 8)) @ lj.Blur(KERNEL, SHAPE), r"images of shape \(2, 8, 6\)"),
        (
            lambda: lj.Problem(lj.WaveletTree.from_preset("blocks", SHAPE), lj.Blur(KERNEL, (8, 6, 2)), lj.Gauss()),
            "Blur has shape",
        ),
        (lambda: lj.Downsample(4, SHAPE), "factor must divide"),
        (lambda: lj.FourierLines([5], SHAPE), "between 0 and 4"),
        (lambda: image.build_random_mask(SHAPE, 30), "fraction must be between 0 and 1"),
        (lambda: lj.Downsample(2, SHAPE)(IMAGES[0]), "96 entries along its last axis"),
    ],
)
def test_invalid_arguments_are_named(build_operator, message):
    with pytest.raises((TypeError, ValueError), match=message):
        build_operator()
