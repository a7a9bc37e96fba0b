"""Check that the sampler, the density, the kernel and the exact denoiser of a `Prior` describe one distribution."""

__lazy_modules__ = ["scipy.spatial.distance"]

import math
from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy.spatial.distance
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray, PyTree

from levyjax import parallel
from levyjax._arrays import matmul
from levyjax._keys import as_threefry_key
from levyjax._validation import IntegerInput, Scalar, cast_floats, check_instance, check_integer
from levyjax.interfaces import ExactDenoiser, GibbsInfo, Prior, as_kernel, run_chain
from levyjax.laws import Gauss
from levyjax.likelihoods import Additive, Likelihood
from levyjax.operators import Matrix, Operator
from levyjax.problem import Problem
from levyjax.testing.assertions import (
    assert_condition,
    assert_same_distribution,
    assert_zero_mean,
    report_tracing_error,
)

MAX_LENGTH = 1024
_POOL_SIZE, _NEIGHBOR_COUNT = 1024, 24
_METROPOLIS_STEP_COUNT, _KERNEL_STEP_COUNT = 128, 8
_RELATIVE_NOISE_LEVELS = (0.2, 1.5)  # Relative to the typical magnitude of a feature.
_MAX_FAILED_FRACTION = 0.01  # Heavy tails give a few signals that float32 cannot resolve.
_RELATIVE_TOLERANCE = 0.01  # Of a moment, in addition to its Monte-Carlo error.
_FINITE_DIFFERENCE_STEP = 0.1  # Relative to the noise level.


def check_prior(
    prior: Prior,
    key: PRNGKeyArray | None = None,
    draws: IntegerInput = 2**13,
    *,
    operator: Operator | None = None,
    likelihood: Likelihood | None = None,
) -> None:
    """Test that the methods of `prior` describe one distribution, at the parameters of this instance.

    1. Metropolis steps under `log_prob` must leave the law of `sample` invariant. This detects neither a constant
       factor in the density nor a wrong mass of an atom, and detects wrong weights of separate modes only at
       lengths up to a few dozen.
    2. `init` and `step` of the kernel, started at the signal behind y, must leave the joint law of x and y invariant
       (Geweke, 2004, "Getting it right"). So must `advance_chain`, whose moments must be those of its draws.
    3. If `build_exact_denoiser` is implemented, its mean, covariance and draws must be calibrated on signals of
       `sample`, and its log density must have the gradient that Tweedie's formula gives.

    Args:
        prior: The prior to check, with a length of at most 1,024. Short signals give the most sensitive tests.
        key: A random key. The default is `jax.random.key(0)`.
        draws: The sample size, at least 1,000. Four times as many detect an error of half the size.
        operator: The operator for the kernel's test. The default is a random matrix with `length / 2` rows.
        likelihood: The likelihood for that test. The default is Gaussian noise at two levels.

    Raises:
        AssertionError: If a test fails. The message names the faulty method.
        ValueError: If `prior` is too long, or `prior.check_problem` rejects `operator` or `likelihood`.
    """
    length, draw_count = check_instance("prior", prior, Prior).length, check_integer("draws", draws, minimum=1000)
    if length > MAX_LENGTH:
        raise ValueError(f"prior.length must be at most {MAX_LENGTH:,}, but got {length:,}. Check a smaller instance.")
    root_key = as_threefry_key(jax.random.key(0) if key is None else key)
    sample_key, density_key, kernel_key, denoiser_key = jax.random.split(root_key, 4)
    pool, x = np.split(_draw_checked_signals(sample_key, prior, _POOL_SIZE + draw_count), [_POOL_SIZE])
    prior, features = cast_floats(prior, x.dtype), np.asarray(prior.compute_features(pool), float)
    deviations = np.abs(features - np.median(features, axis=0))
    assert_condition(prior, "sample", deviations.any(), "returns identical signals")
    scale = float(np.median(deviations[deviations > 0]))
    sigmas = [x.dtype.type(level * scale) for level in _RELATIVE_NOISE_LEVELS]

    if operator is None:
        matrix = np.random.default_rng(0).standard_normal((math.ceil(length / 2), length)) / math.sqrt(length)
        operator = Matrix(matrix.astype(x.dtype))
    likelihoods = [Additive(Gauss(sigma)) for sigma in sigmas] if likelihood is None else [likelihood]
    problems = [cast_floats(Problem(prior, operator, likelihood=model), x.dtype) for model in likelihoods]
    prior.check_problem(problems[0])

    _check_density(density_key, prior, x, _build_displacements(prior, pool, scale))
    for problem in problems:
        _check_kernel(kernel_key, problem, x, scale)
    try:
        denoiser = prior.build_exact_denoiser(None)
    except NotImplementedError:
        return
    for sigma in sigmas:
        _check_denoiser(denoiser_key, prior, cast_floats(denoiser, x.dtype), x, sigma)


def _draw_checked_signals(key: PRNGKeyArray, prior: Prior, count: int) -> Float[np.ndarray, "n d"]:
    with report_tracing_error(prior, "sample"):
        for shape in ((), (2, 3)):
            actual, expected = eqx.filter_eval_shape(prior.sample, key, shape).shape, (*shape, *prior.event_shape)
            if actual != expected:
                raise TypeError(f"expected shape {expected} for the batch shape {shape}, but got {actual}")
        signals = np.asarray(eqx.filter_jit(prior.sample)(key, (count,)))
    assert_condition(prior, "sample", np.isfinite(signals).all(), "returns values that are not finite")
    return prior.flatten_signals(signals)


def _build_displacements(prior: Prior, pool: Float[np.ndarray, "n d"], scale: float) -> Float[np.ndarray, "moves d"]:
    """Return proposal steps of three kinds: along one feature, between two draws, and between two modes."""
    generator, count, signals = np.random.default_rng(0), len(pool), pool.astype(float)
    # Rounding keeps the exact zeros and ones of the inverse, so that a step preserves the atoms of other features.
    feature_directions = np.linalg.pinv(prior.compute_features(np.eye(prior.length))).round(12)
    step_sizes = scale * np.exp(generator.uniform(-2, 2, (count, 1)))
    feature_steps = step_sizes * feature_directions[np.arange(count) % prior.length]
    difference_steps = np.exp(generator.uniform(-4, 0, (count, 1))) * (signals - np.roll(signals, 1, axis=0))
    neighbors = np.argsort(scipy.spatial.distance.cdist(signals, signals))[:, :_NEIGHBOR_COUNT]
    local_means = sum(signals[column] for column in neighbors.T) / _NEIGHBOR_COUNT
    mode_steps = local_means - np.roll(local_means, 1, axis=0)
    return np.concatenate([feature_steps, difference_steps, mode_steps]).astype(pool.dtype)


def _check_density(
    key: PRNGKeyArray, prior: Prior, x: Float[np.ndarray, "n d"], displacements: Float[np.ndarray, "moves d"]
) -> None:
    with report_tracing_error(prior, "log_prob"):
        moved, log_probs = _map_signals(_run_metropolis, (prior, displacements), key, x, prior.length)
    assert_condition(prior, "log_prob", np.isfinite(log_probs[:, 0]).all(), "is not finite at some draws of sample")
    message = "follows another law than log_prob"
    assert_same_distribution(prior, "sample", message, log_probs[:, 1], log_probs[:, 0])
    _assert_same_signals(prior, "sample", message, moved, x)


def _run_metropolis(shared: tuple, item: tuple) -> tuple[Float[Array, " d"], Float[Array, "2"]]:
    """Return the last position, and the log densities of the first and the last."""
    (prior, displacements), (key, x) = shared, item
    atoms, log_prob = prior.compute_features(x) == 0, prior.log_prob(prior.unflatten_signals(x))
    if jnp.shape(log_prob) != ():
        raise TypeError(f"expected a scalar for one signal, but got shape {jnp.shape(log_prob)}")

    def apply_proposal(step_key: PRNGKeyArray, _: Int[ArrayLike, ""], current: tuple) -> tuple:
        index_uniform, sign_uniform, accept_uniform = jax.random.uniform(step_key, (3,), x.dtype)
        displacement = displacements[(index_uniform * len(displacements)).astype(int)]
        proposal = current[0] + jnp.where(sign_uniform < 0.5, displacement, -displacement)
        proposal_log_prob = prior.log_prob(prior.unflatten_signals(proposal))
        # A mass is not comparable with a density, so a step must not enter or leave an atom.
        same_atoms = jnp.all((prior.compute_features(proposal) == 0) == atoms)
        accept = same_atoms & (jnp.log(accept_uniform) < proposal_log_prob - current[1])
        return jnp.where(accept, proposal, current[0]), jnp.where(accept, proposal_log_prob, current[1])

    moved, final_log_prob = run_chain(key, apply_proposal, (x, log_prob), 0, _METROPOLIS_STEP_COUNT)
    return moved, jnp.stack([log_prob, final_log_prob])


def _check_kernel(key: PRNGKeyArray, problem: Problem, x: Float[np.ndarray, "n d"], scale: float) -> None:
    prior = problem.prior
    with report_tracing_error(prior, "build_kernel"):
        positions, log_densities, info = _map_signals(_run_kernel, problem, key, x, prior.get_working_set_size(problem))
    valid = _select_finite_rows(prior, "build_kernel", positions, info.mean, info.variance)
    positions, log_densities, info = parallel.take_items((positions, log_densities, info), valid)
    for index, method in ((1, "step"), (2, "advance_chain")):
        message = f"gives a kernel whose {method} does not leave the posterior invariant"
        for actual, expected in zip(log_densities[:, index].T, log_densities[:, 0].T, strict=True):
            assert_same_distribution(prior, "build_kernel", message, actual, expected)
        _assert_same_signals(prior, "build_kernel", message, positions[:, index], positions[:, 0])
        has_moved = (positions[:, index] != positions[:, 0]).any()
        assert_condition(prior, "build_kernel", has_moved, f"gives a kernel whose {method} never changes the position")

    # Weights that depend only on the latents keep both statistics unbiased, and bound their variance.
    weights = 1 / (info.variance.astype(float) + scale**2)
    residuals, variances = (positions[:, 2] - info.mean) * np.sqrt(weights), info.variance * weights
    message, variance = "gives a kernel whose advance_chain reports the wrong moments", variances.mean()
    assert_zero_mean(prior, "build_kernel", message, residuals.mean(-1), _RELATIVE_TOLERANCE * math.sqrt(variance))
    assert_zero_mean(
        prior, "build_kernel", message, (residuals**2 - variances).mean(-1), _RELATIVE_TOLERANCE * variance
    )


def _run_kernel(problem: Problem, item: tuple) -> tuple[Float[Array, "3 d"], Float[Array, "3 2"], GibbsInfo]:
    """Simulate y given x, and run both kinds of transition from x.

    Returns:
        x and the last positions of `step` and `advance_chain`; their log priors and log likelihoods; and the last info
        of `advance_chain`.
    """
    (key, x), prior = item, problem.prior
    y_key, init_key, chain_key = jax.random.split(key, 3)
    y = problem.likelihood.sample(y_key, problem.operator(x))
    kernel = as_kernel(prior.build_kernel(problem, y))
    stepped = kernel.run(chain_key, kernel.init(x, init_key), _KERNEL_STEP_COUNT)

    def advance_chain(step_key: PRNGKeyArray, index: Int[ArrayLike, ""], carry: tuple) -> tuple:
        return kernel.advance_chain(step_key, carry[0], jnp.mod(index, 2) > 0)

    def compute_log_densities(signal: Float[Array, " d"]) -> Float[Array, "2"]:
        log_likelihood = problem.likelihood.log_prob(y, problem.operator(signal))
        return jnp.stack([prior.log_prob(prior.unflatten_signals(signal)), log_likelihood])

    carry = kernel.init_chain(init_key, x), GibbsInfo(x, x, jnp.array(True))
    advanced, info = run_chain(chain_key, advance_chain, carry, 0, _KERNEL_STEP_COUNT)
    positions = jnp.stack([x, jnp.ravel(stepped.position), jnp.ravel(advanced.position)])
    return positions, jax.vmap(compute_log_densities)(positions), info


def _check_denoiser(
    key: PRNGKeyArray, prior: Prior, denoiser: ExactDenoiser, x: Float[np.ndarray, "n d"], sigma: np.floating
) -> None:
    member, generator = "build_exact_denoiser", np.random.default_rng(np.asarray(jax.random.key_data(key)))
    noisy = x + sigma * generator.standard_normal(x.shape, x.dtype)
    directions = (generator.choice([-1, 1], x.shape) / math.sqrt(prior.length)).astype(x.dtype)
    shared, working_set_size = (prior, denoiser, jnp.asarray(sigma)), denoiser.get_working_set_size(prior.length)
    step = _FINITE_DIFFERENCE_STEP * sigma * directions
    with report_tracing_error(prior, member):
        (means, variances, draws, _), (*_, upper), (*_, lower) = (
            _map_signals(_run_denoiser, shared, key, (signals, directions), working_set_size)
            for signals in (noisy, noisy + step, noisy - step)
        )
    valid = _select_finite_rows(prior, member, means, variances, draws, upper, lower)
    x, noisy, directions, means, variances, draws, upper, lower = parallel.take_items(
        (x, noisy, directions, means, variances, draws, upper, lower), valid
    )

    # The error of a conditional mean is uncorrelated with every function of the noisy signal.
    message = f"has the wrong {{}} at sigma={sigma:.3g}"
    errors, scores = (x - means).astype(float) / sigma, (means - noisy).astype(float) / sigma
    for function in (np.ones(x.shape), scores, np.sign(noisy - np.median(noisy, axis=0))):
        tolerance = _RELATIVE_TOLERANCE * math.sqrt(np.mean(errors**2) * np.mean(function**2))
        assert_zero_mean(prior, member, message.format("mean"), (errors * function).mean(-1), tolerance)
    squared_errors = (errors * directions).sum(-1) ** 2
    tolerance = _RELATIVE_TOLERANCE * squared_errors.mean()
    assert_zero_mean(prior, member, message.format("covariance"), squared_errors - variances / sigma**2, tolerance)

    for center in (noisy, means):
        distances = (np.linalg.norm(signals - center, axis=-1) for signals in (draws, x))
        assert_same_distribution(prior, member, message.format("draws"), *distances)
    _assert_same_signals(prior, member, message.format("draws"), draws, x)

    derivatives = (scores * directions).sum(-1)
    mismatch = np.median(np.abs((upper - lower) / (2 * _FINITE_DIFFERENCE_STEP) - derivatives))
    is_close = mismatch <= _RELATIVE_TOLERANCE + 0.05 * np.median(np.abs(derivatives))
    assert_condition(prior, member, is_close, f"{message.format('log density')}: its gradient is not the score")


def _run_denoiser(shared: tuple, item: tuple) -> tuple[Float[Array, " d"], Scalar, Float[Array, " d"], Scalar]:
    """Return the posterior mean, the variance along a direction, a draw, and the log density."""
    (prior, denoiser, sigma), (key, (noisy, direction)) = shared, item
    posterior = denoiser.compute_posterior(prior, noisy, sigma)
    variance = matmul(direction, posterior.compute_covariance_product(direction))
    return posterior.compute_mean(), variance, posterior.draw(key), posterior.compute_log_density()


def _map_signals(function: Callable, shared: PyTree, key: PRNGKeyArray, items: PyTree, working_set_size: int) -> PyTree:
    """Return `function(shared, (key, item))` for each row of `items` and an independent key, as NumPy arrays."""
    keys = parallel.derive_signal_keys(key, np.arange(len(jax.tree.leaves(items)[0])))
    return jax.device_get(parallel.map_items(function, shared, (keys, items), working_set_size=working_set_size))


def _select_finite_rows(prior: Prior, member: str, *arrays: np.ndarray) -> np.ndarray:
    """Return the mask of the rows that are finite in all `arrays`, and assert that nearly all rows are."""
    valid = np.all([np.isfinite(array).reshape(len(array), -1).all(-1) for array in arrays], axis=0)
    message = f"gives results that are not finite for {np.sum(~valid):,} of {len(valid):,} signals"
    assert_condition(prior, member, np.mean(~valid) <= _MAX_FAILED_FRACTION, message)
    return valid


def _assert_same_signals(prior: Prior, member: str, message: str, actual: np.ndarray, expected: np.ndarray) -> None:
    """Compare the laws of up to four features, of two random projections, and of two norms."""
    indices = np.unique(np.linspace(0, prior.length - 1, 4).astype(int))
    projections = np.random.default_rng(0).standard_normal((prior.length, 2))

    def compute_statistics(signals: np.ndarray) -> np.ndarray:
        features = np.asarray(prior.compute_features(signals), float)
        norms = np.abs(features).sum(-1), np.abs(features).max(-1)
        return np.vstack([features[:, indices].T, (features @ projections).T, *norms])

    for statistics in zip(compute_statistics(actual), compute_statistics(expected), strict=True):
        assert_same_distribution(prior, member, message, *statistics)
