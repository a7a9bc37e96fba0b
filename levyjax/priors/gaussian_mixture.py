"""The Gaussian mixture prior, whose denoiser and whose posterior under Gaussian noise are closed forms."""

import math
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from levyjax._arrays import matmul
from levyjax._validation import (
    ArrayInput,
    Scalar,
    ShapeInput,
    as_float_array,
    check_last_axis,
    check_positive,
    check_shape,
    is_traced,
    match_dtype,
)
from levyjax.diffusion.info import FailureCause
from levyjax.interfaces import DenoisingPosterior, ExactDenoiser, GibbsInfo, Kernel, Prior, SweepCounts
from levyjax.mcmc import ChainMethod
from levyjax.operators.structure import check_max_length
from levyjax.ops.gaussian import can_resolve_noise
from levyjax.problem import Problem

MAX_POSTERIOR_LENGTH = 1024
_SYMMETRY_TOLERANCE = 1e-5  # Relative to the geometric mean of the two diagonal entries.


class GaussianMixturePrior(Prior):
    """p(x) = Σₖ weights[k] · N(x; means[k], covariances[k]).

    Its posterior under Gaussian noise is again a Gaussian mixture, so its kernel draws exact, independent samples, and
    both oracles are exact. `levyjax.posterior` refuses other noise, and signals longer than 1,024.

    Args:
        weights: Positive weights of shape (k,). They are normalized to sum to 1.
        means: The component means, of shape (k, d).
        covariances: Symmetric positive definite matrices, of shape (k, d, d). Concrete values are diagonalized in
            float64. The derivative with respect to a traced matrix is NaN if it has a repeated eigenvalue.

    Attributes:
        eigenvectors: The eigenvectors of each covariance, as columns, of shape (k, d, d).
        scales: The square roots of the eigenvalues, of shape (k, d).

    Raises:
        ValueError: If the shapes are inconsistent, a value is not finite, a weight is not positive, or a covariance
            is not symmetric positive definite.
    """

    weights: Float[Array, " k"]
    means: Float[Array, "k d"]
    eigenvectors: Float[Array, "k d d"]
    scales: Float[Array, "k d"]

    def __init__(self, weights: ArrayInput, means: ArrayInput, covariances: ArrayInput) -> None:
        weight_array, mean_array = check_positive("weights", weights, ndim=1), as_float_array("means", means, ndim=2)
        covariance_array = as_float_array("covariances", covariances)
        (component_count,), length = weight_array.shape, mean_array.shape[1]
        shapes = weight_array.shape, mean_array.shape, covariance_array.shape
        if shapes[1:] != ((component_count, length), (component_count, length, length)) or not mean_array.size:
            raise ValueError(
                "weights, means and covariances must have shapes (k,), (k, d) and (k, d, d), with k and d at least 1, "
                "but got {}, {} and {}.".format(*shapes)
            )
        if is_traced(covariance_array):
            eigenvalues, eigenvectors = jnp.linalg.eigh(covariance_array)
        else:
            eigenvalues, eigenvectors = _diagonalize_covariances(np.asarray(covariances, np.float64))
        dtype = jnp.result_type(weight_array, mean_array, covariance_array)
        self.weights, self.means = (weight_array / weight_array.sum()).astype(dtype), mean_array.astype(dtype)
        self.eigenvectors, self.scales = jnp.asarray(eigenvectors, dtype), jnp.asarray(eigenvalues**0.5, dtype)

    @property
    def event_shape(self) -> tuple[int, ...]:
        """`(d,)`."""
        return self.means.shape[-1:]

    @property
    def covariances(self) -> Float[Array, "k d d"]:
        """The covariance matrices, reconstructed from `eigenvectors` and `scales`."""
        factors = self._compute_factors()
        return matmul(factors, factors.mT)

    @property
    def is_gaussian(self) -> bool:
        """Whether there is a single component."""
        return len(self.weights) == 1

    def sample(self, key: PRNGKeyArray, shape: ShapeInput = ()) -> Float[Array, "... d"]:
        """Draw independent signals.

        Args:
            key: A random key.
            shape: The batch shape.

        Returns:
            An array of shape `(*shape, d)`.
        """
        batch_shape = check_shape(shape)
        return _draw_signals(key, self, math.prod(batch_shape)).reshape(*batch_shape, self.length)

    def log_prob(self, x: ArrayInput) -> Float[Array, "..."]:
        """Return the log density of signals `x` of shape (..., d).

        Raises:
            ValueError: If the last axis of `x` does not have d entries.
        """
        signals, prior = match_dtype(x, self)
        check_last_axis("x", signals, self.length)
        return _compute_log_densities(prior, signals)

    def build_kernel(self, problem: Problem, y: Float[Array, " m"]) -> Kernel:
        """Build a kernel that draws exact, independent samples. It costs O(k d³) to build, and O(d²) for each step."""
        self.check_problem(problem)
        noise = problem.likelihood.approximate_noise()
        matrix = problem.operator.as_matrix(y.dtype)
        posterior = _condition_on_measurement(self, matrix, y - noise.loc, noise.scale)
        signal_power = jnp.mean(matmul(jnp.abs(matrix), jnp.abs(posterior.compute_mean())) ** 2) if len(y) else 0
        return _IndependentKernel(posterior, can_resolve_noise(signal_power / noise.scale**2))

    def check_problem(self, problem: Problem) -> None:
        """Raise ValueError unless the noise of `problem` is Gaussian and the signal has at most 1,024 entries."""
        if not problem.likelihood.is_additive and not problem.likelihood.is_gaussian:
            raise TypeError(
                "The posterior of GaussianMixturePrior requires additive Gaussian noise, but the likelihood is "
                f"{type(problem.likelihood).__name__}. Use noise=Gauss(scale)."
            )
        if not problem.likelihood.is_gaussian:
            raise ValueError(
                f"The posterior of a GaussianMixturePrior requires Gaussian noise, but got "
                f"{type(problem.noise).__name__} noise. Use noise=Gauss(scale)."
            )
        check_max_length(MAX_POSTERIOR_LENGTH, self.length, "the posterior of a GaussianMixturePrior")

    def get_working_set_size(self, problem: Problem) -> int:
        """Return the size of the component means, or a fraction of that of one covariance factor."""
        return self.length * max(len(self.weights), self.length // 8)

    def select_chain_method(self, problem: Problem, default: ChainMethod) -> ChainMethod:
        """Evaluate the closed form in float64."""
        return default._replace(uses_float64=True)

    def build_denoising_kernel(self, problem: Problem, noisy: Float[Array, " d"]) -> Kernel:
        """Build a kernel that draws exact, independent samples, in O(k d²)."""
        posterior = _condition_on_noisy_signal(self, noisy, problem.likelihood.approximate_noise().scale)
        return _IndependentKernel(posterior, jnp.array(True))

    def get_sweep_counts(self) -> SweepCounts:
        """Return one sweep and no burn-in, which is exact."""
        zeros = jnp.zeros(2, int)
        return SweepCounts(jnp.array([1.0, 10.0]), zeros, zeros + 1, zeros)

    def build_exact_denoiser(self, tolerance: float | None) -> ExactDenoiser:
        """Build the closed-form denoiser, which ignores `tolerance`."""
        return _MixtureDenoiser(len(self.weights))

    def _compute_factors(self) -> Float[Array, "k d d"]:
        """Return matrices L with L Lᵀ equal to each covariance."""
        return self.eigenvectors * self.scales[:, None, :]


class _MixturePosterior(DenoisingPosterior):
    """Component k has the mean `origin + offsets[k]`, and the covariance factor `bases[k] * scales[k]`."""

    log_weights: Float[Array, " k"]
    log_evidence: Scalar
    origin: Float[Array, " d"]
    offsets: Float[Array, "k d"]
    bases: Float[Array, "k d d"]
    scales: Float[Array, "k d"]

    def compute_mean(self) -> Float[Array, " d"]:
        return self.origin + self._average_components(self.offsets)

    def compute_variance(self) -> Float[Array, " d"]:
        within = _apply_matrices(self.bases**2, self.scales**2)
        return self._average_components(within + self._compute_deviations() ** 2)

    def compute_covariance_product(self, vector: Float[Array, " d"]) -> Float[Array, " d"]:
        within = _apply_matrices(self.bases, self.scales**2 * matmul(vector, self.bases))
        deviations = self._compute_deviations()
        return self._average_components(within + deviations * matmul(deviations, vector)[:, None])

    def compute_log_density(self) -> Scalar:
        return self.log_evidence

    def draw(self, key: PRNGKeyArray) -> Float[Array, " d"]:
        component_key, normal_key = jax.random.split(key)
        index = jax.random.categorical(component_key, self.log_weights)
        normal = jax.random.normal(normal_key, self.origin.shape, self.origin.dtype)
        signal = self.origin + (self.offsets[index] + matmul(self.bases[index], self.scales[index] * normal))
        return jnp.where(jnp.isnan(self.log_weights).any(), jnp.nan, signal)

    def get_failure_cause(self) -> Int[Array, ""]:
        """With valid input, the closed form fails only by overflow."""
        overflow = jnp.isfinite(self.origin).all() & jnp.isnan(self.log_weights).any()
        return jnp.where(overflow, jnp.int32(FailureCause.INSUFFICIENT_PRECISION), jnp.int32(FailureCause.NONE))

    def _average_components(self, values: Float[Array, "k d"]) -> Float[Array, " d"]:
        return matmul(jnp.exp(self.log_weights), values)

    def _compute_deviations(self) -> Float[Array, "k d"]:
        """Return each component's mean minus the mixture's, and zero where the weight underflows."""
        # Subtracting the dominant component first keeps the rounding error of a large common offset out of the result.
        differences = self.offsets - self.offsets[jnp.argmax(self.log_weights), None]
        deviations = differences - self._average_components(differences)[None]
        return jnp.where(jnp.exp(self.log_weights)[:, None] == 0, 0, deviations)


class _MixtureDenoiser(ExactDenoiser[GaussianMixturePrior]):
    component_count: int = eqx.field(static=True)

    def compute_posterior(
        self, prior: GaussianMixturePrior, noisy: Float[Array, " d"], sigma: Scalar
    ) -> DenoisingPosterior:
        return _condition_on_noisy_signal(prior, noisy, sigma)

    def get_working_set_size(self, length: int) -> int:
        return length * max(self.component_count, length // 8)


class _IndependentState(NamedTuple):
    position: Float[Array, "*batch d"]


class _IndependentKernel(Kernel):
    """Each step is an independent draw of `posterior`, and reports its exact moments."""

    posterior: _MixturePosterior
    is_accurate: Bool[Array, ""]

    def init(self, position: ArrayInput, key: PRNGKeyArray) -> _IndependentState:
        signal = as_float_array("position", position, ndim=1).astype(self.posterior.origin.dtype)
        check_last_axis("position", signal, len(self.posterior.origin))
        return _IndependentState(signal)

    def step(self, key: PRNGKeyArray, state: _IndependentState) -> tuple[_IndependentState, GibbsInfo]:
        position = self.posterior.draw(key)
        accurate = self.is_accurate & jnp.isfinite(position).all()
        info = GibbsInfo(self.posterior.compute_mean(), self.posterior.compute_variance(), accurate)
        return _IndependentState(position), info

    def advance_chain(
        self, key: PRNGKeyArray, state: _IndependentState, skip_mode_moves: Bool[Array, ""] | None = None
    ) -> tuple[_IndependentState, GibbsInfo]:
        return self.step(key, state)

    def compute_covariance_product(self, state: _IndependentState, vector: Float[Array, " d"]) -> Float[Array, " d"]:
        return self.posterior.compute_covariance_product(vector)


def _condition_on_noisy_signal(
    prior: GaussianMixturePrior, noisy: Float[Array, " d"], sigma: Scalar
) -> _MixturePosterior:
    """Return the law of x given noisy = x + `sigma` · noise, which is diagonal in each component's eigenvectors."""
    sigma = jnp.where(sigma > 0, sigma, jnp.nan)
    bases, stds = prior.eigenvectors, jnp.hypot(prior.scales, sigma)
    log_weights, log_evidence, residuals = _update_weights(prior.weights, prior.means, bases, stds, noisy)
    from_noisy = -_apply_matrices(bases, sigma * (sigma / stds) * residuals)
    from_means = _apply_matrices(bases, prior.scales * (prior.scales / stds) * residuals)
    # The rounding error grows with the offsets, so the origin is `noisy` at low noise and a prior mean at high noise.
    dominant = jnp.argmax(log_weights)
    is_near_noisy = ~(jnp.abs(from_noisy[dominant]).max() > jnp.abs(from_means[dominant]).max())
    origin = jnp.where(is_near_noisy, noisy, prior.means[dominant])
    offsets = jnp.where(is_near_noisy, from_noisy, prior.means - origin[None] + from_means)
    return _MixturePosterior(log_weights, log_evidence, origin, offsets, bases, prior.scales * (sigma / stds))


def _condition_on_measurement(
    prior: GaussianMixturePrior, matrix: Float[Array, "m d"], y: Float[Array, " m"], sigma: Scalar
) -> _MixturePosterior:
    """Return the law of x given y = `matrix` x + `sigma` · noise, by the SVD of `matrix` L for each factor L."""
    row_count, length = matrix.shape
    if row_count > length:  # The part of y outside the range of `matrix` is independent of x.
        range_basis, matrix = jnp.linalg.qr(matrix)
        y = matmul(y, range_basis)
    elif row_count == 0:  # One zero row is equivalent, and has an SVD.
        matrix, y = jnp.zeros((1, length), y.dtype), jnp.zeros(1, y.dtype)
    factors, rank = prior._compute_factors(), len(y)
    left, singular_values, right = jnp.linalg.svd(matmul(matrix[None], factors))
    bases, stds = matmul(factors, right.mT), jnp.hypot(singular_values, sigma)
    predictions = matmul(prior.means, matrix.T)
    log_weights, log_evidence, residuals = _update_weights(prior.weights, predictions, left, stds, y)
    origin = prior.means[jnp.argmax(log_weights)]
    offsets = prior.means - origin[None] + _apply_matrices(bases[..., :rank], singular_values / stds * residuals)
    scales = jnp.pad(sigma / stds, ((0, 0), (0, length - rank)), constant_values=1)
    return _MixturePosterior(log_weights, log_evidence, origin, offsets, bases, scales)


def _update_weights(
    weights: Float[Array, " k"],
    means: Float[Array, "k m"],
    bases: Float[Array, "k m m"],
    stds: Float[Array, "k m"],
    observation: Float[Array, " m"],
) -> tuple[Float[Array, " k"], Scalar, Float[Array, "k m"]]:
    """Apply Bayes' rule to components under which `observation` has standard deviations `stds` along `bases`.

    Returns:
        The posterior log weights, the log density of `observation`, and its whitened residual under each component.
    """

    def whiten_vectors(vectors: Float[Array, "#k m"]) -> Float[Array, "k m"]:
        return _apply_matrices(bases.mT, jnp.broadcast_to(vectors, means.shape)) / stds

    residuals = whiten_vectors(observation[None] - means)
    log_joint = jnp.log(weights) + jax.scipy.stats.norm.logpdf(residuals).sum(-1) - jnp.log(stds).sum(-1)
    # Far from all components, differences of `log_joint` lose every digit. They are evaluated again as a² − b² =
    # (a − b)(a + b), in a form where the large terms cancel exactly between components that share a covariance.
    dominant = jnp.argmax(log_joint)
    common = whiten_vectors((observation - means[dominant])[None])
    differences = (common - common[dominant, None]) + whiten_vectors(means[dominant, None] - means)
    quadratic = (differences * (residuals + residuals[dominant, None])).sum(-1)
    log_ratios = jnp.log(weights) - quadratic / 2 - jnp.log(stds / stds[dominant, None]).sum(-1)
    return jax.nn.log_softmax(log_ratios), jax.nn.logsumexp(log_joint), residuals


def _apply_matrices(matrices: Float[Array, "k rows columns"], vectors: Float[Array, "k columns"]) -> Array:
    return matmul(matrices, vectors[..., None])[..., 0]


@jax.jit
def _compute_log_densities(prior: GaussianMixturePrior, x: Float[Array, "*batch d"]) -> Float[Array, "*batch"]:
    def compute_log_density(signal: Float[Array, " d"]) -> Scalar:
        return _update_weights(prior.weights, prior.means, prior.eigenvectors, prior.scales, signal)[1]

    return jnp.vectorize(compute_log_density, signature="(d)->()")(x)


@eqx.filter_jit
def _draw_signals(key: PRNGKeyArray, prior: GaussianMixturePrior, count: int) -> Float[Array, "n d"]:
    """Loop over the components, since gathering one covariance factor for each draw would take O(n d²) memory."""
    component_key, normal_key = jax.random.split(key)
    indices = jax.random.choice(component_key, len(prior.weights), (count, 1), p=prior.weights)
    normal, factors = jax.random.normal(normal_key, (count, prior.length), prior.means.dtype), prior._compute_factors()

    def fill_component(index: Int[Array, ""] | int, signals: Float[Array, "n d"]) -> Float[Array, "n d"]:
        return jnp.where(indices == index, prior.means[index, None] + matmul(normal, factors[index].T), signals)

    return jax.lax.fori_loop(0, len(prior.weights), fill_component, jnp.zeros_like(normal))


def _diagonalize_covariances(covariances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the eigenvalues and eigenvectors, or raise ValueError for a matrix that is not a covariance."""
    stds = np.sqrt(np.abs(np.diagonal(covariances, axis1=1, axis2=2)))
    is_asymmetric = np.abs(covariances - covariances.mT) > _SYMMETRY_TOLERANCE * stds[:, :, None] * stds[:, None, :]
    if is_asymmetric.any():
        index, row, column = np.argwhere(is_asymmetric)[0]
        raise ValueError(
            f"covariances[{index}] must be symmetric, but entry [{row}, {column}] is "
            f"{covariances[index, row, column]:g} and entry [{column}, {row}] is {covariances[index, column, row]:g}."
        )
    eigenvalues, eigenvectors = np.linalg.eigh((covariances + covariances.mT) / 2)
    is_singular = eigenvalues[:, 0] <= eigenvalues.shape[1] * np.finfo(np.float64).eps * eigenvalues[:, -1]
    if is_singular.any():
        index = np.argmax(is_singular)
        raise ValueError(
            f"covariances[{index}] must be positive definite, but its eigenvalues range from "
            f"{eigenvalues[index, 0]:.3g} to {eigenvalues[index, -1]:.3g}."
        )
    return eigenvalues, eigenvectors
