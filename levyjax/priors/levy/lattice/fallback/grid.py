"""A block-sparse lattice: each sample has its own set of blocks of consecutive nodes."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from levyjax._arrays import compute_increments
from levyjax._validation import Scalar
from levyjax.priors.levy.lattice.tabulated_prior import TabulatedPrior
from levyjax.priors.levy.lattice.weights import SPACINGS_PER_OCTAVE

BLOCK_SIZE = 32
INITIAL_BLOCK_COUNT = 4
MAX_ANCHOR = 2**29  # Doubling an anchor must not overflow int32.
_MAX_BLOCK_COUNT = 128
_MAX_TOTAL_NODES = 2**24  # Over all samples. It limits the memory of a long signal.


class Grid(NamedTuple):
    """Node i of block b of sample k is BLOCK_SIZE · b + i cells above the sample's anchor node.

    `data_jumps` are the jumps of the noisy signal, in cells from the origin of their law. Anchor k is `anchors[k]`
    cells above the running sum of the rounded `data_jumps`, so no position is rounded at the magnitude of the signal.
    """

    spacing_index: Int[Array, ""]
    spacing: Scalar
    data_jumps: Float[Array, " d"]
    anchors: Int[Array, " d"]
    blocks: Int[Array, "d capacity"]  # The first `block_counts[k]` of row k are in use, in increasing order.
    block_counts: Int[Array, " d"]
    gradients: Float[Array, " d"]  # The estimated gradient of each jump's log likelihood, in nats per cell.

    @property
    def active(self) -> Bool[Array, "d capacity"]:
        return self.block_counts[:, None] > np.arange(self.blocks.shape[1], dtype=np.int32)[None]

    @property
    def anchor_jumps(self) -> Float[Array, " d"]:
        """The jump from each anchor to the next, in cells from the origin of the law."""
        rounded, changes = jnp.round(self.data_jumps), jnp.diff(self.anchors, prepend=jnp.zeros(1, jnp.int32))
        exact = (rounded.astype(jnp.int32) + changes).astype(rounded.dtype)
        return jnp.where(jnp.abs(rounded) < MAX_ANCHOR, exact, rounded + changes)

    @property
    def anchor_residuals(self) -> Float[Array, " d"]:
        """The noisy signal minus the anchors, in cells."""
        return jnp.cumsum(self.data_jumps - jnp.round(self.data_jumps)) - self.anchors

    @property
    def jump_extents(self) -> Float[Array, " d"]:
        """A bound on how many cells a jump between active nodes differs from `anchor_jumps`."""
        radii = BLOCK_SIZE * (jnp.where(self.active, jnp.abs(self.blocks), 0).max(1) + 1).astype(self.spacing.dtype)
        return radii + jnp.roll(radii, 1).at[0].set(0)

    @property
    def open_edges(self) -> tuple[Bool[Array, "d capacity"], Bool[Array, "d capacity"]]:
        """Which active blocks have no active neighbour below, and which have none above."""
        adjacent = (jnp.diff(self.blocks, axis=1) == 1) & self.active[:, 1:]
        below, above = (jnp.pad(adjacent, ((0, 0), padding)) for padding in ((1, 0), (0, 1)))
        return self.active & ~below, self.active & ~above


def convert_to_nodes(blocks: Int[Array, "*shape"]) -> Int[Array, "*shape block_size"]:
    """Return the nodes of `blocks`."""
    return BLOCK_SIZE * blocks[..., None] + jax.lax.broadcasted_iota(
        jnp.int32, (*blocks.shape, BLOCK_SIZE), blocks.ndim
    )


def build_initial_grid(prior: TabulatedPrior, noisy: Float[Array, " d"], radius: Scalar) -> Grid:
    """Return a grid that covers at least `radius` on each side of `noisy`."""
    min_spacing, length = prior.increment.spacings[0], len(noisy)
    octave = jnp.ceil(jnp.log2(radius / (INITIAL_BLOCK_COUNT * BLOCK_SIZE // 2 - 2)) - jnp.log2(min_spacing))
    spacing = min_spacing * jnp.exp2(octave)
    data_jumps = prior.convert_to_cells(spacing, compute_increments(noisy))
    anchors = jnp.round(jnp.cumsum(data_jumps - jnp.round(data_jumps))).astype(jnp.int32)
    capacity = int(np.clip(_MAX_TOTAL_NODES // (length * BLOCK_SIZE) // 4 * 4, INITIAL_BLOCK_COUNT, _MAX_BLOCK_COUNT))
    blocks = jnp.broadcast_to(jnp.arange(capacity, dtype=jnp.int32) - INITIAL_BLOCK_COUNT // 2, (length, capacity))
    block_counts = jnp.full(length, INITIAL_BLOCK_COUNT, jnp.int32)
    spacing_index = SPACINGS_PER_OCTAVE * octave.astype(jnp.int32)
    return Grid(spacing_index, spacing, data_jumps, anchors, blocks, block_counts, jnp.zeros_like(noisy))


def build_next_grid(
    grid: Grid, scores: Float[Array, "4 d capacity"], depths: Float[Array, " d"], halve: Bool[Array, ""]
) -> tuple[Grid, Float[Array, " d"], Scalar]:
    """Cover the nodes whose score is above −`depths`, at half the spacing if `halve`, and extend past any such edge.

    `scores` are those of `Marginals`. Also returns each anchor's displacement in new cells, and the smallest depth
    that the capacity allowed.
    """
    blocks, (open_below, open_above) = grid.blocks, grid.open_edges
    length, capacity = blocks.shape
    factor = jnp.where(halve, 2, 1).astype(jnp.int32)
    # Each block yields four candidates. A half's score includes the adjacent node, which may be an isolated maximum.
    first, lower, upper, last = scores
    previous_last = jnp.where(open_below, -jnp.inf, jnp.roll(last, 1, axis=1))
    next_first = jnp.where(open_above, -jnp.inf, jnp.roll(first, -1, axis=1))
    lower = jnp.maximum(lower, previous_last)
    upper = jnp.maximum(upper, next_first)
    candidate_scores = jnp.stack(
        [
            jnp.where(open_below, first, -jnp.inf),
            jnp.where(halve, lower, jnp.maximum(lower, upper)),
            jnp.where(halve, upper, -jnp.inf),
            jnp.where(open_above, last, -jnp.inf),
        ],
        axis=2,
    )
    candidate_scores = jnp.where(grid.active[:, :, None], candidate_scores, -jnp.inf).reshape(length, -1)
    candidate_offsets = jnp.array([-1, 0, 1, factor], jnp.int32)[None, None]
    candidates = (factor * blocks[:, :, None] + candidate_offsets).reshape(length, -1)

    def exceeds_capacity(depths: Float[Array, " d"]) -> Bool[Array, " d"]:
        return (candidate_scores > -depths[:, None]).sum(1) > capacity

    def reduce_depths(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        depths = jnp.where(carry[1], jnp.where(carry[0] > 1, carry[0] * 0.5**0.5, -jnp.inf), carry[0])
        return depths, exceeds_capacity(depths)

    depths, _ = jax.lax.while_loop(
        lambda carry: carry[1].any(),
        reduce_depths,
        (jnp.minimum(depths, jnp.finfo(depths.dtype).max), exceeds_capacity(depths)),
    )
    retained = candidate_scores > -depths[:, None]
    # Two blocks that are one block apart both extend into the gap.
    duplicate = jnp.roll(retained, 1, axis=1) & (jnp.roll(candidates, 1, axis=1) == candidates)
    retained &= ~duplicate

    shifts = jnp.take_along_axis(candidates, candidate_scores.argmax(1)[:, None], axis=1)
    indices = jnp.where(retained, jnp.cumsum(retained, axis=1, dtype=jnp.int32) - 1, capacity)
    blocks = jax.vmap(lambda row, index: jnp.zeros(capacity, jnp.int32).at[index].set(row, mode="drop"))(
        candidates - shifts, indices
    )
    data_jumps = factor * grid.data_jumps
    carries = jnp.cumsum((factor * jnp.round(grid.data_jumps) - jnp.round(data_jumps)).astype(jnp.int32))
    displacements = BLOCK_SIZE * shifts[:, 0]
    next_grid = Grid(
        grid.spacing_index - SPACINGS_PER_OCTAVE * (factor - 1),
        jnp.where(halve, grid.spacing / 2, grid.spacing),
        data_jumps,
        factor * grid.anchors + carries + displacements,
        blocks,
        retained.sum(1, dtype=jnp.int32),
        grid.gradients / factor,
    )
    return next_grid, displacements.astype(depths.dtype), depths.min()
