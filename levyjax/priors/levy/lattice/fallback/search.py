"""Start from a grid that covers the whole posterior, then prune it and halve its spacing until the moments converge."""

import math
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from levyjax._arrays import compute_increments, tree_where
from levyjax._validation import Scalar
from levyjax.diffusion.info import FailureCause
from levyjax.ops.scan import compute_running_sum, compute_running_sum_adjoint
from levyjax.priors.levy.lattice.fallback.grid import (
    MAX_ANCHOR,
    Grid,
    build_initial_grid,
    build_next_grid,
    convert_to_nodes,
)
from levyjax.priors.levy.lattice.fallback.log_weights import LOG_ZERO, LogWeights, build_log_weights, supports_spacing
from levyjax.priors.levy.lattice.fallback.marginals import Marginals, compute_marginals
from levyjax.priors.levy.lattice.fallback.messages import Messages, Sites, allocate_messages, compute_messages
from levyjax.priors.levy.lattice.reductions import reduce_arrays
from levyjax.priors.levy.lattice.tabulated_prior import TabulatedPrior
from levyjax.priors.levy.lattice.weights import WeightTable

_MAX_PASSES = 96
_MAX_ERROR_AT_CAPACITY = 1e-4  # Replaces a smaller tolerance if no finer grid fits.
_MIN_DEPTH = 10  # In nats. A grid that the capacity truncates above this depth is not used.
_MARGIN_WINDOW = 65  # Samples whose discretization errors add up in one sample's pruning margin.
_MAX_ROUNDING_NATS = 0.02
_RUNNING = -1


class Solution(NamedTuple):
    """The posterior mean, the log density of the noisy signal, and a `FailureCause`."""

    mean: Float[Array, " d"]
    log_density: Scalar
    cause: Int[Array, ""]


class _Moments(NamedTuple):
    """Lengths are in cells, and `mean` is relative to the anchors."""

    mean: Float[Array, " d"]
    variance: Float[Array, " d"]
    log_terms: Float[Array, " d"]  # Their sum is the log density, without `log_constants`.
    log_constants: Float[Array, " d"]


class _State(NamedTuple):
    grid: Grid
    moments: _Moments  # The latest, converted to `grid`.
    coarse_moments: _Moments  # Those at twice the spacing, converted to `grid`.
    product: Float[Array, " d"] | None
    messages: Messages
    pass_count: Int[Array, ""]
    cause: Int[Array, ""]


@eqx.filter_jit
def compute_mean(prior: TabulatedPrior, tolerance: float, noisy: Float[Array, " d"], sigma: Scalar) -> Solution:
    """Return the posterior mean and the log density, which are valid only if the cause is `FailureCause.NONE`."""
    grid, moments, *_, cause = _refine_grid(prior, noisy, sigma, tolerance, None)
    residuals = grid.spacing * (grid.anchor_residuals - moments.mean)
    anchors = compute_running_sum(prior.convert_to_jumps(grid.spacing, grid.anchor_jumps))
    # Use the expression with the smaller operands, and so the smaller rounding error.
    near_zero = jax.lax.cummax(jnp.abs(anchors)) < jnp.abs(residuals)
    mean = jnp.where(near_zero, anchors + grid.spacing * moments.mean, noisy - residuals)
    log_density = moments.log_terms.sum() + moments.log_constants.sum()
    return Solution(mean, log_density - len(noisy) * jnp.log(sigma * math.sqrt(2 * math.pi)), cause)


@eqx.filter_jit
def compute_covariance_product(
    prior: TabulatedPrior, tolerance: float, noisy: Float[Array, " d"], sigma: Scalar, vector: Float[Array, " d"]
) -> Float[Array, " d"]:
    """Return Cov[x | noisy] · vector, or NaN. The grid does not depend on the vector, so the map is linear."""
    norm = jnp.maximum(jnp.abs(vector).max(), jnp.finfo(vector.dtype).tiny)
    # A peak between two nodes adds variance of first order in the spacing, and a product can cancel most of the rest.
    tolerance = tolerance if prior.has_single_peak else tolerance / 30
    state = _refine_grid(prior, noisy, sigma, tolerance, vector / norm)
    assert state.product is not None
    return jnp.where(state.cause == FailureCause.NONE, state.grid.spacing**2 * state.product * norm, jnp.nan)


@eqx.filter_jit
def draw_jumps(
    prior: TabulatedPrior, tolerance: float, noisy: Float[Array, " d"], sigma: Scalar, uniforms: Float[Array, " d"]
) -> Float[Array, " d"]:
    """Return the jumps of a random path on the final grid, by inverting one conditional CDF per uniform; or NaN."""
    state = _refine_grid(prior, noisy, sigma, tolerance, None)
    grid, (initial, increment) = state.grid, _build_weights(prior, state.grid)

    def draw_node(weights: LogWeights, previous: Int[Array, ""], site: tuple) -> Int[Array, ""]:
        center, extent, gradient, nodes, log_likelihoods, uniform = site
        steps = (nodes - previous).astype(noisy.dtype)
        logs = weights.adapt_to_gradient(gradient).compute_logs(center, extent, steps) + log_likelihoods
        cdf = jnp.cumsum(jnp.exp(logs - logs.max()).ravel())
        return nodes.ravel()[jnp.argmax(cdf >= (1 - uniform) * cdf[-1])]

    _, local = _build_sites(grid, sigma, state.moments.mean, None).evaluate_blocks(grid.blocks, jnp.int32(0))
    likelihoods = local.logs + jnp.where(grid.active[:, :, None], state.messages[0, 1], 0)
    sites = (grid.anchor_jumps, grid.jump_extents, grid.gradients, convert_to_nodes(grid.blocks), likelihoods, uniforms)
    first = draw_node(initial, jnp.int32(0), jax.tree.map(lambda array: array[0], sites))
    _, rest = jax.lax.scan(
        lambda previous, site: (draw_node(increment, previous, site),) * 2,
        first,
        jax.tree.map(lambda array: array[1:], sites),
    )
    cells = grid.anchor_jumps + compute_increments(jnp.append(first, rest).astype(noisy.dtype))
    return jnp.where(state.cause == FailureCause.NONE, prior.convert_to_jumps(grid.spacing, cells), jnp.nan)


def _refine_grid(
    prior: TabulatedPrior,
    noisy: Float[Array, " d"],
    sigma: Scalar,
    tolerance: float,
    vector: Float[Array, " d"] | None,
) -> _State:
    """Run passes until convergence or failure. The result's `product` is the covariance product with `vector`."""
    base_depth = 10 - math.log(tolerance) / 2

    def run_pass(state: _State) -> _State:
        grid = state.grid
        sites = _build_sites(grid, sigma, state.moments.mean, vector)
        moments, marginals, messages = _compute_moments(prior, grid, sites, state.messages)
        scores, (open_below, open_above) = marginals.scores, grid.open_edges
        edge_scores = jnp.maximum(
            jnp.where(open_below, scores[0], LOG_ZERO), jnp.where(open_above, scores[-1], LOG_ZERO)
        )
        contained = edge_scores.max() < 3 - base_depth

        relative_spacing = grid.spacing / sigma
        error = jnp.where(contained & (relative_spacing < 1), _estimate_error(moments, state.coarse_moments), jnp.inf)
        updated_grid = grid._replace(
            gradients=compute_running_sum_adjoint(relative_spacing**2 * (grid.anchor_residuals - moments.mean))
        )
        gradients = jnp.abs(updated_grid.gradients)
        depths = base_depth + jnp.where(
            error < 0.1, 0, _compute_pruning_margins(prior, grid, relative_spacing, gradients)
        )
        next_grid, displacements, depth = build_next_grid(updated_grid, scores, depths, halve=contained)

        at_capacity = (depth < _MIN_DEPTH) | (state.pass_count >= _MAX_PASSES)
        rounding = jnp.finfo(noisy.dtype).eps * (gradients * jnp.sqrt(moments.variance)).max()
        overflow = ~jnp.isfinite(moments.log_terms.sum()) | (jnp.abs(grid.anchors).max() > MAX_ANCHOR)
        converged = error <= jnp.where(at_capacity, max(tolerance, _MAX_ERROR_AT_CAPACITY), tolerance)
        cause = jnp.select(
            [overflow | ((converged | at_capacity) & (rounding > _MAX_ROUNDING_NATS)), converged, at_capacity],
            [FailureCause.INSUFFICIENT_PRECISION.value, FailureCause.NONE.value, FailureCause.NODE_LIMIT.value],
            _RUNNING,
        ).astype(jnp.int32)

        def convert_moments(moments: _Moments) -> _Moments:
            factor = grid.spacing / next_grid.spacing
            return moments._replace(mean=factor * moments.mean - displacements, variance=factor**2 * moments.variance)

        coarse_moments = convert_moments(tree_where(contained, moments, state.coarse_moments))
        grid, moments = tree_where(cause == _RUNNING, (next_grid, convert_moments(moments)), (grid, moments))
        return _State(grid, moments, coarse_moments, marginals.product, messages, state.pass_count + 1, cause)

    grid = build_initial_grid(prior, noisy, _bound_radius(prior, noisy, sigma, base_depth))
    supported = jnp.array([supports_spacing(table, grid.spacing) for table in prior.tables]).all()
    cause = jnp.select(
        [~jnp.isfinite(grid.data_jumps.sum() + grid.spacing), ~supported],
        [FailureCause.INSUFFICIENT_PRECISION.value, FailureCause.UNRESOLVED_LAW.value],
        _RUNNING,
    ).astype(jnp.int32)
    zeros, unknown = jnp.zeros_like(noisy), jnp.full_like(noisy, jnp.nan)
    messages = allocate_messages(grid, has_statistic=vector is not None)
    start = _State(grid, _Moments(*[zeros] * 4), _Moments(*[unknown] * 4), vector, messages, jnp.int32(0), cause)
    return jax.lax.while_loop(lambda state: state.cause == _RUNNING, run_pass, start)


def _build_sites(grid: Grid, sigma: Scalar, centers: Float[Array, " d"], vector: Float[Array, " d"] | None) -> Sites:
    curvatures = jnp.full_like(centers, (grid.spacing / sigma) ** 2)
    return Sites(grid.blocks, grid.block_counts, curvatures, grid.anchor_residuals, centers, vector)


def _compute_moments(
    prior: TabulatedPrior, grid: Grid, sites: Sites, messages: Messages
) -> tuple[_Moments, Marginals, Messages]:
    """Run the forward-backward algorithm on `grid`, and overwrite `messages`."""
    (initial, increment), jumps, extents = _build_weights(prior, grid), grid.anchor_jumps, grid.jump_extents
    first_nodes = convert_to_nodes(grid.blocks[0]).astype(jumps.dtype)
    first_logs = initial.adapt_to_gradient(grid.gradients[0]).compute_logs(jumps[0], extents[0], first_nodes)
    messages, log_scales = compute_messages(grid, sites, increment, first_logs, messages)
    marginals = compute_marginals(sites, messages)
    offsets = jax.vmap(increment.compute_offset)(jumps, extents)
    if prior.initial is not None:
        offsets = offsets.at[0].set(initial.compute_offset(jumps[0], extents[0]))
    log_terms = log_scales + jnp.where(jnp.arange(len(jumps)) == len(jumps) - 1, marginals.log_totals, 0)
    log_constants = offsets - (jnp.sqrt(sites.curvatures) * sites.residuals) ** 2 / 2
    return _Moments(marginals.mean, marginals.variance, log_terms, log_constants), marginals, messages


def _estimate_error(fine: _Moments, coarse: _Moments) -> Scalar:
    """Return the largest squared relative change of the mean, the variance and the density, or infinity if unknown."""
    magnitudes = jnp.add(*(jnp.abs(moments.log_terms) + jnp.abs(moments.log_constants) for moments in (fine, coarse)))
    changes = jax.tree.map(jnp.subtract, fine, coarse)
    mean_change, variance, variance_change, variance_norm, change, magnitude = reduce_arrays(
        0,
        [
            *(changes.mean**2, fine.variance, changes.variance**2, fine.variance**2),
            *(changes.log_terms + changes.log_constants, magnitudes),
        ],
    )
    mean_error, variance_error = mean_change / variance, variance_change / variance_norm
    drift = jnp.maximum(jnp.abs(change) - 4 * jnp.finfo(change.dtype).eps * magnitude, 0)
    density_error = (drift / max(len(fine.mean) / 64, 1)) ** 2 / 10
    # Halving the spacing at least halves the error, so the error that remains is at most the change.
    error = jnp.maximum(jnp.maximum(mean_error, variance_error), density_error)
    return jnp.where(jnp.isnan(error), jnp.inf, error)


def _compute_pruning_margins(
    prior: TabulatedPrior, grid: Grid, relative_spacing: Scalar, gradients: Float[Array, " d"]
) -> Float[Array, " d"]:
    """Bound the discretization error of a path's log weight near each sample, in nats."""
    # Rounding a jump to the lattice costs at most its gradient, and nothing once the spacing resolves the peaks.
    narrowest = jnp.array([table.peaks.widths[0] for table in prior.tables]).min()
    resolution_limit = (grid.spacing / narrowest) ** 2 if not prior.increment.law.has_atom else jnp.inf
    errors = jnp.minimum(gradients**2 / (4 + gradients), resolution_limit) + relative_spacing**2 / 4
    # These are the errors of the best path. Another mode has other gradients, the more so if it uses other peaks.
    # A log-concave posterior has one mode, so a later pass finds any truncation at an edge, and extends the grid.
    safety_factor = 0.2 if prior.is_log_concave else 2 if prior.has_single_peak else 6
    return safety_factor * jax.lax.reduce_window(errors, 0.0, jax.lax.add, (_MARGIN_WINDOW,), (1,), "SAME")


def _bound_radius(prior: TabulatedPrior, noisy: Float[Array, " d"], sigma: Scalar, depth: float) -> Scalar:
    """Return a distance from `noisy` that the posterior exceeds with probability below exp(−`depth`).

    That probability is at most exp(−radius² / 2σ²) / Z, where Z is the prior mean of exp(−‖noisy − x‖² / 2σ²).
    Two paths each give a lower bound on Z: the one that follows the data, and the one that stays on the laws' peaks.
    """

    def compute_costs(table: WeightTable, jumps: Float[Array, " n"]) -> tuple[Array, Array, Array]:
        def compute_jump_cost(jumps: Float[Array, " n"], width: Scalar) -> Float[Array, " n"]:
            log_density = jnp.minimum(*(table.law.log_prob(jumps + shift) for shift in (width, -width)))
            return 1 - jnp.minimum(jnp.log(width) + log_density, 0)

        width, origins = jnp.minimum(sigma, table.peaks.widths[0]), jnp.full_like(jumps, table.origin)
        # The drift of the second path is a random walk with steps of up to `width`.
        peak_costs = compute_jump_cost(origins, width / len(noisy))
        return compute_jump_cost(jumps, width / 2), peak_costs, origins

    data_costs, peak_costs, origins = prior.map_jumps(compute_costs, compute_increments(noisy))
    peak_costs += ((jnp.abs(noisy - jnp.cumsum(origins)) + sigma) / sigma) ** 2 / 2
    # If the density overflows at the data, the sums would fail too, but only after minutes of refinement.
    cost = jnp.where(jnp.isinf(data_costs).any(), jnp.inf, jnp.fmin(data_costs.sum(), peak_costs.sum()))
    return sigma * jnp.sqrt(2 * (cost + depth))


def _build_weights(prior: TabulatedPrior, grid: Grid) -> tuple[LogWeights, LogWeights]:
    """Return the weights of the first jump, and those of the other jumps."""
    increment, *initial = (build_log_weights(table, grid.spacing_index, grid.spacing) for table in prior.tables)
    return (initial[0] if initial else increment), increment
