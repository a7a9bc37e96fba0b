"""The Gibbs kernel of a wavelet tree under a linear operator and Gaussian noise: over-relaxed augmentation.

Let w be the coefficients, and exp(bᵀw − wᵀHw / 2) the likelihood. With a diagonal Λ ⪰ H, the auxiliary variable
u ~ N((Λ − H) w, Λ − H) turns it into exp((u + b)ᵀw − wᵀΛw / 2), which factorizes over the nodes. An iteration has two
steps:

1. Reflect u through its conditional mean.
2. Draw all states given u, with w integrated out, and reflect the standardized residual of w.

The reflections make the chain move ballistically, like Hamiltonian Monte Carlo. The first iteration of each sweep also
replaces a part of both residuals by new noise, as in Adler's (1981) over-relaxation.
"""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from levyjax._validation import ArrayInput, Scalar, as_float_array, check_last_axis
from levyjax.interfaces import GibbsInfo, Kernel, run_chain
from levyjax.ops.gaussian import can_resolve_noise
from levyjax.priors.wavelet_tree.majorant import Majorant
from levyjax.priors.wavelet_tree.model import (
    Coefficients,
    WaveletTreeModel,
    analyze,
    compute_clean_log_likelihoods,
    condition_states,
    expand_variances,
    get_node_variances,
    get_state_variances,
    repeat_for_nodes,
)
from levyjax.problem import Problem

ITERATION_COUNT = 7  # In a sweep. It is odd, so that the unmeasured coefficients alternate in sign between sweeps.
_DEFAULT_RETENTION = 0.8
_EXTREME_LOG_WEIGHT = 30.0


class TreeState(NamedTuple):
    """Only `position` and `states` are independent of the kernel's majorant."""

    position: Float[Array, " d"]
    states: Int[Array, " tree"]
    coefficients: Coefficients
    auxiliary: Coefficients
    residual: Coefficients  # Standardized. It is needed only where the variance is 0.
    has_auxiliary: Bool[Array, ""]  # If not, the next sweep draws `auxiliary` and `residual` anew.
    log_power: Scalar  # Of the likelihood. It is negative only while a chain is annealed.
    extreme: Int[Array, ""]  # While annealed, 1 favours each level's largest scale, −1 its smallest, and 0 neither.


class AugmentedKernel(Kernel):
    """The kernel for one measurement, and optionally a noisy copy of the image.

    Attributes:
        information: b.
        noisy_precision: The precision of the noisy copy, or 0.
        noisy_information: Its coefficients times that precision.
        retention: The correlation of the residuals across the first iteration of a sweep.
        annealing_step: The increase of `TreeState.log_power` in each sweep, until it is 0.
    """

    prior: WaveletTreeModel
    majorant: Majorant
    information: Coefficients
    noisy_precision: Scalar
    noisy_information: Coefficients
    retention: Scalar
    annealing_step: float = eqx.field(static=True)

    def __init__(
        self,
        problem: Problem,
        y: Float[Array, " m"],
        majorant: Majorant,
        *,
        noisy_copy: tuple[Float[Array, " d"], Scalar] | None = None,
        retention: Scalar | float = _DEFAULT_RETENTION,
        annealing_step: float = 0.0,
    ) -> None:
        self.prior, self.majorant, noise = problem.prior, majorant, problem.likelihood.approximate_noise()
        self.information = majorant.transform_image(
            self.prior, problem.operator.adjoint(y - noise.loc) / noise.scale**2
        )
        self.noisy_precision, self.noisy_information = jnp.zeros((), y.dtype), jnp.zeros_like(self.information)
        if noisy_copy is not None:
            self.noisy_precision = noisy_copy[1] ** -2
            self.noisy_information = self.noisy_precision * majorant.transform_image(self.prior, noisy_copy[0])
        self.retention, self.annealing_step = jnp.asarray(retention, y.dtype), annealing_step

    def init(self, position: ArrayInput, key: PRNGKeyArray) -> TreeState:
        image = as_float_array("position", position, ndim=1).astype(self.information.dtype)
        check_last_axis("position", image, self.prior.length)
        log_likelihoods = compute_clean_log_likelihoods(self.prior, analyze(self.prior, image))
        states, zeros = condition_states(self.prior, log_likelihoods).draw_states(key), jnp.zeros_like(self.information)
        coefficients = self.majorant.transform_image(self.prior, image)
        return TreeState(
            image, states, coefficients, zeros, zeros, jnp.array(False), jnp.zeros((), image.dtype), jnp.int32(0)
        )

    def step(self, key: PRNGKeyArray, state: TreeState) -> tuple[TreeState, GibbsInfo]:
        """Apply one sweep with a new auxiliary variable, so that `state` may come from another problem."""
        return self.advance_chain(key, state._replace(has_auxiliary=jnp.array(False)))

    def advance_chain(
        self, key: PRNGKeyArray, state: TreeState, skip_mode_moves: Bool[Array, ""] | None = None
    ) -> tuple[TreeState, GibbsInfo]:
        prior, majorant, power = self.prior, self.majorant, jnp.exp(state.log_power)
        auxiliary_key, residual_key, state_key = jax.random.split(key, 3)
        retention = jnp.where(state.has_auxiliary, self.retention, 0)
        noise_scale = jnp.sqrt(1 - retention**2)
        auxiliary_noise = noise_scale * jnp.sqrt(power) * majorant.draw_noise(auxiliary_key, prior)
        residual_noise = noise_scale * jax.random.normal(residual_key, auxiliary_noise.shape, auxiliary_noise.dtype)
        precisions = power * majorant.diagonal + self.noisy_precision
        data_information = power * self.information + self.noisy_information
        # For each state, the variance of `information / √precisions` at each detail coefficient.
        signal_to_noise = (precisions * prior.channel_scales[:, None, None] ** 2)[..., prior.root_count :]
        marginal_variances = [1 + row[None] * get_state_variances(prior) for row in _list_rows(signal_to_noise)]
        signed_scales = state.extreme * prior.scales.T
        is_favoured = (signed_scales == signed_scales.max(0, keepdims=True)) & (state.log_power < 0)
        log_weights = repeat_for_nodes(prior, _EXTREME_LOG_WEIGHT * is_favoured.astype(power.dtype))
        offsets = jax.lax.optimization_barrier(log_weights - sum(map(jnp.log, marginal_variances)) / 2)

        def get_conditional_variances(states: Int[Array, " tree"]) -> Coefficients:
            variances = expand_variances(prior, get_node_variances(prior, states))
            return variances / (1 + precisions * variances)

        def run_iteration(iteration_key: PRNGKeyArray, index: Int[ArrayLike, ""], carry: tuple) -> tuple:
            _, old_variances, coefficients, auxiliary, residual = carry
            is_first = jnp.equal(index, 0)
            correlation = jnp.where(is_first, retention, 1)
            mean = power * (majorant.diagonal * coefficients - majorant.apply_hessian(prior, coefficients))
            auxiliary = mean - correlation * (auxiliary - mean) + jnp.where(is_first, auxiliary_noise, 0)
            information = jax.lax.optimization_barrier(auxiliary) + data_information
            # The residual must be standardized under the old states, or the chain is biased.
            standardized = (coefficients - old_variances * information) * jax.lax.rsqrt(old_variances)
            residual = jnp.where(old_variances > 0, standardized, residual)
            residual = jnp.where(is_first, residual_noise, 0) - correlation * residual
            squares = jax.lax.optimization_barrier((information**2 / precisions)[..., prior.root_count :])
            quadratic = sum(
                row[None] / (1 + gain[None] * get_state_variances(prior))
                for row, gain in zip(_list_rows(squares), _list_rows(signal_to_noise), strict=True)
            )
            log_likelihoods = jax.lax.optimization_barrier(offsets - quadratic / 2)
            states = condition_states(prior, log_likelihoods).draw_states(iteration_key)
            variances = get_conditional_variances(states)
            return states, variances, variances * information + jnp.sqrt(variances) * residual, auxiliary, residual

        carry = state.states, get_conditional_variances(state.states), *state[2:5]
        states, _, coefficients, auxiliary, residual = run_chain(state_key, run_iteration, carry, 0, ITERATION_COUNT)
        position = majorant.reconstruct_image(prior, coefficients)
        log_power = jnp.minimum(state.log_power + self.annealing_step, 0)
        state = TreeState(
            position, states, coefficients, auxiliary, residual, state.log_power == 0, log_power, state.extreme
        )
        accurate = can_resolve_noise(jnp.max(precisions * coefficients**2)) & state.has_auxiliary
        return state, GibbsInfo(position, jnp.zeros_like(position), accurate)

    def compute_covariance_product(self, state: TreeState, vector: Float[Array, " d"]) -> Float[Array, " d"]:
        return jnp.zeros_like(vector)  # `advance_chain` treats the whole image as latent.


def _list_rows(values: Float[Array, "channels 3 tree"]) -> list[Float[Array, " tree"]]:
    return [row for channel in values for row in channel]
