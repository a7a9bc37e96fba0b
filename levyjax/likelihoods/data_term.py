"""The data term of one measurement as a function of x, for samplers under a likelihood that is not linear."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from levyjax._arrays import build_fixed_noise
from levyjax._validation import Scalar
from levyjax.likelihoods.base import Likelihood
from levyjax.likelihoods.linear_gaussian import LinearGaussian
from levyjax.operators import Operator

_POWER_ITERATION_COUNT = 16


class NonlinearDataTerm(eqx.Module):
    """The counterpart of `LinearGaussian` that needs only gradients. Build it outside a loop.

    Attributes:
        squared_norm: An estimate of ‖A‖².
        noise_scale: `likelihood.estimate_noise_scale()`, or if that is None, an estimate from the curvature.
    """

    operator: Operator
    likelihood: Likelihood
    y: Float[Array, " m"]
    squared_norm: Scalar
    noise_scale: Scalar

    def __init__(self, operator: Operator, likelihood: Likelihood, y: Float[Array, " m"]) -> None:
        self.operator, self.likelihood, self.y = operator, likelihood, y
        self.squared_norm = estimate_squared_norm(operator, y.dtype)
        noise_scale = likelihood.estimate_noise_scale()
        self.noise_scale = jnp.asarray(
            _infer_noise_scale(likelihood, y) if noise_scale is None else noise_scale, y.dtype
        )

    def log_prob(self, x: Float[Array, " d"], signal_variance: Scalar | float | None = None) -> Scalar:
        """Return log p(y | x), tempered as a Gaussian would be if x had an isotropic error of `signal_variance`."""
        log_prob = self.likelihood.log_prob(self.y, self.operator(x))
        if signal_variance is None:
            return log_prob
        return log_prob / (1 + signal_variance * self.estimate_curvature() / self.noise_scale**2)

    def compute_loss(self, x: Float[Array, " d"]) -> Scalar:
        """Return ½‖residual‖², or −`noise_scale`² log p(y | x) if the likelihood defines no residual."""
        ax = self.operator(x)
        if not self._has_residual():
            return -(self.noise_scale**2) * self.likelihood.log_prob(self.y, ax)
        return jnp.sum(self.likelihood.compute_residual(self.y, ax) ** 2) / 2

    def compute_normalized_gradient(self, x: Float[Array, " d"]) -> Float[Array, " d"]:
        """Return ∇L / √L for the loss L. Without a residual, √L is ‖∂L/∂(Ax)‖ / √2, as under Gaussian noise."""
        loss, gradient = jax.value_and_grad(self.compute_loss)(x)
        if not self._has_residual():
            score = jax.grad(self.likelihood.log_prob, 1)(self.y, self.operator(x))
            loss = jnp.sum((self.noise_scale**2 * score) ** 2) / 2
        return gradient * jax.lax.rsqrt(jnp.where(loss > 0, loss, 1))

    def estimate_curvature(self, x: Float[Array, " d"] | None = None) -> Scalar:
        """Estimate the largest curvature of the loss: ‖A‖² times the residual's largest squared slope, at least 1.

        The slope is measured where Ax is 0, y and, if it is given, that of `x`.
        """
        if not self._has_residual():
            return self.squared_norm
        signs = jnp.sign(build_fixed_noise(self.y.shape, self.y.dtype))

        def compute_slopes(ax: Float[Array, " m"]) -> Float[Array, " m"]:
            return jax.jvp(lambda ax: self.likelihood.compute_residual(self.y, ax), (ax,), (signs,))[1]

        # Far beyond the unit interval, y is not a plausible value of Ax under a steep function.
        points = [jnp.zeros_like(self.y), jnp.clip(self.y, -1, 1), *([] if x is None else [self.operator(x)])]
        return self.squared_norm * jnp.nanmax(jax.vmap(compute_slopes)(jnp.stack(points)) ** 2, initial=1)

    def estimate_signal(self) -> tuple[Float[Array, " d"], Scalar]:
        """Return the zero signal, and the RMS value of a signal that would explain its loss."""
        zeros = jnp.zeros(self.operator.length, self.y.dtype)
        power = 2 * jnp.abs(self.compute_loss(zeros)) + self.noise_scale**2
        return zeros, jnp.sqrt(power / (max(len(self.y), 1) * self.estimate_curvature()))

    def _has_residual(self) -> bool:
        return type(self.likelihood).compute_residual is not Likelihood.compute_residual


def _infer_noise_scale(likelihood: Likelihood, y: Float[Array, " m"]) -> Scalar:
    """Return the std of the Gaussian with the likelihood's largest finite curvature where Ax is 0 or y, or else 1."""
    signs = jnp.sign(build_fixed_noise(y.shape, y.dtype))

    def compute_curvatures(ax: Float[Array, " m"]) -> Float[Array, " m"]:
        return jax.jvp(lambda ax: jax.grad(likelihood.log_prob, 1)(y, ax), (ax,), (signs,))[1]

    curvatures = jnp.abs(jax.vmap(compute_curvatures)(jnp.stack([jnp.zeros_like(y), y])))
    curvature = curvatures.max(where=jnp.isfinite(curvatures), initial=0)
    return jax.lax.rsqrt(jnp.where(curvature > 0, curvature, 1))


def build_data_term(
    operator: Operator, likelihood: Likelihood, y: Float[Array, " m"]
) -> LinearGaussian | NonlinearDataTerm:
    """Return the linear Gaussian model if `likelihood` has a Gaussian approximation, and otherwise the general one."""
    return (LinearGaussian if likelihood.has_gaussian_approximation else NonlinearDataTerm)(operator, likelihood, y)


def estimate_squared_norm(operator: Operator, dtype: DTypeLike) -> Scalar:
    """Estimate ‖A‖² by power iteration. It is 1 for the zero operator."""
    if operator.has_orthonormal_rows:
        return jnp.ones((), dtype)

    def apply_gram(_: object, carry: tuple) -> tuple:
        product = operator.adjoint(operator(carry[0]))
        norm = jnp.linalg.norm(product)
        norm = jnp.where(norm > 0, norm, 1)
        return product / norm, norm

    initial = build_fixed_noise((operator.length,), dtype), jnp.ones((), dtype)
    return jax.lax.fori_loop(0, _POWER_ITERATION_COUNT, apply_gram, initial)[1]
