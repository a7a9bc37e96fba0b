"""Attach a known gradient to a log density, and make second derivatives raise."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from levyjax._validation import Scalar
from levyjax.denoisers.jacobian import forbid_derivative


@jax.custom_jvp
def attach_gradient(value: Scalar, gradient: Float[Array, " d"], noisy: Float[Array, " d"]) -> Scalar:
    """Return `value`, with `gradient` as its derivative with respect to `noisy`."""
    return value


@attach_gradient.defjvp
def _apply_gradient(primals: tuple, tangents: tuple) -> tuple[Scalar, Scalar]:
    return primals[0], jnp.sum(primals[1] * tangents[2])


@jax.custom_jvp
def forbid_second_derivative(noisy: Float[Array, " d"]) -> Float[Array, " d"]:
    """Return `noisy`. Differentiating through the result twice raises TypeError."""
    return noisy


@forbid_second_derivative.defjvp
def _apply_first_derivative(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    return forbid_derivative(primals[0]), tangents[0]
