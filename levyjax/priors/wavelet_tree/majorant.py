"""A diagonal bound Λ ⪰ H on the Hessian of the data term in wavelet coordinates, with a factor of Λ − H.

With the wavelet transform W and the noise scale σ, H = W AᵀA Wᵀ / σ². The tighter the bound, the faster the kernel
mixes. The prior is invariant under a rotation of each node's three orientations, so Λ may use rotated coordinates.
"""

import abc
import functools

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from levyjax._arrays import matmul
from levyjax._validation import Scalar
from levyjax.operators import Operator
from levyjax.operators.svd import SVD, compute_svd
from levyjax.ops.chebyshev import apply_complement_sqrt
from levyjax.priors.wavelet_tree.model import Coefficients, WaveletTreeModel, analyze, synthesize

# Without a factor, the spectrum of Λ⁻¹H must be below this. The polynomial then has an error below 1e-5.
MAX_POLYNOMIAL_EIGENVALUE = 0.95
_POLYNOMIAL_DEGREE = 16


class Majorant(eqx.Module):
    """Λ and H in the coordinates of `transform_image`.

    Attributes:
        diagonal: The diagonal of Λ.
    """

    diagonal: Coefficients

    def transform_image(self, prior: WaveletTreeModel, x: Float[Array, " d"]) -> Coefficients:
        """Return the coordinates of the flat image `x`."""
        return analyze(prior, x)

    def reconstruct_image(self, prior: WaveletTreeModel, coefficients: Coefficients) -> Float[Array, " d"]:
        """Invert `transform_image`."""
        return synthesize(prior, coefficients)

    @abc.abstractmethod
    def apply_hessian(self, prior: WaveletTreeModel, coefficients: Coefficients) -> Coefficients:
        """Return H times `coefficients`."""

    @abc.abstractmethod
    def draw_noise(self, key: PRNGKeyArray, prior: WaveletTreeModel) -> Coefficients:
        """Draw from N(0, Λ − H)."""

    def _filter_image(
        self, prior: WaveletTreeModel, svd: SVD, coefficients: Coefficients, gains: Float[Array, " k"]
    ) -> Coefficients:
        return self.transform_image(prior, svd.filter_signal(self.reconstruct_image(prior, coefficients), gains))


class IsotropicMajorant(Majorant):
    """Λ = λI, with the largest eigenvalue of H. It needs only the SVD of A, and can be built under `jit`."""

    svd: SVD
    eigenvalues: Float[Array, " k"]

    def __init__(self, prior: WaveletTreeModel, operator: Operator, noise_scale: Scalar) -> None:
        self.svd = compute_svd(operator, noise_scale.dtype)
        self.eigenvalues = (self.svd.singular_values / noise_scale) ** 2
        largest = self.eigenvalues.max(initial=0)
        shape = jax.eval_shape(analyze, prior, jnp.zeros(prior.length)).shape
        self.diagonal = jnp.full(shape, jnp.where(largest > 0, largest, 1))

    def apply_hessian(self, prior: WaveletTreeModel, coefficients: Coefficients) -> Coefficients:
        return self._filter_image(prior, self.svd, coefficients, self.eigenvalues)

    def draw_noise(self, key: PRNGKeyArray, prior: WaveletTreeModel) -> Coefficients:
        noise, largest = jax.random.normal(key, self.diagonal.shape, self.diagonal.dtype), self.diagonal[0, 0, 0]
        gains = jnp.sqrt(jnp.maximum(1 - self.eigenvalues / largest, 0)) - 1
        return jnp.sqrt(largest) * (noise + self._filter_image(prior, self.svd, noise, gains))


class BlockMajorant(Majorant):
    """Λ with one 3 × 3 block for each node and channel, which `rotations` diagonalize.

    Attributes:
        rotations: The eigenvectors of each block, which are indexed by the third axis.
        factor: The transpose of the Cholesky factor of Λ − H, or None to apply a polynomial in H instead.
        hessian: H as a matrix, or the SVD of A if the products are faster without one.
        noise_scale: σ.
    """

    rotations: Float[Array, "channels 3 3 nodes"]
    factor: Float[Array, "size size"] | None
    hessian: Float[Array, "size size"] | SVD
    noise_scale: Scalar

    def transform_image(self, prior: WaveletTreeModel, x: Float[Array, " d"]) -> Coefficients:
        return _rotate_nodes(self.rotations, analyze(prior, x))

    def reconstruct_image(self, prior: WaveletTreeModel, coefficients: Coefficients) -> Float[Array, " d"]:
        return synthesize(prior, _rotate_nodes(self.rotations.swapaxes(1, 2), coefficients))

    def apply_hessian(self, prior: WaveletTreeModel, coefficients: Coefficients) -> Coefficients:
        if isinstance(self.hessian, SVD):
            eigenvalues = (self.hessian.singular_values / self.noise_scale) ** 2
            return self._filter_image(prior, self.hessian, coefficients, eigenvalues)
        return matmul(coefficients.ravel(), self.hessian).reshape(coefficients.shape)

    def draw_noise(self, key: PRNGKeyArray, prior: WaveletTreeModel) -> Coefficients:
        noise = jax.random.normal(key, self.diagonal.shape, self.diagonal.dtype)
        if self.factor is None:
            apply_matrix = functools.partial(self.apply_scaled_hessian, prior)
            whitened = apply_complement_sqrt(apply_matrix, noise, MAX_POLYNOMIAL_EIGENVALUE, _POLYNOMIAL_DEGREE)
            return jnp.sqrt(self.diagonal) * whitened
        return matmul(noise.ravel(), self.factor).reshape(noise.shape)

    def apply_scaled_hessian(self, prior: WaveletTreeModel, coefficients: Coefficients) -> Coefficients:
        """Return Λ^(−½) H Λ^(−½) times `coefficients`."""
        inverse_roots = jax.lax.rsqrt(self.diagonal)
        return inverse_roots * self.apply_hessian(prior, inverse_roots * coefficients)


def _rotate_nodes(rotations: Float[Array, "channels 3 3 nodes"], coefficients: Coefficients) -> Coefficients:
    return jax.lax.optimization_barrier(sum(rotations[:, i] * coefficients[:, i, None] for i in range(3)))
