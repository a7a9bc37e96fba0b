"""Densities, samplers and parameter validation of the built-in laws."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

import levyjax as lj

SAMPLE_COUNT, SIGNIFICANCE_LEVEL = 50_000, 1e-6
WEIGHTS, LOCS, SCALES = np.array([0.2, 0.5, 0.3]), np.array([-3, 0, 1]), np.array([2, 0.1, 1])
CASES = {
    "gauss": (lj.Gauss(0.5, loc=2), scipy.stats.norm(2, 0.5)),
    "laplace": (lj.Laplace(3, loc=-1), scipy.stats.laplace(-1, 3)),
    **{f"student{df}": (lj.StudentT(df, 2, loc=1), scipy.stats.t(df, 1, 2)) for df in (0.5, 1, 3, 39, 41, 1e4)},
}
VALUES = np.array([-2e3, -30, -1, 0, 1e-6, 0.7, 4, 1e3])


@jax.jit
def compute_log_prob(law, value):
    return law.log_prob(value)


@jax.jit
def draw_samples(key, law):
    return law.sample(key, (SAMPLE_COUNT,))


def assert_matches_cdf(samples, cdf):
    assert scipy.stats.kstest(np.asarray(samples, float), cdf).pvalue > SIGNIFICANCE_LEVEL


@pytest.mark.parametrize("name", CASES)
def test_law_log_prob_and_sample_match_scipy(key, name):
    law, reference = CASES[name]
    np.testing.assert_allclose(compute_log_prob(law, VALUES), reference.logpdf(VALUES), rtol=1e-5, atol=1e-5)
    assert_matches_cdf(draw_samples(key, law), reference.cdf)
    with jax.enable_x64(True):
        np.testing.assert_allclose(compute_log_prob(law, VALUES), reference.logpdf(VALUES), rtol=1e-10)


def test_mixture_log_prob_and_sample_match_scipy(key):
    law, components = lj.GaussianMixture(WEIGHTS, LOCS, SCALES), scipy.stats.norm(LOCS, SCALES)
    expected = scipy.special.logsumexp(components.logpdf(VALUES[:, None]), axis=1, b=WEIGHTS)
    np.testing.assert_allclose(compute_log_prob(law, VALUES), expected, rtol=1e-5)
    assert_matches_cdf(draw_samples(key, law), lambda u: components.cdf(u[:, None]) @ WEIGHTS)


@pytest.mark.parametrize("p", [0.1, 0.9, 1])
def test_bernoulli_laplace_matches_atom_and_slab(key, p):
    law, slab = lj.BernoulliLaplace(p, 2), scipy.stats.laplace(0, 2)
    expected = np.where(VALUES == 0, 1 - p, p * slab.pdf(VALUES))
    np.testing.assert_allclose(np.exp(compute_log_prob(law, VALUES)), expected, rtol=1e-5, atol=1e-30)
    samples = np.asarray(draw_samples(key, law))
    assert scipy.stats.binomtest(np.count_nonzero(samples), SAMPLE_COUNT, p).pvalue > SIGNIFICANCE_LEVEL
    assert_matches_cdf(samples[samples != 0], slab.cdf)


@pytest.mark.parametrize("value", [1e-5, 0.5, 1e4])
def test_laplace_update_latent_draws_reciprocal_inverse_gaussian(key, value):
    ones = jnp.ones(SAMPLE_COUNT)
    latent = eqx.filter_jit(lj.Laplace(2).update_latent)(key, ones, value * ones)
    assert_matches_cdf(1 / np.asarray(latent), scipy.stats.invgauss(2 / value).cdf)


@given(df=st.floats(0.1, 1e6), log_scale=st.floats(-6, 6), standard=st.floats(-1e4, 1e4))
def test_student_log_prob_is_accurate_in_float32(df, log_scale, standard):
    scale = 10**log_scale
    expected = scipy.stats.t.logpdf(standard * scale, df, 0, scale)
    assert float(compute_log_prob(lj.StudentT(df, scale), standard * scale)) == pytest.approx(
        expected, rel=1e-5, abs=2e-5
    )


@given(st.sampled_from([lj.Gauss, lj.Laplace, lj.StudentT]), st.floats(1e-6, 1e6), st.floats(-10, 10))
def test_sample_is_equivariant_in_loc_and_scale(law_class, scale, shift):
    key = jax.random.key(0)
    transformed = np.asarray(draw_samples(key, law_class(scale=scale, loc=shift * scale)))
    np.testing.assert_allclose(
        transformed / scale, np.asarray(draw_samples(key, law_class())) + shift, rtol=1e-5, atol=1e-5
    )


def test_law_with_new_parameters_does_not_retrace():
    traces = []

    @eqx.filter_jit
    def record_trace(law):
        traces.append(law)
        return law.log_prob(1)

    assert record_trace(lj.StudentT(1, 2)) != record_trace(lj.StudentT(3.5, np.float32(1), loc=1))
    assert len(traces) == 1


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: lj.Gauss(0), ValueError, "Gauss scale must be positive"),
        (lambda: lj.Gauss([1, 2]), ValueError, "a single number"),
        (lambda: lj.Gauss("1"), TypeError, "real numbers"),
        (lambda: lj.Laplace(np.nan), ValueError, "finite"),
        (lambda: lj.Laplace(loc=1j), TypeError, "real numbers"),
        (lambda: lj.StudentT(df=-1), ValueError, "df must be positive"),
        (lambda: lj.StudentT(df=np.inf), ValueError, "finite"),
        (lambda: lj.BernoulliLaplace(p=0), ValueError, "above 0"),
        (lambda: lj.BernoulliLaplace(p=1.1), ValueError, "at most 1"),
        (lambda: lj.GaussianMixture([1, 1], [0, 0], [1, 1]), ValueError, "sum"),
        (lambda: lj.GaussianMixture([1], [0, 0], [1, 1]), ValueError, "equal lengths"),
        (lambda: lj.GaussianMixture([0.5, 0.5], [0, 0], [1, -1]), ValueError, r"index \[1\]"),
    ],
)
def test_law_raises_on_invalid_parameters(build, error, message):
    with pytest.raises(error, match=message):
        build()


@pytest.mark.parametrize(
    "law",
    [
        lj.Gauss(),
        lj.Laplace(),
        lj.StudentT(0.5),
        lj.BernoulliLaplace(1.0),
        lj.GaussianMixture([0.5, 0.5], [0, 0], [1e-10, 1]),
    ],
    ids=lambda law: type(law).__name__,
)
def test_law_methods_compute_no_nan_in_unused_branches(key, law):
    value = jnp.tile(jnp.array([0.0, 1e-20, 0.5, -1e6]), 64)
    with jax.debug_nans(True):
        latent = law.update_latent(key, law.draw_latent(key, value.shape), value)
        relaxed = law.relax_latent(key, latent, value, jnp.array(-0.9))
        proposal, _ = law.propose_latent(key, latent, jnp.array(100.0))
        gradient = jax.grad(lambda law: law.log_prob([0.5, 2.0]).sum())(law)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves((latent, relaxed, proposal, gradient)))


def test_bernoulli_laplace_gradient_is_exact_at_p_one():
    assert jax.grad(lambda p: lj.BernoulliLaplace(p, 1).log_prob([0.5, 2.0]).sum())(1.0) == 2


@pytest.mark.parametrize("law_type", [lj.Laplace, lj.StudentT])
def test_relax_latent_at_zero_correlation_leaves_unlikely_latent(key, law_type):
    latents = law_type().relax_latent(key, jnp.ones(100), jnp.full(100, 1000.0), jnp.zeros(()))
    assert np.mean(latents > 100) > 0.8


@pytest.mark.parametrize("distance", [0.05, 0.5, 5.0])
def test_laplace_relax_latent_preserves_conditional_law(key, distance):
    count, conditional = 100_000, scipy.stats.geninvgauss(0.5, distance, scale=distance)
    latents = jnp.asarray(conditional.rvs(count, np.random.default_rng(0)), jnp.float32)
    relaxed = lj.Laplace().relax_latent(key, latents, jnp.full(count, distance), jnp.array(-0.85))
    assert scipy.stats.kstest(1 / np.asarray(relaxed, float), scipy.stats.invgauss(1 / distance).cdf).pvalue > 1e-7
    assert scipy.stats.spearmanr(latents, relaxed).statistic < -0.1
