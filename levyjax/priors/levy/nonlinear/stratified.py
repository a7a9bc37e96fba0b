"""The kernel for a pointwise likelihood under a mask, and a jump law without an atom.

Each sample's range is split into strata of equal probability under a density ρ, so that a value is a stratum and an
offset within it. Given all offsets, the strata form a hidden Markov chain with the weights posterior / ρ, from which
forward-backward sums draw exactly. This is an embedded hidden Markov model (Neal, 2003) with stratified pools.
"""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from levyjax._arrays import compute_increments
from levyjax._validation import Scalar
from levyjax.diffusion.problem_scales import LAW_DRAW_COUNT, create_fixed_key
from levyjax.interfaces import GibbsInfo
from levyjax.ops.gaussian import Normal
from levyjax.ops.random_streams import create_stream
from levyjax.ops.scan import compute_running_sum
from levyjax.priors.levy.nonlinear import tables
from levyjax.priors.levy.nonlinear.jump_moves import list_moved_sites, redraw_jumps
from levyjax.priors.levy.nonlinear.messages import (
    Nodes,
    Smoothing,
    build_cell_nodes,
    compute_log_excesses,
    draw_path,
    run_forward_backward,
)
from levyjax.priors.levy.nonlinear.tail_moments import has_unbounded_heavy_tails, integrate_jump_tails
from levyjax.priors.levy.nonlinear.target import (
    LOG_ZERO,
    SignalState,
    Target,
    TargetKernel,
    count_entries_below,
    may_have_many_modes,
)
from levyjax.problem import Problem

_POINTS_PER_STRATUM = 3
_MAX_SPACING_PER_PEAK_WIDTH = 8.0


class Strata(NamedTuple):
    """The distribution function of each sample's ρ, which is linear between `points`."""

    points: Float[Array, "*batch d n"]
    cumulative: Float[Array, "*batch d n"]
    is_reliable: Bool[Array, "*batch"]

    @property
    def stratum_count(self) -> int:
        return self.points.shape[-1] // _POINTS_PER_STRATUM


class StratifiedState(NamedTuple):
    """Each chain has its own random strata, so that chains disagree if those miss a mode."""

    position: Float[Array, "*batch d"]
    strata: Strata


class StratifiedKernel(TargetKernel):
    """A Gibbs kernel whose sweeps sum over all modes. `strata` serve `step`."""

    target: Target
    strata: Strata

    def __init__(self, target: Target) -> None:
        self.target, self.strata = target, _build_strata(create_fixed_key(), target)

    def step(self, key: PRNGKeyArray, state: SignalState) -> tuple[SignalState, GibbsInfo]:
        (position, _), info = self.advance_chain(create_stream(key), StratifiedState(state.position, self.strata))
        return SignalState(position, compute_increments(position)), info

    def init_chain(self, key: PRNGKeyArray, position: Float[Array, " d"]) -> StratifiedState:
        return StratifiedState(position, _build_strata(key, self.target))

    def advance_chain(
        self, key: PRNGKeyArray, state: StratifiedState, skip_mode_moves: Bool[Array, ""] | None = None
    ) -> tuple[StratifiedState, GibbsInfo]:
        jump_key, offset_key, path_key, tail_key = jax.random.split(key, 4)
        target, (position, strata) = self.target, state
        position, levels = _update_offsets(offset_key, target, strata, position)

        indices = jnp.arange(strata.stratum_count, dtype=levels.dtype)[None]
        node_levels = (indices + levels[:, None] % 1) / strata.stratum_count
        values, spacings = jax.vmap(tables.invert_distribution)(strata.points, strata.cumulative, node_levels)
        values = jnp.where(indices == jnp.floor(levels)[:, None], position[:, None], values)
        log_weights = _compute_log_weights(target, values, spacings)
        smoothing = run_forward_backward(target.problem.prior, Nodes(values), log_weights)
        position = draw_path(path_key, target.problem.prior.increment, values, smoothing, jnp.ones_like(values[0]))
        mean = position + jnp.sum(smoothing.probabilities * (values - position[:, None]), 1)
        moments = Normal(mean, jnp.sum(smoothing.probabilities * (values - mean[:, None]) ** 2, 1))
        if has_unbounded_heavy_tails(target.problem):
            moments = _integrate_tails(tail_key, target, values, smoothing, moments)
        if not target.problem.likelihood.has_light_tails or target.problem.operator.rows < len(position):
            # Where the data allow far excursions, the strata are too wide to enter or leave one. This move is last,
            # because from an improbable start it would accept excursions that are too long to leave.
            position = compute_running_sum(redraw_jumps(jump_key, target, compute_increments(position)))
        return StratifiedState(position, strata), GibbsInfo(*moments, strata.is_reliable)


def get_point_count(problem: Problem) -> int:
    """Return the number of points that define each sample's ρ."""
    return _POINTS_PER_STRATUM * (64 if may_have_many_modes(problem.likelihood) else 32)


def _integrate_tails(
    key: PRNGKeyArray, target: Target, values: Float[Array, "d k"], smoothing: Smoothing, moments: Normal
) -> Normal:
    """Apply `integrate_jump_tails` to a path that is drawn in proportion to its share of the last sample's variance.

    The correction must remove the part of the tail that the nodes already cover, which a plain draw would rarely visit.
    """

    def compute_tilts(last: Float[Array, "*k"]) -> Float[Array, "*k"]:
        return 1 + (last - moments.mean[-1]) ** 2 / jnp.maximum(moments.variance[-1], 1e-12 * target.scale**2)

    tilts, sites = compute_tilts(values[-1]), list_moved_sites(len(values))
    signal = draw_path(key, target.problem.prior.increment, values, smoothing, tilts)
    weight = jnp.sum(smoothing.probabilities[-1] * tilts) / compute_tilts(signal[-1])
    step_responses = (jnp.asarray(target.problem.operator.observed)[None] >= sites[:, None]).astype(signal.dtype)
    return integrate_jump_tails(target, step_responses, compute_increments(signal), moments, weight)


def _compute_log_weights(
    target: Target, values: Float[Array, "d k"], spacings: Float[Array, "d k"]
) -> Float[Array, "d k"]:
    log_likelihoods = jnp.nan_to_num(target.compute_site_log_likelihoods(values), nan=LOG_ZERO)
    return log_likelihoods - log_likelihoods.max(1, keepdims=True) + jnp.log(spacings)


def _update_offsets(
    key: PRNGKeyArray, target: Target, strata: Strata, position: Float[Array, " d"]
) -> tuple[Float[Array, " d"], Float[Array, " d"]]:
    """Propose a new offset for each sample, even sites first. Return the signal, and each stratum index plus offset."""

    def compute_level(points: Float[Array, " n"], cumulative: Float[Array, " n"], value: Scalar) -> Scalar:
        index = count_entries_below(points[1:-1], value)
        fraction = jnp.nan_to_num((value - points[index]) / (points[index + 1] - points[index]))
        return cumulative[index] + fraction * (cumulative[index + 1] - cumulative[index])

    uniforms = jax.random.uniform(key, (2, len(position)), position.dtype)
    levels = strata.stratum_count * jax.vmap(compute_level)(strata.points, strata.cumulative, position)
    levels = jnp.stack([levels, jnp.floor(levels) + uniforms[0]], 1)
    levels = jnp.clip(levels, 0, strata.stratum_count * (1 - jnp.finfo(levels.dtype).eps))
    values, spacings = jax.vmap(tables.invert_distribution)(
        strata.points, strata.cumulative, levels / strata.stratum_count
    )
    values = values.at[:, 0].set(position)
    log_weights, proposal, sites = _compute_log_weights(target, values, spacings), values[:, 1], jnp.arange(len(values))
    for parity in range(2):
        is_selected = sites % 2 == parity
        changes = target.compute_jump_log_probs(compute_increments(jnp.where(is_selected, proposal, position)))
        changes -= target.compute_jump_log_probs(compute_increments(position))
        log_ratios = log_weights[:, 1] - log_weights[:, 0] + changes + jnp.pad(changes[1:], (0, 1))
        position = jnp.where(is_selected & (jnp.log(uniforms[1]) < log_ratios), proposal, position)
    return position, jnp.where(position == proposal, levels[:, 1], levels[:, 0])


@eqx.filter_jit
def _build_strata(key: PRNGKeyArray, target: Target) -> Strata:
    likelihood_key, jitter_key, posterior_key = jax.random.split(create_stream(key), 3)
    prior = target.problem.prior

    def compute_scores(points: Float[Array, "d n"], log_likelihoods: Float[Array, "d n"]) -> Float[Array, "d n"]:
        # A point next to a wide gap must not carry the weight of that gap.
        gaps = jnp.pad(jnp.diff(points), ((0, 0), (1, 1)), mode="edge")
        widths = jnp.minimum(tables.compute_cell_widths(points), 2 * jnp.minimum(gaps[:, 1:], gaps[:, :-1]))
        widths = jnp.maximum(widths, jnp.finfo(widths.dtype).tiny ** 0.5)
        nodes = build_cell_nodes(points, widths, target.scale)
        log_weights = log_likelihoods - log_likelihoods.max(1, keepdims=True) + jnp.log(widths)
        log_weights -= compute_log_excesses(prior.increment, nodes, widths)
        return tables.convert_to_scores(widths, run_forward_backward(prior, nodes, log_weights).probabilities)

    points = tables.tabulate_likelihoods(likelihood_key, target, prior.length, get_point_count(target.problem)).points
    if target.problem.operator.rows < prior.length:
        points = _copy_points_into_gaps(jitter_key, target, points)
    table = tables.refine_table(posterior_key, target, points, compute_scores, tables.is_table_reliable)
    cumulative = tables.accumulate_fractions(tables.compute_node_fractions(target, table))
    return Strata(table.points, cumulative, tables.is_table_reliable(table) & _resolves_jump_law(target, table))


def _copy_points_into_gaps(key: PRNGKeyArray, target: Target, points: Float[Array, "d n"]) -> Float[Array, "d n"]:
    """Give each unobserved site the points of its observed neighbours, with noise, so that it has all their modes."""
    length, sites = len(points), jnp.arange(len(points))
    is_observed = jnp.zeros(length, bool).at[target.problem.operator.observed].set(True)
    before = jax.lax.cummax(jnp.where(is_observed, sites, -1))
    after = jax.lax.cummin(jnp.where(is_observed, sites, length), reverse=True)
    before, after = jnp.where(before < 0, sites, before), jnp.where(after == length, before % length, after)
    copied = jnp.hstack([points[before, ::2], points[after, 1::2]])
    distances = jnp.maximum(sites - before, after - sites).astype(points.dtype)
    noise = target.scale * jnp.sqrt(distances)[:, None] * jax.random.normal(key, points.shape, points.dtype)
    return jnp.sort(copied + noise, stable=False)


def _resolves_jump_law(target: Target, table: tables.Table) -> Bool[Array, ""]:
    """Return False if the jump law has a peak so narrow that a pair of nodes would rarely fall into it."""
    law, peak_width = target.problem.prior.increment, target.scale
    if law.has_separate_modes:
        peak_width = jnp.sqrt(jnp.min(law.moments(law.draw_latent(create_fixed_key(), (LAW_DRAW_COUNT,)))[1]))
    widths = tables.compute_cell_widths(table.points)
    # 1 / (peak density) is the width of the marginal, which has about a third of the strata.
    spacings = jnp.sum(jnp.exp(table.scores) * widths, 1) * 3 * _POINTS_PER_STRATUM / widths.shape[1]
    return jnp.median(spacings) < _MAX_SPACING_PER_PEAK_WIDTH * peak_width
