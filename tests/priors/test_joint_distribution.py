"""Geweke's test: alternately drawing y given x, and x given y by a kernel, must preserve their joint distribution.

The chains are independent and start from exact SciPy draws of the prior, so the tolerances are exact bounds.
"""

import functools
import itertools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import levyjax as lj
from levyjax.priors.levy.kernels.augmented import AugmentedDenseSweep, AugmentedSweep
from levyjax.priors.levy.kernels.dense import DenseSweep
from levyjax.priors.levy.kernels.direct import DirectSweep
from levyjax.priors.levy.kernels.matrix_free import MatrixFreeSweep
from levyjax.priors.levy.kernels.single_chain import LevyKernel
from levyjax.priors.levy.kernels.swaps import SwapSweep
from levyjax.priors.levy.kernels.sweep import Sweep
from levyjax.priors.levy.kernels.windows import WindowSweep
from levyjax.priors.levy.tempering.rounds import build_marginal, update_tempered_latents

pytestmark = pytest.mark.usefixtures("optimized_compilation")

LENGTH, CHAIN_COUNT, STEP_COUNT, BATCH_SIZE = 7, 8000, 12, 1000
FALSE_POSITIVE_RATE = 1e-7
ATOM = 0.7


class ReferenceLaw(NamedTuple):
    """A law, with a CDF and a sampler `draw(shape, rng)` from SciPy."""

    law: lj.Law
    cdf: Callable
    draw: Callable


def build_reference_law(law, distribution):
    return ReferenceLaw(law, distribution.cdf, distribution.rvs)


def build_mixture_law(weights, locs, scales):
    def compute_cdf(value):
        return stats.norm.cdf(value[..., None], locs, scales) @ weights

    def draw_values(shape, rng):
        components = rng.choice(len(weights), shape, p=weights)
        return rng.normal(np.take(locs, components), np.take(scales, components))

    return ReferenceLaw(lj.GaussianMixture(weights, locs, scales), compute_cdf, draw_values)


def build_sparse_law(scale):
    def compute_cdf(value):
        return (1 - ATOM) * stats.laplace.cdf(value, scale=scale) + ATOM * (value >= 0)

    def draw_values(shape, rng):
        return np.where(rng.random(shape) < ATOM, 0, rng.laplace(0, scale, shape))

    return ReferenceLaw(lj.BernoulliLaplace(1 - ATOM, scale), compute_cdf, draw_values)


class TemperedSweep(Sweep):
    """The tempered update at β = 1, at both parities, followed by the tempered chains' draw of the signal."""

    def move_latents_and_draw_signal(self, key, state, noise):
        sweep = (DenseSweep if self.problem.operator.observed is None else DirectSweep)(self.problem, self.y)

        def update_latents(parity, latents):
            marginal, path, beta = build_marginal(sweep, *latents), jnp.zeros((), int), jnp.ones(())
            return update_tempered_latents(jax.random.fold_in(key, parity), marginal, latents, parity, path, beta)[0]

        latents, noise_latents = jax.lax.fori_loop(0, 2, update_latents, (state.latents, state.noise_latents))
        draw = build_marginal(sweep, latents, noise_latents).draw_signal(jax.random.fold_in(key, 2))
        return state._replace(latents=latents, noise_latents=noise_latents), draw


INCREMENTS = {
    "gauss": lambda: build_reference_law(lj.Gauss(0.8, loc=0.3), stats.norm(0.3, 0.8)),
    "laplace": lambda: build_reference_law(lj.Laplace(1.3, loc=-0.2), stats.laplace(-0.2, 1.3)),
    "student": lambda: build_reference_law(lj.StudentT(1.5, 0.7, loc=0.2), stats.t(1.5, 0.2, 0.7)),
    "mixture": lambda: build_mixture_law([0.7, 0.3], [-0.3, 1.5], [0.2, 1.0]),
    "sparse": lambda: build_sparse_law(1.5),
}
INITIALS = {
    "laplace": lambda: build_reference_law(lj.Laplace(2.0, loc=5.0), stats.laplace(5, 2)),
    "student": lambda: build_reference_law(lj.StudentT(3.0, 5.0), stats.t(3, 0, 5)),
    "mixture": lambda: build_mixture_law([0.5, 0.5], [-6.0, 4.0], [1.0, 3.0]),
}
NOISES = {
    "gauss": lambda scale: build_reference_law(lj.Gauss(scale, loc=scale), stats.norm(scale, scale)),
    "laplace": lambda scale: build_reference_law(lj.Laplace(scale), stats.laplace(0, scale)),
    "student": lambda scale: build_reference_law(lj.StudentT(2.5, scale, loc=-scale), stats.t(2.5, -scale, scale)),
    "mixture": lambda scale: build_mixture_law([0.8, 0.2], [0, 2 * scale], [scale, 3 * scale]),
}
SWEEPS = {
    "direct": DirectSweep,
    "direct_collapsed": functools.partial(DirectSweep, enable_collapsed_moves=True),
    "dense": DenseSweep,
    "dense_overrelaxed": lambda problem, y: DenseSweep(problem, y).configure_mode_moves(jnp.array(True)),
    "matrix_free": MatrixFreeSweep,
    "augmented": AugmentedSweep,
    "augmented_circulant": AugmentedSweep,
    "augmented_dense": AugmentedDenseSweep,
    "swaps": SwapSweep,
    "windows": functools.partial(WindowSweep, window_size=3),
    "windows_causal": functools.partial(WindowSweep, window_size=3),
}
BLUR = [0.2, 0.5, 0.4]
# Length 20 has room for two windows.
OPERATORS = {
    "augmented_circulant": lambda: lj.Convolution(BLUR, LENGTH),
    "augmented_dense": lambda: lj.PartialFourier([0, 2], LENGTH),
    "windows": lambda: lj.Convolution(BLUR, 20),
    "windows_causal": lambda: lj.Convolution(BLUR, 20, causal=True),
}
TEMPERED_SWEEPS = {"direct_tempered": TemperedSweep, "dense_tempered": TemperedSweep}
# The sweeps that support, or differ from another sweep for, only some increment laws.
SUPPORTED_INCREMENTS = {
    "direct_collapsed": {"student"},
    "dense_overrelaxed": {"student", "laplace"},
    "augmented_circulant": {"student", "sparse"},
    "augmented_dense": {"student", "sparse"},
    "swaps": {"student"},
    "windows": {"student", "mixture", "sparse"},
    "windows_causal": {"student", "sparse"},
    "matrix_free": INCREMENTS.keys() - {"sparse"},
}

# Sweep, increment, noise and initial law. The default run has every sweep class.
DEFAULT_CASES = [
    ("direct_collapsed", "student", "mixture", "mixture"),
    ("dense", "sparse", "student", "student"),
    ("matrix_free", "mixture", "student", None),
    ("augmented", "sparse", "laplace", None),
    ("augmented_dense", "student", "gauss", None),
    ("swaps", "student", "laplace", "laplace"),
    ("windows", "sparse", "gauss", None),
]
EXHAUSTIVE_CASES = [
    *(
        (sweep, increment, noise, None)
        for sweep, increment, noise in itertools.product(SWEEPS, INCREMENTS, NOISES)
        if increment in SUPPORTED_INCREMENTS.get(sweep, INCREMENTS)
    ),
    ("direct_collapsed", "student", "gauss", "mixture"),
    ("dense", "sparse", "gauss", "student"),
    ("dense", "mixture", "gauss", "laplace"),
    ("dense", "mixture", "laplace", "laplace"),
    ("windows", "student", "gauss", "laplace"),
]
DEFAULT_TEMPERED_CASES = [("direct_tempered", "sparse", "student", "mixture")]
EXHAUSTIVE_TEMPERED_CASES = [
    *(
        (*case, None)
        for case in itertools.product(TEMPERED_SWEEPS, INCREMENTS, NOISES)
        if case[1:] != ("gauss", "gauss")
    ),
    ("dense_tempered", "mixture", "student", "laplace"),
]


def parametrize_cases(default_cases, exhaustive_cases):
    marked = [
        pytest.param(*case, marks=pytest.mark.exhaustive) for case in exhaustive_cases if case not in default_cases
    ]
    return pytest.mark.parametrize(("sweep", "increment", "noise", "initial"), [*default_cases, *marked])


@functools.partial(jax.jit, static_argnames="sweep")
def run_chains(keys, sweep, problem, signals, noise_draws):
    """Return each chain's final jumps, signal and residual. `noise_draws` has one measurement's noise per step."""

    def build_kernel(y):
        return LevyKernel((SWEEPS | TEMPERED_SWEEPS)[sweep](problem, y))

    def run_chain(inputs):
        key, signal, noise_draws = inputs

        def init_state():
            return build_kernel(problem.operator(signal) + noise_draws[0]).init(signal, key)

        def run_step(state, inputs):
            step_key, noise_draw = inputs
            y = problem.operator(state.position) + noise_draw
            state, _ = build_kernel(y).step(step_key, state)
            return state, y - problem.operator(state.position)

        if sweep == "direct":
            state = init_state()
        else:
            # All sweeps inherit the same `init`, which is slow to compile. NaN parameters make `step` draw the latents.
            state = jax.tree.map(jnp.ones_like, jax.eval_shape(init_state))
            jumps, parameters = jnp.diff(signal, prepend=0.0), jnp.nan * state.prior_parameters
            state = state._replace(position=signal, jumps=jumps, prior_parameters=parameters)
        state, residuals = jax.lax.scan(run_step, state, (jax.random.split(key, STEP_COUNT), noise_draws[1:]))
        return state.jumps, state.position, residuals[-1]

    return jax.vmap(run_chain)((keys, signals, noise_draws))


def assert_matches_cdf(values, cdf):
    """Check each column, and all columns pooled, against the Dvoretzky–Kiefer–Wolfowitz bound."""
    for sample in (*values.T, values.ravel()):
        ordered = np.sort(sample)
        empirical = np.searchsorted(ordered, ordered, side="right") / len(ordered)
        assert np.abs(empirical - cdf(ordered)).max() < np.sqrt(np.log(2 / FALSE_POSITIVE_RATE) / (2 * len(ordered)))


def assert_columns_are_independent(values):
    for feature in (values, np.abs(values)):
        correlations = stats.spearmanr(feature).statistic - np.eye(values.shape[1])
        assert np.abs(correlations).max() < stats.norm.isf(FALSE_POSITIVE_RATE) / np.sqrt(len(values))


def assert_preserves_joint_distribution(key, sweep, increment_name, noise_name, initial_name):
    if sweep.startswith("direct"):
        operator = lj.Mask([4, 0, 1, 3], LENGTH)
    else:
        operator = lj.Mask([0, 1, 3, 4, 6], LENGTH) @ lj.Convolution(BLUR, LENGTH)
    operator = OPERATORS[sweep]() if sweep in OPERATORS else operator
    increment = INCREMENTS[increment_name]()
    initial = INITIALS[initial_name]() if initial_name else increment
    prior = lj.LevyProcess(increment.law, operator.length, initial.law if initial_name else None)
    rng, batch_keys = np.random.default_rng(0), jax.random.split(key, CHAIN_COUNT // BATCH_SIZE)

    def run_batch(key, problem, noise):
        jumps = np.hstack([initial.draw((BATCH_SIZE, 1), rng), increment.draw((BATCH_SIZE, prior.length - 1), rng)])
        noise_draws = noise.draw((BATCH_SIZE, STEP_COUNT + 1, operator.rows), rng)
        return run_chains(jax.random.split(key, BATCH_SIZE), sweep, problem, np.cumsum(jumps, 1), noise_draws)

    for noise_scale in (0.3, 2.0, 30.0):
        noise = NOISES[noise_name](noise_scale)
        problem = lj.Problem(prior, operator, noise.law)
        batches = [run_batch(batch_key, problem, noise) for batch_key in batch_keys]
        jumps, signals, residuals = (np.concatenate(arrays, dtype=float) for arrays in zip(*batches, strict=True))
        assert_matches_cdf(jumps[:, :1], initial.cdf)
        assert_matches_cdf(jumps[:, 1:], increment.cdf)
        if increment.law.has_atom:
            assert stats.binomtest(int(np.sum(jumps[:, 1:] == 0)), jumps[:, 1:].size, ATOM).pvalue > FALSE_POSITIVE_RATE
        assert_matches_cdf(residuals, noise.cdf)
        assert_columns_are_independent(np.hstack([jumps, residuals]))
        scale = 1 + np.abs(signals).max(1, keepdims=True)
        assert np.abs((np.cumsum(jumps, 1) - signals) / scale).max() < 1e-3


@parametrize_cases(DEFAULT_CASES, EXHAUSTIVE_CASES)
def test_gibbs_sweep_preserves_joint_distribution(key, sweep, increment, noise, initial):
    assert_preserves_joint_distribution(key, sweep, increment, noise, initial)


@parametrize_cases(DEFAULT_TEMPERED_CASES, EXHAUSTIVE_TEMPERED_CASES)
def test_tempered_update_preserves_joint_distribution(key, float64, sweep, increment, noise, initial):
    assert_preserves_joint_distribution(key, sweep, increment, noise, initial)
