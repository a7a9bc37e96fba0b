"""Geweke's test for the kernels of a Lévy process under non-linear likelihoods.

SciPy draws x and y. After steps of the kernel given y, the new x and y must have the same joint distribution.
"""

import itertools

import equinox as eqx
import jax
import numpy as np
import pytest
from scipy import stats

import levyjax as lj
from levyjax.likelihoods import Clipped, Magnitude, Poisson, Quantized
from tests.priors.test_joint_distribution import (
    ATOM,
    FALSE_POSITIVE_RATE,
    INCREMENTS,
    INITIALS,
    LENGTH,
    assert_columns_are_independent,
    assert_matches_cdf,
)

pytestmark = pytest.mark.usefixtures("optimized_compilation")

BATCH_SIZE, NOISE_STD, STEP, GAIN = 250, 0.4, 2.0, 4.0
NOISE = lj.Gauss(NOISE_STD)
# Each likelihood, SciPy's law of a variable given Ax, and the width of the bins to which y rounds that variable.
LIKELIHOODS = {
    "clipped": (Clipped(NOISE, -1, 2), lambda ax: stats.norm(np.clip(ax, -1, 2), NOISE_STD), 0),
    "magnitude": (Magnitude(NOISE, 1), lambda ax: stats.norm(np.abs(ax - 1), NOISE_STD), 0),
    "quantized": (Quantized(NOISE, STEP), lambda ax: stats.norm(ax, NOISE_STD), STEP),
    "poisson": (Poisson(GAIN), lambda ax: stats.poisson(GAIN * np.logaddexp(0, ax)), 1),
}
OPERATORS = {
    "mask": (lj.Mask([4, 0, 1, 3], LENGTH), 3),
    "blur": (lj.Mask([0, 1, 3, 4, 6], LENGTH) @ lj.Convolution([0.2, 0.5, 0.4], LENGTH), 30),
}
DEFAULT_CASES = [("mask", "laplace", "magnitude", None)]
EXHAUSTIVE_CASES = [
    *itertools.product(OPERATORS, ["student", "sparse"], LIKELIHOODS, [None]),
    *itertools.product(OPERATORS, ["mixture", "sparse"], ["clipped"], ["laplace"]),
]


def simulate_measurements(likelihood_name, ax, rng):
    _, build_law, bin_width = LIKELIHOODS[likelihood_name]
    y = build_law(ax).rvs(random_state=rng).astype(float)
    return bin_width * np.round(y / bin_width) if bin_width else y


def transform_measurements(likelihood_name, y, ax, rng):
    """Return the randomized probability integral transforms of `y`, which are uniform if it is drawn given `ax`."""
    _, build_law, bin_width = LIKELIHOODS[likelihood_name]
    lower, upper = (build_law(ax).cdf(y + side * bin_width / 2) for side in (-1, 1))
    return lower + rng.random(y.shape) * (upper - lower)


def assert_transforms_are_uniform(transforms):
    """The chi-squared test of the normal scores detects a wrong noise scale far sooner than the test of the CDF."""
    assert_matches_cdf(transforms, stats.uniform.cdf)
    probability = stats.chi2.cdf(np.sum(stats.norm.ppf(transforms) ** 2), transforms.size)
    assert FALSE_POSITIVE_RATE < probability < 1 - FALSE_POSITIVE_RATE


@eqx.filter_jit
def run_chains(keys, problem, signals, y, step_count):
    def run_chain(key, signal, y):
        kernel = lj.gibbs.kernel(problem, y)
        return kernel.run(key, kernel.init(signal, key), step_count)

    return jax.vmap(run_chain)(keys, signals, y)


@pytest.mark.parametrize(
    ("operator_name", "increment_name", "likelihood_name", "initial_name", "chain_count"),
    [
        *((*case, 1000) for case in DEFAULT_CASES),
        *(pytest.param(*case, 4000, marks=pytest.mark.exhaustive) for case in EXHAUSTIVE_CASES),
    ],
)
def test_kernel_preserves_joint_distribution(
    key, operator_name, increment_name, likelihood_name, initial_name, chain_count
):
    (operator, step_count), likelihood = OPERATORS[operator_name], LIKELIHOODS[likelihood_name][0]
    increment, matrix, rng = INCREMENTS[increment_name](), np.asarray(operator.as_matrix()), np.random.default_rng(0)
    initial = INITIALS[initial_name]() if initial_name else increment
    prior = lj.LevyProcess(increment.law, LENGTH, initial.law if initial_name else None)
    problem = lj.Problem(prior, operator, likelihood=likelihood)
    start = np.hstack([initial.draw((chain_count, 1), rng), increment.draw((chain_count, LENGTH - 1), rng)]).cumsum(1)
    y = simulate_measurements(likelihood_name, start @ matrix.T, rng)

    batches = (np.split(array, chain_count // BATCH_SIZE) for array in (np.float32(start), np.float32(y)))
    states = [
        run_chains(jax.random.split(jax.random.fold_in(key, index), BATCH_SIZE), problem, *batch, step_count)
        for index, batch in enumerate(zip(*batches, strict=True))
    ]
    signals, jumps = (np.concatenate(field, dtype=float) for field in zip(*states, strict=True))

    assert np.mean((signals != np.float32(start)).any(1)) > 0.8
    assert_matches_cdf(jumps[:, :1], initial.cdf)
    assert_matches_cdf(jumps[:, 1:], increment.cdf)
    if increment.law.has_atom:
        assert stats.binomtest(int(np.sum(jumps[:, 1:] == 0)), jumps[:, 1:].size, ATOM).pvalue > FALSE_POSITIVE_RATE
    transforms = transform_measurements(likelihood_name, y, signals @ matrix.T, rng)
    assert_transforms_are_uniform(transforms)
    assert_columns_are_independent(np.hstack([jumps, transforms - 0.5]))
