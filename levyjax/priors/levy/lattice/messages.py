"""The forward and backward messages between windows.

A transition is a Toeplitz product. It is summed directly, because the rounding error of an FFT would exceed the small
entries. Loops run over *blocks* of nodes, with as many iterations as the largest window of the group needs, so that one
compilation serves all sizes. Entries outside a signal's own window are arbitrary, and are masked when read.

The axes of the nodes and of the signals are merged into one, since XLA vectorizes a short last axis poorly on a CPU.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from levyjax.ops.platform import select_for_platform
from levyjax.ops.single_kernel import call_as_single_kernel
from levyjax.priors.levy.lattice.tabulated_prior import TabulatedPrior
from levyjax.priors.levy.lattice.windows import Sites, Windows, get_site

PADDING = 8  # Unused nodes before and after each window, so that a stencil can read past its ends.
_SMALL_WINDOW_SIZE, _MAX_WINDOW_SIZE = 320, 640
_MAX_MESSAGE_SIZE = 2**25  # Per direction. It limits the memory of long signals.

type Index = Int[ArrayLike, ""]
# At index 0, each node's probability given the earlier samples. At 1, its likelihood for its own and all later samples.
# Channel 0 has these values, and an optional channel 1 their derivatives. XLA would not compile a loop that writes to
# two large arrays as one kernel.
type Messages = Float[Array, "2 channels d nodes_and_signals"]

_read_rows = functools.partial(jax.lax.dynamic_slice_in_dim, allow_negative_indices=False)
_write_rows = functools.partial(jax.lax.dynamic_update_slice_in_dim, allow_negative_indices=False)


class Blocks(NamedTuple):
    """The static sizes of the loops over nodes.

    Attributes:
        capacity: The largest window size.
        size: The number of nodes per iteration.
        signal_count: The number of signals.
    """

    capacity: int
    size: int
    signal_count: int

    def describe_messages(self, channel_count: int, length: int, dtype: np.dtype) -> jax.ShapeDtypeStruct:
        """Return the shape and dtype of the messages of signals of `length` samples."""
        node_count = self.capacity + max(2 * PADDING, self.size)
        return jax.ShapeDtypeStruct((2, channel_count, length, node_count * self.signal_count), dtype)

    def find_end(self, sizes: Float[Array, "..."]) -> Index:
        """Return the largest of `sizes`, rounded up to whole blocks. It is static if there is only one block."""
        if self.capacity == self.size:
            return self.size
        return (self.size * jnp.ceil(jnp.fmin(sizes.max(), self.capacity) / self.size)).astype(jnp.int32)

    def fold[Carry](self, end: Index, function: Callable[[Index, Carry], Carry], carry: Carry) -> Carry:
        """Apply `carry = function(start, carry)` for the first node `start` of each block below `end`."""
        if isinstance(end, int):
            return functools.reduce(lambda carry, start: function(start, carry), range(0, end, self.size), carry)
        return jax.lax.while_loop(
            lambda state: state[0] < end, lambda state: (state[0] + self.size, function(*state)), (np.int32(0), carry)
        )[1]

    def read(self, array: Array, indices: tuple[Index | None, ...]) -> Array:
        """Return one block. The last of `indices` is the first node, and None selects a whole axis."""
        *leading, first = indices
        assert first is not None
        shape = [length if index is None else 1 for index, length in zip(leading, array.shape, strict=False)]
        block = jax.lax.dynamic_slice(
            array,
            _convert_indices(*leading, first * self.signal_count),
            (*shape, self.size * self.signal_count),
            allow_negative_indices=False,
        )
        return jax.lax.squeeze(block, [axis for axis, index in enumerate(leading) if index is not None])

    def write(self, array: Array, indices: tuple[Index | None, ...], block: Array) -> Array:
        """Replace the block that `read` returns."""
        *leading, first = indices
        assert first is not None
        starts = _convert_indices(*leading, first * self.signal_count)
        block = jax.lax.expand_dims(block, [axis for axis, index in enumerate(leading) if index is not None])
        return jax.lax.dynamic_update_slice(array, block, starts, allow_negative_indices=False)

    def repeat(self, values: Float[Array, "rows n"]) -> Float[Array, "rows block"]:
        """Return each signal's value at each node of a block."""
        return jnp.tile(jax.lax.optimization_barrier(values), (1, self.size))

    def get_nodes(self, start: Index, dtype: np.dtype) -> Float[Array, " block"]:
        """Return the node index of each entry of the block at `start`."""
        offsets = jnp.arange(self.size * self.signal_count, dtype=jnp.int32) // self.signal_count
        return (offsets + start).astype(dtype)

    def split_nodes(self, block: Float[Array, "*rows block"]) -> Float[Array, "*rows nodes n"]:
        """Separate the axes of the nodes and of the signals."""
        return block.reshape(*block.shape[:-1], -1, self.signal_count)


def select_blocks(prior: TabulatedPrior, length: int, signal_count: int) -> list[Blocks]:
    """Return the sizes to compile for `signal_count` signals of `length` samples, by increasing capacity."""
    max_count = max(_MAX_MESSAGE_SIZE // (length * _MAX_WINDOW_SIZE), 1)
    # A CPU clears the messages in every call, which at full capacity costs a small batch as much as its sums.
    has_small_windows = length <= 128 and prior.has_single_peak and prior.increment.spacings.dtype == np.float32
    # An accelerator waits for the host at each iteration of a dynamic loop, so common sizes have one static block.
    sizes = select_for_platform(
        cpu=[(_SMALL_WINDOW_SIZE if has_small_windows else _MAX_WINDOW_SIZE, 8, min(8, max_count))],
        accelerator=[
            (32, 32, max(signal_count // 2, 1)),
            (96, 96, max(signal_count // 4, 1)),
            (_MAX_WINDOW_SIZE, 64, max(min(signal_count // 32, max_count), 1)),
        ],
    )
    return [Blocks(*size) for size in sizes]


def fill_array(shape: tuple[int, ...], value: int, dtype: np.dtype) -> Array:
    """Return `jnp.full(shape, value, dtype)`. The barrier keeps one flat loop, which XLA vectorizes."""
    return jax.lax.optimization_barrier(jnp.full(math.prod(shape), value, dtype)).reshape(shape)


def _convert_indices(*indices: Index | None) -> list:
    return [np.int32(index or 0) if isinstance(index, int | None) else index for index in indices]


def compute_messages(
    prior: TabulatedPrior,
    blocks: Blocks,
    windows: Windows,
    messages: Messages,
    tilts: tuple[Sites, Sites] | None = None,
) -> tuple[Messages, Sites]:
    """Overwrite `messages`, and also return the sum of each backward message, which is divided out of the next one.

    `tilts` is a slope and a center per site. Channel 1 is then the derivative at ε = 0, as the likelihood of node j is
    multiplied by exp(ε · slope · (j − center)).
    """
    (length, count), dtype, size = windows.sizes.shape, windows.sizes.dtype, blocks.size
    channel_count = messages.shape[1]
    zeros, repeated_tilts = jnp.zeros((channel_count, size * count), dtype), jax.tree.map(blocks.repeat, tilts)
    starts, spacing, residuals, sizes = map(  # Distances are in σ.
        blocks.repeat,
        (windows.starts / windows.sigma, windows.spacing / windows.sigma, windows.residuals, windows.sizes),
    )

    def write_likelihoods(start: Index, messages: Messages) -> Messages:
        nodes = blocks.get_nodes(start - PADDING, dtype)[None]
        distances = starts + spacing * nodes
        values = jnp.exp((residuals - distances) * (residuals + distances) / 2)
        values = jnp.where((nodes >= 0) & (nodes < sizes), values, 0)[None]
        if repeated_tilts is not None:
            values = jnp.concatenate([values, values * (repeated_tilts[0] * (nodes - repeated_tilts[1]))[None]])
        return blocks.write(messages, (1, None, None, start), values)

    # The backward messages replace the likelihoods, and so are zero outside their windows.
    messages = blocks.fold(blocks.find_end(windows.sizes) + 2 * PADDING, write_likelihoods, messages)

    def run_step(carry: tuple, _: None) -> tuple[tuple, Array]:
        """Compute the message of one site. The forward direction takes d steps, and then the backward one."""
        step, messages, filtered, row, source_end, normalizer = carry
        direction, is_first = (step >= length).astype(jnp.int32), jax.lax.rem(step, np.int32(length)) == 0
        site = jnp.minimum(step, 2 * length - 1 - step)
        jump, target_end = jnp.minimum(site + direction, length - 1), blocks.find_end(get_site(windows.sizes, site))
        source_end = target_end if isinstance(target_end, int) else source_end
        sign, scale = 1 - 2 * direction.astype(dtype), jnp.where(is_first, 1, 1 / normalizer)

        entries = prior.increment.find_entry(windows.table_row, get_site(windows.start_jumps, jump), direction)
        entries = entries[0] - source_end

        # The weight from source node i to target node j is at index source_end + j − i of the row.
        def read_weights(start: Index, row: Array) -> Array:
            weights = prior.select_site(jump, lambda table: table.get_weights(entries + start, size))
            return _write_rows(row, scale * weights, start, 0)

        def compute_missing_weights(start: Index, row: Array) -> Array:
            lags = sign * (jnp.arange(size, dtype=jnp.int32) + start - source_end).astype(dtype)[:, None]
            weights = scale * windows.compute_weights(prior, jump, lags)
            weights = jnp.where(in_table, _read_rows(row, start, size), weights)
            return _write_rows(row, weights, start, 0)

        row_end, in_table = source_end + target_end, get_site(windows.in_table, jump)
        row = blocks.fold(row_end, read_weights, row)
        row_end = row_end if isinstance(row_end, int) else jnp.where(in_table.all(), 0, row_end)
        row = blocks.fold(row_end, compute_missing_weights, row)

        def fill_targets(target: Index, carry: tuple[Messages, Array, Array]) -> tuple[Messages, Array, Array]:
            def add_sources(source: Index, total: Array) -> Array:
                weights = _read_rows(row, source_end + target - source - size + 1, 2 * size - 1)
                sources = blocks.split_nodes(blocks.read(filtered, (step & 1, None, source)))
                return _add_toeplitz_product(total, weights[None], sources)

            messages, filtered, totals = carry
            incoming = blocks.fold(source_end, add_sources, blocks.split_nodes(zeros)).reshape(zeros.shape)
            boundary = jnp.where(direction == 0, _read_rows(row, source_end + target, size).ravel(), 1)
            incoming = jnp.where(is_first, jnp.pad(boundary[None], ((0, channel_count - 1), (0, 0))), incoming)
            likelihoods = blocks.read(messages, (1, None, site, PADDING + target))
            values = jax.lax.optimization_barrier(multiply_channels(incoming, likelihoods))
            stored = jnp.where(direction == 0, incoming, values)
            messages = blocks.write(messages, (direction, None, site, PADDING + target), stored)
            return messages, blocks.write(filtered, (~step & 1, None, target), values), totals + values[0]

        messages, filtered, totals = blocks.fold(target_end, fill_targets, (messages, filtered, zeros[0]))
        normalizer = blocks.split_nodes(totals).sum(0, keepdims=True)
        return (step + 1, messages, filtered, row, target_end, normalizer), normalizer[0]

    # `filtered` has the product of a message and the likelihood, for the previous and the current site in turn.
    filtered = jnp.zeros((2, channel_count, blocks.capacity * count), dtype)
    row = fill_array((2 * blocks.capacity, count), 0, dtype)
    carry = (np.int32(0), messages, filtered, row, np.int32(size), jnp.zeros((1, count), dtype))
    # The loop over groups has the same hint, but XLA may ignore that one if its arrays are large.
    carry, normalizers = call_as_single_kernel(lambda: jax.lax.scan(run_step, carry, length=2 * length))
    return carry[1], normalizers[: length - 1 : -1]


def multiply_channels(first: Float[Array, "channels ..."], second: Float[Array, "channels ..."]) -> Array:
    """Multiply the values in channel 0, and apply the product rule to the derivatives in channel 1."""
    if len(first) == 1:
        return first * second
    is_derivative = jax.lax.broadcasted_iota(jnp.int32, first.shape, 0) == 1
    return first * second[:1] + jnp.where(is_derivative, first[:1] * second, 0)


def _add_toeplitz_product(
    total: Float[Array, "channels size n"], weights: Float[Array, "1 lags n"], values: Float[Array, "channels size n"]
) -> Float[Array, "channels size n"]:
    """Add Σⱼ weights[size − 1 + i − j] · values[j] to each `total[i]`, along the axis of the nodes."""
    size = total.shape[1]
    for index in range(size):
        window = jax.lax.slice_in_dim(weights, size - 1 - index, 2 * size - 1 - index, axis=1)
        total = jax.lax.add(total, jax.lax.mul(window, jax.lax.slice_in_dim(values, index, index + 1, axis=1)))
    return total
