"""`lj.fit` against closed forms and SciPy."""

import jax
import numpy as np
import pytest
import scipy.optimize
import scipy.special
import scipy.stats

import levyjax as lj
from tests.user_law import Contaminated, compute_contaminated_density

JUMP_COUNT = 4000
UNITS = [1e-4, 1, 1e6]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def build_signals(jumps):
    """Return four signals with these jumps, whose first samples are outliers."""
    return np.cumsum(np.insert(jumps.reshape(4, -1), 0, 1e3 * np.abs(jumps).mean(), axis=1), axis=1)


def maximize_likelihood(log_density, start, jumps):
    """Return the maximum-likelihood parameters of a SciPy density, by Nelder–Mead from `start`."""
    options = {"xatol": 1e-7, "fatol": 1e-9, "maxfev": 10_000}
    return scipy.optimize.minimize(lambda p: -log_density(jumps, *p).sum(), start, (), "Nelder-Mead", options=options).x


def compute_student_log_density(jumps, df, loc, scale):
    log_normalizer = -scipy.special.betaln(df / 2, 0.5) - np.log(df * scale**2) / 2
    return log_normalizer - (df + 1) / 2 * np.log1p(((jumps - loc) / scale) ** 2 / df)


@pytest.mark.parametrize("unit", UNITS)
@pytest.mark.parametrize("df", [1, 30])
def test_fit_matches_gauss_and_laplace_closed_forms(rng, unit, df):
    jumps = unit * (3 + rng.standard_t(df, JUMP_COUNT))
    gauss, laplace = (lj.fit(law, build_signals(jumps)) for law in (lj.Gauss, lj.Laplace))
    assert gauss.scale == pytest.approx(jumps.std(), rel=1e-5)
    assert gauss.loc == pytest.approx(jumps.mean(), abs=1e-5 * jumps.std())
    assert laplace.scale == pytest.approx(np.abs(jumps - np.median(jumps)).mean(), rel=1e-5)
    assert np.mean(jumps < float(laplace.loc)) == pytest.approx(0.5, abs=1 / JUMP_COUNT)


@pytest.mark.parametrize("df", [0.5, 1, 5])
def test_fit_student_is_invariant_to_units_and_initial_parameters(rng, df):
    jumps = rng.standard_t(df, JUMP_COUNT) + 2
    expected = maximize_likelihood(compute_student_log_density, [df, 2, 1], jumps)
    for unit in UNITS:
        for start in (lj.StudentT, lj.StudentT(1e6, 1e3, -50)):
            law = jax.device_get(lj.fit(start, build_signals(unit * jumps)))
            np.testing.assert_allclose([law.df, law.loc / unit, law.scale / unit], expected, rtol=1e-3)


def test_fit_student_returns_max_df_for_light_tails(rng):
    jumps = rng.uniform(-1, 1, JUMP_COUNT)
    law = lj.fit(lj.StudentT, build_signals(jumps))
    assert law.df == pytest.approx(1e4)
    assert law.scale == pytest.approx(jumps.std(), rel=1e-3)


@pytest.mark.parametrize(("p", "unit"), [(0.01, 1e-4), (0.3, 1e6), (1, 1)])
def test_fit_bernoulli_laplace_matches_nonzero_fraction(rng, p, unit):
    jumps = rng.laplace(0, unit, JUMP_COUNT) * (rng.random(JUMP_COUNT) < p)
    for start in (lj.BernoulliLaplace, lj.BernoulliLaplace(p=1)):
        law = lj.fit(start, build_signals(jumps))
        assert law.p == pytest.approx(np.mean(jumps != 0), rel=1e-4)
        assert law.scale == pytest.approx(np.abs(jumps[jumps != 0]).mean(), rel=1e-4)


@pytest.mark.parametrize("unit", UNITS)
def test_fit_mixture_separates_initially_equal_components(rng, unit):
    def compute_log_density(u, weight, *parameters):
        return np.log(scipy.stats.norm.pdf(u[:, None], parameters[:2], parameters[2:]) @ [weight, 1 - weight])

    jumps = np.where(rng.random(JUMP_COUNT) < 0.8, rng.normal(-1, 0.2, JUMP_COUNT), rng.normal(3, 2, JUMP_COUNT))
    law = lj.fit(lj.GaussianMixture([0.5, 0.5], [0, 0], [1, 1]), build_signals(unit * jumps))
    law = jax.device_get(law)
    order = np.argsort(law.scales)
    actual = [law.weights[order[0]], *law.locs[order] / unit, *law.scales[order] / unit]
    np.testing.assert_allclose(actual, maximize_likelihood(compute_log_density, [0.8, -1, 3, 0.2, 2], jumps), rtol=1e-3)


def test_fit_custom_law_matches_scipy(rng):
    jumps = rng.normal(0, 50, JUMP_COUNT) * np.where(rng.random(JUMP_COUNT) < 0.3, 10, 1)
    law = lj.fit(Contaminated, build_signals(jumps))
    expected = maximize_likelihood(
        lambda *arguments: np.log(compute_contaminated_density(*arguments)), [0.3, 50], jumps
    )
    assert type(law) is Contaminated
    np.testing.assert_allclose([law.probability, law.scale], expected, rtol=1e-4)


def test_fit_preserves_fixed_parameters(rng):
    jumps = rng.normal(3, 1, JUMP_COUNT)
    law = lj.fit(lj.Gauss(loc=1), build_signals(jumps), fixed="loc")
    assert law.loc == 1
    assert law.scale == pytest.approx(np.sqrt(np.mean((jumps - 1) ** 2)), rel=1e-5)
    assert lj.fit(lj.Laplace(7), build_signals(jumps), fixed=["scale"]).loc == pytest.approx(np.median(jumps), rel=1e-3)


@pytest.mark.parametrize("zero_fraction", [0.03, 0.6])
def test_fit_laplace_matches_closed_form_with_zero_jumps(rng, zero_fraction):
    jumps = rng.laplace(0.01, 1, JUMP_COUNT) * (rng.random(JUMP_COUNT) > zero_fraction)
    assert lj.fit(lj.Laplace, build_signals(jumps)).scale == pytest.approx(np.abs(jumps).mean(), rel=1e-5)


def test_fit_student_finds_local_maximum_with_few_zero_jumps(rng):
    jumps = rng.standard_t(3, JUMP_COUNT) * (rng.random(JUMP_COUNT) > 0.03)
    df, _, scale = maximize_likelihood(compute_student_log_density, [3, 0.01, 1], jumps)
    law = lj.fit(lj.StudentT, build_signals(jumps))
    np.testing.assert_allclose([law.df, law.scale], [df, scale], rtol=1e-3)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("repeated_value", [0, 0.1])
@pytest.mark.parametrize("law", [lj.StudentT, lj.GaussianMixture([0.5, 0.5], [0, 0], [1, 2])], ids=["t", "mixture"])
def test_fit_raises_on_collapsed_scale(rng, law, repeated_value, dtype):
    jumps = np.where(rng.random(JUMP_COUNT) < 0.5, repeated_value, rng.standard_t(3, JUMP_COUNT))
    with pytest.raises(ValueError, match=r"collapsed.*BernoulliLaplace"):
        lj.fit(law, build_signals(jumps).astype(dtype))


def test_fit_uses_float64_and_returns_data_dtype(rng):
    signal = 1e9 + np.cumsum(rng.normal(0, 1e-3, 100))
    law = lj.fit(lj.Gauss, signal)
    assert law.scale.dtype == np.float32
    assert law.scale == pytest.approx(np.diff(signal).std(), rel=1e-5)
    assert lj.fit(lj.Gauss, [5, 6, 9]).scale == pytest.approx(1)
    with jax.enable_x64(True):
        assert lj.fit(lj.Gauss, signal).scale.dtype == np.float64
        assert lj.fit(lj.Gauss, np.float32([5, 6, 9])).scale.dtype == np.float32


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: lj.fit(lj.Gauss, [[1.0], [2.0]]), ValueError, "at least 2 samples"),
        (lambda: lj.fit(lj.Gauss, 1.0), ValueError, "at least 2 samples"),
        (lambda: lj.fit(lj.Gauss, [1, np.nan, 2]), ValueError, "finite"),
        (lambda: lj.fit(lj.BernoulliLaplace, [2, 2, 2]), ValueError, "Every jump of the signals is 0"),
        (lambda: lj.fit(lj.GaussianMixture, [0, 1, 3]), TypeError, "Pass an instance"),
        (lambda: lj.fit("laplace", [0, 1, 3]), TypeError, "Law"),
        (lambda: lj.fit(lj.Gauss, [0, 1, 3], fixed="mean"), ValueError, "fixed must name"),
        (lambda: lj.fit(type("Bare", (lj.Gauss,), {"parameter_kinds": {}}), [0, 1, 3]), TypeError, "parameter_kinds"),
        (lambda: jax.jit(lambda x: lj.fit(lj.Gauss, x))(np.ones(3)), TypeError, "under jit"),
    ],
)
def test_fit_raises_on_invalid_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()
