"""Optimize the blocks of a `BlockMajorant` for one problem. It runs on the host, once for all chains."""

__lazy_modules__ = ["scipy.linalg", "scipy.sparse.linalg"]

from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
import scipy.sparse.linalg
from jaxtyping import Array, Float

from levyjax._precision import copy_to_default_device, enable_float64_on_cpu
from levyjax._validation import Scalar, cast_floats
from levyjax.operators import Operator
from levyjax.operators.svd import build_implicit_svd
from levyjax.ops.platform import select_for_platform
from levyjax.priors.wavelet_tree.majorant import MAX_POLYNOMIAL_EIGENVALUE, BlockMajorant, IsotropicMajorant
from levyjax.priors.wavelet_tree.model import (
    Coefficients,
    WaveletTreeModel,
    analyze,
    compute_state_probs,
    expand_variances,
    repeat_for_nodes,
    synthesize,
)

_PROBE_COUNT, _ITERATION_COUNT, _FIRST_REWEIGHTED_ITERATION = 48, 60, 3
_HESSIAN_BATCH_SIZE = 128
_DENSE_MARGIN = 1.005
# The probability that this many Lanczos steps underestimate by this margin is below 1e-8, at any size in use
# (Kuczyński and Woźniakowski, 1992).
_LANCZOS_STEP_COUNT, _MATRIX_FREE_MARGIN = 60, 1.05


def build_dense_majorant(prior: WaveletTreeModel, operator: Operator, noise_scale: Scalar) -> BlockMajorant:
    """Return a majorant with a Cholesky factor, computed in float64. It takes O(d³) time and O(d²) memory."""
    variances, dtype = np.asarray(_compute_typical_variances(prior), float), noise_scale.dtype
    with enable_float64_on_cpu():
        parts = cast_floats(copy_to_default_device((prior, operator)), jnp.float64)
        hessian = np.asarray(_compute_gram_matrix(*parts)) / float(noise_scale) ** 2
    single_hessian = hessian.astype(np.float32)
    diagonal, rotations = _optimize_blocks(
        lambda probes: (probes.reshape(len(probes), -1) @ single_hessian).reshape(probes.shape), variances
    )
    for _ in range(2):
        hessian = np.einsum("cijn,cink->kcjn", rotations, hessian.reshape(*diagonal.shape, -1)).reshape(hessian.shape)
    roots = np.sqrt(diagonal).ravel()
    scaled = hessian / roots / roots[:, None]
    scale = _estimate_largest_eigenvalue(scaled.dot, len(roots))
    while True:  # The estimate is a lower bound. A successful factorization proves the inequality.
        scale *= _DENSE_MARGIN
        try:
            factor = scipy.linalg.cholesky(scale * np.eye(len(roots)) - scaled, overwrite_a=True) * roots
            break
        except np.linalg.LinAlgError:
            continue
    # On a CPU, two wavelet transforms and a filter are faster than a product with H. An accelerator favours one kernel.
    svd = None if select_for_platform(cpu=False, accelerator=True) else _build_svd(operator, dtype)
    arrays = jnp.asarray(scale * diagonal, dtype), jnp.asarray(rotations, dtype), jnp.asarray(factor, dtype)
    return BlockMajorant(*arrays, jnp.asarray(hessian, dtype) if svd is None else svd, noise_scale)


def build_matrix_free_majorant(prior: WaveletTreeModel, operator: Operator, noise_scale: Scalar) -> BlockMajorant:
    """Return a majorant without a factor. It takes about 3,000 products with H, and O(d) memory."""
    isotropic, dtype = eqx.filter_jit(IsotropicMajorant)(prior, operator, noise_scale), noise_scale.dtype
    diagonal, rotations = _optimize_blocks(
        lambda probes: np.asarray(_map_rows(isotropic.apply_hessian, prior, jnp.asarray(probes, dtype))),
        np.asarray(_compute_typical_variances(prior), float),
    )

    def build_scaled_majorant(scale: float) -> BlockMajorant:
        arrays = jnp.asarray(scale * diagonal, dtype), jnp.asarray(rotations, dtype)
        return BlockMajorant(*arrays, None, isotropic.svd, noise_scale)

    apply_matrix = build_scaled_majorant(1.0).apply_scaled_hessian
    largest = _estimate_largest_eigenvalue(
        lambda vector: np.ravel(_map_rows(apply_matrix, prior, jnp.asarray(vector.reshape(1, *diagonal.shape), dtype))),
        diagonal.size,
    )
    return build_scaled_majorant(largest * _MATRIX_FREE_MARGIN / MAX_POLYNOMIAL_EIGENVALUE)


_build_svd = eqx.filter_jit(build_implicit_svd)


@eqx.filter_jit
def _map_rows(apply_matrix: Callable, prior: WaveletTreeModel, rows: Array) -> Array:
    return jax.lax.map(lambda row: apply_matrix(prior, row), rows)


@eqx.filter_jit
def _compute_typical_variances(prior: WaveletTreeModel) -> Coefficients:
    """Return each coefficient's mean variance over the states of positive scale, or a small one if there are none."""
    probabilities = jnp.where(prior.scales > 0, compute_state_probs(prior), 0)
    means = jnp.sum(probabilities * prior.scales**2, axis=1) / probabilities.sum(1)
    return expand_variances(
        prior, repeat_for_nodes(prior, jnp.where(means > 0, means, 1e-8 * prior.approximation_scale**2))
    )


@eqx.filter_jit
def _compute_gram_matrix(prior: WaveletTreeModel, operator: Operator) -> Float[Array, "size size"]:
    """Return W AᵀA Wᵀ."""
    template = _compute_typical_variances(prior)

    def compute_row(index: Array) -> Float[Array, " size"]:
        image = synthesize(prior, jax.nn.one_hot(index, template.size, dtype=template.dtype).reshape(template.shape))
        return analyze(prior, operator.adjoint(operator(image))).ravel()

    # Padding to whole batches avoids a second compilation for the remainder.
    indices = jnp.arange(template.size + -template.size % _HESSIAN_BATCH_SIZE)
    return jax.lax.map(compute_row, indices, batch_size=_HESSIAN_BATCH_SIZE)[: template.size]


def _optimize_blocks(
    apply_hessian: Callable, variances: Float[np.ndarray, "channels 3 nodes"]
) -> tuple[Float[np.ndarray, "channels 3 nodes"], Float[np.ndarray, "channels 3 3 nodes"]]:
    """Return the eigenvalues and eigenvectors of blocks Λⱼ with Λ ⪰ H approximately, and a small Σ cⱼ tr Λⱼ.

    This is a fixed-point iteration on a low-rank factor of the dual of that semidefinite program. The weight cⱼ tends
    to the conditional variance of the block. `apply_hessian` takes coefficients with a leading batch axis.
    """

    def multiply_probes(probes: np.ndarray) -> np.ndarray:
        return apply_hessian(np.ascontiguousarray(probes.transpose(3, 0, 2, 1), np.float32)).transpose(1, 3, 2, 0)

    prior_precisions = 1 / variances[:, 0, :, None]
    probes = np.random.default_rng(0).standard_normal((*prior_precisions.shape[:2], 3, _PROBE_COUNT))
    mean_diagonals = np.mean(probes * multiply_probes(probes), axis=(2, 3))[..., None]
    weights = 1 / (np.maximum(mean_diagonals, 0) + prior_precisions)
    for iteration in range(_ITERATION_COUNT):
        products = np.ascontiguousarray(multiply_probes(probes), float)
        squares, vectors = np.linalg.eigh(products @ products.mT)
        roots = np.sqrt(np.maximum(squares, 1e-10 * squares[..., -1:] + 1e-60))
        values = roots / np.sqrt(weights)
        if iteration >= _FIRST_REWEIGHTED_ITERATION:
            weights = np.sqrt(weights / (values.mean(-1, keepdims=True) + prior_precisions))
        probes = (vectors * (np.sqrt(weights) / roots)[..., None, :]) @ vectors.mT @ products
    return np.moveaxis(values + 1e-3 * prior_precisions + 1e-4 * values[..., -1:], 1, -1), np.moveaxis(vectors, 1, -1)


def _estimate_largest_eigenvalue(apply_matrix: Callable, size: int) -> float:
    """Return a lower bound from the Lanczos method, or 1 for a zero matrix."""
    start = np.random.default_rng(0).standard_normal(size)
    if not np.any(apply_matrix(start)):
        return 1.0
    matrix = scipy.sparse.linalg.LinearOperator((size, size), apply_matrix, dtype=float)
    step_count = min(_LANCZOS_STEP_COUNT, size)
    return float(scipy.sparse.linalg.eigsh(matrix, 1, which="LA", v0=start, ncv=step_count, tol=3e-3)[0][0])
