"""Each sampler against its closed-form distribution, and against the contract of `Sampler`.

Both groups of tests are in one module because they share one compiled program per sampler.
"""

import itertools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
import scipy.special
import scipy.stats

import levyjax as lj
from benchmarks.references.gaussian_walk import compute_gaussian_posterior
from levyjax.likelihoods.linear_gaussian import LinearGaussian
from levyjax.parallel.sizes import select_chunk_size
from levyjax.samplers import (
    CDPS,
    DAPS,
    DDRM,
    DDSMC,
    FPS,
    MGDM,
    MGPS,
    MMPS,
    TDS,
    AugmentedGibbs,
    Conditional,
    DiffPIR,
    DPnP,
    Flower,
    MCGDiff,
    PiGDM,
    PnPDM,
    PnPFlow,
    REDDiff,
    Step,
    Wiener,
)
from levyjax.samplers.steps.variational import fit_gaussian
from tests.compilation import set_optimizations
from tests.gaussian_denoiser import WalkDenoiser, WalkOracle
from tests.samplers.small_problem import (
    COVARIANCE,
    EYE,
    LENGTH,
    MATRIX,
    MAX_Z_SCORE,
    NOISE_MEAN,
    NOISE_STD,
    PRIOR,
    PROBLEM,
    SCALE,
    SCHEDULE,
    Y,
    compute_max_z_score,
    condition_gaussian,
    mark_exhaustive,
)

CALL_COUNTS = []


def record_calls(zeros):
    CALL_COUNTS.append(zeros.size)
    return zeros


class InstrumentedDenoiser(WalkDenoiser):
    """Counts its calls and injects failures. The options are traced, so changing them needs no compilation."""

    failure_probability: jax.Array
    failure_threshold: jax.Array
    counts_calls: jax.Array
    slow_to_compile = True  # Batches of all sizes share one chunk size.
    footprint = 64  # That size is then small.

    def __init__(self, scale=SCALE, failure_probability=0, failure_threshold=np.inf, counts_calls=False):
        super().__init__(scale, LENGTH)
        self.failure_probability = jnp.asarray(np.float32(failure_probability))
        self.failure_threshold = jnp.asarray(np.float32(failure_threshold))
        self.counts_calls = jnp.asarray(np.bool_(counts_calls))

    def __call__(self, key, noisy, sigma):
        is_too_large = (sigma < 50) & (noisy[0] > self.failure_threshold)
        fails = is_too_large | (jax.random.uniform(key) < self.failure_probability)
        return super().__call__(key, _count_call(noisy, self.counts_calls), sigma) * jnp.where(fails, jnp.nan, 1)


class InstrumentedOracle(InstrumentedDenoiser):
    draw = WalkOracle.draw


def _record_if_enabled(vector, is_enabled):
    def call_host(zero):
        return jax.pure_callback(record_calls, jax.ShapeDtypeStruct((), zero.dtype), zero, vmap_method="broadcast_all")

    return vector + jax.lax.cond(is_enabled, call_host, lambda zero: zero, 0 * vector[0])


# A call that is differentiated counts once for each vector-Jacobian product.
_count_call = jax.custom_vjp(_record_if_enabled)
_count_call.defvjp(
    lambda vector, is_enabled: (vector, is_enabled),
    lambda is_enabled, cotangent: (_record_if_enabled(cotangent, is_enabled), None),
)

# Each sampler with the number of steps at which the tests compile it.
CONFIGURATIONS = {
    "CDPS": (CDPS(), 10),
    "DiffPIR": (DiffPIR(), 10),
    "DPnP": (DPnP(), 10),
    "MMPS": (MMPS(), 10),
    "PiGDM": (PiGDM(), 10),
    "PiGDM tweedie": (PiGDM(variant="tweedie"), 10),
    "DAPS": (DAPS(0.6, ode_steps=2), 4),
    "DAPS exact": (DAPS(0.6, ode_steps=2, variant="exact"), 4),
    "DAPS with products": (DAPS(products=2), 4),
    "DDRM": (DDRM(), 10),
    "PnPDM": (PnPDM(rounds=10, draw_steps=3), 10),
    "PnPDM exact": (PnPDM(exact_draws=True), 10),
    "REDDiff": (REDDiff(), 1000),
    "TDS": (TDS(3.0, 256), 12),
    "MCGDiff": (MCGDiff(particles=256), 12),
    "MCGDiff frozen": (MCGDiff(particles=256, variant="frozen"), 12),
    "MGPS": (MGPS(gradient_steps=2), 5),
    "MGPS relative": (MGPS(variant="relative"), 5),
    "FPS": (FPS(particles=256), 5),
    "DDSMC": (DDSMC(particles=256), 6),
    "MGDM": (MGDM(draw_steps=2), 5),
    "PnPFlow": (PnPFlow(noise_draws=2), 10),
    "Flower": (Flower(), 10),
    "AugmentedGibbs": (AugmentedGibbs(), 10),
}
PARTICLE_FILTERS = "TDS", "MCGDiff", "MCGDiff frozen", "FPS", "DDSMC"
# The contract does not depend on the variant, and DDSMC covers the code that the particle filters share.
EXHAUSTIVE_CONTRACTS = {name for name in CONFIGURATIONS if " " in name} | {"TDS", "FPS", "MCGDiff", "AugmentedGibbs"}
MEASUREMENTS = np.outer([1, -1, 0, 0.5], Y).astype(np.float32)


def parametrize_samplers(*excluded):
    return pytest.mark.parametrize(
        "name",
        [
            mark_exhaustive(name) if name in EXHAUSTIVE_CONTRACTS else name
            for name in CONFIGURATIONS
            if name not in excluded
        ],
    )


def create_denoiser(name, **options):
    """DPnP gets the default `draw`, and the other samplers the exact one."""
    return (InstrumentedDenoiser if name == "DPnP" else InstrumentedOracle)(**options)


def draw_samples(key, sampler, schedule, count=4096, denoiser=None, problem=PROBLEM, y=Y + NOISE_MEAN):
    denoiser = InstrumentedOracle() if denoiser is None else denoiser
    return np.asarray(lj.sample(key, sampler, denoiser, problem, y, count, schedule=schedule), float)


def run_configuration(key, name, y=MEASUREMENTS + NOISE_MEAN, problem=PROBLEM, schedule=None, count=None, **options):
    """Return the draws and their `Info`. By default four measurements fill two chunks, so no call is for padding."""
    (sampler, steps), denoiser = CONFIGURATIONS[name], create_denoiser(name, **options)
    count = count or select_chunk_size(sampler.get_working_set_size(denoiser, problem), 2**20, True) // 2
    schedule = lj.Schedule(steps) if schedule is None else schedule
    draws, info = lj.sample(key, sampler, denoiser, problem, y, count, schedule=schedule, return_info=True)
    return np.asarray(draws), jax.device_get(info)


def create_scaled_problem(scale):
    return lj.Problem(lj.LevyProcess(lj.Gauss(scale), LENGTH), lj.Identity(LENGTH), lj.Gauss(0.3 * scale))


def compute_denoiser_matrix(sigma, covariance=COVARIANCE):
    return covariance @ np.linalg.inv(covariance + sigma**2 * np.eye(len(covariance)))


def list_level_pairs(schedule):
    """Return (σ, σ′) of each step, down to 0."""
    return list(itertools.pairwise([*np.asarray(schedule.sigmas, float)[::-1], 0]))


def compute_linear_chain(schedule, compute_coefficients):
    """Return each level's matrix of factors on a standard normal vector, for z′ = a z + b x̂ + c ε."""
    pairs = list_level_pairs(schedule)
    width = LENGTH * (len(pairs) + 1)
    factors = [np.sqrt(1 + pairs[0][0] ** 2) * np.eye(LENGTH, width)]
    for index, (sigma, next_sigma) in enumerate(pairs, 1):
        a, b, c = compute_coefficients(sigma, next_sigma)
        transition = a * EYE + b * compute_denoiser_matrix(sigma)
        factors.append(transition @ factors[-1] + c * np.eye(LENGTH, width, LENGTH * index))
    return factors


def compute_bridge_chain(schedule, mean=0 * Y, covariance=COVARIANCE):
    """Return the law of the chain of bridges under the denoiser of N(mean, covariance).

    The result is the final mean, each level's matrix of factors on a standard normal vector, and the levels, from the
    highest to 0.
    """
    sigmas = np.append(np.asarray(schedule.sigmas, float)[::-1], 0)
    width = LENGTH * len(sigmas)
    state_mean, factors = np.zeros(LENGTH), [np.sqrt(1 + sigmas[0] ** 2) * np.eye(LENGTH, width)]
    for index, (sigma, next_sigma) in enumerate(itertools.pairwise(sigmas), 1):
        ratio, gain = (next_sigma / sigma) ** 2, compute_denoiser_matrix(sigma, covariance)
        transition = ratio * EYE + (1 - ratio) * gain
        state_mean = transition @ state_mean + (1 - ratio) * (EYE - gain) @ mean
        factors.append(
            transition @ factors[-1] + next_sigma * np.sqrt(1 - ratio) * np.eye(LENGTH, width, LENGTH * index)
        )
    return state_mean, factors, sigmas


@parametrize_samplers()
def test_draw_depends_only_on_its_indices_and_measurement(key, name):
    draws, info = run_configuration(key, name)
    count = draws.shape[1]
    assert draws.shape == (4, count, LENGTH) and not info.failed.any()
    assert len(np.unique(draws.reshape(-1, LENGTH), axis=0)) == 4 * count
    changed = (MEASUREMENTS + NOISE_MEAN) * np.float32([[1000], [1], [1], [1]])
    np.testing.assert_array_equal(run_configuration(key, name, changed)[0][1:], draws[1:])
    subset, _ = run_configuration(key, name, MEASUREMENTS[:2] + NOISE_MEAN, count=count // 2)
    np.testing.assert_allclose(subset, draws[:2, : count // 2], atol=1e-4)


@parametrize_samplers()
def test_denoiser_calls_equals_the_measured_count(key, name):
    CALL_COUNTS.clear()
    _, info = run_configuration(key, name, counts_calls=True)
    assert sum(CALL_COUNTS) == info.denoiser_calls * info.failed.size


@parametrize_samplers("CDPS", "MGPS", "MGDM")  # The size of their steps does not grow with y.
def test_failure_on_one_measurement_is_reported_and_isolated(key, name):
    expected, _ = run_configuration(key, name)
    y = MEASUREMENTS + NOISE_MEAN
    y[1] = 1e5 * Y
    draws, info = run_configuration(key, name, y, failure_threshold=1000)
    np.testing.assert_array_equal(info.failed, np.repeat([[False], [True], [False], [False]], draws.shape[1], axis=1))
    assert np.isnan(draws[1]).all()
    np.testing.assert_array_equal(draws[[0, 2, 3]], expected[[0, 2, 3]])


@parametrize_samplers(*PARTICLE_FILTERS)  # They drop the failed particle.
def test_failure_of_one_draw_is_reported_and_isolated(key, name):
    expected, info = run_configuration(key, name)
    draws, info = run_configuration(key, name, failure_probability=0.5 / int(info.denoiser_calls))
    assert info.failed.any() and not info.failed.all()
    assert np.isnan(draws[info.failed]).all()
    np.testing.assert_array_equal(draws[~info.failed], expected[~info.failed])


@pytest.mark.parametrize("name", ["DDSMC", mark_exhaustive("TDS"), mark_exhaustive("FPS")])
def test_particle_filter_drops_failed_particles_without_bias(key, name):
    sampler, steps = CONFIGURATIONS[name]
    no_failures, some_failures, only_failures = (
        draw_samples(key, sampler, lj.Schedule(steps, 0.3, 5), 256, InstrumentedOracle(SCALE, probability))
        for probability in (0, 0.1, 1)
    )
    assert scipy.stats.ks_2samp(no_failures, some_failures).pvalue.min() > 2 * scipy.stats.norm.sf(MAX_Z_SCORE)
    assert np.isnan(only_failures).all()


@pytest.mark.parametrize("name", ["CDPS", "DiffPIR", "DPnP"])
def test_sampler_subtracts_the_noise_mean(key, name):
    def draw_with_mean(mean):
        problem = lj.Problem(PRIOR, lj.Mask([3, 1], LENGTH), lj.Gauss(0.1, loc=mean))
        return run_configuration(key, name, MEASUREMENTS[:, :2] + mean, problem)[0]

    np.testing.assert_allclose(draw_with_mean(3.0), draw_with_mean(0.0), atol=1e-3)


@pytest.mark.parametrize("name", [name if name == "DDRM" else mark_exhaustive(name) for name in CONFIGURATIONS])
def test_mask_gives_the_draws_of_its_padded_matrix(key, name):
    (sampler, steps), denoiser = CONFIGURATIONS[name], WalkOracle(SCALE, LENGTH)
    run_sampler, schedule = eqx.filter_jit(sampler), lj.Schedule(min(steps, 10))
    masked = lj.Problem(PRIOR, lj.Mask([3, 1], LENGTH), lj.Gauss(NOISE_STD))
    padded = lj.Problem(PRIOR, lj.Matrix(np.vstack([EYE[[3, 1]], np.zeros((2, LENGTH))])), PROBLEM.noise)
    expected = run_sampler(key, denoiser, padded, jnp.asarray(np.pad(Y[:2], (0, 2)) + NOISE_MEAN), schedule)
    np.testing.assert_allclose(run_sampler(key, denoiser, masked, jnp.asarray(Y[:2]), schedule), expected, atol=2e-3)


@parametrize_samplers("TDS")  # Its configuration sets `variance` in absolute units.
def test_sampler_is_equivariant_under_scaling(key, name):
    def draw_in_units(scale):
        problem = create_scaled_problem(scale)
        schedule = lj.Schedule.fit(problem, CONFIGURATIONS[name][1])
        return run_configuration(key, name, scale * MEASUREMENTS, problem, schedule, scale=scale)[0] / scale

    expected, *scaled = (draw_in_units(2.0**power) for power in (0, -30, 10))
    np.testing.assert_allclose(scaled, [expected, expected], rtol=1e-3, atol=1e-3, equal_nan=False)


@pytest.mark.exhaustive
@pytest.mark.parametrize("sampler_type", [DAPS, TDS, Conditional])
def test_default_sampler_is_equivariant_under_scaling(key, sampler_type):
    def draw_in_units(scale):
        problem = create_scaled_problem(scale)
        schedule, denoiser = lj.Schedule.fit(problem, 20), lj.ExactOracle(problem.prior)
        return draw_samples(key, sampler_type(), schedule, 2, denoiser, problem, scale * Y) / scale

    expected, *scaled = (draw_in_units(2.0**power) for power in (0, -30, 10))
    np.testing.assert_allclose(scaled, [expected, expected], rtol=1e-3, atol=1e-3, equal_nan=False)


def test_cdps_is_finite_at_a_zero_residual(key):
    _, info = run_configuration(key, "CDPS", 0 * MEASUREMENTS + NOISE_MEAN, scale=0)
    assert not info.failed.any()


@pytest.mark.exhaustive
@pytest.mark.parametrize(("steps", "variance_ratio"), [(100, 0.91), (1000, 0.99)])
@set_optimizations(True)
def test_mmps_variance_matches_the_discretization_loss(key, steps, variance_ratio):
    problem = lj.Problem(lj.LevyProcess(lj.Gauss(1.0), 1), lj.Identity(1), lj.Gauss(0.5))
    schedule = lj.Schedule(steps, 0.01, 157, spacing="geometric")
    draws = draw_samples(key, MMPS(products=1), schedule, 2**23 // steps, WalkOracle(1.0, 1), problem, [2])
    assert compute_max_z_score(draws, [1.6], [[0.2 * variance_ratio]]) < MAX_Z_SCORE


@pytest.mark.parametrize(
    "sampler", [pytest.param(MMPS(), id="MMPS"), mark_exhaustive(Conditional(2, 1, "mean"), id="Conditional")]
)
def test_sampler_matches_the_bridges_to_the_conditional_mean(key, sampler):
    mean, factors, _ = compute_bridge_chain(SCHEDULE, *compute_gaussian_posterior(SCALE, MATRIX, NOISE_STD, Y))
    assert compute_max_z_score(draw_samples(key, sampler, SCHEDULE), mean, factors[-1] @ factors[-1].T) < MAX_Z_SCORE


def test_conditional_matches_the_posterior_on_a_coarse_schedule(key):
    draws = draw_samples(key, Conditional(sweeps=2, burn_in=1), SCHEDULE)
    assert compute_max_z_score(draws, *compute_gaussian_posterior(SCALE, MATRIX, NOISE_STD, Y)) < MAX_Z_SCORE


def test_pigdm_matches_its_linear_recursion(key):
    schedule, eta, weight = lj.Schedule(10, 0.2, 5), 0.6, 0.8
    mean, covariance = np.zeros(LENGTH), (1 + 5**2) * EYE
    for sigma, next_sigma in list_level_pairs(schedule):
        gain, noise_variance = compute_denoiser_matrix(sigma), (eta * next_sigma) ** 2 * (1 - (next_sigma / sigma) ** 2)
        regularizer = NOISE_STD**2 * (1 + sigma**2) / sigma**2 * EYE
        guidance = weight * gain.T @ MATRIX.T @ np.linalg.inv(MATRIX @ MATRIX.T + regularizer)
        transition = gain + np.sqrt(next_sigma**2 - noise_variance) / sigma * (EYE - gain) - guidance @ MATRIX @ gain
        mean, covariance = (
            transition @ mean + guidance @ Y,
            transition @ covariance @ transition.T + noise_variance * EYE,
        )
    assert (
        compute_max_z_score(draw_samples(key, PiGDM(eta=eta, weight=weight), schedule), mean, covariance) < MAX_Z_SCORE
    )


@pytest.mark.exhaustive
@pytest.mark.parametrize("eta", [1.0, 0.5])
def test_pigdm_tweedie_matches_the_posterior_of_an_isotropic_prior(key, eta):
    variance = 2.0
    variances = jnp.asarray(np.full(LENGTH, variance, np.float32))
    denoiser = eqx.tree_at(lambda oracle: oracle.variances, WalkOracle(SCALE, LENGTH), variances)
    expected = condition_gaussian(variance**0.5 * EYE, variance**0.5 * MATRIX, [NOISE_STD**2] * LENGTH, Y)
    draws = draw_samples(key, PiGDM(variance, eta), lj.Schedule(), 1024, denoiser)
    assert compute_max_z_score(draws, *expected) < MAX_Z_SCORE


@pytest.mark.exhaustive
def test_daps_with_products_matches_the_posterior_on_a_coarse_schedule(key):
    draws = draw_samples(key, DAPS(products=2), lj.Schedule(steps=4))
    assert compute_max_z_score(draws, *compute_gaussian_posterior(SCALE, MATRIX, NOISE_STD, Y)) < MAX_Z_SCORE


@pytest.mark.parametrize("variant", ["langevin", mark_exhaustive("exact")])
def test_daps_matches_its_linear_recursion(key, variant):
    schedule, spread = lj.Schedule(4, 0.3, 5), 0.6
    noise_std = NOISE_STD * (0.01 / 2**0.5 / 0.05 if variant == "langevin" else 1)
    mean, covariance = np.zeros(LENGTH), (1 + 5**2) * EYE
    for index, (sigma, next_sigma) in enumerate(list_level_pairs(schedule)):
        midpoint, gain = ((sigma ** (1 / 7) + 0.3 ** (1 / 7)) / 2) ** 7, compute_denoiser_matrix(sigma)
        flow = compute_denoiser_matrix(midpoint) @ (gain + midpoint / sigma * (EYE - gain))
        precision, information = (
            MATRIX.T @ MATRIX / noise_std**2 + EYE / (spread * sigma) ** 2,
            MATRIX.T @ Y / noise_std**2,
        )
        step_covariance = np.linalg.inv(precision)
        transition, offset = step_covariance / (spread * sigma) ** 2, step_covariance @ information
        if variant == "langevin":
            step_size = (1 - 0.99 * index / 4) / np.linalg.eigvalsh(precision).max()
            contraction, transition, offset, step_covariance = EYE - step_size * precision, EYE, 0 * Y, 0 * EYE
            for _ in range(100):
                transition = contraction @ transition + step_size / (spread * sigma) ** 2 * EYE
                offset = contraction @ offset + step_size * information
                step_covariance = contraction @ step_covariance @ contraction.T + 2 * step_size * EYE
        mean = transition @ flow @ mean + offset
        covariance = transition @ flow @ covariance @ flow.T @ transition.T + step_covariance + next_sigma**2 * EYE
    draws = draw_samples(key, DAPS(spread, ode_steps=2, variant=variant), schedule)
    assert compute_max_z_score(draws, mean, covariance) < MAX_Z_SCORE


def test_ddrm_reproduces_noiseless_measurements(key):
    y = (MATRIX @ [1, -2, 0.5, 3]).astype(np.float32)
    draws = draw_samples(key, DDRM(), SCHEDULE, problem=lj.Problem(PRIOR, PROBLEM.operator, lj.Gauss(1e-6)), y=y)
    assert np.abs(draws @ MATRIX.T - y).max() < 1e-4
    assert draws.std(0).max() > 0.1


def test_ddrm_matches_its_linear_recursion(key):
    schedule, eta, eta_b = lj.Schedule(10, 0.05, 3), 0.6, 0.8
    left, singular_values, right = np.linalg.svd(MATRIX)
    is_measured, singular_values = singular_values > 1e-9, np.maximum(singular_values, 1e-9)
    target, tau = is_measured * (Y @ left) / singular_values, NOISE_STD / singular_values
    sigmas = np.asarray(schedule.sigmas, float)[::-1]
    mean, covariance = target, np.diag((1 + sigmas[0] ** 2) * np.where(is_measured, 1 - (tau / sigmas[0]) ** 2, 1))
    for sigma, next_sigma in zip(sigmas, [*sigmas[1:], 0], strict=True):
        retained_std = np.sqrt(1 - eta**2) * next_sigma
        y_weight = is_measured * np.where(tau <= next_sigma, eta_b, retained_std / tau)
        x_weight = ~is_measured * retained_std / sigma
        gain = right @ compute_denoiser_matrix(sigma) @ right.T
        transition = np.diag(1 - y_weight - x_weight) @ gain + np.diag(x_weight)
        noise_variance = np.where(tau <= next_sigma, next_sigma**2 - (eta_b * tau) ** 2, (eta * next_sigma) ** 2)
        mean = transition @ mean + y_weight * target
        covariance = transition @ covariance @ transition.T + np.diag(noise_variance)
    assert compute_max_z_score(draw_samples(key, DDRM(eta, eta_b), schedule) @ right.T, mean, covariance) < MAX_Z_SCORE


def test_pnpdm_matches_its_linear_recursion_without_the_exact_draws_of_an_oracle(key):
    published_sigmas, mean, covariance = np.asarray(lj.Schedule().sigmas, float), np.zeros(LENGTH), 0 * EYE
    for rho in 10 * 0.9 ** np.arange(10):
        step_covariance = np.linalg.inv(MATRIX.T @ MATRIX / NOISE_STD**2 + EYE / rho**2)
        mean = step_covariance @ (mean / rho**2 + MATRIX.T @ Y / NOISE_STD**2)
        covariance = step_covariance @ covariance @ step_covariance / rho**4 + step_covariance
        indices = np.interp(rho, published_sigmas, range(1000)) * np.array([1, 2 / 3, 1 / 3])
        for sigma, next_sigma in itertools.pairwise([*np.interp(indices, range(1000), published_sigmas), 0]):
            gain = compute_denoiser_matrix(sigma)
            transition, noise_variance = gain + (next_sigma / sigma) ** 2 * (EYE - gain), sigma**2 - next_sigma**2
            mean = transition @ mean
            covariance = transition @ covariance @ transition.T + (next_sigma > 0) * noise_variance * EYE
    draws = draw_samples(key, PnPDM(rounds=10, draw_steps=3), SCHEDULE)
    assert compute_max_z_score(draws, mean, covariance) < MAX_Z_SCORE


@pytest.mark.exhaustive
def test_pnpdm_at_a_fixed_coupling_matches_the_posterior_with_inflated_noise(key):
    class RademacherDenoiser(lj.Denoiser):
        length: int = LENGTH

        def __call__(self, key, noisy, sigma):
            return jnp.tanh(noisy / sigma**2)

        def draw(self, key, noisy, sigma, schedule):
            return jnp.sign(self(key, noisy, sigma) - jax.random.uniform(key, noisy.shape, minval=-1))

    rho, signals = 0.9, 1 - 2 * np.array(list(np.ndindex((2,) * LENGTH)))
    likelihood = scipy.stats.multivariate_normal(Y, NOISE_STD**2 * EYE + rho**2 * MATRIX @ MATRIX.T)
    weights = likelihood.pdf(signals @ MATRIX.T)
    draws = draw_samples(
        key, PnPDM(rho=30, rho_min=rho, decay=0.5, exact_draws=True), SCHEDULE, denoiser=RademacherDenoiser()
    )
    counts = (draws[:, None] == signals[None]).all(-1).sum(0)
    law = scipy.stats.binom(len(draws), weights / weights.sum())
    assert np.minimum(law.cdf(counts), law.sf(counts - 1)).min() > scipy.stats.norm.sf(MAX_Z_SCORE)


def test_reddiff_at_a_fixed_level_has_the_ridge_estimate_as_its_mean(key):
    weight, sigma = 1.5, 1.3
    expected = np.linalg.solve(MATRIX.T @ MATRIX + weight * (EYE - compute_denoiser_matrix(sigma)), MATRIX.T @ Y)
    # REDDiff uses only the denoiser's prior. The problem's prior must be wide enough to accept this schedule.
    problem = lj.Problem(lj.LevyProcess(lj.Gauss(sigma), LENGTH), PROBLEM.operator, PROBLEM.noise)
    draws = draw_samples(key, REDDiff(weight, 0.03), lj.Schedule(1000, sigma, 1.0001 * sigma), 512, problem=problem)
    assert (np.abs(draws.mean(0) - expected) < MAX_Z_SCORE * draws.std(0) / np.sqrt(len(draws))).all()
    assert draws.std(0).max() < 0.5


# One particle is the negative control, which shows that the tolerance detects missing weights.
parametrize_particle_counts = pytest.mark.parametrize(
    ("particle_count", "is_accurate"), [(256, True), mark_exhaustive(1, False)]
)


@pytest.mark.exhaustive
@parametrize_particle_counts
def test_tds_converges_to_the_posterior_of_the_discretized_model(key, particle_count, is_accurate):
    schedule = lj.Schedule(12, 0.3, 10)
    _, factors, _ = compute_bridge_chain(schedule)
    expected = condition_gaussian(factors[-1], MATRIX @ factors[-1], [NOISE_STD**2] * LENGTH, Y)
    draws = draw_samples(key, TDS(3.0, particle_count), schedule, 1024)
    assert (compute_max_z_score(draws, *expected) < MAX_Z_SCORE) == is_accurate


# These weights have a high variance, and the bias of 256 particles is 5 standard errors of 1,024 draws. More draws
# therefore need more particles.
parametrize_particle_and_draw_counts = pytest.mark.parametrize(
    ("particle_count", "draw_count", "is_accurate"),
    [(256, 256, True), mark_exhaustive(2048, 1024, True), mark_exhaustive(1, 256, False)],
)


@parametrize_particle_and_draw_counts
def test_mcgdiff_converges_to_the_posterior_of_the_discretized_model(key, particle_count, draw_count, is_accurate):
    schedule = lj.Schedule(12, 0.1, 10)
    _, factors, _ = compute_bridge_chain(schedule)
    expected = condition_gaussian(factors[-1], MATRIX @ factors[-1], [NOISE_STD**2] * LENGTH, Y)
    # Dividing by a narrower potential gives weights of infinite variance.
    draws = draw_samples(key, MCGDiff(1.0, particle_count), schedule, draw_count)
    assert (compute_max_z_score(draws, *expected) < MAX_Z_SCORE) == is_accurate


@pytest.mark.exhaustive
@parametrize_particle_counts
def test_mcgdiff_frozen_converges_to_the_posterior_given_its_potentials(key, particle_count, is_accurate):
    schedule, kappa = lj.Schedule(12, 0.1, 10), 0.02
    _, factors, sigmas = compute_bridge_chain(schedule)
    left, singular_values, right = np.linalg.svd(MATRIX)
    indices = [np.abs(np.log(sigmas[:-1] * value / NOISE_STD)).argmin() for value in singular_values[:2]]
    observed = np.array([direction @ factors[index] for direction, index in zip(right, indices, strict=False)])
    expected = condition_gaussian(factors[-1], observed, [kappa] * 2, (Y @ left)[:2] / singular_values[:2])
    draws = draw_samples(key, MCGDiff(kappa, particle_count, "frozen"), schedule, 1024)
    assert (compute_max_z_score(draws, *expected) < MAX_Z_SCORE) == is_accurate


@parametrize_particle_and_draw_counts
def test_fps_converges_to_the_posterior_given_its_path_of_measurements(key, particle_count, draw_count, is_accurate):
    schedule, fraction = lj.Schedule(5, 0.5, 2), 0.3
    retained = np.sqrt(1 - fraction)

    def compute_coefficients(sigma, next_sigma):
        return retained * next_sigma / sigma, 1 - retained * next_sigma / sigma, np.sqrt(fraction) * next_sigma

    factors = compute_linear_chain(schedule, compute_coefficients)
    sigmas, lags = np.append(np.asarray(schedule.sigmas, float)[::-1], 0), np.abs(np.subtract.outer(range(6), range(6)))
    path_covariance = np.kron(np.outer(sigmas, sigmas) * retained**lags, MATRIX @ MATRIX.T)
    observed = np.vstack([MATRIX @ factor for factor in factors])
    gain, covariance = condition_gaussian(factors[-1], observed, [NOISE_STD**2] * len(observed), np.eye(len(observed)))
    draws = draw_samples(key, FPS(fraction, particle_count), schedule, draw_count)
    z_score = compute_max_z_score(draws, gain @ np.tile(Y, 6), covariance + gain @ path_covariance @ gain.T)
    assert (z_score < MAX_Z_SCORE) == is_accurate


@parametrize_particle_counts
def test_ddsmc_converges_to_the_posterior_of_its_model(key, particle_count, is_accurate):
    schedule, spread, eta = lj.Schedule(6, 0.3, 5), 0.47, 0.5

    def compute_coefficients(sigma, next_sigma):
        fraction = (sigma**2 - next_sigma**2) / (sigma**2 - (1 - eta) * next_sigma**2)
        return 1 - fraction, fraction, np.sqrt(fraction) * next_sigma

    # The last step maps x̂ to `projection` x̂ + `gain` y.
    gain = MATRIX.T @ np.linalg.inv(MATRIX @ MATRIX.T + (NOISE_STD / (spread * 0.3)) ** 2 * EYE)
    factor = (EYE - gain @ MATRIX) @ compute_linear_chain(schedule, compute_coefficients)[-1]
    mean, covariance = condition_gaussian(factor, MATRIX @ factor, [NOISE_STD**2] * LENGTH, Y - MATRIX @ gain @ Y)
    draws = draw_samples(key, DDSMC(spread, eta, particle_count), schedule, 512)
    assert (compute_max_z_score(draws, mean + gain @ Y, covariance) < MAX_Z_SCORE) == is_accurate


def test_ddsmc_weights_are_equal_under_a_zero_operator(key):
    @jax.jit
    def compute_log_ratio(matrix, noise):
        likelihood = LinearGaussian(lj.Matrix(matrix), PROBLEM.likelihood, jnp.asarray(Y))
        step = Step(key, jnp.asarray(2.0), jnp.asarray(0.3), noise)  # Here the limit on ρ applies.
        return DDSMC()._propose_particle(likelihood, noise[::-1], 2 * noise, step)[1] + likelihood.log_prob(noise)

    noises = np.random.default_rng(0).normal(size=(3, LENGTH))
    assert not np.ptp([compute_log_ratio(0 * MATRIX, noise) for noise in noises])
    assert np.ptp([compute_log_ratio(MATRIX, noise) for noise in noises]) > 1


@pytest.mark.parametrize("noise_draws", [2, mark_exhaustive(8)])
def test_pnp_flow_variance_is_inversely_proportional_to_its_noise_draws(key, noise_draws):
    step_size, alpha, mean, single_draw_covariance = 1.5, 0.3, np.zeros(LENGTH), 0 * EYE
    for sigma, _ in list_level_pairs(SCHEDULE):
        rate = step_size * (1 - 1 / (1 + sigma)) ** alpha / np.linalg.norm(MATRIX, 2) ** 2
        gain = compute_denoiser_matrix(sigma)
        transition = gain @ (EYE - rate * MATRIX.T @ MATRIX)
        mean = transition @ mean + rate * gain @ MATRIX.T @ Y
        single_draw_covariance = transition @ single_draw_covariance @ transition.T + sigma**2 * gain @ gain.T
    draws = draw_samples(key, PnPFlow(step_size, alpha, noise_draws), SCHEDULE)
    assert compute_max_z_score(draws, mean, single_draw_covariance / noise_draws) < MAX_Z_SCORE


def test_flower_matches_the_posterior_of_a_standard_normal_prior(key):
    denoiser = eqx.tree_at(lambda oracle: oracle.variances, InstrumentedOracle(), jnp.asarray(np.ones(LENGTH, "f")))
    expected = condition_gaussian(EYE, MATRIX, [NOISE_STD**2] * LENGTH, Y)
    assert compute_max_z_score(draw_samples(key, Flower(), SCHEDULE, denoiser=denoiser), *expected) < MAX_Z_SCORE


@pytest.mark.parametrize("matrix", [MATRIX, EYE], ids=["chain", "diffusion only"])
def test_augmented_gibbs_matches_the_posterior_of_a_gaussian_prior(key, matrix):
    problem = eqx.tree_at(lambda problem: problem.operator, PROBLEM, lj.Matrix(matrix))
    draws = draw_samples(key, AugmentedGibbs(), lj.Schedule(200), problem=problem)
    assert compute_max_z_score(draws, *compute_gaussian_posterior(SCALE, matrix, NOISE_STD, Y)) < MAX_Z_SCORE


@pytest.mark.exhaustive
def test_augmented_gibbs_weights_the_modes_of_a_mixture(key):
    weights, means = np.array([0.7, 0.3]), np.array([[-0.5, -1.5], [0.5, 1.5]])
    prior = lj.GaussianMixturePrior(weights, means, 0.25 * np.stack([np.eye(2)] * 2))
    problem = lj.Problem(prior, lj.Mask([0], 2), lj.Gauss(0.5))
    draws = np.asarray(lj.sample(key, AugmentedGibbs(), lj.ExactOracle(prior), problem, [0.6], 4096, budget=3000))
    weights = weights * scipy.stats.norm.pdf(0.6, means[:, 0], 0.5**0.5)
    expected = weights @ scipy.stats.norm.sf(0, means[:, 1], 0.5) / weights.sum()
    assert abs(np.mean(draws[:, 1] > 0) - expected) < MAX_Z_SCORE * np.sqrt(expected * (1 - expected) / len(draws))


def test_wiener_matches_the_posterior_of_a_gaussian_prior(key):
    draws = draw_samples(key, Wiener(), SCHEDULE, 1024)  # 16 times fewer than its training signals.
    assert compute_max_z_score(draws, *compute_gaussian_posterior(SCALE, MATRIX, NOISE_STD, Y)) < MAX_Z_SCORE


def test_wiener_raises_on_a_long_signal(key):
    with pytest.raises(ValueError, match="length of at most 4,096"):
        Wiener().check_problem(lj.Problem(lj.LevyProcess(PRIOR.increment, 4097), lj.Identity(4097), PROBLEM.noise))


FIT_SIGMAS, FIT_NOISY, FIT_CLEAN = (1.5, 0.6), np.array([1, -1, 2, 0.5]), np.array([0.3, 0, 1, 0.8])
FIT_BRIDGE_VARIANCE = 0.6**2 * (1 - 0.4**2)


@jax.jit
def run_variational_fits(key, initial_clean, learning_rate, step_count):
    """Return 64 independent results of the fit that MGPS and MGDM share."""

    def run_fit(key):
        step = Step(key, *map(jnp.asarray, (*FIT_SIGMAS, FIT_NOISY)))
        likelihood = LinearGaussian(PROBLEM.operator, PROBLEM.likelihood, jnp.asarray(Y + NOISE_MEAN))
        signals = map(jnp.asarray, (FIT_NOISY, FIT_CLEAN, initial_clean))
        return fit_gaussian(WalkOracle(SCALE, LENGTH), likelihood, step, *signals, learning_rate, step_count)

    return jnp.stack(jax.vmap(run_fit)(jax.random.split(key, 64)))


def test_variational_fit_converges_to_its_optimum(key):
    design, bridge_mean = (
        MATRIX @ compute_denoiser_matrix(0.6) / NOISE_STD,
        FIT_CLEAN + 0.4**2 * (FIT_NOISY - FIT_CLEAN),
    )
    precision = EYE / FIT_BRIDGE_VARIANCE + design.T @ design
    optimal_mean = np.linalg.solve(precision, bridge_mean / FIT_BRIDGE_VARIANCE + design.T @ Y / NOISE_STD)
    fits = np.asarray(run_variational_fits(key, -FIT_NOISY, 0.005, 3000))
    for actual, expected in zip(fits, (optimal_mean, np.diag(precision) ** -0.5), strict=True):
        assert (np.abs(actual.mean(0) - expected) < MAX_Z_SCORE * actual.std(0) / 8 + 1e-3).all()
        assert actual.std(0).max() < 0.05


def test_first_adam_step_moves_the_variance_preserving_state_by_the_learning_rate(key):
    means, stds = np.asarray(run_variational_fits(key, FIT_CLEAN, 0.1, 1))
    offsets = (means - FIT_CLEAN - 0.4**2 * (FIT_NOISY - FIT_CLEAN)) / np.sqrt(1 + 0.6**2)
    np.testing.assert_allclose(np.abs([offsets, np.log(stds / FIT_BRIDGE_VARIANCE**0.5)]), 0.1, rtol=1e-2)


def test_mgdm_with_a_zero_operator_matches_its_recursion_of_second_moments(key):
    schedule, problem = lj.Schedule(5, 0.3, 5), lj.Problem(PRIOR, lj.Matrix(0 * MATRIX), PROBLEM.noise)
    fine_sigmas = np.asarray(lj.Schedule(1000, 0.3, 5).sigmas, float)
    (variances, basis), times = np.linalg.eigh(COVARIANCE), np.linspace(0, 1, 1000)
    # At this learning rate the fit stays at the bridge.
    squares = (draw_samples(key, MGDM(1e-6, draw_steps=2), schedule, problem=problem) @ basis) ** 2

    def sample_bridge(upper, lower, upper_time, time, lower_time, noise):
        """Each signal is a vector of factors on (z, x) and four standard normal variables."""
        top, middle, bottom = np.interp([upper_time, time, lower_time or 0], times, fine_sigmas) ** 2
        ratio = (middle - bottom * (lower_time is not None)) / (top - bottom * (lower_time is not None))
        return lower + ratio * (upper - lower) + np.sqrt(ratio * (top - middle)) * noise

    def compute_next_moments(moments, variance, time, lower_time):
        noisy, clean, *noises = np.eye(6)
        gains = variance / (variance + np.interp([lower_time, lower_time / 2], times, fine_sigmas) ** 2)
        next_noisy = sample_bridge(noisy, clean, time, time - 0.25, None, noises[0])
        draw = sample_bridge(next_noisy, clean, time - 0.25, lower_time, None, noises[1])
        clean = gains[1] * sample_bridge(draw, gains[0] * draw, lower_time, lower_time / 2, None, noises[2])
        factor = np.array([sample_bridge(noisy, draw, time, time - 0.25, lower_time, noises[3]), clean])
        return factor @ scipy.linalg.block_diag(moments, np.eye(4)) @ factor.T

    for variance, column in zip(variances, squares.T, strict=True):
        moments = (1 + 5**2) * np.outer(*[[1, variance / (variance + 5**2)]] * 2)
        for time, lower_times in [(1, np.linspace(0.01, 0.5, 50)), (0.75, [0.25]), (0.5, [0.0])]:
            moments = np.mean([compute_next_moments(moments, variance, time, lower) for lower in lower_times], 0)
        assert abs(column.mean() - moments[1, 1]) < MAX_Z_SCORE * scipy.stats.sem(column)


@pytest.mark.parametrize("options", [{"gradient_steps": 2}, mark_exhaustive({"variant": "relative"})])
def test_mgps_with_a_zero_operator_matches_its_linear_recursion(key, options):
    schedule, problem = lj.Schedule(5, 0.3, 5), lj.Problem(PRIOR, lj.Matrix(0 * MATRIX), PROBLEM.noise)
    # At this learning rate the fit stays at the bridge to the previous estimate.
    draws = draw_samples(key, MGPS(1e-6, midpoint=0.5, **options), schedule, problem=problem)
    sigmas, width = np.asarray(schedule.sigmas, float), 9 * LENGTH
    noises = (np.eye(LENGTH, width, offset) for offset in range(0, width, LENGTH))
    noisy = np.sqrt(1 + sigmas[-1] ** 2) * next(noises)
    estimate = 0 if "variant" in options else compute_denoiser_matrix(sigmas[-1]) @ noisy
    for index in range(4, 0, -1):
        upper, lower, middle = np.square(
            [sigmas[index], sigmas[index - 1], np.interp((index - 1) / 2, range(5), sigmas)]
        )
        draw = estimate + middle / upper * (noisy - estimate) + np.sqrt(middle * (1 - middle / upper)) * next(noises)
        ratio = (lower - middle) / (upper - middle)
        noisy = draw + ratio * (noisy - draw) + np.sqrt(ratio * (upper - lower)) * next(noises)
        estimate = compute_denoiser_matrix(middle**0.5) @ draw
    factor = compute_denoiser_matrix(sigmas[0]) @ noisy
    assert compute_max_z_score(draws, 0 * Y, factor @ factor.T) < MAX_Z_SCORE


@pytest.mark.exhaustive
@pytest.mark.parametrize("operator", [lj.Mask([1], 2), lj.Matrix([[0.5, -1.2]])], ids=["mask", "matrix"])
def test_conditional_matches_the_posterior_under_laplace_laws(key, operator):
    noise, y, grid = lj.Laplace(0.5, loc=1), 3.5, np.arange(-16, 16, 0.04) + 0.02
    points = np.stack(np.meshgrid(grid, grid), -1).reshape(-1, 2)
    negative_log_likelihood = np.abs(y - 1 - points @ np.asarray(operator.as_matrix())[0]) / 0.5
    weights = scipy.special.softmax(-np.abs(np.diff(points, prepend=0)).sum(1) - negative_log_likelihood)
    mean = weights @ points
    problem = lj.Problem(lj.LevyProcess(lj.Laplace(1.0), 2), operator, noise)
    draws = draw_samples(key, Conditional(sweeps=4), lj.Schedule(300), 512, None, problem, [y])
    for power in (1, 2):
        expected, rms = weights @ (points - mean) ** power, np.sqrt(weights @ (points - mean) ** (2 * power))
        assert (np.abs(((draws - mean) ** power).mean(0) - expected) < MAX_Z_SCORE * rms / np.sqrt(len(draws))).all()


@pytest.mark.exhaustive
def test_conditional_interpolates_the_gaps_of_a_signal_far_from_zero(key):
    problem = lj.Problem(lj.LevyProcess(lj.StudentT(1.0), 5), lj.Mask([0, 2, 4], 5), lj.Gauss(1.0))
    draws = draw_samples(key, Conditional(), SCHEDULE, 128, None, problem, [500, 500, 500])
    # The start at N(0, 157²) favours a zero in a gap by about e⁵, and the prior penalises it by about e¹⁷.
    assert (draws < 250).mean() < 0.01
