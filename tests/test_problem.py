"""`Problem`, its likelihood, and the distribution of `LevyProcess`."""

import equinox as eqx
import jax
import numpy as np
import pytest
import scipy.stats

import levyjax as lj

SIGNAL_COUNT, FALSE_POSITIVE_RATE = 20_000, 1e-6
PRIOR = lj.LevyProcess(lj.Laplace(2), 3, initial=lj.Gauss(0.5, loc=100))
MATRIX = np.array([[1, -1, 0], [0, 2, 1]])
PROBLEM = lj.Problem(PRIOR, lj.Matrix(MATRIX), lj.StudentT(3, 0.1, loc=1))
FIRST, JUMP, NOISE = scipy.stats.norm(100, 0.5), scipy.stats.laplace(0, 2), scipy.stats.t(3, 1, 0.1)


class Counts(lj.Likelihood):
    """Poisson counts with rate |Ax|."""

    def sample(self, key, ax):
        return jax.random.poisson(key, abs(ax)).astype(ax.dtype)

    def log_prob(self, y, ax):
        return jax.scipy.stats.poisson.logpmf(y, abs(ax)).sum()


COUNT_PROBLEM = lj.Problem(PRIOR, lj.Matrix(MATRIX), likelihood=Counts())


def test_simulate_and_log_prob_use_custom_likelihood(key):
    x, y = jax.device_get(eqx.filter_jit(COUNT_PROBLEM.simulate)(key, (2000,)))
    rates = np.abs(x.astype(float) @ MATRIX.T)
    assert np.all(y == np.round(y))
    assert np.all(np.abs((y - rates).sum(0)) < scipy.stats.norm.isf(FALSE_POSITIVE_RATE) * np.sqrt(rates.sum(0)))
    log_prior = FIRST.logpdf(x[:, 0]) + JUMP.logpdf(np.diff(x)).sum(-1)
    expected = log_prior + scipy.stats.poisson.logpmf(y, rates).sum(-1)
    np.testing.assert_allclose(eqx.filter_jit(COUNT_PROBLEM.log_prob)(x, y), expected, atol=5e-3)


def test_noise_argument_builds_additive_likelihood():
    explicit = lj.Problem(PRIOR, PROBLEM.operator, likelihood=lj.likelihoods.Additive(PROBLEM.noise))
    assert eqx.tree_equal(explicit, PROBLEM)


def test_simulate_draws_independent_jumps_and_noise_from_their_laws(key):
    x, y = (np.asarray(array, float) for array in eqx.filter_jit(PROBLEM.simulate)(key, (SIGNAL_COUNT,)))
    variables = np.concatenate([np.diff(x, prepend=0), y - x @ MATRIX.T], axis=1)
    for variable, law in zip(variables.T, (FIRST, JUMP, JUMP, NOISE, NOISE), strict=True):
        assert scipy.stats.kstest(variable, law.cdf).pvalue > FALSE_POSITIVE_RATE
    assert scipy.stats.spearmanr(variables).pvalue[np.triu_indices(5, 1)].min() > FALSE_POSITIVE_RATE


def test_log_prob_matches_scipy_and_broadcasts():
    x, y = np.array([[99, 101, 98], [100, 100, 107]]), np.array([-1, 301])
    log_prior = FIRST.logpdf(x[:, 0]) + JUMP.logpdf(np.diff(x)).sum(-1)
    np.testing.assert_allclose(eqx.filter_jit(PRIOR.log_prob)(x), log_prior, rtol=1e-6)
    np.testing.assert_allclose(
        eqx.filter_jit(PROBLEM.log_prob)(x, y), log_prior + NOISE.logpdf(y - x @ MATRIX.T).sum(-1), rtol=1e-5
    )


@pytest.mark.parametrize("x", [[3], [3, 1]])
def test_log_prob_treats_first_sample_as_jump_without_initial_law(x):
    prior = lj.LevyProcess(lj.Laplace(2), len(x))
    assert prior.log_prob(x) == pytest.approx(JUMP.logpdf(np.diff(x, prepend=0)).sum())


def test_sample_keeps_zero_jumps_exact_in_long_signal(key):
    length, p = 100_000, 0.1
    x = lj.LevyProcess(lj.BernoulliLaplace(p), length).sample(key)
    assert scipy.stats.binomtest(np.count_nonzero(np.diff(x, prepend=0)), length, p).pvalue > FALSE_POSITIVE_RATE


def test_is_gaussian_requires_all_laws_to_be_gaussian():
    def is_gaussian(increment=lj.Gauss, initial=lj.Gauss, noise=lj.Gauss):
        return lj.Problem(lj.LevyProcess(increment(), 2, initial()), lj.Identity(2), noise()).is_gaussian

    assert is_gaussian()
    assert not any(is_gaussian(**{name: lj.Laplace}) for name in ("increment", "initial", "noise"))


def test_log_prob_has_dtype_of_x(float64):
    for dtype in (np.float32, np.float64):
        assert jax.eval_shape(PROBLEM.log_prob, np.ones(3, dtype), np.ones(2)).dtype == dtype


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: lj.LevyProcess(lj.Gauss, 3), TypeError, "increment must be an instance"),
        (lambda: lj.LevyProcess(lj.Gauss(), 0), ValueError, "at least 1"),
        (lambda: lj.LevyProcess(lj.Gauss(), 3, initial=lj.BernoulliLaplace()), ValueError, "has an atom"),
        (lambda: lj.Problem(PRIOR, lj.Identity(4), lj.Gauss()), ValueError, "same length"),
        (lambda: lj.Problem(PRIOR, np.eye(3), lj.Gauss()), TypeError, "Operator"),
        (lambda: lj.Problem(PRIOR, lj.Identity(3), 0.1), TypeError, "noise must be an instance"),
        (lambda: lj.Problem(PRIOR, lj.Identity(3), lj.BernoulliLaplace()), ValueError, "has an atom"),
        (lambda: lj.Problem(PRIOR, lj.Identity(3)), TypeError, "one of noise and likelihood, but got neither"),
        (lambda: lj.Problem(PRIOR, lj.Identity(3), lj.Gauss(), likelihood=Counts()), TypeError, "but got both"),
        (lambda: lj.Problem(PRIOR, lj.Identity(3), likelihood=lj.Gauss()), TypeError, "likelihood must be an instance"),
        (lambda: lj.Problem(lj.Gauss(), lj.Identity(3), lj.Gauss()), TypeError, "prior must be an instance"),
        (lambda: COUNT_PROBLEM.noise, TypeError, "requires additive noise, but the likelihood is Counts"),
        (lambda: Counts().approximate_noise(), NotImplementedError, "Counts does not implement approximate_noise"),
        (lambda: PRIOR.log_prob([1, 2]), ValueError, "3 entries"),
        (lambda: PROBLEM.log_prob([1, 2, 3], [1, np.nan]), ValueError, "finite"),
    ],
)
def test_invalid_argument_raises(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_measure_accepts_integers():
    problem = lj.Problem(lj.LevyProcess(lj.Gauss(), 2), lj.Matrix([[0.5, 0.5]]), lj.Gauss())
    np.testing.assert_array_equal(problem.measure([1, 2]), [1.5])
