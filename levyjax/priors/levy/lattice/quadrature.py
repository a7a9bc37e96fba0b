"""Lattice weights near a peak of a law, where the density at the nodes is not an accurate weight.

A node's weight is the expectation of its Lagrange basis polynomial under the law, by Gauss–Legendre quadrature on
panels that are graded towards the peaks. That is accurate for a peak of any width, and can be negative.
"""

import math

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from levyjax._validation import Scalar
from levyjax.laws import Law
from levyjax.priors.levy.lattice.peaks import Peaks

PEAK_RADIUS = 16  # The number of nodes on each side of a peak that have quadrature weights.
_STENCIL = range(-5, 6)  # Centered, so that the interpolant is smooth at the node under a peak.
_GRADING = 2.0 ** np.arange(-6, 42)  # The panel boundaries, in multiples of a peak's width.
_TEST_MEANS, _TEST_STD = np.linspace(-1.75, 1.75, 8), 0.9  # In cells.
_GAUSS_POINTS, _GAUSS_WEIGHTS = np.polynomial.legendre.leggauss(8)


def compute_peak_weights(
    law: Law, peaks: Peaks, spacing: Scalar, loc: Scalar
) -> tuple[Float[Array, " peak_nodes"], Float[Array, " tests"]]:
    """Return the weights of the 2 · PEAK_RADIUS + 1 nodes nearest `loc`, on the lattice through the first peak.

    Also return the expectations of the test functions, centered on the middle node.
    """
    dtype, center_node = spacing.dtype, jnp.round((loc - peaks.locs[0]) / spacing)
    phase = (loc - peaks.locs[0]) / spacing - center_node
    # Distances are relative to the peak, not to a node, so that a peak far narrower than a cell is not rounded away.
    grading = jnp.asarray(np.concatenate([-_GRADING, [0], _GRADING]), dtype)
    graded = (peaks.locs - loc)[:, None] + jnp.outer(peaks.widths, grading)
    radius = PEAK_RADIUS + max(_STENCIL)
    midpoints = spacing * (jnp.arange(-radius, radius + 2, dtype=dtype) - 0.5 - phase)
    boundaries = jnp.sort(jnp.concatenate([midpoints, jnp.clip(graded.ravel(), midpoints[0], midpoints[-1])]))
    centers, half_widths = (boundaries[1:] + boundaries[:-1]) / 2, jnp.diff(boundaries) / 2
    distances = centers[:, None] + jnp.outer(half_widths, jnp.asarray(_GAUSS_POINTS, dtype))
    masses = jnp.outer(half_widths, jnp.asarray(_GAUSS_WEIGHTS, dtype)) * jnp.exp(law.log_prob(loc + distances))

    nearest = jnp.round(centers / spacing + phase)
    positions = distances / spacing + (phase - nearest[:, None])
    nodes = np.arange(-PEAK_RADIUS, PEAK_RADIUS + 1, dtype=dtype)
    integrals = (masses[None] * _evaluate_lagrange_basis(positions)).sum(2)
    is_target = (nearest[None] + np.array(_STENCIL, dtype)[:, None])[None] == nodes[:, None, None]
    weights = jnp.where(is_target, integrals[None], 0).sum((1, 2)) + jnp.where(nodes == -center_node, law.atom, 0)
    tests = (masses[None] * evaluate_test_functions(positions + nearest[:, None])).sum((1, 2))
    return weights, tests + law.atom * evaluate_test_functions(-center_node[None, None])[:, 0, 0]


def evaluate_test_functions(positions: Float[Array, "rows columns"]) -> Float[Array, "tests rows columns"]:
    """Evaluate Gaussians that the lattice barely resolves, at `positions` in cells."""
    return jnp.exp(-(((positions[None] - _TEST_MEANS.astype(positions.dtype)[:, None, None]) / _TEST_STD) ** 2) / 2)


def _evaluate_lagrange_basis(positions: Float[Array, "panels points"]) -> Float[Array, "stencil panels points"]:
    nodes = np.array(_STENCIL, positions.dtype)[:, None, None]
    others = [np.roll(nodes, shift) for shift in range(1, len(nodes))]
    scales = math.prod(nodes - other for other in others)
    return jnp.asarray(math.prod(positions[None] - other for other in others)) / scales
