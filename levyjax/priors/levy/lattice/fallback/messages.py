"""Forward and backward messages on a block-sparse lattice, in logs. The cost is quadratic in the active blocks.

Loops run over *tiles* of blocks, and stop after the last active one. Entries past it are arbitrary.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from levyjax._validation import Scalar
from levyjax.ops.platform import select_for_platform
from levyjax.ops.single_kernel import call_as_single_kernel
from levyjax.priors.levy.lattice.fallback.grid import BLOCK_SIZE, Grid, convert_to_nodes
from levyjax.priors.levy.lattice.fallback.log_weights import LOG_ZERO, LogWeights

type Index = Int[Array, ""]
# The fields of the forward (index 0 of the second axis) and the backward `Message` into each node. XLA would not
# compile a loop that writes to two large arrays as one kernel.
type Messages = Float[Array, "fields 2 d capacity block_size"]


class Message(NamedTuple):
    """Per node: a log weight, and optionally the conditional mean of a statistic that is a sum over samples."""

    logs: Float[Array, "... block_size"]
    statistics: Float[Array, "... block_size"] | None


class Sites(NamedTuple):
    """The data of each sample, or of one. Lengths are in cells.

    Attributes:
        blocks: The `blocks` of the grid.
        counts: Its `block_counts`.
        curvatures: (spacing / σ)².
        residuals: Its `anchor_residuals`.
        centers: Estimates of the mean node, which only limit rounding errors.
        slopes: If given, the statistic is the sum of `slopes` · (node − `centers`).
    """

    blocks: Int[Array, "*d capacity"]
    counts: Int[Array, "*d"]
    curvatures: Float[Array, "*d"]
    residuals: Float[Array, "*d"]
    centers: Float[Array, "*d"]
    slopes: Float[Array, "*d"] | None

    @property
    def tile_size(self) -> int:
        """The number of blocks per loop iteration."""
        return math.gcd(select_for_platform(cpu=1, accelerator=16), self.blocks.shape[-1])

    def fold_tiles[Carry](self, function: Callable[[Index, Carry], Carry], carry: Carry) -> Carry:
        """Apply `carry = function(start, carry)` for the first block `start` of each active tile."""
        end = self.counts.max()
        return jax.lax.while_loop(
            lambda state: state[0] < end,
            lambda state: (state[0] + self.tile_size, function(*state)),
            (jnp.int32(0), carry),
        )[1]

    def get_tile(self, array: Array, start: Index, axis: int = -2) -> Array:
        """Return the tile of `array` whose first block is `start`."""
        return jax.lax.dynamic_slice_in_dim(
            array, start, self.tile_size, axis % array.ndim, allow_negative_indices=False
        )

    def evaluate_blocks(self, blocks: Int[Array, "*d tile"], start: Index) -> tuple[Array, Message]:
        """Return the nodes of `blocks`, the first of which has index `start`, and their own sample's terms."""
        nodes = convert_to_nodes(blocks).astype(self.residuals.dtype)
        counts, curvatures, residuals, centers, slopes = jax.tree.map(lambda leaf: leaf[..., None, None], self[1:])
        is_active = start + jax.lax.broadcasted_iota(jnp.int32, nodes.shape, nodes.ndim - 2) < counts
        logs = jnp.where(is_active, curvatures * nodes * (residuals - nodes / 2), 2 * LOG_ZERO)
        return nodes, Message(logs, None if slopes is None else slopes * (nodes - centers))

    def evaluate_tile(self, start: Index) -> tuple[Array, Message]:
        """Apply `evaluate_blocks` to the tile at `start`."""
        return self.evaluate_blocks(self.get_tile(self.blocks, start, axis=-1), start)


def allocate_messages(grid: Grid, has_statistic: bool) -> Messages:
    """Return an array for `compute_messages` to overwrite."""
    return jnp.zeros((1 + has_statistic, 2, *grid.blocks.shape, BLOCK_SIZE), grid.spacing.dtype)


def split_fields(array: Float[Array, "fields ..."]) -> Message:
    """Return the `Message` whose fields are the rows of `array`."""
    return Message(array[0], array[1] if len(array) > 1 else None)


def compute_messages(
    grid: Grid, sites: Sites, increment: LogWeights, first_logs: Float[Array, "capacity block_size"], messages: Messages
) -> tuple[Messages, Float[Array, " d"]]:
    """Overwrite `messages`, and also return the log scales of the forward ones. `first_logs` is the first prior."""
    jumps, extents, length = grid.anchor_jumps, grid.jump_extents, len(grid.anchors)
    zeros = jnp.zeros((sites.tile_size, BLOCK_SIZE), first_logs.dtype)
    lags = np.arange(1 - BLOCK_SIZE, BLOCK_SIZE + 1, dtype=np.int32)[None, None]

    def run_step(carry: tuple, _: None) -> tuple[tuple, Scalar]:
        """Compute the message of one site. The forward direction takes d steps, and then the backward one."""
        step, messages, filtered, log_scale = carry
        direction, is_first = (step >= length).astype(jnp.int32), jax.lax.rem(step, np.int32(length)) == 0
        sign, site = 1 - 2 * direction, jnp.minimum(step, 2 * length - 1 - step)
        targets, sources = (_get_site(sites, index) for index in (site, site - sign))
        sources = sources._replace(counts=jnp.where(is_first, 0, sources.counts))
        jump, extent, gradient = _get_site((jumps, extents, grid.gradients), site + direction)
        weights = increment.adapt_to_gradient(gradient)

        def fill_targets(target: Index, carry: tuple[Messages, Message, Array]) -> tuple[Messages, Message, Array]:
            messages, filtered, maxima = carry

            def add_sources(source: Index, partial: tuple) -> tuple:
                offsets = (
                    sites.get_tile(targets.blocks, target, -1)[:, None]
                    - sites.get_tile(sources.blocks, source, -1)[None]
                )
                steps = sign * (BLOCK_SIZE * offsets[:, :, None] + lags)
                # Without the barrier, XLA evaluates the density for each pair of nodes, not for each lag.
                rows = jax.lax.optimization_barrier(weights.compute_logs(jump, extent, steps.astype(jump.dtype)))
                logs, statistics = jax.tree.map(lambda array: _read_tile(array, (step & 1, source), zeros), filtered)
                return _add_sources(rows, Message(logs - log_scale, statistics), *partial)

            start = (zeros + LOG_ZERO, zeros + 1, None if sites.slopes is None else zeros)
            maximum, total, moment = sources.fold_tiles(add_sources, start)
            boundary = jnp.where(direction == 0, sites.get_tile(first_logs, target), 0)
            logs = jnp.where(is_first, boundary, maximum + jnp.log(total))
            incoming = Message(logs, None if moment is None else moment / total)
            values = jax.tree.map(jnp.add, incoming, targets.evaluate_tile(target)[1])
            fields, zero = jnp.stack(jax.tree.leaves(incoming))[:, None, None], np.int32(0)
            starts = zero, direction, site, target, zero
            return (
                jax.lax.dynamic_update_slice(messages, fields, starts, allow_negative_indices=False),
                jax.tree.map(functools.partial(_write_tile, (~step & 1, target)), filtered, values),
                jnp.maximum(maxima, values.logs),
            )

        messages, filtered, maxima = targets.fold_tiles(fill_targets, (messages, filtered, zeros - jnp.inf))
        return (step + 1, messages, filtered, maxima.max()), maxima.max()

    # `filtered` has the sum of a message and its sample's terms, for the previous and the current site in turn.
    filtered = split_fields(jnp.zeros_like(messages[:, :, 0]))
    carry = (np.int32(0), messages, filtered, zeros[0, 0])
    carry, log_scales = call_as_single_kernel(lambda: jax.lax.scan(run_step, carry, length=2 * length))
    return carry[1], log_scales[:length]


def _add_sources(
    rows: Float[Array, "targets sources lags"], source: Message, old_maximum: Array, total: Array, moment: Array | None
) -> tuple[Array, Array, Array | None]:
    """Add the Toeplitz products of `rows` and `source` to a running log-sum-exp, and to its moment of the statistic."""

    def get_column(array: Array, index: int) -> Array:
        return jax.lax.slice_in_dim(array[None], index, index + 1, axis=2)

    # The sums over the nodes of a block are unrolled, so that a CPU vectorizes them over the targets.
    windows = [
        jax.lax.slice_in_dim(rows, end - BLOCK_SIZE, end, axis=2)
        for end in range(2 * BLOCK_SIZE - 1, BLOCK_SIZE - 1, -1)
    ]
    terms = [jax.lax.add(window, get_column(source.logs, index)) for index, window in enumerate(windows)]
    maximum = jnp.maximum(old_maximum, functools.reduce(jax.lax.max, terms).max(1))
    rescale = jnp.exp(old_maximum - maximum)

    def compute_factors(shift: Array) -> list[Array]:
        return [jax.lax.exp(jax.lax.sub(term, shift)) for term in terms]

    if source.statistics is not None and moment is not None:
        # The barrier recomputes the factors. XLA would give each shared one its own loop, which is 4 times slower.
        factors = compute_factors(jax.lax.optimization_barrier(maximum[:, None]))
        products = [jax.lax.mul(factor, get_column(source.statistics, index)) for index, factor in enumerate(factors)]
        moment = rescale * moment + functools.reduce(jax.lax.add, products).sum(1)
    return maximum, rescale * total + functools.reduce(jax.lax.add, compute_factors(maximum[:, None])).sum(1), moment


def _get_site[Tree](tree: Tree, site: Index) -> Tree:
    """Index each leaf at `site`, which is clipped to its length."""
    return jax.tree.map(
        lambda leaf: jax.lax.dynamic_index_in_dim(leaf, site, 0, False, allow_negative_indices=False), tree
    )


def _read_tile(array: Array, indices: tuple[Index, Index], template: Array) -> Array:
    return jax.lax.dynamic_slice(array, (*indices, np.int32(0)), (1, *template.shape), allow_negative_indices=False)[0]


def _write_tile(indices: tuple[Index, Index], array: Array, tile: Float[Array, "tile block_size"]) -> Array:
    return jax.lax.dynamic_update_slice(array, tile[None], (*indices, np.int32(0)), allow_negative_indices=False)
