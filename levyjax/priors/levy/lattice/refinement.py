"""Run forward-backward passes, each positioned by the previous one, until one passes its own accuracy checks.

A *survey* is a pass whose windows are centered on the data, and wide enough to contain every mode. Later passes cover
the support that the previous one found. A pass can be wrong in three ways, each of which has a check:

- Terms underflow, or may have. Unless a finer survey repairs that, the result is left to the fallback.
- The windows truncate the posterior, so that a node at a window's end has a significant mass.
- The spacing is too coarse. The error of a transition is about the law's tabulated error times the roughness of the
  likelihood that it integrates.
"""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from levyjax._arrays import tree_where
from levyjax._validation import Scalar
from levyjax.priors.levy.lattice.messages import Blocks, Messages, compute_messages
from levyjax.priors.levy.lattice.reductions import reduce_arrays
from levyjax.priors.levy.lattice.sums import Marginals, compute_marginals
from levyjax.priors.levy.lattice.tabulated_prior import TabulatedPrior
from levyjax.priors.levy.lattice.weights import SPACINGS_PER_OCTAVE, compute_pointwise_logs
from levyjax.priors.levy.lattice.windows import NO_SIZE, Plan, Sites, Windows, build_windows, compute_plan_size

_MAX_PASSES = 12
_SURVEY_RADIUS, _SURVEY_SPACING = 8.9, 1.2  # In σ.
# Above this probability of a jump smaller than σ, a survey uses approximate weights: accurate ones are negative.
_MAX_SMALL_JUMP_PROBABILITY = 0.55
_MAX_ROUGHNESS = 0.6  # Above it, the estimate of the error is not reliable.
_CONVERGENCE_ORDER = 16  # The error decreases about as this power of the spacing.
_COVARIANCE_TOLERANCE = 1e-7  # At this error of the mean, that of a covariance product is below 1%.
_GAIN_SITE_COUNT = 8
_MIN_MASS_FACTOR = 1e-7
_MAX_SURVEYED_PEAK_RANGE = 0.1  # In σ.


class Estimate(NamedTuple):
    """The result of the latest pass.

    Attributes:
        offset: The posterior mean minus the noisy signal.
        log_density: The log density of the noisy signal.
        error: The estimated squared error of the mean relative to the variance, or infinity if a check failed.
        mean_variance: The mean posterior variance, in squared cells.
        plan: The lattice of that pass if its error is within the tolerance, and otherwise that of the next pass.
        is_survey: Whether `plan` is a survey.
        pass_count: The number of passes.
    """

    offset: Float[Array, "d ..."]
    log_density: Float[Array, "*n"]
    error: Float[Array, "*n"]
    mean_variance: Float[Array, "*n"]
    plan: Plan
    is_survey: Bool[Array, "*n"]
    pass_count: Int[Array, "*n"]


class Signal(NamedTuple):
    """The constant input of the passes.

    Attributes:
        noisy: The noisy signal.
        sigma: The noise level.
        typical_cost: The negative log term of a typical site, in nats.
        expected_index: The spacing index that is expected to meet the tolerance.
    """

    noisy: Float[Array, "d ..."]
    sigma: Float[Array, "*n"]
    typical_cost: Float[Array, "*n"]
    expected_index: Int[Array, "*n"]


def plan_survey(
    prior: TabulatedPrior, noisy: Float[Array, " d"], sigma: Scalar, tolerance: float
) -> tuple[Signal, Int[Array, ""], Estimate]:
    """Return the input of `run_pass`, the window size of the first pass, and the estimate that precedes it."""
    table = prior.increment
    small_jump_probability = jnp.minimum(table.max_weights[table.find_spacing_index(sigma)], 1)
    # The more jumps are smaller than σ, the more measurements constrain each sample, and the narrower its likelihood.
    # These constants affect only the number of passes.
    expected_spacing = jnp.maximum(0.87 * (1 - small_jump_probability) ** 0.4, 0.7 * len(noisy) ** -0.5)
    expected_spacing *= (tolerance / 3e-5) ** (1 / _CONVERGENCE_ORDER)
    # If a survey of 24 nodes is likely to meet the tolerance, it is the only pass.
    spacing = jnp.where(expected_spacing < 0.7, _SURVEY_SPACING, 0.78)
    spacing_index, expected_index = table.find_spacing_index(sigma * jnp.stack([spacing, expected_spacing]))
    radius = jnp.full_like(noisy, _SURVEY_RADIUS * sigma)
    plan = Plan(-radius, radius, spacing_index, small_jump_probability > _MAX_SMALL_JUMP_PROBABILITY)
    is_valid = jnp.isfinite(noisy[0]) & (spacing_index < len(table.spacings))
    size = jnp.where(is_valid, compute_plan_size(prior, 2 * radius[0], spacing_index), NO_SIZE)
    # The cost of the most probable jump, plus 2 for the residual.
    typical_cost = 2 - jnp.log(jnp.minimum(2.5 * small_jump_probability, 1))
    unknown = jnp.full_like(sigma, jnp.inf)
    estimate = Estimate(jnp.zeros_like(noisy), unknown, unknown, unknown, plan, jnp.array(True), jnp.int32(0))
    return Signal(noisy, sigma, typical_cost, expected_index), size, estimate


def run_pass(
    shared: tuple[TabulatedPrior, float], blocks: Blocks, signal: Signal, previous: Estimate, messages: Messages
) -> tuple[Int[Array, " n"], Estimate, Messages]:
    """Run the pass that `previous` plans for a group of signals. Also return the window size of the next pass."""
    (prior, tolerance), plan, is_survey = shared, previous.plan, previous.is_survey
    negligible_mass = tolerance**0.5 / 240
    windows = build_windows(prior, signal.noisy, signal.sigma, plan)
    messages, normalizers = compute_messages(prior, blocks, windows, messages)
    marginals = compute_marginals(
        blocks, windows, messages, normalizers, negligible_mass * _bound_mass_errors(prior, plan, windows)
    )
    checks = _check_pass(prior, signal, plan, windows, marginals)
    is_resolved = checks.is_in_range & checks.is_smooth & ~plan.approximate
    is_truncated = checks.boundary_mass > 10 * negligible_mass

    # A mode outside a survey has no boundary mass, but its log likelihood is lower by radius² / 2.
    radius, min_radius = plan.high[0], signal.sigma * jnp.sqrt(2 * (checks.gain + 16.5 - math.log(tolerance) / 2))
    is_too_narrow = is_truncated | (radius < min_radius) & (not prior.is_log_concave)
    repeats_survey = is_survey & (is_too_narrow | ~checks.is_in_range)
    radius = jnp.where(checks.is_in_range, jnp.maximum(1.5 * radius, min_radius), radius)[None]
    is_unreliable = is_survey & checks.is_in_range & checks.may_lose_mode
    is_accurate = is_resolved & ~is_truncated & ~repeats_survey & ~is_unreliable & (checks.error <= tolerance)

    keeps_region = is_accurate | ~(is_survey | is_resolved)
    region = _compute_support(windows, marginals, 10 * negligible_mass)
    if not prior.has_single_peak:
        # Rounding the peaks to a lattice that does not resolve them can lower a mode by tens of nats.
        is_trusted = is_resolved | (prior.peak_range < _MAX_SURVEYED_PEAK_RANGE * signal.sigma)
        keeps_region |= ~is_trusted
    region = tree_where(keeps_region[None], (plan.low, plan.high), region)
    low, high = tree_where(repeats_survey[None], (-radius, radius), region)
    steps = jnp.where(is_resolved, _count_steps(checks.error, tolerance / 2), SPACINGS_PER_OCTAVE // 2)
    index = plan.spacing_index - steps
    index = jnp.where(is_survey, jnp.minimum(index, signal.expected_index), index)
    # Under a light tail, a jump of one coarse cell can underflow, although a sum of small jumps is probable.
    survey_index = plan.spacing_index - SPACINGS_PER_OCTAVE * checks.has_underflow
    can_repeat = is_survey & (survey_index > signal.expected_index)
    index = jnp.where(is_accurate, plan.spacing_index, jnp.where(repeats_survey, survey_index, index))
    estimate = Estimate(
        windows.starts + windows.spacing * marginals.mean,
        checks.log_density,
        jnp.where(is_accurate, checks.error, jnp.inf),
        marginals.mean_variance,
        Plan(low, high, index, repeats_survey & (plan.approximate | ~checks.is_in_range)),
        repeats_survey,
        previous.pass_count + 1,
    )
    # Approximate weights or a finer spacing repair negative sums.
    has_failed = jnp.where(checks.has_underflow, ~can_repeat, plan.approximate & ~checks.is_in_range)
    has_failed |= is_unreliable | (estimate.pass_count >= _MAX_PASSES)
    size = compute_plan_size(prior, reduce_arrays(0, maxima=[high - low])[0], index)
    return jnp.where(is_accurate | has_failed, NO_SIZE, size), estimate, messages


class _Checks(NamedTuple):
    log_density: Float[Array, " n"]
    error: Float[Array, " n"]
    boundary_mass: Float[Array, " n"]
    gain: Float[Array, " n"]  # The result of `_bound_gains`, over all sites.
    has_underflow: Bool[Array, " n"]
    is_in_range: Bool[Array, " n"]  # No sum underflowed or is negative.
    is_smooth: Bool[Array, " n"]
    may_lose_mode: Bool[Array, " n"]


def _check_pass(prior: TabulatedPrior, signal: Signal, plan: Plan, windows: Windows, marginals: Marginals) -> _Checks:
    length, limits, variance = len(signal.noisy), jnp.finfo(signal.sigma.dtype), marginals.mean_variance
    squares, costs = marginals.roughness**2, _compute_excess_costs(prior, windows, marginals, signal.typical_cost)
    weight_errors = prior.map_jumps(lambda table, values: values * table.errors[plan.spacing_index][None] ** 2, squares)
    log_sum, squared_logs, weight_error, aliasing_error, underflow, roughness, boundary_mass, gain = reduce_arrays(
        0,
        sums=[marginals.log_term, marginals.log_term**2, weight_errors, squares**3],
        maxima=[
            (jnp.abs(marginals.total) < limits.tiny / limits.eps).astype(limits.dtype),
            jnp.where(marginals.total > 0, marginals.roughness, jnp.inf),
            jnp.maximum(*marginals.overhangs),
            _bound_gains(costs),
        ],
    )
    # The errors of this many consecutive sites add up.
    correlation_length = jnp.clip((signal.sigma / windows.spacing[0]) ** 2 / variance, 1, length)
    # The two factors are fitted to float64 results, for which the estimate is typically 100 times the true error.
    error = correlation_length * (3200 * correlation_length * weight_error + 10 * aliasing_error)
    # Far into a light tail, the log density has a rounding error that is independent of the spacing.
    error = (error / jnp.minimum(variance, 1) + limits.eps**2 * squared_logs / 20) / length
    log_density = log_sum - length * jnp.log(signal.sigma * math.sqrt(2 * math.pi))
    is_in_range = jnp.isfinite(log_sum) & jnp.isfinite(roughness) & (underflow == 0)
    is_smooth = (variance > 0) & (roughness < _MAX_ROUGHNESS)
    return _Checks(
        log_density,
        error,
        boundary_mass,
        gain,
        underflow > 0,
        is_in_range,
        is_smooth,
        _may_lose_mode(prior, windows, costs),
    )


def _bound_mass_errors(prior: TabulatedPrior, plan: Plan, windows: Windows) -> Float[Array, "rows n"]:
    """Return the factor by which a pass may lower the mass of a node and, under several modes, of a local maximum.

    Approximate weights cannot follow a slow drift. A path imitates it by a jump of one cell, at the cost of its weight.
    """
    if prior.is_log_concave:
        return jnp.ones_like(windows.spacing)
    table, nodes = prior.increment, jnp.array([[-1], [1]], windows.spacing.dtype)
    logs = compute_pointwise_logs(table.law, table.origin, windows.spacing, nodes)
    weights = jnp.exp(jnp.minimum(logs[:1], logs[1:])).clip(_MIN_MASS_FACTOR, 1)
    return jnp.where(plan.approximate[None], jnp.concatenate([weights, jnp.full_like(weights, _MIN_MASS_FACTOR)]), 1)


def _compute_support(windows: Windows, marginals: Marginals, max_boundary_mass: float) -> tuple[Sites, Sites]:
    """Return the bounds of the posterior, extended past each end of a window whose mass is too large."""
    extensions = jnp.where(marginals.overhangs > 0.01, 0.5 * windows.sizes[None], 0.15 * windows.sizes[None])
    below, above = jnp.where(marginals.overhangs > max_boundary_mass, extensions, jnp.floor(marginals.overhangs) + 1)
    return windows.starts - windows.spacing * below, windows.starts + windows.spacing * (windows.sizes - 1 + above)


def count_covariance_steps(prior: TabulatedPrior, estimate: Estimate) -> Int[Array, ""]:
    """Return by how many indices a covariance product needs a finer spacing than the mean."""
    # A narrow posterior's mean is insensitive to the relative error of its variance.
    steps = _count_steps(estimate.error / jnp.minimum(estimate.mean_variance, 1), _COVARIANCE_TOLERANCE)
    # Peaks between the nodes add an error to the variance that decreases more slowly.
    return steps if prior.has_single_peak else steps + SPACINGS_PER_OCTAVE // 2


def _count_steps(error: Float[Array, "*n"], target: float) -> Int[Array, "*n"]:
    """Return the decrease of the spacing index, up to one octave, that brings `error` below `target`."""
    octaves = jnp.clip(jnp.log2(error / target) / _CONVERGENCE_ORDER, 0, 1)
    return jnp.ceil(SPACINGS_PER_OCTAVE * octaves).astype(jnp.int32)


def _compute_excess_costs(prior: TabulatedPrior, windows: Windows, marginals: Marginals, typical_cost: Array) -> Sites:
    """Return the nats that another mode could gain at each site. They are negative at a typical site."""
    costs = -marginals.log_term - typical_cost[None]
    # Omitting a jump of J σ costs at least J² / 4 nats of log likelihood, so no mode omits a jump that costs far less.
    jumps = jnp.abs(windows.lowest_jumps + windows.start_jumps + windows.sizes) / 2 * windows.spacing / windows.sigma
    return jnp.where(prior.has_single_peak & (jumps > 32) & (costs < jumps**2 / 16), 0, costs)


def _bound_gains(costs: Sites) -> Sites:
    """Bound the nats that another mode could gain by replacing consecutive improbable jumps from each site on."""
    padded = jnp.pad(jnp.maximum(costs, 0), ((0, _GAIN_SITE_COUNT - 1), (0, 0)))
    return functools.reduce(jnp.add, (padded[start : start + len(costs)] for start in range(_GAIN_SITE_COUNT)))


def _may_lose_mode(prior: TabulatedPrior, windows: Windows, costs: Sites) -> Bool[Array, " n"]:
    """Return whether a mode could underflow in both directions, which leaves no trace in the marginals.

    It would enter and leave an interval by weights that underflow, and regain both costs within that interval.
    """
    if prior.is_log_concave:
        return jnp.zeros(costs.shape[1], bool)

    def add_site(carry: tuple[Array, Array], site_costs: Array) -> tuple[tuple[Array, Array], None]:
        gain = jnp.maximum(carry[0] + site_costs, 0)
        return (gain, jnp.maximum(carry[1], gain)), None

    limits, zeros = jnp.finfo(costs.dtype), jnp.zeros_like(costs[0])
    log_range, (_, max_gain) = (
        math.log(limits.eps) - math.log(limits.tiny),
        jax.lax.scan(add_site, (zeros, zeros), costs)[0],
    )
    nodes = jnp.concatenate([-windows.sizes[:1], windows.sizes[:1]])  # All windows of a survey have one size.
    logs = jnp.concatenate(
        [compute_pointwise_logs(table.law, table.origin, windows.spacing, nodes) for table in prior.tables]
    )
    return (max_gain > log_range) & ((logs < -log_range).any(0) | (not prior.has_single_peak))
