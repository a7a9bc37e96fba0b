"""The reverse-diffusion loop, and the transitions that one of its steps can take."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from levyjax._validation import Scalar
from levyjax.diffusion.schedule import Schedule, compute_alpha


class Step(NamedTuple):
    """One step of reverse diffusion, from the noise level σ to the next lower level σ′.

    `ancestral` acts on the variance-preserving state x_t = alpha · z. The other methods act on z = x + σε.

    Attributes:
        key: A random key for this step, independent of `noise`.
        sigma: σ.
        next_sigma: σ′, which is 0 in a step from the lowest level.
        noise: Standard normal, of shape (d,). `reverse_diffusion` sets it to zero if σ′ is the lowest level or 0.
        unit: The schedule's `unit`.
        level_index: The index of σ among the increasing noise levels, which is the number of steps that follow.
    """

    key: PRNGKeyArray
    sigma: Scalar
    next_sigma: Scalar
    noise: Float[Array, " d"]
    unit: Scalar | float = 1.0
    level_index: Int[Array, ""] | int = 0

    @property
    def alpha(self) -> Scalar:
        """1 / √(1 + σ² / unit²)."""
        return compute_alpha(self.sigma / self.unit)

    @property
    def next_alpha(self) -> Scalar:
        """1 / √(1 + σ′² / unit²)."""
        return compute_alpha(self.next_sigma / self.unit)

    @property
    def variance_ratio(self) -> Scalar:
        """a = σ′² / σ²."""
        return (self.next_sigma / self.sigma) ** 2

    @property
    def bridge_std(self) -> Scalar:
        """σ′ √(1 − a), the standard deviation of the next z given the current z and the clean signal."""
        return self.next_sigma * jnp.sqrt(1 - self.variance_ratio)

    def ancestral(self, x: Float[Array, " d"], denoised: Float[Array, " d"]) -> Float[Array, " d"]:
        """Take the ancestral step of Ho, Jain and Abbeel (2020), with noise of variance β · unit².

        Args:
            x: The current state x_t.
            denoised: The denoiser's output for `x / alpha`.

        Returns:
            The next state.
        """
        ratio = self.variance_ratio
        sqrt_beta = self.alpha * self.sigma * jnp.sqrt(1 - ratio)
        return self.next_alpha * (ratio * x / self.alpha + (1 - ratio) * denoised) + sqrt_beta * self.noise

    def compute_bridge_mean(self, noisy: Float[Array, " d"], clean: Float[Array, " d"]) -> Float[Array, " d"]:
        """Return (1 − a) x + a z, the mean of the next z given z = `noisy` and x = `clean`."""
        return clean + self.variance_ratio * (noisy - clean)

    def sample_bridge(self, noisy: Float[Array, " d"], clean: Float[Array, " d"]) -> Float[Array, " d"]:
        """Draw the next z from the bridge N((1 − a) x + a z, σ′² (1 − a) I), given z = `noisy` and x = `clean`."""
        return self.compute_bridge_mean(noisy, clean) + self.bridge_std * self.noise

    def sample_wide_bridge(self, noisy: Float[Array, " d"], clean: Float[Array, " d"]) -> Float[Array, " d"]:
        """Draw the next z around the bridge's mean for `noisy` and `clean`, with the larger variance σ² − σ′²."""
        return self.compute_bridge_mean(noisy, clean) + self.sigma * jnp.sqrt(1 - self.variance_ratio) * self.noise

    def sample_ddim(
        self, noisy: Float[Array, " d"], clean: Float[Array, " d"], noise_std: Scalar
    ) -> Float[Array, " d"]:
        """Take the DDIM step x + √(σ′² − s²) (z − x) / σ + sε of Song, Meng and Ermon (2021).

        Args:
            noisy: The current z.
            clean: The estimate of x.
            noise_std: s, the standard deviation of the new noise, at most σ′.

        Returns:
            The next z.
        """
        gain = jnp.sqrt(jnp.maximum(self.next_sigma**2 - noise_std**2, 0)) / self.sigma
        return clean + gain * (noisy - clean) + noise_std * self.noise


def run_reverse_loop(
    key: PRNGKeyArray,
    update: Callable[[PyTree, Step], PyTree],
    state: PyTree,
    sigmas: Float[Array, " steps"],
    unit: Scalar,
    length: int,
    *,
    first_index: Int[Array, ""] | int,
    last_index: int,
    suppress_final_noise: bool,
) -> PyTree:
    """Apply `state = update(state, step)` at each level from `sigmas[first_index]` down to `sigmas[last_index]`.

    With `suppress_final_noise`, `step.noise` is zero if the next level is `sigmas[0]` or 0. A traced `first_index`
    makes this a `while_loop`, which has no reverse-mode derivative.
    """

    def run_step(iteration: Int[Array, ""] | int, state: PyTree) -> PyTree:
        index = first_index - iteration
        step_key, noise_key = jax.random.split(jax.random.fold_in(key, index))
        noise = jax.random.normal(noise_key, (length,), sigmas.dtype)
        if suppress_final_noise:
            noise = jnp.where(index > 1, noise, 0)
        next_sigma = jnp.where(index > 0, sigmas[index - 1], 0)
        return update(state, Step(step_key, sigmas[index], next_sigma, noise, unit, index))

    return jax.lax.fori_loop(0, first_index - last_index + 1, run_step, state)


def reverse_diffusion(
    key: PRNGKeyArray,
    update: Callable[[Array, Step], Array],
    length: int,
    schedule: Schedule,
    *,
    to_zero: bool = False,
) -> Float[Array, " d"]:
    """Run reverse diffusion on the variance-preserving state x_t, starting from N(0, unit² I).

    Args:
        key: The random key of the initial state and of every step.
        update: Maps the state, of shape (d,), and a `Step` to the next state.
        length: d.
        schedule: The noise levels.
        to_zero: Whether to take a last step from the lowest level to σ = 0.

    Returns:
        The final state, of shape (d,).
    """
    sigmas = schedule.sigmas
    initial_key, loop_key = jax.random.split(key)
    initial = schedule.unit * jax.random.normal(initial_key, (length,), sigmas.dtype)
    return run_reverse_loop(
        loop_key,
        update,
        initial,
        sigmas,
        schedule.unit,
        length,
        first_index=schedule.steps - 1,
        last_index=0 if to_zero else 1,
        suppress_final_noise=True,
    )


def scan_noise_levels(
    key: PRNGKeyArray,
    update: Callable[[PyTree, Step], PyTree],
    length: int,
    schedule: Schedule,
    init_state: Callable[[Array], PyTree] = lambda noisy: noisy,
) -> PyTree:
    """Run reverse diffusion on z = x + σε, or on any state built from it, through every level to σ = 0.

    Args:
        key: The random key of the initial z and of every step.
        update: Maps the state and a `Step` to the next state.
        length: d.
        schedule: The noise levels.
        init_state: Builds the state from the initial z, a draw from N(0, (unit² + sigma_max²) I).

    Returns:
        The final state.
    """
    sigmas = schedule.sigmas
    initial_key, loop_key = jax.random.split(key)
    state = init_state(compute_initial_std(schedule) * jax.random.normal(initial_key, (length,), sigmas.dtype))
    return run_reverse_loop(
        loop_key,
        update,
        state,
        sigmas,
        schedule.unit,
        length,
        first_index=schedule.steps - 1,
        last_index=0,
        suppress_final_noise=False,
    )


def compute_initial_std(schedule: Schedule) -> Scalar:
    """Return √(unit² + sigma_max²), the standard deviation of z at the highest level."""
    return schedule.unit / compute_alpha(schedule.sigma_max / schedule.unit)
