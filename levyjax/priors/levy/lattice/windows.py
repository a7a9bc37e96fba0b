"""The windows of a group of n signals on their lattices. The signal is the last axis of every array."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from levyjax.priors.levy.lattice.tabulated_prior import TabulatedPrior

SIZE_STEP = 8  # Window sizes are multiples of this number of nodes.
NO_SIZE = 2**20  # The window size of a signal that runs no further pass.
_MIN_WINDOW_SIZE = 16

type Sites = Float[Array, "d n"]
type _Nodes = Float[Array, "nodes n"]


class Plan(NamedTuple):
    """The parameters of a lattice.

    Attributes:
        low: The lower bound on x − noisy of the interval that each window must cover.
        high: Its upper bound.
        spacing_index: The index of the spacing.
        approximate: Whether to use the approximate weights.
    """

    low: Float[Array, "d ..."]
    high: Float[Array, "d ..."]
    spacing_index: Int[Array, "*n"]
    approximate: Bool[Array, "*n"]


class Windows(NamedTuple):
    """Node j of sample k, for 0 ≤ j < `sizes[k]`, is at `noisy[k] + starts[k] + j * spacing`.

    The jump to it from node i of the previous sample is node `start_jumps[k] + j - i` of its law's lattice. The first
    sample is preceded by the value zero, as node 0.

    Attributes:
        table_row: The row of the weights in a `WeightTable`.
        lowest_jumps: A lower bound on the nodes of the law's lattice that each jump uses.
        in_table: Whether the table has all weights of the jump.
        log_scales: The log of the factor that is divided out of each jump's weights.
        residuals: The offset from `noisy` of the most likely point of each window, in σ.
    """

    table_row: Int[Array, "1 n"]
    spacing: Float[Array, "1 n"]
    sigma: Float[Array, "1 n"]
    sizes: Sites
    starts: Sites
    start_jumps: Sites
    lowest_jumps: Sites
    in_table: Bool[Array, "d n"]
    log_scales: Sites
    residuals: Sites

    def compute_weights(self, prior: TabulatedPrior, site: Int[ArrayLike, ""], lags: Array) -> _Nodes:
        """Return the scaled weights of the jump to `site`, for the node differences `lags`."""
        start = get_site(self.start_jumps, site)
        # Lags outside a signal's own windows are unused, but their weights must not overflow.
        nodes = jnp.clip(start + lags, get_site(self.lowest_jumps, site), start + get_site(self.sizes, site))
        arguments = (self.table_row, self.spacing, get_site(self.log_scales, site), nodes)
        return prior.select_site(site, lambda table: table.compute_weights(*arguments))


def get_site(array: Array, site: Int[ArrayLike, ""]) -> Array:
    """Return `array[site : site + 1]`."""
    return jax.lax.dynamic_slice_in_dim(array, site, 1, allow_negative_indices=False)


def compute_window_size(width: Float[Array, "*shape"], spacing: Float[Array, "..."]) -> Float[Array, "*shape"]:
    """Return the number of nodes of a window that covers an interval of `width`."""
    return jnp.maximum(SIZE_STEP * jnp.ceil((width / spacing + 0.99) / SIZE_STEP), _MIN_WINDOW_SIZE)


def compute_plan_size(prior: TabulatedPrior, width: Float[Array, "*n"], index: Int[Array, "*n"]) -> Int[Array, "*n"]:
    """Return the largest window size of a plan from its largest `width` and its spacing `index`, or `NO_SIZE`."""
    size = compute_window_size(width, prior.increment.get_spacing(index))
    return jnp.where((size < NO_SIZE) & (index >= 0), size, NO_SIZE).astype(jnp.int32)


def build_windows(prior: TabulatedPrior, noisy: Sites, sigma: Float[Array, " n"], plan: Plan) -> Windows:
    """Return the windows that are centered on the intervals of `plan`."""
    spacing = prior.increment.get_spacing(plan.spacing_index)[None]
    sizes = compute_window_size(plan.high - plan.low, spacing)
    # Integer and fractional parts are summed separately, so that nothing is rounded at the magnitude of `noisy`.
    cells = prior.convert_to_cells(spacing, noisy - _shift_sites(noisy))
    integer_cells = jnp.round(cells)
    phases = jnp.cumsum(cells - integer_cells, axis=0)
    first_nodes = jnp.ceil((plan.low + plan.high) / 2 / spacing + phases) - sizes / 2
    starts, start_jumps = spacing * (first_nodes - phases), integer_cells + (first_nodes - _shift_sites(first_nodes))
    lowest_jumps = start_jumps - _shift_sites(sizes)
    in_table, log_scales = prior.map_jumps(
        lambda table, *bounds: table.locate_row(spacing, *bounds), lowest_jumps, start_jumps + sizes
    )
    residuals = jnp.clip(0, starts, starts + spacing * (sizes - 1)) / sigma[None]
    scalars = ((2 * plan.spacing_index + plan.approximate)[None], spacing, sigma[None])
    return Windows(*scalars, sizes, starts, start_jumps, lowest_jumps, in_table, log_scales, residuals)


def _shift_sites(array: Sites) -> Sites:
    """Return the value of the previous site, or zero."""
    return jax.lax.pad(array, array.dtype.type(0), [(1, -1, 0), (0, 0, 0)])
