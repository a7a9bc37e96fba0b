"""Least squares with a penalty on the orthonormal wavelet coefficients of an image."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from levyjax._validation import Scalar
from levyjax.operators import Operator
from levyjax.operators.svd import SVD, compute_svd
from levyjax.priors.wavelet_tree.model import Coefficients, WaveletTreeModel, analyze, repeat_for_nodes, synthesize

_MAX_ITERATIONS = 5000
_ROUNDING_ULPS = 4  # Of a coefficient, in one iteration.


class WaveletLeastSquares(NamedTuple):
    """The data term ½‖y − Ax‖², as a function of the coefficients of x in the wavelet basis of `prior`."""

    prior: WaveletTreeModel
    svd: SVD
    y: Float[Array, " m"]

    @classmethod
    def build(cls, prior: WaveletTreeModel, operator: Operator, y: Float[Array, " m"]) -> "WaveletLeastSquares":
        return cls(prior, compute_svd(operator, y.dtype), y)

    def backproject(self) -> Coefficients:
        return analyze(self.prior, self.svd.operator.adjoint(self.y))

    def apply_hessian(self, coefficients: Coefficients) -> Coefficients:
        image = synthesize(self.prior, coefficients)
        return analyze(self.prior, self.svd.filter_signal(image, self.svd.singular_values**2))


class _FistaState(NamedTuple):
    coefficients: Coefficients
    extrapolated: Coefficients
    momentum_age: Scalar  # The iterations since the last restart.
    converged: Bool[Array, ""]
    iteration_count: Int[Array, ""]


def minimize_wavelet_l2(data_term: WaveletLeastSquares, weight: Scalar, tolerance: float) -> Float[Array, " d"]:
    """Return the minimizer under the Sobolev penalty weight / 2 · Σ 4⁻ʲ w², by conjugate gradients, or NaN.

    The index j of a coefficient w is 0 on the finest level, and the number of levels for the approximation.
    """
    prior, information, depth = data_term.prior, data_term.backproject(), len(data_term.prior.scales)
    level_weights = repeat_for_nodes(prior, jnp.asarray(4.0 ** np.arange(1 - depth, 1), weight.dtype))
    penalty = weight * jnp.pad(level_weights, (prior.root_count, 0), constant_values=4.0**-depth)[None, None]
    diagonal = penalty + jnp.sum(data_term.svd.singular_values**2) / prior.length

    def apply_system(coefficients: Coefficients) -> Coefficients:
        return data_term.apply_hessian(coefficients) + penalty * coefficients

    epsilon = jnp.finfo(weight.dtype).eps
    solution, _ = jax.scipy.sparse.linalg.cg(
        apply_system, information, tol=epsilon, maxiter=_MAX_ITERATIONS, M=lambda residual: residual / diagonal
    )
    image = synthesize(prior, solution)
    decrement = jnp.sum((information - apply_system(solution)) ** 2 / diagonal)
    objective = jnp.sum((data_term.y - data_term.svd.operator(image)) ** 2) + jnp.sum(penalty * solution**2)
    return jnp.where(decrement <= tolerance * objective, image, jnp.nan)


def minimize_wavelet_l1(data_term: WaveletLeastSquares, weight: Scalar, tolerance: float) -> Float[Array, " d"]:
    """Return a minimizer under the penalty weight · ‖w‖₁, by FISTA with adaptive restarts, or NaN.

    It converges when the optimality condition of each coefficient holds to √tolerance · weight, or to its rounding.
    """
    information = data_term.backproject()
    largest_eigenvalue = jnp.max(data_term.svd.singular_values, initial=0) ** 2
    step_size = 1 / jnp.where(largest_eigenvalue > 0, largest_eigenvalue, 1)
    threshold = step_size * weight

    def run_iteration(state: _FistaState) -> _FistaState:
        point = state.extrapolated
        descended = point - step_size * (data_term.apply_hessian(point) - information)
        updated = descended - jnp.clip(descended, -threshold, threshold)
        # If the rounding error is comparable to the threshold, a small step does not show optimality.
        rounding_error = jnp.minimum(
            _ROUNDING_ULPS * jnp.finfo(point.dtype).eps * jnp.abs(point).max(), threshold / 100
        )
        converged = jnp.abs(updated - point).max() <= tolerance**0.5 * threshold + rounding_error
        displacement = updated - state.coefficients
        age = jnp.where(jnp.sum((updated - point) * displacement) < 0, 0, state.momentum_age + 1)
        return _FistaState(updated, updated + age / (age + 3) * displacement, age, converged, state.iteration_count + 1)

    zeros = jnp.zeros_like(information)
    final = jax.lax.while_loop(
        lambda state: ~state.converged & (state.iteration_count < _MAX_ITERATIONS),
        run_iteration,
        _FistaState(zeros, zeros, jnp.zeros_like(weight), jnp.array(False), jnp.array(0)),
    )
    return jnp.where(final.converged, synthesize(data_term.prior, final.coefficients), jnp.nan)
