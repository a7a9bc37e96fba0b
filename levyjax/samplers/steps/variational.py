"""The variational draw at a lower noise level that MGPS and MGDM share."""

__lazy_modules__ = ["optax"]

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from levyjax._validation import Scalar
from levyjax.diffusion import Denoiser, Step
from levyjax.likelihoods.data_term import NonlinearDataTerm
from levyjax.likelihoods.linear_gaussian import LinearGaussian

_FitState = tuple[Float[Array, "2 d"], PyTree]  # The variational parameters and the optimizer's state.


def fit_gaussian(
    denoiser: Denoiser,
    likelihood: LinearGaussian | NonlinearDataTerm,
    step: Step,
    noisy: Float[Array, " d"],
    clean: Float[Array, " d"],
    initial_clean: Float[Array, " d"],
    learning_rate: Scalar,
    step_count: Int[Array, ""] | int,
    is_relative: bool = False,
) -> tuple[Float[Array, " d"], Float[Array, " d"]]:
    """Return the mean and std of a diagonal Gaussian fit to bridge(z′ | noisy, clean) p(y | x̂(z′)) at σ′.

    Adam takes `step_count` steps on the KL divergence, from the bridge to `initial_clean`. `learning_rate` applies to
    the log std, and to the mean of the variance-preserving state over `step.unit`, or if `is_relative`, to the mean in
    units of the bridge's std.
    """
    bridge_mean, bridge_std = step.compute_bridge_mean(noisy, clean), step.bridge_std
    mean_factor = jnp.ones_like(bridge_std) if is_relative else step.unit / (step.next_alpha * bridge_std)
    adam, rate_factors = optax.adam(learning_rate), jnp.stack([mean_factor, jnp.ones_like(mean_factor)])[:, None]

    def estimate_divergence(parameters: Float[Array, "2 d"], key: PRNGKeyArray) -> Scalar:
        (offset, log_std), (noise_key, denoiser_key) = parameters, jax.random.split(key)
        noise = jax.random.normal(noise_key, bridge_mean.shape, bridge_std.dtype)
        draw = bridge_mean + bridge_std * (offset + jnp.exp(log_std) * noise)
        bridge_divergence = jnp.sum((offset**2 + jnp.exp(2 * log_std)) / 2 - log_std)
        return bridge_divergence - likelihood.log_prob(denoiser(denoiser_key, draw, step.next_sigma))

    def take_adam_step(index: Int[Array, ""] | int, state: _FitState) -> _FitState:
        parameters, optimizer_state = state
        gradient = jax.grad(estimate_divergence)(parameters, jax.random.fold_in(step.key, index))
        update, optimizer_state = adam.update(gradient, optimizer_state)
        return parameters + rate_factors * update, optimizer_state

    initial_offset = (step.compute_bridge_mean(noisy, initial_clean) - bridge_mean) / bridge_std
    initial = jnp.stack([initial_offset, jnp.zeros_like(bridge_mean)])
    (offset, log_std), _ = jax.lax.fori_loop(0, step_count, take_adam_step, (initial, adam.init(initial)))
    return bridge_mean + bridge_std * offset, bridge_std * jnp.exp(log_std)


def sample_bridge_from_level(
    step: Step, noisy: Float[Array, " d"], lower_noisy: Float[Array, " d"], lower_sigma: Scalar
) -> Float[Array, " d"]:
    """Draw the next z given z = `noisy`, and the signal `lower_noisy` at a level `lower_sigma` that is at most σ′."""
    # It equals the bridge from a clean signal, with the variance of the lower level subtracted from each.
    upper, lower = jnp.sqrt(jnp.maximum(jnp.stack([step.sigma, step.next_sigma]) ** 2 - lower_sigma**2, 0))
    return step._replace(sigma=upper, next_sigma=lower).sample_bridge(noisy, lower_noisy)
