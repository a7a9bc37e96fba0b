"""The samplers under likelihoods that are not linear."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats

import levyjax as lj
from levyjax.likelihoods import Clipped, Magnitude, Nonlinear, Poisson, Quantized
from levyjax.likelihoods.data_term import NonlinearDataTerm
from levyjax.samplers import CDPS, DAPS, TDS, DiffPIR, REDDiff, UnsupportedProblemError
from levyjax.samplers.steps.langevin import ProximalSampler
from tests.gaussian_denoiser import create_walk_oracle
from tests.samplers.small_problem import LENGTH, MAX_Z_SCORE, PRIOR, SAMPLER_TYPES, SCHEDULE, mark_exhaustive

NOISE = lj.Gauss(0.3, 0.5)
ORACLE, MASK = create_walk_oracle(PRIOR), lj.Mask([1, 3], LENGTH)
NONLINEAR_TYPES = [sampler_type for sampler_type in SAMPLER_TYPES if sampler_type.has_nonlinear_form]


class OpaqueGaussian(lj.Likelihood):
    def sample(self, key, ax):
        return ax + NOISE.sample(key, ax.shape)

    def log_prob(self, y, ax):
        return NOISE.log_prob(y - ax).sum()


@pytest.mark.parametrize(
    ("sampler", "likelihood"),
    [
        mark_exhaustive(CDPS(), OpaqueGaussian()),
        (CDPS(), Clipped(NOISE, None, None)),
        (DiffPIR(), Clipped(NOISE, None, None)),
    ],
)
def test_nonlinear_form_equals_linear_form_for_identity_function_under_mask(key, sampler, likelihood):
    actual, expected = (
        lj.sample(key, sampler, ORACLE, lj.Problem(PRIOR, MASK, likelihood=choice), [1.0, -2.0], 8, schedule=SCHEDULE)
        for choice in (likelihood, lj.likelihoods.Additive(NOISE))
    )
    np.testing.assert_allclose(actual, expected, atol=2e-3)


@pytest.mark.parametrize(("is_adjusted", "step_size", "step_count"), [(True, 1.5, 100), (False, 0.02, 1000)])
def test_langevin_steps_match_quadrature_under_poisson_counts(key, is_adjusted, step_size, step_count):
    data_term = NonlinearDataTerm(lj.Matrix([[2.0]]), Poisson(3.0), jnp.array([4.0]))
    sampler = ProximalSampler(data_term, step_count, jnp.asarray(step_size), is_adjusted)
    draw = eqx.filter_jit(jax.vmap(lambda key: sampler(key, key, jnp.array([-0.5]), jnp.asarray(0.6))))
    draws = np.asarray(draw(jax.random.split(key, 4000)))[:, 0]
    grid = np.linspace(-5, 5, 2001)
    density = scipy.stats.norm.pdf(grid, -0.5, 0.6) * scipy.stats.poisson.pmf(4, 3 * np.logaddexp(0, 2 * grid))
    for power in (1, 2):
        error = np.mean(draws**power) - np.average(grid**power, weights=density)
        assert abs(error) < MAX_Z_SCORE * scipy.stats.sem(draws**power)


@pytest.mark.exhaustive
def test_tds_weights_both_signs_of_magnitude_correctly(key):
    prior, center, y = lj.LevyProcess(lj.Gauss(1.0), 1), 0.5, 1.0
    problem = lj.Problem(prior, lj.Identity(1), likelihood=Magnitude(lj.Gauss(0.3), center))
    draws = lj.sample(key, TDS(1.0, 128), create_walk_oracle(prior), problem, [y], 500, schedule=lj.Schedule(steps=200))
    grid = np.linspace(-5, 5, 2001)
    density = scipy.stats.norm.pdf(grid) * scipy.stats.norm.pdf(y, np.abs(grid - center), 0.3)
    expected = np.average(grid > center, weights=density)
    assert abs(np.mean(draws > center) - expected) < MAX_Z_SCORE * np.sqrt(expected * (1 - expected) / 500)


@pytest.mark.parametrize(
    "sampler_type",
    [pytest.param(cls, marks=() if cls in (DAPS, REDDiff) else pytest.mark.exhaustive) for cls in NONLINEAR_TYPES],
)
@pytest.mark.parametrize(
    ("likelihood", "y"),
    [
        (Poisson(50.0), [106.0, 16.0]),
        *(
            pytest.param(likelihood, y, marks=pytest.mark.exhaustive)
            for likelihood, y in [
                (Clipped(NOISE, -3, 3), [2.5, -0.5]),
                (Magnitude(NOISE, -4), [6.5, 3.5]),
                (Quantized(lj.Gauss(0.1), 1), [2.0, -1.0]),
                (Nonlinear(lambda ax: 10 * ax, lj.Gauss(3.0)), [20.0, -10.0]),
                (OpaqueGaussian(), [2.5, -0.5]),
            ]
        ),
    ],
)
def test_sampler_moves_from_prior_towards_measured_values(key, sampler_type, likelihood, y):
    problem = lj.Problem(PRIOR, MASK, likelihood=likelihood)
    draws = lj.sample(key, sampler_type(), ORACLE, problem, y, 32, schedule=lj.Schedule(steps=100))
    # Each y is the noiseless measurement of (2, -1), a difference of 3. Its prior has mean 0 and std 1.
    assert 1 < np.mean(draws[:, 1] - draws[:, 3]) < 3.5


@pytest.mark.parametrize("sampler", [DAPS(products=2), *(cls() for cls in SAMPLER_TYPES if cls not in NONLINEAR_TYPES)])
def test_linear_sampler_raises_with_list_of_nonlinear_samplers(key, sampler):
    problem = lj.Problem(PRIOR, MASK, likelihood=Poisson())
    assert not sampler.supports_likelihood(problem.likelihood)
    with pytest.raises(
        UnsupportedProblemError, match=r"Poisson.*CDPS, DAPS, DiffPIR, DPnP, MGDM, MGPS, PnPDM, REDDiff, TDS"
    ):
        lj.sample(key, sampler, ORACLE, problem, [1, 2])
