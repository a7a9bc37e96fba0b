"""The denoising posterior of a wavelet tree. The transform is orthonormal, so the noise stays white."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from levyjax._validation import ArrayInput, Scalar
from levyjax.interfaces import DenoisingPosterior, ExactDenoiser, GibbsInfo, Kernel
from levyjax.ops.gaussian import can_resolve_noise
from levyjax.priors.wavelet_tree.model import (
    Coefficients,
    WaveletTreeModel,
    analyze,
    compute_approximation_log_density,
    condition_states,
    expand_variances,
    get_node_variances,
    repeat_for_nodes,
    synthesize,
)
from levyjax.priors.wavelet_tree.states import StatePosterior


class TreeDenoiser(ExactDenoiser[WaveletTreeModel]):
    def compute_posterior(self, prior: WaveletTreeModel, noisy: Float[Array, " d"], sigma: Scalar) -> "TreePosterior":
        return TreePosterior(prior, noisy, sigma)


class TreePosterior(DenoisingPosterior):
    """Given the states, each coefficient is shrunk by its own Wiener gain."""

    prior: WaveletTreeModel
    noisy: Float[Array, " d"]
    sigma: Scalar
    coefficients: Coefficients

    def __init__(self, prior: WaveletTreeModel, noisy: Float[Array, " d"], sigma: Scalar) -> None:
        self.prior, self.noisy, self.sigma = prior, noisy, jnp.where(sigma > 0, sigma, jnp.nan)
        self.coefficients = analyze(prior, noisy)

    def compute_mean(self) -> Float[Array, " d"]:
        # The rounding error of the transform is proportional to its input, so low noise takes the residual instead.
        pixel_scale = self.prior.approximation_scale / 2 ** len(self.prior.scales)
        is_residual = self.sigma < pixel_scale
        offset = synthesize(self.prior, self._shrink_coefficients(self.coefficients, is_residual))
        return jnp.where(is_residual, self.noisy, 0) + offset

    def compute_covariance_product(self, vector: Float[Array, " d"]) -> Float[Array, " d"]:
        tangent = analyze(self.prior, vector)
        _, product = jax.jvp(self._shrink_coefficients, (self.coefficients,), (tangent,))
        return self.sigma**2 * synthesize(self.prior, product)

    def compute_log_density(self) -> Scalar:
        log_evidence = self._condition_states(self.coefficients).log_evidence
        return log_evidence + compute_approximation_log_density(self.prior, self.coefficients, self.sigma)

    def draw(self, key: PRNGKeyArray) -> Float[Array, " d"]:
        return self.build_kernel().step(key, IndependentState(self.noisy, self.coefficients))[0].position

    def build_kernel(self) -> Kernel:
        """Return a kernel whose steps are independent draws."""
        return _IndependentKernel(self, self._condition_states(self.coefficients))

    def _get_signal_variances(self) -> Float[Array, "channels states levels"]:
        return (self.prior.channel_scales[:, None, None] * self.prior.scales.T[None]) ** 2

    def _condition_states(self, coefficients: Coefficients) -> StatePosterior:
        variances = self._get_signal_variances() + self.sigma**2
        tables = 1 / variances, 3 * jnp.log(2 * np.pi * variances).sum(0)
        precisions, log_determinants = jax.lax.optimization_barrier([repeat_for_nodes(self.prior, t) for t in tables])
        energies: list = [sum(channel[..., self.prior.root_count :] ** 2) for channel in coefficients]
        quadratic = sum(energy[None] * precision for energy, precision in zip(energies, precisions, strict=True))
        return condition_states(self.prior, -(quadratic + log_determinants) / 2)

    def _shrink_coefficients(self, coefficients: Coefficients, is_residual: Array | bool = False) -> Coefficients:
        """Return the posterior mean of the coefficients, minus `coefficients` if `is_residual`."""

        def compute_gains(variances: Array) -> Array:
            return jnp.where(is_residual, -(self.sigma**2), variances) / (variances + self.sigma**2)

        prior, marginals = self.prior, self._condition_states(coefficients).compute_marginals()
        state_gains = jax.lax.optimization_barrier(repeat_for_nodes(prior, compute_gains(self._get_signal_variances())))
        detail_gains = sum(state_gains[:, state] * marginal[None] for state, marginal in enumerate(marginals))
        approximation_gains = compute_gains((prior.approximation_scale * prior.channel_scales[:, None]) ** 2)
        gains = jnp.concatenate([jnp.tile(approximation_gains, (1, prior.root_count)), detail_gains], axis=1)
        return jax.lax.optimization_barrier(gains)[:, None] * coefficients


class IndependentState(NamedTuple):
    position: Float[Array, " d"]
    gains: Coefficients  # The Wiener gains under the states that were drawn with `position`.


class _IndependentKernel(Kernel):
    posterior: TreePosterior
    state_posterior: StatePosterior

    def init(self, position: ArrayInput, key: PRNGKeyArray) -> IndependentState:
        coefficients = self.posterior.coefficients
        return IndependentState(jnp.asarray(position, coefficients.dtype), jnp.zeros_like(coefficients))

    def step(self, key: PRNGKeyArray, state: IndependentState) -> tuple[IndependentState, GibbsInfo]:
        prior, sigma = self.posterior.prior, self.posterior.sigma
        state_key, normal_key = jax.random.split(key)
        variances = expand_variances(prior, get_node_variances(prior, self.state_posterior.draw_states(state_key)))
        gains = variances / (variances + sigma**2)
        noise = sigma * jnp.sqrt(gains) * jax.random.normal(normal_key, gains.shape, gains.dtype)
        parts = jnp.stack([gains * self.posterior.coefficients, noise])
        mean, deviation = jax.vmap(synthesize, (None, 0))(prior, parts)
        # The squared deviation is an unbiased estimate of each pixel's conditional variance.
        info = GibbsInfo(mean, deviation**2, can_resolve_noise(jnp.mean((mean / sigma) ** 2)))
        return IndependentState(mean + deviation, gains), info

    def advance_chain(
        self, key: PRNGKeyArray, state: IndependentState, skip_mode_moves: Bool[Array, ""] | None = None
    ) -> tuple[IndependentState, GibbsInfo]:
        return self.step(key, state)

    def compute_covariance_product(self, state: IndependentState, vector: Float[Array, " d"]) -> Float[Array, " d"]:
        prior = self.posterior.prior
        return self.posterior.sigma**2 * synthesize(prior, state.gains * analyze(prior, vector))
