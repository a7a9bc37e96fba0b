"""Update the Gaussians of each pair of sites in sequence, by rank-2 (Woodbury) updates of a tableau.

For the design D, the covariance C of y and the residual r, the tableau is DᵀC⁻¹D, with DᵀC⁻¹r as its last column.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from levyjax._validation import Scalar
from levyjax.ops.gaussian import Normal
from levyjax.priors.levy.tempering.pairs import OUTCOMES, select_outcome


def update_pairs(
    tableau: Float[Array, "sites columns"], changes: Normal, scores: Float[Array, "pairs 4"], beta: Scalar
) -> tuple[Int[Array, " pairs"], Float[Array, " pairs"]]:
    """Return each pair's outcome and its gain in log likelihood. `changes` has the shape (pairs, 2)."""
    is_last_column = jnp.arange(tableau.shape[1]) == tableau.shape[1] - 1

    def update_pair(tableau: Array, pair: tuple) -> tuple[Array, tuple[Array, Scalar]]:
        start, change, scores = pair
        rows = jax.lax.dynamic_slice_in_dim(tableau, start, 2)
        gains, coefficients = _compute_outcomes(jax.lax.dynamic_slice_in_dim(rows, start, 2, 1), rows[:, -1], change)
        outcome = select_outcome(scores, gains, beta)
        inverse_first, inverse_second, inverse_cross, offset_first, offset_second = coefficients[:, outcome]
        first = inverse_first * rows[0] + inverse_cross * rows[1] + is_last_column * offset_first
        second = inverse_cross * rows[0] + inverse_second * rows[1] + is_last_column * offset_second
        return tableau - jnp.outer(rows[0, :-1], first) - jnp.outer(rows[1, :-1], second), (outcome, gains[outcome])

    return jax.lax.scan(update_pair, tableau, (2 * jnp.arange(len(scores)), changes, scores))[1]


def _compute_outcomes(
    curvature: Float[Array, "2 2"], gradient: Float[Array, "2"], change: Normal
) -> tuple[Float[Array, "4"], Float[Array, "5 4"]]:
    """Return each outcome's gain in log likelihood, and the coefficients of its update.

    With the pair's block G of the tableau, and its changes V of variance and μ of mean, those are the three entries of
    K = (I + V G)⁻¹ V and the two of μ − K G μ.
    """
    (first, cross), (_, second) = curvature
    (mean_first, mean_second), (variance_first, variance_second) = (
        jnp.where(OUTCOMES.T, values[:, None], 0) for values in change
    )
    factor_first, factor_second = 1 + variance_first * first, 1 + variance_second * second
    coupling = variance_first * variance_second * cross
    determinant = factor_first * factor_second - coupling * cross
    inverse = [
        entry / determinant for entry in (variance_first * factor_second, variance_second * factor_first, -coupling)
    ]

    predicted_first, predicted_second = (
        first * mean_first + cross * mean_second,
        cross * mean_first + second * mean_second,
    )
    new_first, new_second = gradient[0] - predicted_first, gradient[1] - predicted_second
    gains = mean_first * (gradient[0] + new_first) + mean_second * (gradient[1] + new_second)
    gains += inverse[0] * new_first**2 + inverse[1] * new_second**2 + 2 * inverse[2] * new_first * new_second
    offset_first = mean_first - inverse[0] * predicted_first - inverse[2] * predicted_second
    offset_second = mean_second - inverse[2] * predicted_first - inverse[1] * predicted_second
    return (gains - jnp.log(determinant)) / 2, jnp.stack([*inverse, offset_first, offset_second])
