"""C-DPS, DiffPIR, DPnP and unconditional sampling against independent moments, at the published 1,000 steps."""

import numpy as np
import pytest

import levyjax as lj
from benchmarks.references.cases import build_case_problem, load_cases
from benchmarks.references.gaussian_walk import compute_walk_covariance
from tests.gaussian_denoiser import WalkOracle
from tests.samplers.small_problem import MAX_Z_SCORE, mark_exhaustive

pytestmark = pytest.mark.usefixtures("optimized_compilation")


def assert_same_variance(draws, variance, reference_draw_count=np.inf):
    """Compare each coordinate, and also their mean, whose standard error includes their correlation."""
    ratios = (draws - draws.mean(0)) ** 2 / np.asarray(variance)[None]
    error = np.sqrt(1 / len(draws) + 1 / reference_draw_count)
    assert (np.abs(np.log(ratios.mean(0))) < MAX_Z_SCORE * np.sqrt(2) * error).all()
    assert abs(ratios.mean() - 1) < MAX_Z_SCORE * ratios.mean(1).std() * error


@pytest.mark.parametrize(
    "case",
    [case if "Mask" in case["name"] else mark_exhaustive(case) for case in load_cases("samplers")],
    ids=lambda case: case["name"],
)
def test_sampler_matches_the_moments_of_the_published_code(key, case):
    sampler = getattr(lj.samplers, case["sampler"])(**case["settings"])
    denoiser = WalkOracle(case["increment"]["scale"], case["length"])
    draws = np.asarray(
        lj.sample(key, sampler, denoiser, build_case_problem(case), case["y"], 2048, schedule=lj.Schedule()), float
    )
    error = np.sqrt(np.array(case["variance"]) * (1 / len(draws) + 1 / case["draws"]))
    assert (np.abs(draws.mean(0) - case["mean"]) < MAX_Z_SCORE * error).all()
    assert_same_variance(draws, case["variance"], case["draws"])
    assert_same_variance(np.diff(draws), case["jump_variance"], case["draws"])


def test_sample_prior_matches_the_prior_variances(key):
    scale, length = 0.5, 8
    draws = np.asarray(lj.sample_prior(key, WalkOracle(scale, length), (4096,)), float)
    assert_same_variance(draws, np.diag(compute_walk_covariance(scale, length)))
    assert_same_variance(np.diff(draws), np.full(length - 1, scale**2))
