"""The error estimates and the argument validation of `lj.posterior`."""

import subprocess
import sys

import jax
import numpy as np
import pytest
from scipy import stats

import levyjax as lj
from benchmarks.references.cases import compute_relative_error
from tests.mcmc.helpers import run_posterior

pytestmark = pytest.mark.usefixtures("optimized_compilation")

FALSE_POSITIVE_RATE = 1e-6


def test_posterior_error_estimates_and_samples_are_calibrated():
    signal_count, length, observed = 400, 24, [0, 2, 3, 7, 8, 11, 13, 17, 18, 21, 23]
    problem = lj.Problem(lj.LevyProcess(lj.StudentT(1.0), length), lj.Mask(observed, length), lj.Gauss(1.0))
    generator = np.random.default_rng(0)
    x = generator.standard_cauchy((signal_count, length)).cumsum(-1)
    y, finished_counts = generator.normal(x[:, observed]), []
    first = run_posterior(jax.random.key(1), problem, y, tolerance=2e-3, progress=finished_counts.append)
    second = run_posterior(jax.random.key(2), problem, y, tolerance=2e-3)
    assert sum(finished_counts) == signal_count
    assert first.converged.mean() >= 0.99
    assert len(np.unique(first.sweeps)) > 2

    # Each ratio has mean 1, and at most the variance 2 of a χ² with one degree of freedom.
    margin = stats.norm.isf(FALSE_POSITIVE_RATE) * np.sqrt(2 / signal_count)
    error_ratios = compute_relative_error(first.mean, second.mean, first.variance) / (first.error + second.error)
    assert abs(error_ratios.mean() - 1) < margin
    # The effective sample size lies between half the sample count and the sample count.
    sample_error = 200 * compute_relative_error(first.samples.mean(1), second.mean, first.variance).mean()
    assert 1 - margin < sample_error < 2

    for ranks in np.sum(first.samples[:, :199] < x[:, None], 1).T:
        assert stats.chisquare(np.bincount(ranks // 40, minlength=5)).pvalue > FALSE_POSITIVE_RATE


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"y": [0, np.nan, 0]}, ValueError, r"y must be finite.*index \[1\]"),
        ({"y": [0, 0]}, ValueError, "3 entries"),
        ({"y": np.ma.array([0, 9, 0], mask=[0, 1, 0])}, ValueError, "masked entries"),
        ({"tolerance": 0}, ValueError, "tolerance must be positive"),
        ({"num_samples": 2.5}, TypeError, "integer"),
        ({"num_samples": 10**9}, ValueError, "at most"),
        ({"problem": "denoising"}, TypeError, "Problem"),
    ],
)
def test_posterior_raises_on_invalid_argument(key, arguments, error, message):
    problem = lj.Problem(lj.LevyProcess(lj.Laplace(), 3), lj.Identity(3), lj.Gauss())
    with pytest.raises(error, match=message):
        lj.posterior(key, **{"problem": problem, "y": [0, 0, 0], **arguments})


@pytest.mark.parametrize(("law", "length"), [(lj.BernoulliLaplace(), 2**18 + 1), (lj.Laplace(), 2**18 + 1)])
def test_posterior_raises_beyond_max_length(key, law, length):
    problem = lj.Problem(lj.LevyProcess(law, length), lj.Convolution([0.5, 0.5], length), lj.Gauss())
    with pytest.raises(ValueError, match="beyond the limit"):
        lj.posterior(key, problem, np.zeros(length))


def test_posterior_raises_on_affine_operator(key):
    class Shifted(lj.Operator):
        length: int = 3
        rows: int = 3

        def __call__(self, x):
            return x + 1

    with pytest.raises(ValueError, match="Shifted is not linear"):
        lj.posterior(key, lj.Problem(lj.LevyProcess(lj.Gauss(), 3), Shifted(), lj.Gauss()), [0, 0, 0])


@pytest.mark.exhaustive
def test_concurrent_dense_chunks_do_not_deadlock():
    """Concurrent batches of Cholesky factorizations can deadlock XLA, so the test needs a subprocess with a timeout."""
    program = """
import jax, levyjax as lj
jax.config.update("jax_disable_most_optimizations", False)
problem = lj.Problem(lj.LevyProcess(lj.Laplace(), 64), lj.Convolution([0.3, 0.4, 0.3], 64), lj.Gauss(0.3))
assert lj.posterior(jax.random.key(0), problem, problem.simulate(jax.random.key(1), (400,))[1]).converged.all()
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=180)
