"""Check that the methods of a `Likelihood` describe one conditional distribution."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from levyjax._arrays import build_fixed_noise
from levyjax._validation import ArrayInput, IntegerInput, as_float_array, cast_floats, check_instance, check_integer
from levyjax.likelihoods import Likelihood
from levyjax.testing.assertions import assert_condition, assert_zero_mean, report_tracing_error

_DEFAULT_ROW_COUNT, _DEFAULT_SCALES = 4, (0.3, 1.0, 3.0)
_SHIFT_FACTORS = 2.0 ** np.arange(-11, 3, 1.5)
_TARGET_LOG_RATIO = 0.5


def check_likelihood(
    likelihood: Likelihood, ax: ArrayInput | None = None, key: PRNGKeyArray | None = None, draws: IntegerInput = 2**16
) -> None:
    """Test that `log_prob` is the density of `sample` as a function of Ax, and that its gradient is correct.

    y may be continuous or discrete. A term of `log_prob` that depends on y alone changes no posterior, and is not
    tested. Neither are `is_unimodal` and `has_light_tails`.

    Args:
        likelihood: The likelihood to check.
        ax: Typical outputs of the operator, of shape (m,) or (points, m). The default is three vectors of length 4,
            with entries of about 0.3, 1 and 3.
        key: A random key. The default is `jax.random.key(0)`.
        draws: The sample size, at least 1,000. Four times as many detect an error of half the size.

    Raises:
        AssertionError: If a test fails. The message names the faulty member.
        ValueError: If `ax` has another shape, or `likelihood.check_row_count` rejects it.
    """
    check_instance("likelihood", likelihood, Likelihood)
    draw_count, key = check_integer("draws", draws, minimum=1000), jax.random.key(0) if key is None else key
    if ax is None:
        ax = np.array(_DEFAULT_SCALES)[:, None] * np.random.default_rng(0).normal(size=(3, _DEFAULT_ROW_COUNT))
    points = jnp.atleast_2d(as_float_array("ax", ax))
    if points.ndim != 2 or points.size == 0:
        raise ValueError(f"ax must have shape (m,) or (points, m), but has shape {points.shape}.")
    likelihood = cast_floats(likelihood, points.dtype)
    likelihood.check_row_count(points.shape[1])
    _check_tracing(likelihood, points)
    for point_key, point in zip(jax.random.split(key, len(points)), points, strict=True):
        _check_point(point_key, likelihood, point, draw_count)


def _check_tracing(likelihood: Likelihood, points: Float[Array, "points m"]) -> None:
    def trace_methods(likelihood: Likelihood, ax: Float[Array, " m"]) -> None:
        def check_shape(result: Array, expected: tuple[int, ...]) -> None:
            if jnp.shape(result) != expected:
                raise TypeError(f"expected shape {expected}, but got {jnp.shape(result)}")

        with report_tracing_error(likelihood, "sample"):
            check_shape(likelihood.sample(jax.random.key(0), points), points.shape)
        with report_tracing_error(likelihood, "log_prob"):
            check_shape(likelihood.log_prob(ax, ax), ())
            jax.grad(likelihood.log_prob, 1)(ax, ax)
        if likelihood.is_pointwise:
            with report_tracing_error(likelihood, "compute_entry_log_probs"):
                check_shape(likelihood.compute_entry_log_probs(ax, ax), ax.shape)  # type: ignore[attr-defined]

    eqx.filter_eval_shape(jax.vmap(trace_methods, (None, 0)), likelihood, points)


def _check_point(key: PRNGKeyArray, likelihood: Likelihood, ax: Float[Array, " m"], draw_count: int) -> None:
    keys, location = jax.random.split(key), f"near Ax = {np.array2string(np.asarray(ax), precision=3, threshold=6)}"
    y = _draw_measurements(keys[0], likelihood, ax, draw_count)
    assert_condition(likelihood, "sample", bool(jnp.isfinite(y).all()), f"is not finite {location}")
    try:
        likelihood.check_measurements(y)
    except ValueError as error:
        raise AssertionError(f"{type(likelihood).__name__}.check_measurements rejects a sample: {error}") from error
    log_probs, gradients = _evaluate_log_probs(likelihood, y, ax)
    assert_condition(
        likelihood, "log_prob", bool(jnp.isfinite(log_probs).all()), f"is not finite for a sample {location}"
    )
    assert_condition(likelihood, "log_prob", bool(jnp.isfinite(gradients).all()), f"has no finite gradient {location}")
    if likelihood.is_pointwise:
        _check_pointwise(likelihood, y[0], ax)

    # Choose a second point whose distribution of y overlaps the first.
    direction = jnp.maximum(jnp.abs(ax).mean(), 1e-3) * build_fixed_noise(ax.shape, ax.dtype)
    for factor in _SHIFT_FACTORS:
        shift = float(factor) * direction
        log_ratios = np.asarray(_evaluate_log_probs(likelihood, y, ax + shift)[0] - log_probs, float)
        if not np.mean(np.abs(log_ratios)) < _TARGET_LOG_RATIO:
            break
    shifted_y = _draw_measurements(keys[1], likelihood, ax + shift, draw_count)
    shifted_ratios = np.subtract(
        *(_evaluate_log_probs(likelihood, shifted_y, a)[0] for a in (ax + shift, ax)), dtype=float
    )

    # With r = log q − log p, E_p[f(r) · sigmoid(r)] = E_q[f(r) · sigmoid(−r)] for any f. These terms are bounded.
    for weigh_ratios in (np.ones_like, np.tanh):
        under_p, under_q = (
            weigh_ratios(ratios) * (1 + sign * np.tanh(ratios / 2)) / 2
            for sign, ratios in ((1, log_ratios), (-1, shifted_ratios))
        )
        assert_zero_mean(likelihood, "log_prob", f"is not the density of sample {location}", under_p - under_q, 1e-4)
    _check_gradient(likelihood, y, ax, shift, np.asarray(gradients, float), location)


def _check_gradient(
    likelihood: Likelihood, y: Array, ax: Array, shift: Array, gradients: np.ndarray, location: str
) -> None:
    """Compare with one-sided differences. At a kink, the derivative may be anywhere between those."""
    step = shift / 64
    below, center, above = (np.asarray(_evaluate_log_probs(likelihood, y, ax + k * step)[0], float) for k in (-1, 0, 1))
    bounds, derivatives = np.sort([center - below, above - center], axis=0), gradients @ np.asarray(step, float)
    errors = np.abs(derivatives - np.clip(derivatives, *bounds))
    tolerance = 0.05 * np.abs(bounds).mean() + 16 * np.finfo(ax.dtype).eps * (1 + np.abs(center).mean())
    assert_condition(likelihood, "log_prob", errors.mean() <= tolerance, f"has a wrong gradient {location}")


def _check_pointwise(likelihood: Likelihood, y: Float[Array, " m"], ax: Float[Array, " m"]) -> None:
    compute_entries = likelihood.compute_entry_log_probs  # type: ignore[attr-defined]
    entries, changed = (np.asarray(compute_entries(y, point)) for point in (ax, ax.at[0].add(1 + jnp.abs(ax[0]))))
    is_local = np.allclose(entries[1:], changed[1:], rtol=1e-5, atol=1e-6)
    assert_condition(likelihood, "compute_entry_log_probs", is_local, "has entries that depend on other entries of Ax")
    is_sum = np.allclose(entries.sum(), likelihood.log_prob(y, ax), rtol=1e-4, atol=1e-4)
    assert_condition(likelihood, "log_prob", is_sum, "is not the sum of compute_entry_log_probs")


@eqx.filter_jit
def _draw_measurements(key: PRNGKeyArray, likelihood: Likelihood, ax: Float[Array, " m"], count: int) -> Array:
    return likelihood.sample(key, jnp.tile(ax, (count, 1))).astype(ax.dtype)


@eqx.filter_jit
def _evaluate_log_probs(likelihood: Likelihood, y: Float[Array, "n m"], ax: Float[Array, " m"]) -> tuple[Array, Array]:
    return jax.vmap(jax.value_and_grad(likelihood.log_prob, 1), (0, None))(y, ax)
