"""Locate the marginal posterior of each sample under a mask, by refining a table of its log density.

A table only positions the nodes of a lattice. The kernels are exact for any table, and mix well if it is resolved.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from levyjax.diffusion.problem_scales import measure_law_scale
from levyjax.priors.levy.nonlinear.target import LOG_ZERO, Target, count_entries_below

_RANGE_PER_SCALE = 1e6
_BACKBONE_POINT_COUNT = 24  # Fixed points at geometric spacing, so that no part of the range is ever dropped.
_MAX_PASS_COUNT = 12
_MAX_DEPTH = 28.0  # Points follow the log density this far below its maximum.
_MAX_INTERVAL_MASS, _MAX_PEAK_GAIN, _MAX_UNRESOLVED_MASS = 0.2, 0.5, 1e-4
_MAX_HEIGHT_ABOVE_PLATEAU = 3.0
_OUTER_RANGE_FRACTION, _MAX_OUTER_VARIANCE_FRACTION = 0.02, 0.03


class Table(NamedTuple):
    """Each site's log density, with a maximum of 0, at sorted points. One row of `points` is shared by all sites."""

    points: Float[Array, "rows n"]
    scores: Float[Array, "d n"]
    is_resolved: Bool[Array, ""]


def tabulate_likelihoods(key: PRNGKeyArray, target: Target, row_count: int, point_count: int) -> Table:
    """Return a table that resolves every mode of each site's likelihood, under a prior that only orders far tails."""
    width = target.scale * target.problem.prior.length**0.5
    (shift_key, key), problem = jax.random.split(key), target.problem
    modes = problem.likelihood.locate_modes(target.y).astype(target.y.dtype)
    if row_count == problem.prior.length:
        modes = jnp.zeros((row_count, modes.shape[1]), modes.dtype).at[problem.operator.observed].set(modes)
    else:
        modes = jnp.sort(modes.ravel())[None]
    modes = modes[:, :: 2 * modes.shape[1] // point_count + 1]
    # Each chain starts from other points, so that chains disagree if the search can miss a mode.
    backbone = _build_backbone(target, point_count - modes.shape[1])
    shifts = jax.random.uniform(shift_key, (row_count, len(backbone) - 1), backbone.dtype) * jnp.diff(backbone)[None]
    points = jnp.sort(jnp.hstack([backbone[None] + jnp.pad(shifts[:, 1:], ((0, 0), (1, 1))), modes]), stable=False)
    return refine_table(
        key,
        target,
        points,
        lambda points, values: values - values.max(1, keepdims=True) - jnp.log1p((points / width) ** 2),
    )


def refine_table(
    key: PRNGKeyArray,
    target: Target,
    points: Float[Array, "rows n"],
    compute_scores: Callable[[Array, Array], Array],
    is_acceptable: Callable[[Table], Array] = lambda table: table.is_resolved,
) -> Table:
    """Move `points` until the table of `compute_scores(points, log likelihoods)` is acceptable, in 2 to 12 passes."""
    length, backbone = target.problem.prior.length, _build_backbone(target, _BACKBONE_POINT_COUNT)

    def run_pass(carry: tuple) -> tuple:
        index, points, _ = carry
        site_points = jnp.broadcast_to(points, (length, points.shape[1]))
        log_likelihoods, is_unresolved = _raise_unresolved_peaks(
            site_points, target.compute_site_log_likelihoods(site_points)
        )
        scores = compute_scores(points, log_likelihoods)
        scores = scores - scores.max(1, keepdims=True)
        masses = _compute_interval_masses(points, scores)
        unresolved_masses = jnp.where(is_unresolved[:, 1:] | is_unresolved[:, :-1], masses, 0).sum(1)
        is_resolved = (masses.max() < _MAX_INTERVAL_MASS) & (unresolved_masses.max() < _MAX_UNRESOLVED_MASS)
        table = Table(points, scores, is_resolved)
        return index + 1, _redistribute_points(jax.random.fold_in(key, index), target, table, backbone), table

    def needs_pass(carry: tuple) -> Bool[Array, ""]:
        return (carry[0] < 2) | ((carry[0] < _MAX_PASS_COUNT) & ~is_acceptable(carry[2]))

    placeholder = Table(points, jnp.zeros((length, points.shape[1]), points.dtype), jnp.array(False))
    return jax.lax.while_loop(needs_pass, run_pass, (jnp.array(0), points, placeholder))[2]


def compute_node_fractions(target: Target, table: Table) -> Float[Array, "d intervals"]:
    """Return the fraction of a site's nodes for each interval. It covers the tails, and rare modes that are far."""
    masses = _compute_interval_masses(table.points, table.scores)
    return (
        0.6 * _compute_interval_masses(table.points, table.scores / 2)
        + 0.19 * masses
        + 0.2 * _compute_variance_fractions(table)
        + 0.01 * _normalize_rows(jnp.diff(jnp.arcsinh(table.points / target.scale)))
    )


def is_table_reliable(table: Table) -> Bool[Array, ""]:
    """Return False if `table` is not resolved, or a variance comes from the ends of its range, and may be infinite."""
    is_outer = jnp.abs(table.points[:, 1:] + table.points[:, :-1]) / 2 > _OUTER_RANGE_FRACTION * table.points[:, -1:]
    outer_fractions = jnp.where(is_outer, _compute_variance_fractions(table), 0).sum(1)
    return table.is_resolved & (outer_fractions.max() < _MAX_OUTER_VARIANCE_FRACTION)


def compute_cell_widths(points: Float[Array, "*rows n"]) -> Float[Array, "*rows n"]:
    """Return the width of the interval that is nearest to each point. It is positive even for repeated points."""
    return jnp.maximum(jnp.diff(compute_cell_edges(points)), jnp.finfo(points.dtype).tiny ** 0.5)


def compute_cell_edges(points: Float[Array, "*rows n"]) -> Float[Array, "*rows n+1"]:
    """Return the midpoints of `points`, between its first and last entries."""
    return jnp.concatenate([points[..., :1], (points[..., 1:] + points[..., :-1]) / 2, points[..., -1:]], -1)


def convert_to_scores(widths: Float[Array, "rows n"], probabilities: Float[Array, "d n"]) -> Float[Array, "d n"]:
    """Return the log density that corresponds to the `probabilities` of cells of `widths`."""
    tiny = jnp.finfo(widths.dtype).tiny
    return jnp.where(probabilities > tiny, jnp.log(probabilities) - jnp.log(widths), -200)


def invert_distribution(
    points: Float[Array, " n"], cumulative: Float[Array, " n"], levels: Float[Array, " k"]
) -> tuple[Float[Array, " k"], Float[Array, " k"]]:
    """Return the quantiles at `levels` of a piecewise linear distribution function, and their reciprocal densities."""
    index = count_entries_below(cumulative[1:-1], levels)
    tiny = jnp.finfo(points.dtype).tiny ** 0.5
    slopes = jnp.maximum(jnp.diff(points), tiny) / jnp.maximum(jnp.diff(cumulative), tiny)
    return points[index] + slopes[index] * (levels - cumulative[index]), slopes[index]


def accumulate_fractions(fractions: Float[Array, "rows intervals"]) -> Float[Array, "rows intervals+1"]:
    """Return the distribution function at the points that delimit the intervals."""
    totals = jnp.cumsum(fractions, 1)
    return jnp.pad(totals / totals[:, -1:], ((0, 0), (1, 0)))


def _build_backbone(target: Target, point_count: int) -> Float[Array, " n"]:
    first_scale = measure_law_scale(target.problem.prior.laws[-1]).astype(target.y.dtype)
    extent = _RANGE_PER_SCALE * jnp.maximum(
        jnp.maximum(target.scale, first_scale), jnp.abs(target.y).max(initial=0) / 1e3
    )
    levels = jnp.linspace(-1, 1, point_count, dtype=target.y.dtype)
    return target.scale * jnp.sinh(levels * jnp.arcsinh(extent / target.scale))


def _redistribute_points(
    key: PRNGKeyArray, target: Target, table: Table, backbone: Float[Array, " fixed"]
) -> Float[Array, "rows n"]:
    # Equal steps in √(−2 · score) are equal steps in x for a Gaussian, and nearly geometric ones in a power tail.
    depths = jnp.sqrt(2 * jnp.minimum(-table.scores, _MAX_DEPTH))
    fractions = 0.6 * _normalize_rows(jnp.abs(jnp.diff(depths))) + 0.4 * compute_node_fractions(target, table)
    (row_count, point_count), dtype = table.points.shape, table.points.dtype
    if row_count < len(fractions):
        fractions = fractions.max(0, keepdims=True)
    count = point_count - len(backbone)
    levels = (jnp.arange(count, dtype=dtype)[None] + jax.random.uniform(key, (row_count, 1), dtype)) / count
    points, _ = jax.vmap(invert_distribution)(table.points, accumulate_fractions(fractions), levels)
    return jnp.sort(jnp.hstack([points, jnp.tile(backbone, (row_count, 1))]), stable=False)


def _raise_unresolved_peaks(
    points: Float[Array, "d n"], values: Float[Array, "d n"]
) -> tuple[Float[Array, "d n"], Bool[Array, "d n"]]:
    """Raise each local maximum that may hide a narrow peak, and each NaN, up to its row's maximum. Also mark them."""
    is_nan = jnp.isnan(values)
    values = jnp.where(is_nan, LOG_ZERO, values)
    widths = jnp.diff(points)
    slopes = jnp.diff(values) / widths
    left, right, span = slopes[:, :-1], slopes[:, 1:], widths[:, :-1] + widths[:, 1:]
    central_slope = (left * widths[:, 1:] + right * widths[:, :-1]) / span
    # The height of the parabola through three points, above the middle one.
    gains = jnp.where((left > 0) & (right < 0), central_slope * (central_slope / (left - right)) * span / 4, 0)
    # Beside a plateau, such as saturation, a wide interval suggests a peak that does not exist.
    is_flat, is_level = jnp.pad(slopes == 0, ((0, 0), (1, 1))), jnp.abs(jnp.diff(values)) < _MAX_HEIGHT_ABOVE_PLATEAU
    gains = jnp.where((is_flat[:, :-3] & is_level[:, :-1]) | (is_flat[:, 3:] & is_level[:, 1:]), 0, gains)
    gains = jnp.where(is_nan, jnp.inf, jnp.pad(gains, ((0, 0), (1, 1))))
    is_unresolved, maxima = gains > _MAX_PEAK_GAIN, values.max(1, keepdims=True)
    return jnp.where(is_unresolved, jnp.minimum(values + 4 * gains, maxima), values), is_unresolved


def _compute_interval_masses(points: Float[Array, "rows n"], scores: Float[Array, "d n"]) -> Float[Array, "d n-1"]:
    """Integrate exp(`scores`), interpolated log-linearly, over each interval, and normalize each row."""
    drops = jnp.maximum(jnp.abs(jnp.diff(scores)), 1e-3)
    peaks = jnp.exp(jnp.maximum(scores[:, 1:], scores[:, :-1]))
    return _normalize_rows(jnp.diff(points) * peaks * -jnp.expm1(-drops) / drops)


def _compute_variance_fractions(table: Table) -> Float[Array, "d intervals"]:
    midpoints = (table.points[:, 1:] + table.points[:, :-1]) / 2
    means = jnp.sum(_compute_interval_masses(table.points, table.scores) * midpoints, 1, keepdims=True)
    scores = table.scores + 2 * jnp.log(jnp.abs(table.points - means) + jnp.finfo(means.dtype).tiny)
    return _compute_interval_masses(table.points, scores - scores.max(1, keepdims=True))


def _normalize_rows(weights: Float[Array, "rows n"]) -> Float[Array, "rows n"]:
    return weights / jnp.maximum(weights.sum(1, keepdims=True), jnp.finfo(weights.dtype).tiny)
