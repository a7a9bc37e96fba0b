"""Draw the jumps from their Gaussian conditional under any design matrix, in O(d³).

Each jump is standardized by its prior standard deviation. With S the diagonal matrix of those and G the Gram matrix,
the posterior precision is I + S G S = L Lᵀ, which remains positive definite when a variance is zero. The unknown is
the offset from a center near the posterior mean, so that one large jump does not cause cancellation in float32.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from levyjax._arrays import PROBE_COUNT, build_rounding_probes, matmul, replace_if
from levyjax._validation import Scalar
from levyjax.ops.cholesky import factorize_and_solve
from levyjax.ops.gaussian import Draw, Normal, can_resolve_noise
from levyjax.ops.scan import compute_running_sum

# The maximum relative rounding error of a pivot.
_PIVOT_TOLERANCE = 4e-3
# The maximum relative error of the posterior variance along a typical direction, if computed from the Gram matrix.
_VARIANCE_TOLERANCE = 0.01
PROBE_COLUMNS, FURTHER_COLUMNS = slice(1, 1 + PROBE_COUNT), slice(1 + PROBE_COUNT, None)  # Of `Factorization.solved`.


class WhitenedLikelihood(NamedTuple):
    """The model `residual = design @ (jumps - center) + standard normal noise`, with `gram = design.T @ design`."""

    design: Float[Array, "m d"]
    gram: Float[Array, "d d"]
    center: Float[Array, " d"]
    residual: Float[Array, " m"]

    def move_center(self, center: Float[Array, " d"]) -> "WhitenedLikelihood":
        """Return the same likelihood, expanded around `center`."""
        return self._replace(center=center, residual=self.residual - matmul(self.design, center - self.center))

    def compute_gradient(self) -> Float[Array, " d"]:
        """Return the gradient of the log likelihood at `center`."""
        return matmul(self.residual, self.design)


class Solution(NamedTuple):
    """A draw of the jumps from their Gaussian conditional.

    Attributes:
        offset: The conditional mean minus the center.
        deviation: The draw minus the conditional mean.
        accurate: Whether the estimated rounding errors are within tolerance.
        signal_variance: The conditional variance of the signal, or None to estimate it by the squared deviation.
    """

    offset: Float[Array, " d"]
    deviation: Float[Array, " d"]
    accurate: Bool[Array, ""]
    signal_variance: Float[Array, " d"] | None = None


class Factorization(NamedTuple):
    """The standardized posterior precision as L Lᵀ, and L⁻¹ times right-hand sides.

    Attributes:
        lower: L.
        std: The prior standard deviation of each jump.
        solved: A column for the gradient of the log posterior at the center, one for each rounding probe, and any
            further columns, each multiplied by `std`.
    """

    lower: Float[Array, "d d"]
    std: Float[Array, " d"]
    solved: Float[Array, "d columns"]

    def solve_backward(
        self, solved_gradient: Float[Array, " d"], normal: Float[Array, " d"]
    ) -> tuple[Float[Array, " d"], Float[Array, " d"]]:
        """Return the offset and the deviation of a `Solution`, for standard normal noise `normal`."""
        return _solve_backward(self.lower, self.std, solved_gradient, normal)

    def is_accurate(self, gram_diagonal: Float[Array, " d"]) -> Bool[Array, ""]:
        """Check the rounding errors. `gram_diagonal` is that of the Gram matrix before any elimination."""
        amplification = _compute_cancellation(gram_diagonal, self.std, jnp.diagonal(self.lower)) ** 2
        return is_gram_accurate(amplification, jnp.sum(self.solved[:, PROBE_COLUMNS] ** 2), self.std > 0)


def factorize_precision(
    gram: Float[Array, "d d"],
    gradient: Float[Array, " d"],
    offset_prior: Normal,
    columns: Float[Array, "d k"] | None = None,
    *,
    probes: Float[Array, "d probes"] | None = None,
    is_matrix_shared: bool = False,
) -> Factorization:
    """Factorize the standardized posterior precision, and apply L⁻¹ to right-hand sides.

    Args:
        gram: The Gram matrix of the whitened design.
        gradient: The gradient of the log likelihood at the center.
        offset_prior: The prior of the jumps minus the center.
        columns: Further right-hand sides.
        probes: The rounding probes, if they differ from `build_probes` because `gram` is a Schur complement.
        is_matrix_shared: See `factorize_and_solve`.
    """
    std = jnp.sqrt(offset_prior.variance)
    probes = build_probes(jnp.diagonal(gram), offset_prior) if probes is None else probes
    rhs = [std * gradient + _standardize_mean(offset_prior), probes]
    rhs += [] if columns is None else [std[:, None] * columns]
    precision = jnp.outer(std, std) * gram + jnp.eye(len(gram), dtype=gram.dtype)
    lower, solved = factorize_and_solve(precision, jnp.column_stack(rhs), is_matrix_shared=is_matrix_shared)
    return Factorization(lower, std, solved)


def solve_by_cholesky(
    key: PRNGKeyArray, likelihood: WhitenedLikelihood, jump_prior: Normal, *, exact_variance: bool = False
) -> Solution:
    """Draw the jumps. `likelihood.center` must equal the prior mean of each jump whose variance is zero.

    `exact_variance` is for Gaussian problems, whose precision is the same in every chain.
    """
    offset_prior = Normal(jump_prior.mean - likelihood.center, jump_prior.variance)
    factor = factorize_precision(
        likelihood.gram, likelihood.compute_gradient(), offset_prior, is_matrix_shared=exact_variance
    )
    return Solution(
        *factor.solve_backward(factor.solved[:, 0], jax.random.normal(key, factor.std.shape, factor.std.dtype)),
        factor.is_accurate(jnp.diagonal(likelihood.gram)),
        _compute_signal_variance(factor.lower, factor.std) if exact_variance else None,
    )


def build_draw(key: PRNGKeyArray, likelihood: WhitenedLikelihood, jump_prior: Normal, solution: Solution) -> Draw:
    """Return the signal of `solution`, or of a QR factorization if the Gram matrix has lost too many digits."""
    exact_variance = solution.signal_variance is not None
    offset, deviation, accurate, variance = replace_if(
        ~solution.accurate, lambda: _solve_by_qr(key, likelihood, jump_prior, exact_variance), solution
    )
    jumps, mean = likelihood.center + (offset + deviation), jnp.cumsum(likelihood.center + offset)
    variance = jnp.cumsum(deviation) ** 2 if variance is None else variance
    power = jnp.sum(jumps**2 * jnp.diagonal(likelihood.gram)) / max(len(likelihood.residual), 1)
    return Draw(compute_running_sum(jumps), jumps, mean, variance, accurate & can_resolve_noise(power))


def build_probes(gram_diagonal: Float[Array, " d"], prior: Normal) -> Float[Array, "d probes"]:
    """Return the rounding probes of the standardized precision, for jumps with the variances of `prior`."""
    return build_rounding_probes(1 + prior.variance * gram_diagonal)


def is_gram_accurate(
    amplification: Float[Array, " d"], total_variance_error: Scalar, is_free: Bool[Array, " d"]
) -> Bool[Array, ""]:
    """Check the rounding errors of an elimination on the Gram matrix.

    Args:
        amplification: The factor by which each pivot is smaller than its entry of the precision.
        total_variance_error: The relative error of the posterior variance, summed over all directions.
        is_free: Whether each jump has a nonzero variance. The errors average out only over those.
    """
    free_count = jnp.maximum(jnp.sum(is_free, dtype=amplification.dtype), 1)
    return _are_pivots_accurate(amplification) & (total_variance_error < _VARIANCE_TOLERANCE * jnp.sqrt(free_count))


def _solve_by_qr(
    key: PRNGKeyArray, likelihood: WhitenedLikelihood, jump_prior: Normal, exact_variance: bool
) -> Solution:
    """Solve without forming the Gram matrix: ten times slower than Cholesky, but it loses half as many digits."""
    offset_prior = Normal(jump_prior.mean - likelihood.center, jump_prior.variance)
    length, std = len(likelihood.center), jnp.sqrt(offset_prior.variance)
    data_rows = jnp.column_stack([likelihood.design * std[None], likelihood.residual])
    prior_rows = jnp.column_stack([jnp.eye(length, dtype=std.dtype), _standardize_mean(offset_prior)])
    upper = jnp.linalg.qr(jnp.vstack([data_rows, prior_rows]), mode="r")[:length]
    lower = upper[:, :length].T
    return Solution(
        *_solve_backward(lower, std, upper[:, length], jax.random.normal(key, std.shape, std.dtype)),
        _are_pivots_accurate(_compute_cancellation(jnp.diagonal(likelihood.gram), std, jnp.diagonal(lower))),
        _compute_signal_variance(lower, std) if exact_variance else None,
    )


def _solve_backward(
    lower: Float[Array, "d d"], std: Float[Array, " d"], solved_gradient: Float[Array, " d"], normal: Float[Array, " d"]
) -> tuple[Float[Array, " d"], Float[Array, " d"]]:
    solved = solve_triangular(lower, jnp.stack([solved_gradient, normal], axis=1), lower=True, trans="T")
    return std * solved[:, 0], std * solved[:, 1]


def _compute_signal_variance(lower: Float[Array, "d d"], std: Float[Array, " d"]) -> Float[Array, " d"]:
    return jnp.sum(jnp.cumsum(solve_triangular(lower, jnp.diag(std), lower=True), axis=1) ** 2, axis=0)


def _standardize_mean(law: Normal) -> Float[Array, " d"]:
    return jnp.where(law.variance == 0, 0, law.mean * jax.lax.rsqrt(law.variance))


def _compute_cancellation(
    gram_diagonal: Float[Array, " d"], std: Float[Array, " d"], pivots: Float[Array, " d"]
) -> Float[Array, " d"]:
    """Return the ratio of each column's norm to its pivot."""
    return jnp.sqrt(1 + std**2 * gram_diagonal) / jnp.abs(pivots)


def _are_pivots_accurate(amplification: Float[Array, " d"]) -> Bool[Array, ""]:
    return jnp.all(amplification * jnp.finfo(amplification.dtype).eps < _PIVOT_TOLERANCE)
