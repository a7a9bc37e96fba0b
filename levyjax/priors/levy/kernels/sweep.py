"""The base class of the Gibbs sweeps."""

import abc

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray, Shaped

from levyjax._arrays import compute_increments
from levyjax._validation import Scalar
from levyjax.ops.gaussian import Draw, Normal
from levyjax.priors.levy.kernels.state import (
    RESAMPLING_UPDATE_COUNT,
    Latents,
    State,
    build_placeholder_latent,
    build_placeholder_latents,
    compute_noise_gaussians,
    repeat_update,
    update_latents,
)
from levyjax.problem import Problem


class Sweep(eqx.Module):
    """The transition kernel of one chain, for a fixed problem and measurement.

    The constructor precomputes whatever is constant across sweeps. A subclass implements the operator-specific stages.

    Attributes:
        problem: The prior, operator and noise.
        y: The measurement.
    """

    problem: Problem
    y: Float[Array, " m"]

    def configure_mode_moves(self, skip_mode_moves: Bool[Array, ""]) -> "Sweep":
        """Return a sweep that omits its most expensive moves between modes if `skip_mode_moves` is True.

        Such a sweep leaves the posterior invariant, but mixes well only if it is interleaved with full sweeps.
        """
        return self

    def get_latent_correlation(self) -> Scalar | None:
        """Return the correlation between consecutive latents for over-relaxation, or None to disable it."""
        return None

    @abc.abstractmethod
    def move_latents_and_draw_signal(self, key: PRNGKeyArray, state: State, noise: Normal) -> tuple[State, Draw]:
        """Move the latents between modes, then draw the signal given them.

        Args:
            key: A PRNG key.
            state: The current signal, with latents that are already updated given it.
            noise: The law of each measurement's noise given its latent.

        Returns:
            `state` with the new latents, and the draw of the signal.
        """

    def compute_residual(self, state: State) -> Float[Array, " m"]:
        """Return y − Ax for the signal x of `state`."""
        return self.y - self.problem.operator(state.position)

    def __call__(self, key: PRNGKeyArray, state: State) -> tuple[State, Draw]:
        """Run one sweep. Return the new state, and the draw of the signal with its conditional moments."""
        latent_key, noise_key, signal_key = jax.random.split(key, 3)
        correlation = self.get_latent_correlation()
        latents = update_latents(latent_key, self.problem.prior, state.latents, state.jumps, correlation)
        noise_latents = self._update_noise_latents(noise_key, state.noise_latents, state)
        noise = compute_noise_gaussians(self.problem.noise, noise_latents, len(self.y))
        state, draw = self.move_latents_and_draw_signal(
            signal_key, state._replace(latents=latents, noise_latents=noise_latents), noise
        )
        return state._replace(position=draw.position, jumps=draw.jumps), draw

    def init_state(self, key: PRNGKeyArray, position: Float[Array, " d"]) -> State:
        """Return a state whose signal is `position`, with latents drawn given it."""
        noise = self.problem.noise
        noise_latents = None if noise.gaussian else build_placeholder_latent(noise, self.y.shape)
        state = State(
            position, compute_increments(position), build_placeholder_latents(self.problem.prior), noise_latents
        )
        return self.resample_latents(key, state)

    def resample_latents(self, key: PRNGKeyArray, state: State, include_jumps: ArrayLike = True) -> State:
        """Resample the noise's latents given the signal, and the jumps' latents if `include_jumps` is True.

        After the next sweep's own update, the latents are independent of those in `state`.
        """

        def update_jump_latents(key: PRNGKeyArray, latents: Latents) -> Latents:
            return update_latents(key, self.problem.prior, latents, state.jumps)

        def update_noise_latents(key: PRNGKeyArray, latents: Array | None) -> Array | None:
            return self._update_noise_latents(key, latents, state)

        jump_key, noise_key = jax.random.split(key)
        count = RESAMPLING_UPDATE_COUNT - 1
        return state._replace(
            latents=repeat_update(jump_key, update_jump_latents, state.latents, jnp.where(include_jumps, count, 0)),
            noise_latents=repeat_update(noise_key, update_noise_latents, state.noise_latents, count),
        )

    def _update_noise_latents(
        self, key: PRNGKeyArray, latents: Shaped[Array, " m"] | None, state: State
    ) -> Shaped[Array, " m"] | None:
        return None if latents is None else self.problem.noise.update_latent(key, latents, self.compute_residual(state))
