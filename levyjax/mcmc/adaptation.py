"""Tune Hamiltonian kernels in a pilot chain and between rounds, and apply their control variate."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from levyjax._arrays import build_fixed_noise, tree_where
from levyjax._validation import Scalar
from levyjax.diffusion.problem_scales import create_fixed_key
from levyjax.interfaces import run_chain
from levyjax.likelihoods import Likelihood
from levyjax.ops.gaussian import Normal

_TARGET_ACCEPTANCE, _MAX_STEP_SIZE = 0.75, 0.6
_UPDATE_WEIGHT, _PILOT_STEP_SIZE_GAIN = 0.6, 0.6
_WINDOW_SWEEPS, _ANNEALED_FRACTION = 12, 0.4
_FISHER_PROBE_COUNT = 16


class Tuning(NamedTuple):
    """The parameters of a kernel, which are constant within a round.

    Attributes:
        curvatures: The average curvatures of the log density from which the kernel builds its mass matrix.
        step_sizes: The step size of each kind of move.
        center: A position near the posterior mean, in the kernel's coordinates.
        control_gain: The coefficient of the control variate.
    """

    curvatures: Float[Array, "*batch terms"]
    step_sizes: Float[Array, "*batch moves"]
    center: Float[Array, "*batch d"]
    control_gain: Float[Array, "*batch"]


class Statistics(NamedTuple):
    """Sums over the sweeps since the last update of a `Tuning`.

    The ratio of the first two is the slope of secants of the gradient, which includes the curvature at kinks. That of
    the next two is the gain that minimizes the variance.
    """

    secant_products: Float[Array, "*batch terms"]
    secant_squares: Float[Array, "*batch terms"]
    control_product: Float[Array, "*batch"]
    control_square: Float[Array, "*batch"]
    acceptances: Float[Array, "*batch moves"]
    position: Float[Array, "*batch d"]
    sweep_count: Float[Array, "*batch"]


def build_empty_statistics(tuning: Tuning) -> Statistics:
    terms, moves, position, scalar = jax.tree.map(jnp.zeros_like, tuning)
    return Statistics(terms, terms, scalar, scalar, moves, position, scalar)


def summarize_sweep(
    tuning: Tuning,
    position: Float[Array, " d"],
    gradient_step: Float[Array, " d"],
    build_signals: Callable[[Array], Array],
    secant: Float[Array, "2 terms"],
    acceptances: Float[Array, " moves"],
) -> tuple[Normal, Statistics]:
    """Return estimates of the signal's mean and variance, and the statistics of one sweep.

    The gradient has mean zero, so it is a control variate. Only the average of the variances is a valid variance.

    Args:
        tuning: The tuning of the sweep.
        position: Its result.
        gradient_step: The inverse mass matrix times the gradient there. For a Gaussian, it leads to the mean.
        build_signals: The linear map from rows in the kernel's coordinates to flat signals.
        secant: The change over the sweep of the argument of each term of the log density, and of its derivative.
        acceptances: The acceptance probability of each move.
    """
    signal, offset, control = build_signals(jnp.stack([position, position - tuning.center, gradient_step]))
    shift, (change, gradient_change) = tuning.control_gain * control, secant
    sums = -change * gradient_change, change**2, -jnp.sum(control * offset), jnp.sum(control**2)
    statistics = Statistics(*sums, acceptances, position, jnp.ones_like(tuning.control_gain))
    return Normal(signal + shift, -shift * (2 * offset + shift)), statistics


def update_tuning(tuning: Tuning, statistics: Statistics, min_curvatures: Array, step_size_gain: float) -> Tuning:
    """Move `tuning` towards the values that `statistics` suggest."""

    def blend_estimates(old: Array, new: Array) -> Array:
        return jnp.where(jnp.isfinite(new), old + _UPDATE_WEIGHT * (new - old), old)

    count = jnp.maximum(statistics.sweep_count, 1)[..., None]
    curvatures = jnp.maximum(statistics.secant_products / statistics.secant_squares, min_curvatures)
    return Tuning(
        blend_estimates(tuning.curvatures, curvatures),
        _adapt_step_sizes(tuning.step_sizes, statistics.acceptances / count, step_size_gain),
        statistics.position / count,
        blend_estimates(tuning.control_gain, jnp.clip(statistics.control_product / statistics.control_square, 0, 1)),
    )


def run_pilot_chain(
    key: PRNGKeyArray, state: Any, advance_state: Callable, retune_state: Callable, spread: Scalar, window_count: int
) -> Any:
    """Anneal the likelihood and then tune. Without annealing, a distant start's energy can reach remote local modes.

    Args:
        key: A random key.
        state: A named tuple with the fields `tuning` and `statistics`.
        advance_state: `(key, state, power) -> state`, which is a sweep with the likelihood raised to `power`.
        retune_state: `(state, step_size_gain) -> state`, which updates the tuning and resets the statistics.
        spread: The result of `measure_spread`, and the reciprocal of the first power.
        window_count: The number of windows of 12 sweeps, after each of which the curvatures are updated.
    """

    def run_window(key: PRNGKeyArray, window_index: Array, state: Any) -> Any:
        def run_sweep(key: PRNGKeyArray, index: Array, state: Any) -> Any:
            progress = (window_index + index / _WINDOW_SWEEPS) / (_ANNEALED_FRACTION * window_count)
            result = advance_state(key, state, spread ** jnp.minimum(progress - 1, 0).astype(spread.dtype))
            acceptances = result.statistics.acceptances - state.statistics.acceptances
            step_sizes = _adapt_step_sizes(state.tuning.step_sizes, acceptances, _PILOT_STEP_SIZE_GAIN)
            statistics = tree_where(progress < 1, state.statistics, result.statistics)
            return result._replace(tuning=state.tuning._replace(step_sizes=step_sizes), statistics=statistics)

        return run_chain(key, run_sweep, retune_state(state, 0.0), 0, _WINDOW_SWEEPS)

    return run_chain(key, run_window, state, 0, window_count)


def measure_spread(log_likelihoods: Float[Array, " n"]) -> Scalar:
    """Return a typical difference between the log likelihoods of draws of the prior, from 4 to 1e12."""
    return jnp.clip(jnp.nan_to_num(jnp.nanmax(log_likelihoods) - jnp.nanmedian(log_likelihoods)), 4, 1e12)


def draw_untuned_step_size(key: PRNGKeyArray, dtype: jax.typing.DTypeLike) -> Scalar:
    """Draw a step size for a kernel that cannot adapt: mostly near the largest, and down to a fiftieth of it."""
    return _MAX_STEP_SIZE * 0.02 ** (jax.random.uniform(key, (), dtype) ** 2)


def estimate_output_curvature(likelihood: Likelihood, row_count: int, scale: Scalar) -> Scalar:
    """Return the Fisher information of an entry of Ax of about `scale`, or 1 / (noise scale)² if that is larger."""
    ax = scale * build_fixed_noise((_FISHER_PROBE_COUNT, row_count), scale.dtype)
    y = likelihood.sample(create_fixed_key(), ax).astype(ax.dtype)
    information = jnp.nan_to_num(jnp.nanmean(jax.vmap(jax.grad(likelihood.log_prob, 1))(y, ax) ** 2))
    noise_scale = likelihood.estimate_noise_scale()
    return (information if noise_scale is None else jnp.maximum(information, noise_scale**-2)).astype(scale.dtype)


def _adapt_step_sizes(step_sizes: Array, acceptances: Array, gain: float) -> Array:
    return jnp.minimum(step_sizes * jnp.exp(gain * (acceptances - _TARGET_ACCEPTANCE)), _MAX_STEP_SIZE)
