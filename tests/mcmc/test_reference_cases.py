"""`lj.posterior` against moments that were computed independently."""

import jax
import numpy as np
import pytest

import levyjax as lj
from benchmarks.references.cases import build_case_problem, load_cases
from levyjax.mcmc.method import select_chain_method
from levyjax.mcmc.rounds import run_round
from tests.mcmc.helpers import (
    assert_moments_match,
    compute_matrix,
    run_posterior,
)

pytestmark = pytest.mark.usefixtures("optimized_compilation")

EXHAUSTIVE = pytest.mark.exhaustive
# The dtype of each case of the default run, by the prefix of its name. Cases of one law class share a compilation.
DEFAULT_DTYPES = {
    "denoising/": "float32",
    "off-prior/": "float32",
    "heavy-noise/BernoulliLaplace": "float32",
    "dense/BernoulliLaplace-0.1-1.0/PartialFourier": "float32",
    "dense/StudentT-1.0-1.0/Matrix": "float64",
}


def get_default_dtype(case):
    return next((dtype for prefix, dtype in DEFAULT_DTYPES.items() if case["name"].startswith(prefix)), None)


@pytest.mark.parametrize(
    ("case", "dtype"),
    [
        pytest.param(
            case, dtype, id=f"{dtype}-{case['name']}", marks=() if dtype == get_default_dtype(case) else EXHAUSTIVE
        )
        for dtype in ("float32", "float64")
        for case in load_cases("posteriors")
    ],
)
def test_posterior_matches_reference_case(key, case, dtype):
    # Repeating a row where a case has only two saves a compilation.
    rows = np.arange(max(len(case["y"]), 3)) % len(case["y"])
    y, mean, variance = (np.array(case[name])[rows] for name in ("y", "mean", "variance"))
    with jax.enable_x64(dtype == "float64"):
        result = run_posterior(key, build_case_problem(case), y)
    assert result.mean.dtype == result.samples.dtype == dtype
    assert_moments_match(result, mean, variance)


@EXHAUSTIVE
@pytest.mark.parametrize("case", load_cases("posteriors", "imputation")[1::3], ids=lambda case: case["name"])
def test_dense_kernel_matches_reference_case_of_mask(key, case):
    masked = build_case_problem(case)
    problem = lj.Problem(masked.prior, lj.Matrix(compute_matrix(masked.operator)), masked.noise)
    assert_moments_match(run_posterior(key, problem, case["y"]), case["mean"], case["variance"])


class OrthonormalMatrix(lj.Matrix):
    has_orthonormal_rows = True


@EXHAUSTIVE
@pytest.mark.parametrize("index", [1, 4], ids=["student", "sparse"])
def test_augmented_kernel_matches_reference_case_of_mask(key, index):
    case = load_cases("posteriors", "imputation")[index]
    masked = build_case_problem(case)
    problem = lj.Problem(masked.prior, OrthonormalMatrix(compute_matrix(masked.operator)), masked.noise)
    assert select_chain_method(problem).run_round is not run_round
    result = run_posterior(key, problem, case["y"])
    assert_moments_match(result, case["mean"], case["variance"])
    # The unobserved entries dominate those averages, and hide an error in the noise of the augmentation.
    assert np.median(result.variance / np.array(case["variance"])) == pytest.approx(1, abs=0.05)


def test_signal_result_is_independent_of_later_signals(key):
    case = load_cases("posteriors", "denoising")[2]
    short, long = (
        run_posterior(key, build_case_problem(case), np.tile(case["y"], (count, 1)), tolerance=2e-3)
        for count in (1, 30)
    )
    np.testing.assert_allclose(short.mean, long.mean[:3], atol=1e-4)
    assert not np.allclose(long.mean[:3], long.mean[3:6], atol=1e-4)


def test_posterior_is_unconverged_at_max_sweeps(key):
    case = load_cases("posteriors", "denoising")[3]
    result = run_posterior(key, build_case_problem(case), case["y"], tolerance=1e-6, max_sweeps=1000)
    assert not result.converged.any()
    assert (result.error > 1e-6).all()
