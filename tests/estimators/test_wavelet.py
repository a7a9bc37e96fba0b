import numpy as np
import pytest
import pywt

import levyjax as lj
from levyjax.operators.image import build_random_mask

SHAPE, WEIGHT = (8, 8), 0.05


def compute_coefficients(image):
    return pywt.ravel_coeffs(pywt.wavedec2(image.reshape(SHAPE), "haar", "periodization"))[0]


TRANSFORM = np.array([compute_coefficients(row) for row in np.eye(64)]).T


@pytest.fixture(scope="module")
def case():
    mask = build_random_mask(SHAPE, 0.5)
    problem = lj.Problem(lj.WaveletTree.from_preset("blocks", SHAPE), mask, lj.Gauss(0.05))
    return problem, np.eye(64)[np.asarray(mask.indices)], np.random.default_rng(0).standard_normal(32, np.float32)


def test_l2_solves_the_sobolev_normal_equations(case):
    problem, matrix, y = case
    penalty = TRANSFORM.T * np.repeat(4.0 ** np.arange(-3, 1), [1, 3, 12, 48]) @ TRANSFORM
    expected = np.linalg.solve(matrix.T @ matrix + WEIGHT * penalty, matrix.T @ y)
    np.testing.assert_allclose(lj.estimate(lj.estimators.L2(WEIGHT), problem, y).ravel(), expected, atol=1e-3)


def test_l1_meets_the_optimality_conditions(case):
    problem, matrix, y = case
    estimate = np.asarray(lj.estimate(lj.estimators.L1(WEIGHT), problem, y), float).ravel()
    coefficients, subgradient = TRANSFORM @ estimate, TRANSFORM @ matrix.T @ (y - matrix @ estimate) / WEIGHT
    is_active = np.abs(coefficients) > 1e-4
    assert is_active.any() and np.abs(subgradient).max() < 1.005
    np.testing.assert_allclose(subgradient[is_active], np.sign(coefficients[is_active]), atol=0.005)


def test_log_refuses_images(case):
    with pytest.raises(ValueError, match="use L1 or L2 with a WaveletTree"):
        lj.estimate(lj.estimators.Log(), case[0], case[2])
