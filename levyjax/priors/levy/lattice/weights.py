"""A law's weights on a lattice of spacing h: numbers wⱼ with Σ wⱼ f(origin + jh) ≈ E f(u) for any smooth f.

Away from the law's peaks, wⱼ is h times the density. Near them it comes from `quadrature`, and can be negative.
*Approximate* weights are an alternative that is always positive, and within a few nats at any spacing.
"""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from levyjax._validation import Scalar
from levyjax.laws import Law
from levyjax.priors.levy.lattice.peaks import Peaks, find_peaks
from levyjax.priors.levy.lattice.quadrature import PEAK_RADIUS, compute_peak_weights, evaluate_test_functions

SPACINGS_PER_OCTAVE = 8
_OCTAVE_RANGE = (-32, 24)  # Of the spacing, relative to `Peaks.median_width`.
_TABLE_RADIUS = 384  # In nodes.
_MIN_TABULATED_LOG = -25  # Smaller weights are too close to underflow, and are computed with a scale.

type _Nodes = Float[Array, "nodes n"]


class WeightTable(eqx.Module):
    """One law's weights at every spacing. A *row* index is 2 · spacing index, plus 1 for the approximate weights.

    Attributes:
        law: The law.
        peaks: Its peaks.
        spacings: The spacings, in increasing geometric order.
        peak_weights: The accurate (index 0) and the approximate (index 1) weights around each peak. They are zero where
            the density is used instead, and NaN where the spacing exceeds `peaks.unlisted_width`.
        values: The weights of the nodes near the origin, in increasing and in decreasing order of the nodes.
        errors: The largest relative error of the accurate weights on the test functions of `quadrature`.
        max_weights: The largest accurate weight.
    """

    law: Law
    peaks: Peaks
    spacings: Float[Array, " spacings"]
    peak_weights: Float[Array, "spacings 2 peaks peak_nodes"]
    values: Float[Array, "rows 2 nodes"]
    errors: Float[Array, " spacings"]
    max_weights: Float[Array, " spacings"]

    def __init__(self, law: Law, spacings: Float[Array, " spacings"] | None = None) -> None:
        self.law, self.peaks = law, find_peaks(law)
        tables = _tabulate_weights(law, self.peaks, spacings)
        self.spacings, self.peak_weights, self.values, self.errors, self.max_weights = tables

    @property
    def origin(self) -> Scalar:
        """The position of node 0: the law's atom or its narrowest peak."""
        return self.peaks.locs[0]

    def get_spacing(self, index: Int[Array, "*shape"]) -> Float[Array, "*shape"]:
        """Return the spacing at `index`, which is clipped to the table."""
        return self.spacings.at[index].get(mode="clip", wrap_negative_indices=False)

    def find_spacing_index(self, spacing: Float[Array, "*shape"]) -> Int[Array, "*shape"]:
        """Return the index of the smallest spacing that is at least `spacing`, or `len(spacings)` if there is none."""
        index = jnp.ceil(jnp.log2(spacing / self.spacings[0]) * SPACINGS_PER_OCTAVE)
        return jnp.where(index < len(self.spacings), jnp.maximum(index, 0), len(self.spacings)).astype(jnp.int32)

    def locate_row(self, spacing: Float[Array, "1 n"], lowest: _Nodes, highest: _Nodes) -> tuple[Array, _Nodes]:
        """Return whether `get_weights` has the nodes from `lowest` to `highest`, and the log scale of their weights.

        The scale keeps the weights of a distant jump from underflowing. It is zero in the table, and near a peak.
        """
        in_table = (lowest > -_TABLE_RADIUS) & (highest < _TABLE_RADIUS)
        if len(self.peaks.locs) > 1:
            return in_table, jnp.zeros_like(lowest)
        nearest = jnp.clip(0, lowest, highest)
        logs = compute_pointwise_logs(self.law, self.origin, spacing, nearest)
        logs = jnp.where(jnp.abs(nearest) > PEAK_RADIUS, logs, 0)
        in_table &= logs > _MIN_TABULATED_LOG
        return in_table, jnp.where(in_table, 0, logs)

    def get_weights(self, starts: Int[Array, " n"], size: int) -> _Nodes:
        """Read `size` consecutive weights from each of `starts`, which are results of `find_entry` plus an offset."""
        numbers = jax.lax.GatherDimensionNumbers(offset_dims=(0,), collapsed_slice_dims=(), start_index_map=(0,))
        return jax.lax.gather(self.values.ravel(), starts[:, None], numbers, (size,), mode="clip")

    def find_entry(self, row: Int[Array, "1 n"], node: _Nodes, reverse: Int[Array, ""]) -> Int[Array, "nodes n"]:
        """Return the index of `node` in the flat table, among the decreasing nodes if `reverse` is 1."""
        column = (1 - 2 * reverse) * jnp.clip(node, -_TABLE_RADIUS, _TABLE_RADIUS).astype(jnp.int32) + _TABLE_RADIUS
        return (2 * row + reverse) * (2 * _TABLE_RADIUS) + column

    def compute_weights(
        self, row: Int[Array, "1 n"], spacing: Float[Array, "1 n"], log_scale: Float[Array, "1 n"], nodes: _Nodes
    ) -> _Nodes:
        """Return the weights of any `nodes`, divided by exp(`log_scale`)."""
        return _compute_weights(self.law, self.peaks, self.peak_weights, row, spacing, log_scale, nodes)


def _compute_weights(
    law: Law, peaks: Peaks, peak_weights: Array, row: Array, spacing: Array, log_scale: Array | float, nodes: Array
) -> Array:
    weights = jnp.exp(compute_pointwise_logs(law, peaks.locs[0], spacing, nodes) - log_scale)
    *_, peak_count, node_count = peak_weights.shape
    for peak in range(peak_count):
        distances = nodes - jnp.round((peaks.locs[peak] - peaks.locs[0]) / spacing) if peak else nodes
        column = jnp.clip(distances + PEAK_RADIUS, 0, node_count - 1).astype(jnp.int32)
        indices = (row * peak_count + peak) * node_count + column
        values = peak_weights.ravel().at[indices].get(mode="promise_in_bounds", wrap_negative_indices=False)
        weights = jnp.where((jnp.abs(distances) > PEAK_RADIUS) | (values == 0), weights, values)
    return weights


def compute_pointwise_logs(
    law: Law, origin: Scalar, spacing: Float[Array, "..."], nodes: Float[Array, "..."]
) -> Float[Array, "..."]:
    """Return the log of `spacing` times the density at `nodes`."""
    return jnp.log(spacing) + law.log_prob(origin + spacing * nodes)


@eqx.filter_jit
def _tabulate_weights(law: Law, peaks: Peaks, spacings: Float[Array, " spacings"] | None) -> tuple[Array, ...]:
    """Return the `spacings`, `peak_weights`, `values`, `errors` and `max_weights` of a `WeightTable`."""
    origin, dtype = peaks.locs[0], peaks.locs.dtype
    offsets = np.arange(-PEAK_RADIUS, PEAK_RADIUS + 1, dtype=dtype)[None]
    # Evaluated next to each peak, because at an atom `log_prob` returns a mass, not a density.
    peak_densities = jnp.exp(law.log_prob(peaks.locs + peaks.widths / 16))

    def tabulate_spacing(spacing: Scalar) -> tuple[Float[Array, "2 peaks peak_nodes"], Scalar, Scalar]:
        quadrature, tests = jax.vmap(lambda loc: compute_peak_weights(law, peaks, spacing, loc))(peaks.locs)
        positions = (peaks.locs - origin) / spacing
        nodes = jnp.round(positions)[:, None] + offsets
        pointwise = jnp.exp(compute_pointwise_logs(law, origin, spacing, nodes))
        # If the pointwise weights have the correct mass, they are preferable: positive, and accurate in the tails.
        is_resolved = (jnp.abs((quadrature - pointwise).sum(1)) < 3e-6 * quadrature.max(1)).all()
        weights = jnp.where(is_resolved, pointwise, quadrature)
        errors = (weights[:, None] * evaluate_test_functions(jnp.asarray(offsets)).swapaxes(0, 1)).sum(2) - tests
        # Each node adjacent to a peak has that peak's whole mass.
        masses = peak_densities * jnp.minimum(spacing, 2.5 * peaks.widths)
        masses = jnp.where(jnp.abs(nodes[None] - positions[:, None, None]) < 1, masses[:, None, None], 0).max(0)
        approximate = jnp.minimum(jnp.maximum(jnp.where(nodes == 0, law.atom, pointwise), masses), 1)
        both = jnp.stack([jnp.where(is_resolved, 0, quadrature), approximate])
        error = (jnp.abs(errors).max(1) / tests.max(1).clip(jnp.finfo(dtype).tiny)).max()
        return jnp.where(spacing < peaks.unlisted_width, both, jnp.nan), error, weights.max()

    if spacings is None:
        spacings = peaks.median_width * np.exp2(np.arange(*_OCTAVE_RANGE, 1 / SPACINGS_PER_OCTAVE)).astype(dtype)
    peak_weights, errors, max_weights = jax.lax.map(tabulate_spacing, spacings)
    rows, radius = jnp.arange(2 * len(spacings), dtype=jnp.int32)[:, None, None], _TABLE_RADIUS
    nodes = jnp.asarray(np.outer([1, -1], np.arange(-radius, radius)), dtype)[None]
    values = _compute_weights(law, peaks, peak_weights, rows, jnp.repeat(spacings, 2)[:, None, None], 0.0, nodes)
    return spacings, peak_weights, values, errors, max_weights
