"""`sample`: transformations, compilation, progress and argument checks."""

import inspect

import jax
import numpy as np
import pytest

import levyjax as lj
from levyjax.samplers import CDPS, DiffPIR
from tests.gaussian_denoiser import WalkOracle, create_tracing_denoiser_class
from tests.samplers.small_problem import LENGTH, PRIOR, SCALE, SCHEDULE

DENOISER_TYPE, TRACES = create_tracing_denoiser_class()
DENOISER = DENOISER_TYPE(SCALE, LENGTH)
PROBLEM = lj.Problem(PRIOR, lj.Mask([2, 1, 3], LENGTH), lj.Gauss(0.1))
Y = np.array([[1.0, -0.5, 0.3], [2.0, 0.1, 0.9], [-1.0, 0.4, 0.2]], np.float32)


def draw_samples(key, sampler, y=Y, denoiser=DENOISER, problem=PROBLEM, num_samples=4, **options):
    # Without the tests' type-checking wrapper, so that an invalid argument reaches the library's own checks.
    return inspect.unwrap(lj.sample)(key, sampler, denoiser, problem, y, num_samples, schedule=SCHEDULE, **options)


def test_sample_works_under_jit_and_vmap_in_the_dtype_of_y(key):
    rhos = np.float32([0.01, 0.1])
    expected = [np.asarray(draw_samples(key, DiffPIR(rho))) for rho in rhos]
    with jax.enable_x64(True):
        draws = jax.jit(jax.vmap(lambda rho, y: draw_samples(key, DiffPIR(rho), y), (0, None)))(rhos.astype(float), Y)
        assert jax.eval_shape(lambda y: draw_samples(key, DiffPIR(0.1), y), Y.astype(float)).dtype == np.float64
    assert draws.dtype == np.float32
    np.testing.assert_allclose(draws, expected, atol=1e-4)


def test_sample_does_not_recompile_for_new_values(key):
    draw_samples(key, DiffPIR(0.1))
    assert TRACES
    TRACES.clear()
    problem = lj.Problem(PRIOR, PROBLEM.operator, lj.Gauss(0.2))
    draw_samples(key, DiffPIR(0.2, 0.2), 0.2 * Y, DENOISER_TYPE(0.2, LENGTH), problem)
    assert not TRACES


def test_sample_reports_progress_and_is_independent_of_the_chunk_size(key):
    class LargeDenoiser(WalkOracle):
        footprint = 2**22

    counts = []
    draws = draw_samples(key, DiffPIR(0.1), Y, LargeDenoiser(SCALE, LENGTH), num_samples=100, progress=counts.append)
    assert sum(counts) == 300 and len(counts) > 1
    np.testing.assert_allclose(np.asarray(draws)[:, :4], draw_samples(key, DiffPIR(0.1)), atol=1e-4)


class WrongShapeSampler(lj.Sampler):
    def __call__(self, key, denoiser, problem, y, schedule):
        return y


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda key: draw_samples(key, WrongShapeSampler()),
            r"WrongShapeSampler must return .*\(4,\), but got .*\(3,\)",
        ),
        (lambda key: draw_samples(key, CDPS), "sampler must be an instance of Sampler"),
        (lambda key: draw_samples(key, CDPS(), denoiser=np.tanh), "denoiser must be an instance of Denoiser"),
        (lambda key: draw_samples(key, CDPS(), problem=PRIOR), "problem must be an instance of Problem"),
        (lambda key: draw_samples(key, CDPS(), Y * np.nan), "y must be finite"),
        (lambda key: draw_samples(key, CDPS(), Y[:, :2]), "y must have 3 entries"),
        (lambda key: draw_samples(key, CDPS(), denoiser=WalkOracle(SCALE, 5)), "denoiser has length 5"),
        (lambda key: draw_samples(key, CDPS(), num_samples=0), "num_samples must be at least 1"),
        (lambda key: lj.sample_prior(key, DENOISER, 100), "shape must be a tuple"),
    ],
)
def test_sample_raises_on_an_invalid_argument(key, call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(key)
