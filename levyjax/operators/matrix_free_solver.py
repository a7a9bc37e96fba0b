"""Draw a signal with Gaussian jumps from its posterior, using only products with the operator and its adjoint.

The method is perturb-and-MAP (Papandreou and Yuille, 2010): add noise to the measurements and to the prior means, and
solve the normal equations by preconditioned conjugate gradients.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from levyjax._arrays import compute_increments, compute_increments_adjoint, replace_if
from levyjax._validation import Scalar
from levyjax.operators.base import Operator
from levyjax.ops.gaussian import Draw, Normal, can_resolve_noise
from levyjax.ops.tridiagonal import compute_covariance_product

_MAX_ITERATIONS = 2000
# Mean squared errors relative to the posterior variance: the stopping criterion, and the bound for `Draw.accurate`.
_TARGET_ERROR, _MAX_ERROR = 1e-6, 1e-4


def draw_signal(
    key: PRNGKeyArray,
    operator: Operator,
    position: Float[Array, " d"],
    jumps: Float[Array, " d"],
    jump_prior: Normal,
    residual: Normal,
) -> Draw:
    """Draw the signal, by solving for its offset from `position`.

    Args:
        key: A PRNG key.
        operator: The linear operator A.
        position: The current signal x.
        jumps: The increments of `position`.
        jump_prior: The mean and variance of each jump. The variances must be positive.
        residual: y − Ax minus the mean of the noise, and the variance of the noise.

    Returns:
        The draw. Its `mean` is the draw itself and its `variance` is zero, because the conditional moments would cost
        more than the Monte Carlo error that they remove.
    """

    def draw_information_vector(key: PRNGKeyArray, law: Normal) -> Float[Array, "..."]:
        return law.mean / law.variance + jax.random.normal(key, law.mean.shape, law.mean.dtype) / jnp.sqrt(law.variance)

    def apply_adjoint(data_term: Float[Array, " m"], jump_term: Float[Array, " d"]) -> Float[Array, " d"]:
        return operator.adjoint(data_term) + compute_increments_adjoint(jump_term)

    def apply_precision(offset: Float[Array, " d"]) -> Float[Array, " d"]:
        return apply_adjoint(operator(offset) / residual.variance, compute_increments(offset) / jump_prior.variance)

    data_key, jump_key, probe_key = jax.random.split(key, 3)
    probe = jax.random.normal(probe_key, position.shape, position.dtype)
    apply_preconditioner, data_precision, jump_precision = build_preconditioner(
        operator, probe, jump_prior.variance, residual.variance
    )
    rhs = apply_adjoint(
        draw_information_vector(data_key, residual),
        draw_information_vector(jump_key, jump_prior._replace(mean=jump_prior.mean - jumps)),
    )
    tolerance = jnp.sqrt(_TARGET_ERROR * len(rhs) * jnp.minimum(data_precision, jump_precision))
    offset, _ = jax.scipy.sparse.linalg.cg(
        apply_precision, rhs, M=apply_preconditioner, tol=0, atol=tolerance, maxiter=_MAX_ITERATIONS
    )
    solver_residual = rhs - apply_precision(offset)
    accurate = jnp.mean(solver_residual * apply_preconditioner(solver_residual)) < _MAX_ERROR
    accurate &= can_resolve_noise(data_precision * jnp.sum(position**2) / max(operator.rows, 1))
    return Draw(
        position + offset, jumps + compute_increments(offset), position + offset, jnp.zeros_like(offset), accurate
    )


def build_preconditioner(
    operator: Operator, probe: Float[Array, " d"], variances: Float[Array, " d"], noise_variance: Float[Array, "..."]
) -> tuple[Callable[[Float[Array, " d"]], Float[Array, " d"]], Scalar, Scalar]:
    """Approximate the posterior covariance by that of denoising, with a correction for the operator's null space.

    Args:
        operator: The linear operator A.
        probe: White noise, from which the operator's gain and null space are estimated.
        variances: The prior variance of each jump.
        noise_variance: The variance of the noise, a scalar or one per measurement.

    Returns:
        A function that multiplies a vector by the approximate covariance, the mean precision that the measurements
        add to a sample, and the geometric mean of the jumps' precisions.
    """

    def apply_denoising_covariance(vector: Float[Array, " d"]) -> Float[Array, " d"]:
        return compute_covariance_product(variances, jnp.full_like(vector, data_precision), vector)

    def amplify_null_space(vector: Float[Array, " d"]) -> Float[Array, " d"]:
        return jnp.fft.irfft(gains * jnp.fft.rfft(vector), len(vector))

    def apply_preconditioner(vector: Float[Array, " d"]) -> Float[Array, " d"]:
        product = apply_denoising_covariance(vector)
        return replace_if(
            gains.any(), lambda: product + apply_denoising_covariance(amplify_null_space(product)), product
        )

    data_precision = jnp.sum(operator(probe) ** 2 / noise_variance) / len(probe)
    jump_precision = jnp.exp(-jnp.log(variances).mean())
    response = operator.adjoint(operator(probe) / noise_variance)
    gains = _compute_null_space_gains(probe, response, data_precision, jump_precision)
    return apply_preconditioner, data_precision, jump_precision


def _compute_null_space_gains(
    probe: Float[Array, " d"], response: Float[Array, " d"], data_precision: Scalar, jump_precision: Scalar
) -> Float[Array, " frequencies"]:
    """Return the Woodbury correction at each low frequency in the operator's null space, for equal jump variances.

    Only the prior constrains those frequencies. Without the correction, the iteration count grows with the length.
    """
    half_angles = jnp.pi * jnp.maximum(jnp.arange(len(probe) // 2 + 1, dtype=probe.dtype), 0.25) / len(probe)
    prior_precision = 4 * jnp.sin(half_angles) ** 2 * jump_precision
    in_null_space = jnp.abs(jnp.fft.rfft(response)) < 1e-4 * data_precision * jnp.linalg.norm(probe)
    return jnp.where(in_null_space & (prior_precision < data_precision), data_precision**2 / prior_precision, 0)
