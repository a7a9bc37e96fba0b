"""The penalised estimators against independent solvers, and the `Estimator` interface."""

import hypothesis
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize
from hypothesis import strategies

import levyjax as lj
from levyjax.estimators import L1, L2, Estimator, Log, estimate
from levyjax.estimators.least_squares import Direct
from levyjax.estimators.newton import minimize_log

LENGTH, SIGNAL_COUNT, NOISE_STD, NOISE_MEAN = 64, 4, 2.0, 0.5
KERNEL = np.exp(-((np.arange(-6, 7) / 2) ** 2) / 2)
KERNEL /= KERNEL.sum()
# Unsorted, with gaps of several widths, and without the first and last samples.
OBSERVED = np.random.default_rng(0).permutation([i for i in range(1, LENGTH - 2) if i % 7 in (0, 1, 3, 6)])


def build_blur_matrix(length):
    return sum(tap * np.roll(np.eye(length), shift, 0) for shift, tap in enumerate(KERNEL, -6))


MATRICES = {"mask": np.eye(LENGTH)[OBSERVED], "blur": build_blur_matrix(LENGTH)}
parametrize_operators = pytest.mark.parametrize("name", MATRICES)


def create_problem(operator):
    return lj.Problem(lj.LevyProcess(lj.Gauss(0.5), operator.length), operator, lj.Gauss(NOISE_STD, loc=NOISE_MEAN))


def create_named_problem(name):
    return create_problem(lj.Mask(OBSERVED, LENGTH) if name == "mask" else lj.Matrix(MATRICES[name]))


def simulate_cauchy_signals(matrix, seed=0, signal_count=SIGNAL_COUNT, outlier=1e5):
    rng = np.random.default_rng(seed)
    jumps = rng.standard_cauchy((signal_count, matrix.shape[1]))
    jumps[0, 23] = outlier
    x = jumps.cumsum(1)
    return x, (x @ matrix.T + rng.normal(NOISE_MEAN, NOISE_STD, (signal_count, len(matrix)))).astype(np.float32)


def assert_close_to_minimizer(actual, expected, x):
    """Require, for each signal, a distance from `expected` below 2% of the estimation error."""
    assert actual.dtype == np.float32
    np.testing.assert_array_less(
        np.linalg.norm(actual - expected, axis=-1), 0.02 * np.linalg.norm(expected - x, axis=-1)
    )


def solve_lasso(design, y, weight):
    """Return the jumps, by an active-set method on the dual, which is the nearest r to y with |designᵀ r| ≤ weight."""
    signed_design = np.hstack([design, -design])
    scale = np.linalg.norm(y)
    system = np.vstack([signed_design, (signed_design.T @ y - weight) / scale])
    parts, _ = scipy.optimize.nnls(system, np.eye(len(system))[-1], maxiter=10**5)
    parts *= scale / (1 - system[-1] @ parts)
    return parts[: design.shape[1]] - parts[design.shape[1] :]


def refine_log_minimum(matrix, y, actual, weight):
    design, jumps = matrix @ np.tri(len(actual)), np.diff(np.asarray(actual, float), prepend=0)
    for _ in range(4):
        hessian = design.T @ design + np.diag(2 * weight * (1 - jumps**2) / (1 + jumps**2) ** 2)
        negative_gradient = design.T @ (y - NOISE_MEAN - design @ jumps) - 2 * weight * jumps / (1 + jumps**2)
        jumps += np.linalg.solve(hessian, negative_gradient)
    assert np.linalg.eigvalsh(hessian)[0] > -1e-10
    return jumps.cumsum()


def compute_log_objective(matrix, y, x, weight):
    x = np.asarray(x, float)
    return ((y - NOISE_MEAN - x @ matrix.T) ** 2).sum(-1) / 2 + weight * np.log1p(np.diff(x, prepend=0) ** 2).sum(-1)


@parametrize_operators
@pytest.mark.parametrize("scale", [0.01, 0.5, 100])
def test_l2_is_the_gaussian_posterior_mean(name, scale):
    matrix, prior = MATRICES[name], scale**2 * np.tri(LENGTH) @ np.tri(LENGTH).T
    x, y = simulate_cauchy_signals(matrix)
    gain = np.linalg.solve(matrix @ prior @ matrix.T + NOISE_STD**2 * np.eye(len(matrix)), matrix @ prior)
    assert_close_to_minimizer(
        estimate(L2(NOISE_STD**2 / scale**2), create_named_problem(name), y), (y.astype(float) - NOISE_MEAN) @ gain, x
    )


@hypothesis.given(strategies.integers(0, 2**16), strategies.floats(-1.5, 3))
def test_l1_matches_an_active_set_solver(seed, exponent):
    matrix, weight = MATRICES["blur"], 10**exponent
    x, y = simulate_cauchy_signals(matrix, seed)
    expected = np.cumsum([solve_lasso(matrix @ np.tri(LENGTH), row - NOISE_MEAN, weight) for row in y.astype(float)], 1)
    assert_close_to_minimizer(estimate(L1(weight), create_named_problem("blur"), y), expected, x)


@pytest.mark.parametrize("weight", [0.03, 3, 300])
def test_l1_interpolates_the_gaps_of_a_mask_linearly(weight):
    x, y = simulate_cauchy_signals(MATRICES["mask"], outlier=50)
    sites = np.sort(OBSERVED)
    observed_values = [
        solve_lasso(np.tri(len(sites)), row[np.argsort(OBSERVED)] - NOISE_MEAN, weight).cumsum()
        for row in y.astype(float)
    ]
    expected = np.array([np.interp(np.arange(LENGTH), [-1, *sites], [0, *values]) for values in observed_values])
    assert_close_to_minimizer(estimate(L1(weight), create_named_problem("mask"), y), expected, x)


@parametrize_operators
@pytest.mark.parametrize("weight", [0.03, 3, 300])
def test_log_finds_a_local_minimum_below_the_l1_solution(name, weight):
    matrix = MATRICES[name]
    x, y = simulate_cauchy_signals(matrix)
    actual, initial = (estimate(estimator_type(weight), create_named_problem(name), y) for estimator_type in (Log, L1))
    expected = np.array([refine_log_minimum(matrix, *pair, weight) for pair in zip(y, actual, strict=True)])
    assert_close_to_minimizer(actual, expected, x)
    np.testing.assert_array_less(
        compute_log_objective(matrix, y, actual, weight), compute_log_objective(matrix, y, initial, weight)
    )


def test_log_puts_a_large_jump_in_the_middle_of_a_gap():
    y = np.tile(NOISE_MEAN + 100.0 * (OBSERVED >= 13), (SIGNAL_COUNT, 1)).astype(
        np.float32
    )  # Samples 11 and 12 are unobserved.
    jumps = np.diff(estimate(Log(0.1), create_named_problem("mask"), y)[0], prepend=0)
    np.testing.assert_allclose(jumps, 100 * np.eye(LENGTH)[12], atol=0.05)


def test_minimize_log_escapes_the_saddle_point_of_equal_jumps():
    data_term, y = Direct(lj.Mask([1], 2), jnp.float32), jnp.array([3.0])
    # Two jumps of 1 + 1/4 are stationary at this weight, to rounding.
    weight = jnp.float32(0.5 * (1 + 1.25**2) / 2.5)
    actual = jax.jit(lambda initial: minimize_log(data_term, data_term.build_point(initial, y), weight, 1e-6))(
        jnp.array([1.25, 2.5])
    )
    first, second = np.diff(actual, prepend=0)
    assert abs(first - second) > 1
    np.testing.assert_allclose(first * second, 1, rtol=1e-3)  # The stationarity condition for unequal jumps.


def test_log_finds_a_minimum_for_a_matrix_with_zero_columns():
    matrix = np.diag(np.isin(np.arange(LENGTH), OBSERVED).astype(float))
    x, y = simulate_cauchy_signals(matrix, outlier=50)
    actual = estimate(Log(3), create_problem(lj.Matrix(matrix)), y)
    assert_close_to_minimizer(
        actual, np.array([refine_log_minimum(matrix, *pair, 3) for pair in zip(y, actual, strict=True)]), x
    )


@pytest.mark.exhaustive
def test_log_finds_a_minimum_with_the_matrix_free_solver():
    matrix = build_blur_matrix(540)
    x, y = simulate_cauchy_signals(matrix, signal_count=1, outlier=50)
    actual = estimate(Log(3), create_problem(lj.Convolution(KERNEL, 540)), y[0])
    assert_close_to_minimizer(actual, refine_log_minimum(matrix, y[0], actual, 3), x[0])


@parametrize_operators
@pytest.mark.parametrize("estimator_type", [L2, L1, Log])
def test_estimator_returns_zero_if_y_equals_the_noise_mean(name, estimator_type):
    y = np.full((SIGNAL_COUNT, len(MATRICES[name])), NOISE_MEAN, np.float32)
    np.testing.assert_array_equal(estimate(estimator_type(), create_named_problem(name), y), 0)


def test_sample_reports_an_unconverged_estimate_as_failed(key):
    y = simulate_cauchy_signals(MATRICES["blur"])[1]
    y[1] = NOISE_MEAN
    draws, info = lj.sample(key, L1(1e-9), None, create_named_problem("blur"), y, return_info=True)
    np.testing.assert_array_equal(info.failed[:, 0], [True, False, True, True])
    assert np.isnan(draws[0]).all()


def test_custom_estimator_is_batched_and_compiled_once(key):
    traces = []

    class ScalingEstimator(Estimator):
        factor: jax.Array

        def __call__(self, problem, y):
            traces.append(None)
            return self.factor * y

    problem, y, counts = create_problem(lj.Identity(2)), np.arange(8, dtype=np.float32).reshape(2, 2, 2), []
    np.testing.assert_array_equal(estimate(ScalingEstimator(jnp.float32(2)), problem, y), 2 * y)
    traces.clear()
    draws, info = lj.sample(
        key, ScalingEstimator(jnp.float32(3)), None, problem, y, 7, progress=counts.append, return_info=True
    )
    np.testing.assert_array_equal(draws, 3 * y[:, :, None])
    assert (sum(counts), info.denoiser_calls, traces) == (4 * 7, 0, [])


def test_estimate_raises_on_an_invalid_argument():
    class WrongShapeEstimator(Estimator):
        def __call__(self, problem, y):
            return y

    problem, y = create_named_problem("mask"), np.zeros(len(OBSERVED))
    long_mask, long_blur = lj.Mask([0], 2**20 + 1), lj.Convolution(KERNEL, 2**16 + 1)
    for error, message, call in [
        (ValueError, "L1 weight must be positive", lambda: L1(0)),
        (ValueError, "Log weight must be a single number", lambda: Log([1, 2])),
        (ValueError, "L2 tolerance must be between 0 and 1", lambda: L2(tolerance=1)),
        (TypeError, "instance of Estimator", lambda: estimate(L1, problem, y)),
        (TypeError, "instance of Problem", lambda: estimate(L1(), problem.prior, y)),
        (ValueError, f"y must have {len(OBSERVED)} entries", lambda: estimate(L1(), problem, y[1:])),
        (ValueError, "y must be finite", lambda: estimate(L1(), problem, y + np.nan)),
        (ValueError, "WrongShapeEstimator must return one signal", lambda: estimate(WrongShapeEstimator(), problem, y)),
        (ValueError, "limit of 1,048,576", lambda: estimate(L1(), create_problem(long_mask), [0])),
        (ValueError, "limit of 65,536", lambda: estimate(L1(), create_problem(long_blur), np.zeros(long_blur.rows))),
    ]:
        with pytest.raises(error, match=message):
            call()
