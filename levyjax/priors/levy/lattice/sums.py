"""The marginal statistics, covariance products and draws that the messages of one lattice give."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from levyjax.priors.levy.lattice.messages import (
    PADDING,
    Blocks,
    Index,
    Messages,
    compute_messages,
    fill_array,
    multiply_channels,
)
from levyjax.priors.levy.lattice.reductions import reduce_arrays
from levyjax.priors.levy.lattice.tabulated_prior import TabulatedPrior
from levyjax.priors.levy.lattice.windows import Sites, Windows, get_site

# A high-pass filter with unit gain at the Nyquist frequency. Its order is that of the quadrature's error.
_HIGH_PASS = [(-1) ** index * math.comb(10, index) / 2**10 for index in range(11)]
_MIN_VARIANCE = 1e-8  # In squared cells.

type _Block = Float[Array, "rows d block"]


class Marginals(NamedTuple):
    """Statistics of each site. Lengths are in cells from the first node.

    A node's *mass* is its probability plus its fraction of the variance.

    Attributes:
        total: The sum that normalizes the probabilities. A term that underflows is amplified by at most its inverse.
        log_term: The site's term of log E exp(−‖noisy − x‖² / 2σ²), where the expectation is over the prior.
        mean: The posterior mean.
        mean_variance: The posterior variance, averaged over the sites.
        roughness: The posterior mean of |high-pass filtered b| / b, for the likelihood b of this and all later samples.
        overhangs: For the lower and the upper end of the window: the mass of the outermost node whose mass is not
            negligible, at most 0.5, minus its distance from that end.
    """

    total: Sites
    log_term: Sites
    mean: Sites
    mean_variance: Float[Array, " n"]
    roughness: Sites
    overhangs: Float[Array, "2 d n"]


def compute_marginals(
    blocks: Blocks, windows: Windows, messages: Messages, normalizers: Sites, min_masses: Float[Array, "rows n"]
) -> Marginals:
    """Return the statistics of `messages` and `normalizers`, the results of `compute_messages`.

    Row 0 of `min_masses` is the largest negligible mass of a node, and an optional row 1 that of a local maximum.
    """
    sizes = blocks.repeat(windows.sizes)

    def compute_roughness(start: Index) -> Float[Array, "1 d block"]:
        shifts = enumerate(_HIGH_PASS, PADDING - len(_HIGH_PASS) // 2)
        terms = (tap * blocks.read(messages, (1, None, None, start + shift)) for shift, tap in shifts)
        filtered = functools.reduce(jnp.add, terms)
        return jnp.abs(_multiply_forward(blocks, messages, start, filtered))

    def compute_moments(start: Index) -> Float[Array, "3 d block"]:
        nodes, joint = _read_joint(blocks, messages, start)
        offsets, powers = (nodes - sizes / 2)[None], jnp.arange(3)[:, None, None]
        return joint * jnp.where(powers > 0, offsets, 1) * jnp.where(powers > 1, offsets, 1)

    total, moment, square, roughness = _sum_over_nodes(blocks, windows, {compute_moments: 3, compute_roughness: 1})
    offset = moment / total
    mean, (variance_sum,) = offset + windows.sizes / 2, reduce_arrays(0, [square / total - offset**2])
    mean_variance = variance_sum / len(mean)
    variance, is_approximate = jnp.maximum(jnp.abs(mean_variance)[None], _MIN_VARIANCE), windows.table_row % 2 == 1
    # A coarse pass of a narrow posterior would otherwise keep tails that are wide, but add under 1% to the variance.
    precision = 1 / jnp.where(is_approximate, jnp.clip(1, variance, 100 * variance), variance)
    factors = list(map(blocks.repeat, (1 / total, mean, precision, min_masses)))

    def update_overhangs(start: Index, overhangs: Array) -> Array:
        nodes, joint = _read_joint(blocks, messages, start)
        masses = jnp.abs(joint[0]) * factors[0] * (1 + (nodes - factors[1]) ** 2 * factors[2])
        gaps = jnp.where(jnp.arange(2)[:, None, None] == 0, nodes[None], (sizes - 1 - nodes)[None])
        values = jnp.where(masses < 0.5, masses, 0.5)[None] - gaps
        is_kept = masses > factors[3][:1]
        if len(min_masses) > 1:
            below, above = (_read_joint(blocks, messages, start + shift)[1][0] for shift in (-1, 1))
            is_kept |= (joint[0] > below) & (joint[0] >= above) & (masses > factors[3][1:])
        return jnp.where(is_kept[None] & (values > overhangs), values, overhangs)

    overhangs = fill_array((2, *sizes.shape), -blocks.capacity, sizes.dtype)
    overhangs = blocks.fold(blocks.find_end(windows.sizes), update_overhangs, overhangs)
    is_first = jax.lax.broadcasted_iota(jnp.int32, total.shape, 0) == 0
    log_term = jnp.log(jnp.where(is_first, total, normalizers)) + windows.log_scales - windows.residuals**2 / 2
    return Marginals(
        total, log_term, mean, mean_variance, roughness / total, _combine_nodes(blocks, jax.lax.max, overhangs)
    )


def compute_covariance_product(
    prior: TabulatedPrior,
    blocks: Blocks,
    windows: Windows,
    offset: Sites,
    vector: Sites,
    messages: Messages,
) -> tuple[Sites, Messages]:
    """Return Cov[x] · vector, the derivative of the mean as exp(ε vector · x) tilts the posterior, and `messages`.

    `offset` is the mean minus the noisy signal. It only limits the rounding error. `messages` has two channels.
    """
    centers = (offset - windows.starts) / windows.spacing
    # The sums can be near the limits of the dtype's range, so `vector` is normalized.
    norm = jnp.maximum(jnp.abs(vector).max(0)[None], jnp.finfo(vector.dtype).tiny)
    messages, _ = compute_messages(prior, blocks, windows, messages, (vector / norm, centers))
    repeated_centers = blocks.repeat(centers)

    def compute_moments(start: Index) -> Float[Array, "4 d block"]:
        nodes, joint = _read_joint(blocks, messages, start)
        return jnp.concatenate([joint, joint * (nodes - repeated_centers)[None]])

    total, total_tangent, moment, moment_tangent = _sum_over_nodes(blocks, windows, {compute_moments: 4})
    return windows.spacing**2 * norm * ((moment_tangent - moment / total * total_tangent) / total), messages


def draw_jumps(prior: TabulatedPrior, blocks: Blocks, windows: Windows, messages: Messages, uniforms: Sites) -> Sites:
    """Return the jumps of a random path, by inverting one conditional CDF per uniform.

    Negative weights make a CDF non-monotonic. Counting its entries below the uniform still gives each mode its mass,
    which clipping those weights would not.
    """
    zeros = jnp.zeros_like(windows.spacing)

    def draw_node(previous: Float[Array, "1 n"], site: Index) -> tuple[Array, Array]:
        sizes = get_site(windows.sizes, site)

        def count_nodes(threshold: Array, _: None) -> tuple[Array, Array]:
            def add_block(start: Index, carry: tuple[Array, Array]) -> tuple[Array, Array]:
                nodes = blocks.split_nodes(blocks.get_nodes(start, sizes.dtype))
                terms = blocks.split_nodes(blocks.read(messages, (1, 0, site, PADDING + start)))
                terms *= windows.compute_weights(prior, site, nodes - previous)
                cdf = carry[0] + jnp.cumsum(jnp.where(nodes < sizes, terms, 0), axis=0)
                return cdf[-1:], carry[1] + ((cdf / threshold < 1) & (nodes < sizes - 1)).sum(0, keepdims=True)

            total, count = blocks.fold(blocks.find_end(sizes), add_block, (zeros, zeros))
            return total * (1 - get_site(uniforms, site)), count

        node = jax.lax.scan(count_nodes, zeros, length=2)[1][1]  # The first iteration only finds the total.
        return node, (node - previous)[0]

    _, lags = jax.lax.scan(draw_node, zeros, jnp.arange(len(uniforms), dtype=jnp.int32))
    return prior.convert_to_jumps(windows.spacing, windows.start_jumps + lags)


def _sum_over_nodes(blocks: Blocks, windows: Windows, row_counts: dict[Callable[[Index], _Block], int]) -> list[Sites]:
    """Sum each row that each function of `row_counts` returns for the block at a node, over all nodes."""

    def add_block(start: Index, totals: list[Array]) -> list[Array]:
        return [total + function(start) for total, function in zip(totals, row_counts, strict=True)]

    shape = len(windows.sizes), blocks.size * blocks.signal_count
    zeros = [fill_array((count, *shape), 0, windows.sizes.dtype) for count in row_counts.values()]
    totals = blocks.fold(blocks.find_end(windows.sizes), add_block, zeros)
    return [row for total in totals for row in _combine_nodes(blocks, jax.lax.add, total)]


def _combine_nodes(blocks: Blocks, operation: Callable, block: Float[Array, "*rows block"]) -> Float[Array, "*rows n"]:
    """Reduce over the nodes. On a CPU, a reduction would be a library call, and split the enclosing loop's kernel."""
    return functools.reduce(operation, jnp.split(block, blocks.size, axis=-1))


def _read_joint(blocks: Blocks, messages: Messages, start: Index) -> tuple[Array, _Block]:
    """Return one block of nodes, and their unnormalized probabilities."""
    backward = blocks.read(messages, (1, None, None, PADDING + start))
    return blocks.get_nodes(start, messages.dtype)[None], _multiply_forward(blocks, messages, start, backward)


def _multiply_forward(blocks: Blocks, messages: Messages, start: Index, values: _Block) -> _Block:
    """Return `values` times a block of the forward messages, or zero outside the windows."""
    forward, backward = (blocks.read(messages, (direction, None, None, PADDING + start)) for direction in (0, 1))
    return jnp.where(backward[:1] == 0, 0, multiply_channels(forward, values))
