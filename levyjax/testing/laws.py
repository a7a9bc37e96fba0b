"""Check that the methods of a `Law` describe one distribution."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike
from jaxtyping import Array, Float, PRNGKeyArray, Shaped

from levyjax._precision import copy_to_default_device, enable_float64_on_cpu
from levyjax._validation import IntegerInput, Scalar, cast_floats, check_instance, check_integer
from levyjax.interfaces import run_chain
from levyjax.laws import Law
from levyjax.priors.levy.kernels.state import RESAMPLING_UPDATE_COUNT, build_placeholder_latent, compute_gaussians
from levyjax.testing.assertions import assert_condition, assert_same_distribution, report_tracing_error

_STRATUM_QUANTILES = (0.01, 0.15, 0.4, 0.6, 0.85, 0.99)
_MAX_TAIL_INDEX = 10  # The library treats all larger tail indices alike.


def check_law(law: Law, key: PRNGKeyArray | None = None, draws: IntegerInput = 2**17) -> None:
    """Test that all methods and flags of `law` describe one distribution, at the parameters of this instance.

    Args:
        law: The law to check.
        key: A random key. The default is `jax.random.key(0)`.
        draws: The sample size, at least 1,000. Four times as many detect an error of half the size.

    Raises:
        AssertionError: If a test fails. The message names the faulty member. A correct law fails about once in a
            million checks.
    """
    law, draw_count = check_instance("law", law, Law), check_integer("draws", draws, minimum=1000)
    mixture_key, density_key, update_key, proposal_key = jax.random.split(jax.random.key(0) if key is None else key, 4)
    _check_tracing(law)
    latents, values, samples = _draw_from_mixture(mixture_key, law, draw_count)
    means, variances = _compute_valid_moments(law, "draw_latent or moments", latents)
    _check_density(density_key, law, np.asarray(values, float), np.asarray(samples, float))
    _check_flags(law, means, variances, np.asarray(values, float))
    _check_proposal(proposal_key, law, latents, np.median(variances))
    _check_update(update_key, law, latents, values)


def _check_tracing(law: Law) -> None:
    """The kernels call each method under `jit` and `vmap`, with traced parameters, on arrays of any rank."""
    dtype = jnp.result_type(float, *jax.tree.leaves(eqx.filter(law, eqx.is_inexact_array)))

    def trace_methods(key: PRNGKeyArray, law: Law, value: Float[Array, "..."]) -> None:
        def check_result(result: ArrayLike, expected_dtype: DTypeLike, allow_scalar: bool = False) -> None:
            shape, actual_dtype = jnp.shape(result), jnp.result_type(result)
            if (shape != value.shape and not (allow_scalar and shape == ())) or actual_dtype != expected_dtype:
                raise TypeError(f"expected {expected_dtype}{list(value.shape)}, but got {actual_dtype}{list(shape)}")

        with report_tracing_error(law, "draw_latent"):
            latent = law.draw_latent(key, value.shape)
            check_result(latent, latent.dtype)
        with report_tracing_error(law, "moments"):
            for moment in law.moments(latent):
                check_result(moment + jnp.zeros((), dtype), dtype, allow_scalar=True)
        with report_tracing_error(law, "log_prob"):
            check_result(law.log_prob(value), dtype)
        with report_tracing_error(law, "sample"):
            check_result(law.sample(key, value.shape), dtype)
        with report_tracing_error(law, "update_latent"):
            check_result(law.update_latent(key, latent, value), latent.dtype)
        with report_tracing_error(law, "relax_latent"):
            check_result(law.relax_latent(key, latent, value, jnp.zeros((), dtype)), latent.dtype)
        with report_tracing_error(law, "propose_latent"):
            proposal, log_ratio = law.propose_latent(key, latent, jnp.ones((), dtype))
            check_result(proposal, latent.dtype)
            check_result(log_ratio + jnp.zeros((), dtype), dtype, allow_scalar=True)

    keys = jax.random.split(jax.random.key(0), 5)
    for shape in ((), (2, 3)):
        values = jax.ShapeDtypeStruct((len(keys), *shape), dtype)
        eqx.filter_eval_shape(jax.vmap(trace_methods, (0, None, 0)), keys, law, values)


def _compute_valid_moments(law: Law, member: str, latents: Shaped[Array, " n"]) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and variance given each of `latents`, and attribute any invalid value to `member`."""
    means, variances = map(np.asarray, compute_gaussians(law, latents))
    invalid_count = np.sum(~(np.isfinite(means) & np.isfinite(variances) & (variances > 0)))
    message = f"gives {invalid_count:,} Gaussians with no finite mean or positive variance"
    assert_condition(law, member, invalid_count == 0, message)
    return means, variances


def _check_density(key: PRNGKeyArray, law: Law, values: np.ndarray, samples: np.ndarray) -> None:
    """Compare `values` and `samples` with draws by inversion of the integral of `log_prob`."""
    atom, (edges, cumulative) = float(law.atom), _integrate_density(law, values)
    if law.has_atom:
        mass = np.exp(_compute_log_prob(law, np.zeros(1))[0])
        message = f"gives 0 a mass of {mass:.6g}, not the atom {atom:.6g}"
        assert_condition(law, "log_prob", abs(mass - atom) < 1e-6, message)
    # The quadrature error between the draws is at most the mass of a few of them.
    total, tolerance = cumulative[-1], (1e-4 + 30 / len(values)) * (1 - atom)
    message = f"integrates to {total + atom:.6g} with its atom, not to 1"
    assert_condition(law, "log_prob", abs(total + atom - 1) < tolerance, message)

    quantile_uniforms, atom_uniforms = np.asarray(jax.random.uniform(key, (2, len(values))), float)
    expected = np.interp(quantile_uniforms * total, cumulative, edges)
    assert_same_distribution(law, "draw_latent or moments", "describes another law than log_prob", values, expected)
    expected = np.where(atom_uniforms < atom, 0, expected)
    assert_same_distribution(law, "sample", "follows another law than log_prob", samples, expected)


def _check_update(key: PRNGKeyArray, law: Law, latents: Shaped[Array, " n"], values: Float[Array, " n"]) -> None:
    """Each of `latents` is an exact draw given its value, so an updated one must have the same conditional law."""
    strata = np.searchsorted(np.quantile(np.asarray(values), _STRATUM_QUANTILES), np.asarray(values))
    expected_moments = jax.device_get(compute_gaussians(law, latents))

    def compare_latents(member: str, updated: Shaped[Array, " n"], message: str) -> None:
        for actual, expected in zip(_compute_valid_moments(law, member, updated), expected_moments, strict=True):
            for in_stratum in (strata == stratum for stratum in np.unique(strata)):
                assert_same_distribution(law, member, message, actual[in_stratum], expected[in_stratum])

    message = "does not leave the law of the latent given the value invariant"
    compare_latents("update_latent", _repeat_update(key, law, latents, values, jnp.asarray(1)), message)
    relaxed = eqx.filter_jit(type(law).relax_latent)(law, key, latents, values, jnp.asarray(-0.8, values.dtype))
    compare_latents("relax_latent", relaxed, message)
    placeholder = build_placeholder_latent(law, latents.shape)
    for initial in (placeholder, jnp.full_like(latents, latents.min()), jnp.full_like(latents, latents.max())):
        updated = _repeat_update(key, law, initial, values, jnp.asarray(RESAMPLING_UPDATE_COUNT))
        message = f"still depends on the initial latent {initial[0]:.3g} after {RESAMPLING_UPDATE_COUNT} updates"
        compare_latents("update_latent", updated, message)
    # A chain may start from a constant signal.
    updated = _repeat_update(key, law, placeholder, 0 * values, jnp.asarray(1))
    _compute_valid_moments(law, "update_latent at a value of 0", updated)


def _check_proposal(key: PRNGKeyArray, law: Law, latents: Shaped[Array, " n"], median_variance: np.floating) -> None:
    for max_variance in (median_variance, 1e4 * median_variance):
        updated = np.asarray(_run_metropolis(key, law, latents, jnp.asarray(max_variance)))
        assert_same_distribution(law, "propose_latent", "has the wrong acceptance ratio", updated, np.asarray(latents))


def _check_flags(law: Law, means: np.ndarray, variances: np.ndarray, values: np.ndarray) -> None:
    """Check `gaussian`, `scale_mixture`, `log_concave` and `tail_index`."""
    if law.gaussian:
        is_single = np.ptp(means) == np.ptp(variances) == 0 and not law.has_atom
        assert_condition(law, "gaussian", is_single, "is True, but the law is not a single Gaussian")
    if law.scale_mixture:
        is_continuous = np.unique(variances, return_counts=True)[1].max() < len(variances) / 100
        assert_condition(law, "scale_mixture", np.ptp(means) == 0, "is True, but the mean depends on the latent")
        assert_condition(law, "scale_mixture", is_continuous, "is True, but the variance does not vary continuously")
    if law.log_concave:
        curvatures = np.diff(_compute_log_prob(law, np.linspace(values.min(), values.max(), 200)), 2)
        is_concave = curvatures.max() < 1e-8 and not law.has_atom
        assert_condition(law, "log_concave", is_concave, "is True, but log_prob is not concave")

    tail_points = np.abs(values).max() * np.array([-1, 1])
    inner, outer = (_compute_log_prob(law, factor * tail_points).max() for factor in (1e3, 1e4))
    measured = np.inf if outer == -np.inf else (inner - outer) / np.log(10) - 1
    is_close = np.isclose(min(measured, _MAX_TAIL_INDEX), min(float(law.tail_index), _MAX_TAIL_INDEX), rtol=0.05)
    message = f"is {law.tail_index:.3g}, but the tails of log_prob have index {measured:.3g}"
    assert_condition(law, "tail_index", is_close, message)


def _integrate_density(law: Law, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a grid that includes `values` and extends far into the tails, and the integral up to each point."""
    lower, median, upper = np.quantile(values, (0.25, 0.5, 0.75))
    edges = np.sort(np.concatenate([values, median + (upper - lower) * np.sinh(np.linspace(-80, 80, 8000)), [0]]))
    nodes, weights = np.polynomial.legendre.leggauss(2)
    half_widths = np.diff(edges)[:, None] / 2
    density = np.exp(_compute_log_prob(law, edges[:-1, None] + half_widths * (1 + nodes)))
    return edges, np.append(0, np.cumsum(half_widths * density @ weights))


def _compute_log_prob(law: Law, values: np.ndarray) -> np.ndarray:
    """Evaluate `log_prob` in float64."""
    with enable_float64_on_cpu():
        law = cast_floats(copy_to_default_device(law), jnp.float64)
        return np.asarray(eqx.filter_jit(law.log_prob)(jnp.asarray(values)))


@eqx.filter_jit
def _draw_from_mixture(
    key: PRNGKeyArray, law: Law, count: int
) -> tuple[Shaped[Array, " n"], Float[Array, " n"], Float[Array, " n"]]:
    """Return latents, a value from the Gaussian of each, and independent results of `law.sample`."""
    latent_key, normal_key, sample_key = jax.random.split(key, 3)
    latents = law.draw_latent(latent_key, (count,))
    mean, variance = compute_gaussians(law, latents)
    values = mean + jnp.sqrt(variance) * jax.random.normal(normal_key, (count,), variance.dtype)
    return latents, values, law.sample(sample_key, (count,))


@eqx.filter_jit
def _repeat_update(
    key: PRNGKeyArray, law: Law, latents: Shaped[Array, " n"], values: Float[Array, " n"], count: Shaped[Array, ""]
) -> Shaped[Array, " n"]:
    return run_chain(key, lambda step_key, _, current: law.update_latent(step_key, current, values), latents, 0, count)


@eqx.filter_jit
def _run_metropolis(
    key: PRNGKeyArray, law: Law, latents: Shaped[Array, " n"], max_variance: Scalar
) -> Shaped[Array, " n"]:
    def apply_proposal(current: Shaped[Array, " n"], keys: PRNGKeyArray | Array) -> tuple[Shaped[Array, " n"], None]:
        proposal, log_ratio = law.propose_latent(keys[0], current, max_variance)
        return jnp.where(jax.random.logistic(keys[1], current.shape) < log_ratio, proposal, current), None

    return jax.lax.scan(apply_proposal, latents, jax.random.split(key, (4, 2)))[0]
