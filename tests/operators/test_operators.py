"""Operators against explicit matrices, and the linearity check."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import levyjax as lj


class PairSums(lj.Operator):
    """A custom operator that accepts only one signal and does not override `adjoint`."""

    length: int = eqx.field(static=True)

    @property
    def rows(self):
        return self.length // 2

    def __call__(self, x):
        return x.reshape(self.rows, 2).sum(axis=1)


def build_convolution_matrix(kernel, length, causal):
    matrix = np.zeros((length, length))
    for i, j in np.ndindex(length, len(kernel)):
        if not causal:
            matrix[i, (i - j + len(kernel) // 2) % length] += kernel[j]
        elif j <= i:
            matrix[i, i - j] += kernel[j]
    return matrix


def build_fourier_matrix(frequencies, length):
    basis = {k: np.exp(-2j * np.pi * k * np.arange(length) / length) / np.sqrt(length) for k in frequencies}
    complex_frequencies = [k for k in frequencies if k != 0 and 2 * k != length]
    real = [basis[k].real * (np.sqrt(2) if k in complex_frequencies else 1) for k in frequencies]
    return np.array(real + [np.sqrt(2) * basis[k].imag for k in complex_frequencies])


def assert_matches_matrix(operator, matrix, tolerance=1e-5):
    rng = np.random.default_rng(0)
    x, y = (jax.device_put(rng.normal(size=(2, 3, size))) for size in matrix.shape[::-1])
    results = eqx.filter_jit(lambda op: (op(x), op.adjoint(y), op.as_matrix()))(operator)
    assert (operator.rows, operator.length) == matrix.shape
    for actual, expected in zip(results, (np.asarray(x) @ matrix.T, np.asarray(y) @ matrix, matrix), strict=True):
        assert (actual.shape, actual.dtype) == (expected.shape, x.dtype)
        np.testing.assert_allclose(actual, expected, atol=tolerance)


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(("length", "taps"), [(1, 1), (1, 4), (2, 3), (7, 4), (8, 5), (5, 13)])
def test_convolution_matches_matrix(length, taps, causal):
    kernel = np.random.default_rng(1).normal(size=taps)
    assert_matches_matrix(lj.Convolution(kernel, length, causal), build_convolution_matrix(kernel, length, causal))


@pytest.mark.parametrize(("length", "frequencies"), [(1, [0]), (2, [1]), (7, [3, 0, 1]), (8, [0, 1, 4, 3])])
def test_partial_fourier_matches_orthonormal_matrix(length, frequencies):
    matrix = build_fourier_matrix(frequencies, length)
    assert_matches_matrix(lj.PartialFourier(frequencies, length), matrix)
    np.testing.assert_allclose(matrix @ matrix.T, np.eye(len(matrix)), atol=1e-12)


@pytest.mark.parametrize(("length", "indices"), [(1, [0]), (5, [4, 0, 2]), (3, [])])
def test_identity_and_mask_match_matrix(length, indices):
    assert_matches_matrix(lj.Identity(length), np.eye(length))
    assert_matches_matrix(lj.Mask(indices, length), np.eye(length)[indices])


def test_composition_matches_matrix_product(float64):
    matrix, kernel = np.arange(12).reshape(4, 3), [1, 2, -1, 3]
    operator = lj.Matrix(matrix) @ lj.Mask([3, 0, 1], 4) @ lj.PartialFourier([1, 2], 6) @ lj.Convolution(kernel, 6)
    assert_matches_matrix(
        operator,
        matrix @ build_fourier_matrix([1, 2], 6)[[3, 0, 1]] @ build_convolution_matrix(kernel, 6, False),
        tolerance=1e-11,
    )


def test_observed_is_defined_only_for_composed_masks():
    inner = lj.Mask([5, 1, 3], 6) @ lj.Identity(6)
    assert (lj.Mask([2, 0], 3) @ inner).observed.tolist() == [3, 5]
    assert (inner @ lj.Convolution([1, 1], 6)).observed is None


def test_custom_operator_inherits_adjoint_matrix_and_batching():
    matrix, x = np.kron(np.eye(3), [1, 1]), np.arange(12.0).reshape(2, 6)
    for operator, expected in ((PairSums(6), matrix), (lj.Mask([2, 0], 3) @ PairSums(6), matrix[[2, 0]])):
        y = np.asarray(eqx.filter_jit(lj.Problem(lj.LevyProcess(lj.Gauss(), 6), operator, lj.Gauss()).measure)(x))
        np.testing.assert_array_equal(y, x @ expected.T)
        np.testing.assert_array_equal(eqx.filter_jit(operator.adjoint)(y), y @ expected)
        np.testing.assert_array_equal(eqx.filter_jit(operator.as_matrix)(), expected)


def test_convolution_accepts_integer_list_and_traced_kernel():
    blur = jax.jit(lambda kernel: lj.Convolution(kernel, 3, causal=True)([1, 2, 3]))
    np.testing.assert_allclose(blur(jnp.array([1, 10])), [1, 12, 23], rtol=1e-5)


def test_operator_preserves_data_dtype(float64):
    for operator in (lj.Matrix(np.eye(4)), lj.Convolution([0.5, 0.5], 4), lj.PartialFourier([0, 1], 4)):
        result = eqx.filter_eval_shape(lambda op, x: op.adjoint(op(x)), operator, np.ones(4, np.float32))
        assert result.dtype == np.float32


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: lj.Identity(0), ValueError, "at least 1"),
        (lambda: lj.Identity(4.0), TypeError, "integer"),
        (lambda: lj.Identity(4)(np.ones(5)), ValueError, "4 entries along its last axis"),
        (lambda: lj.Mask([0], 4).adjoint(np.ones(4)), ValueError, "1 entries along its last axis"),
        (lambda: lj.Mask([0, 4], 4), ValueError, "between 0 and 3"),
        (lambda: lj.Mask([-1], 4), ValueError, "between 0 and 3"),
        (lambda: lj.Mask([1, 1], 4), ValueError, "1 is repeated"),
        (lambda: lj.Mask([True, False], 2), TypeError, "np.flatnonzero"),
        (lambda: lj.Matrix([1, 2]), ValueError, "a matrix"),
        (lambda: lj.Matrix([[1, 2], [3]]), ValueError, "rectangular"),
        (lambda: lj.Convolution([], 4), ValueError, "taps"),
        (lambda: lj.Convolution([1, np.inf], 4), ValueError, "finite"),
        (lambda: lj.PartialFourier([3], 5), ValueError, "between 0 and 2"),
        (lambda: lj.Identity(3) @ lj.Identity(4), ValueError, "Cannot compose"),
        (lambda: lj.Identity(3) @ np.eye(3), TypeError, "right side of @"),
    ],
)
def test_operator_raises_on_invalid_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()


class Function(lj.Operator):
    """Applies `function(x, parameter)` to a signal of 8 samples."""

    function: object = eqx.field(static=True)
    parameter: jax.Array | None = None
    length = rows = 8

    def __call__(self, x):
        return self.function(x, self.parameter)


PRIOR = lj.LevyProcess(lj.Gauss(), 8)
SATURATION = Function(lambda x, limit: limit * jnp.tanh(x / limit), jnp.array(10.0))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, _: jnp.clip(x, -1e9, 1e9),
        lambda x, _: jnp.where(jnp.abs(x) < 1e-9, 0, x),
        lambda x, _: x + 1e-6,
        lambda x, _: x + 1e-9 * x**2,
        lambda x, _: x.at[3].set(1e-4 * jnp.abs(x[3])),
        lambda x, _: jnp.median(jnp.stack([x, jnp.roll(x, 1), jnp.roll(x, 2)]), axis=0),
        lambda x, _: jnp.sqrt(x),
    ],
    ids=["clip", "dead_zone", "offset", "quadratic", "one_row", "median", "nan"],
)
def test_problem_raises_on_nonlinear_operator(function):
    with pytest.raises(ValueError, match="Function is not linear"):
        lj.Problem(PRIOR, Function(function), lj.Gauss())


def test_public_calls_raise_on_nonlinear_operator(key):
    linear_problem, y = lj.Problem(PRIOR, lj.Identity(8), lj.Gauss()), np.zeros(8)
    problem = eqx.tree_at(lambda problem: problem.operator, linear_problem, SATURATION)
    calls = [
        SATURATION.as_matrix,
        jax.jit(lambda: SATURATION.as_matrix()),
        (lj.Identity(8) @ SATURATION).as_matrix,
        lambda: SATURATION.adjoint(y),
        lambda: lj.samplers.Proximal(SATURATION, float),
        lambda: lj.Problem(PRIOR, SATURATION @ lj.Identity(8), lj.Gauss()),
        lambda: jax.jit(lambda operator: lj.Problem(PRIOR, operator, lj.Gauss()))(SATURATION),
        lambda: lj.sample(key, lj.samplers.CDPS(), lj.ExactOracle(PRIOR), problem, y),
        lambda: lj.estimate(lj.estimators.L2(), problem, y),
        lambda: lj.posterior(key, problem, y),
    ]
    for call in calls:
        with pytest.raises(ValueError, match="Function is not linear"):
            call()


@pytest.mark.parametrize("gain", [0.0, 1e-30, 1e30])
def test_linearity_check_accepts_extreme_gain(gain):
    operator = Function(jnp.multiply, jnp.array(gain))
    np.testing.assert_allclose(operator.as_matrix(), gain * np.eye(8), rtol=1e-6)


TIMES = np.linspace(0.3, 6.6, 8)
WITHOUT_TRANSPOSE_RULE = {
    "scatter": (lambda x, _: x.at[jnp.array([2, 5])].set(0.0), np.diag([1.0, 1, 0, 1, 1, 0, 1, 1])),
    "interp": (
        lambda x, _: jnp.interp(TIMES, jnp.arange(8.0), x),
        np.maximum(1 - np.abs(TIMES[:, None] - np.arange(8)), 0),
    ),
    "while_loop": (
        lambda x, _: jax.lax.while_loop(lambda s: s[0] < 2, lambda s: (s[0] + 1, jnp.roll(s[1], 1)), (0, x))[1],
        np.roll(np.eye(8), 2, axis=0),
    ),
}


@pytest.mark.parametrize("name", WITHOUT_TRANSPOSE_RULE)
def test_adjoint_needs_no_transpose_rule(name):
    function, matrix = WITHOUT_TRANSPOSE_RULE[name]
    y = np.arange(16.0).reshape(2, 8)
    for adjoint in (Function(function).adjoint, jax.jit(lambda y: Function(function).adjoint(y))):
        np.testing.assert_allclose(adjoint(y), y @ matrix, atol=1e-4)


@pytest.mark.exhaustive
def test_posterior_needs_no_transpose_rule(key):
    function, matrix = WITHOUT_TRANSPOSE_RULE["interp"]
    y, differences = np.arange(8.0), np.eye(8) - np.eye(8, k=-1)
    expected = np.linalg.solve(differences.T @ differences + matrix.T @ matrix, matrix.T @ y)
    result = lj.posterior(key, lj.Problem(PRIOR, Function(function), lj.Gauss()), y)
    np.testing.assert_allclose(result.mean, expected, atol=1e-3)


def test_linearity_check_allows_closures_over_tracers_and_shard_map():
    def compute_trace(gain):
        return jnp.trace(lj.Problem(PRIOR, Function(lambda x, _: gain * x), lj.Gauss()).operator.as_matrix())

    assert jax.jit(compute_trace)(2.0) == 16
    assert jax.grad(compute_trace)(2.0) == 8
    mesh = jax.make_mesh((1,), ("signals",), (jax.sharding.AxisType.Auto,))
    adjoint = jax.shard_map(PairSums(4).adjoint, mesh=mesh, in_specs=jax.P(), out_specs=jax.P())
    np.testing.assert_array_equal(jax.jit(adjoint)(jnp.array([1.0, 2.0])), [1, 1, 2, 2])


@pytest.mark.parametrize(
    ("base", "arguments"),
    [
        (lj.Identity, (4,)),
        (lj.Mask, ([0, 2], 4)),
        (lj.Convolution, ([0.25, 0.5, 0.25], 4)),
        (lj.PartialFourier, ([0, 1], 4)),
        (lj.FourierLines, ([0], (2, 2))),
        (lj.Downsample, (2, (2, 2))),
    ],
)
@pytest.mark.parametrize("uses_mixin", [False, True])
def test_subclass_that_replaces_the_map_inherits_no_structure(base, arguments, uses_mixin):
    class Doubled(base):
        def __call__(self, x):
            return 2 * super().__call__(x)

    class Doubling:
        def __call__(self, x):
            return 2 * super().__call__(x)

    class Mixed(Doubling, base):
        pass

    class Renamed(base):
        pass

    operator, original = (Mixed if uses_mixin else Doubled)(*arguments), base(*arguments)
    np.testing.assert_allclose(operator.as_matrix(), 2 * original.as_matrix(), atol=1e-6)
    assert operator.observed is operator.frequency_response(float) is operator.build_svd(float) is None
    assert not operator.has_orthonormal_rows
    assert Renamed(*arguments).has_orthonormal_rows == original.has_orthonormal_rows
