"""Attach the exact Jacobian Cov[x | noisy] / σ² to a posterior mean, without differentiating its computation."""

import functools
from collections.abc import Callable
from typing import NoReturn

import equinox as eqx
import jax
import jax.extend
from jax.custom_derivatives import SymbolicZero
from jax.interpreters import ad, batching, mlir
from jaxtyping import Array, Float, PyTree

from levyjax._validation import Scalar

_DERIVATIVE_ERROR_MESSAGE = (
    "This oracle has one derivative: the first, with respect to noisy. "
    "Apply jax.lax.stop_gradient to sigma and to the parameters of the prior."
)


def attach_jacobian(
    compute_mean: Callable,
    compute_covariance_product: Callable,
    constants: PyTree,
    noisy: Float[Array, " d"],
    sigma: Scalar,
) -> Float[Array, " d"]:
    """Return `compute_mean(constants, noisy, sigma)`, with a first derivative with respect to `noisy` only.

    The derivative calls `compute_covariance_product(constants, noisy, sigma, mean, vector)`.
    """
    arrays, static = eqx.partition(constants, eqx.is_array)

    @jax.custom_jvp
    def evaluate_mean(noisy: Array, sigma: Scalar, arrays: PyTree) -> Array:
        return compute_mean(eqx.combine(arrays, static), noisy, sigma)

    @functools.partial(evaluate_mean.defjvp, symbolic_zeros=True)
    def evaluate_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
        if not all(isinstance(tangent, SymbolicZero) for tangent in jax.tree.leaves(tangents[1:])):
            raise TypeError(_DERIVATIVE_ERROR_MESSAGE)
        noisy, sigma, arrays = forbid_derivative(primals)
        mean = evaluate_mean(noisy, sigma, arrays)

        def apply_jacobian(_: Callable, vector: Array) -> Array:
            return compute_covariance_product(eqx.combine(arrays, static), noisy, sigma, mean, vector) / sigma**2

        # No system is solved: this is the only way to declare a symmetric linear map that supports both grad and vmap.
        return mean, jax.lax.custom_linear_solve(lambda vector: vector, tangents[0], apply_jacobian, symmetric=True)

    return evaluate_mean(noisy, sigma, arrays)


def forbid_derivative(tree: PyTree) -> PyTree:
    """Return the same values. Differentiating through them raises TypeError."""
    return jax.tree.map(lambda leaf: _UNDIFFERENTIABLE.bind(leaf) if eqx.is_inexact_array(leaf) else leaf, tree)


def _raise_derivative_error(*_: object) -> NoReturn:
    raise TypeError(_DERIVATIVE_ERROR_MESSAGE)


# Reverse mode through a scan drops the custom rules inside it, so a custom rule cannot reject a second derivative.
# A primitive is preserved.
_UNDIFFERENTIABLE = jax.extend.core.Primitive("levyjax_undifferentiable")
_UNDIFFERENTIABLE.def_impl(lambda array: array)
_UNDIFFERENTIABLE.def_abstract_eval(lambda array: array)
ad.primitive_jvps[_UNDIFFERENTIABLE] = _raise_derivative_error
batching.defvectorized(_UNDIFFERENTIABLE)
mlir.register_lowering(_UNDIFFERENTIABLE, lambda _, array: [array])
