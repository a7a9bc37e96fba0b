"""The problems that the options in conf/ build."""

import itertools

import numpy as np
import pytest

from benchmarks.references.cases import build_case_problem, load_cases
from levyjax.pipeline.jobs.cell import Cell
from levyjax.samplers import gaussian_stand_in
from tests.pipeline.config.composition import compose_spec
from tests.pipeline.config.test_hyperparameters import list_options


def build_cell(*overrides):
    return Cell(compose_spec("algorithm=reference", *overrides).settings.cell)


def build_operator(name, length=64):
    return build_cell(f"operator={name}", f"length={length}").unit_problem.operator


@pytest.mark.parametrize(("operator", "case_index"), [("deconvolution", 0), ("inpainting", 3)])
def test_operator_matches_published_matrix(operator, case_index):
    expected = build_case_problem(load_cases("samplers")[case_index]).operator.as_matrix()
    np.testing.assert_allclose(build_operator(operator).as_matrix(), expected, atol=1e-7)


@pytest.mark.parametrize(("operator", "row_count"), [("inpainting", 33), ("fourier", 36)])
def test_operator_preserves_measured_fraction_at_other_lengths(operator, row_count):
    row_counts = {length: build_operator(operator, length).rows for length in [1, 64, 1000]}
    assert row_counts[1] == 1 and row_counts[64] == row_count
    assert row_counts[1000] / 1000 == pytest.approx(row_count / 64, abs=0.01)


def test_mask_observes_last_entry_at_any_length():
    assert build_operator("inpainting", 11).observed.tolist() == [0, 3, 6, 8, 9, 10]


def test_gaussian_mixture_is_grid_of_25_unit_gaussians():
    prior = build_cell("prior=gaussian_mixture", "length=5").unit_problem.prior
    expected = [[8 * i, 8 * j, 8 * i, 8 * j, 8 * i] for i, j in itertools.product(range(-2, 3), repeat=2)]
    assert prior.means.tolist() == expected
    np.testing.assert_allclose(prior.weights, 1 / 25, rtol=1e-6)
    np.testing.assert_allclose(prior.scales, 1, rtol=1e-6)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("length=1000000", "length must be at most 1,024"),
        ("prior.modes_per_axis=1000", "modes_per_axis must be at most 10"),
        ("noise=laplace", "Gaussian"),
    ],
)
def test_gaussian_mixture_raises_on_unsupported_setting(override, message):
    with pytest.raises(ValueError, match=message):
        build_cell("prior=gaussian_mixture", "length=5", override)


@pytest.mark.parametrize(("increment", "expected"), [("student1", 2.6), ("bernoulli_laplace", 0.095)])
def test_noise_scale_matches_published_value(increment, expected):
    assert float(build_cell(f"increment={increment}").problem.noise.scale) == pytest.approx(expected, rel=0.05)


@pytest.mark.parametrize("noise", list_options("noise"))
def test_noise_has_same_central_width_as_gaussian_noise(noise):
    width = gaussian_stand_in(build_cell("increment=bernoulli_laplace", f"noise={noise}").problem.noise).scale
    assert float(width) == pytest.approx(float(build_cell("increment=bernoulli_laplace").problem.noise.scale), rel=1e-4)


def test_cell_names_length_setting_if_prior_has_another_length():
    with pytest.raises(ValueError, match=r"length is 8, but the prior has length 6.*Set length=6\."):
        build_cell("prior=gaussian_mixture", "length=8", "prior.length=6")
