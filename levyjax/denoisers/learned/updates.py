"""The training settings, the loss, and the compiled loop of optimizer steps."""

__lazy_modules__ = ["optax"]

import dataclasses
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from levyjax._validation import (
    IntegerInput,
    Scalar,
    ScalarInput,
    ShapeInput,
    check_integer,
    check_positive,
    check_values,
)
from levyjax.denoisers.learned.denoiser import LearnedDenoiser
from levyjax.interfaces import Prior
from levyjax.parallel import devices

_SIGMA_CDF = 0.0, 0.08, 0.92, 1.0  # The training distribution's CDF at each of `Scales.log_sigmas`.


@dataclasses.dataclass(frozen=True, init=False)
class Training:
    """The settings of `train`, with their defaults. The constructor validates them, and trains nothing.

    Attributes:
        steps: The number of optimizer steps.
        batch_size: The number of noisy signals in a step. It must be even.
        learning_rate: The peak rate, reached after 2% of the steps. It then decays linearly to zero.
        channels: The width of each level of the U-Net. Each level halves the length, or both sides.

    Raises:
        TypeError: If a setting has the wrong type.
        ValueError: If a setting is not positive, or `batch_size` is odd.
    """

    steps: int = 50_000
    batch_size: int = 64
    learning_rate: float = 0.005
    channels: tuple[int, ...] = (16, 16, 16, 16)

    def __init__(
        self,
        steps: IntegerInput = steps,
        batch_size: IntegerInput = batch_size,
        learning_rate: ScalarInput = learning_rate,
        channels: ShapeInput = channels,
    ) -> None:
        if not hasattr(channels, "__len__") or len(channels) == 0:
            raise TypeError(f"channels must list each level's width, such as (16, 32), but got {channels!r}.")
        check_positive("learning_rate", learning_rate)
        fields = {
            "steps": check_integer("steps", steps),
            "batch_size": check_integer("batch_size", batch_size, minimum=2),
            "learning_rate": float(np.asarray(learning_rate)),
            "channels": tuple(check_integer("Each entry of channels", width) for width in channels),
        }
        check_values("batch_size", np.asarray(batch_size), lambda size: size % 2 == 0, "even")
        for name, value in fields.items():
            object.__setattr__(self, name, value)


class TrainState(NamedTuple):
    """The state that a checkpoint holds, under these field names.

    Attributes:
        denoiser: The network.
        optimiser: The optax state. Checkpoints store it under this spelling.
        errors: The running mean squared error in each stratum of σ. A batch has one antithetic pair in each.
    """

    denoiser: LearnedDenoiser
    optimiser: PyTree
    errors: Float[Array, " pairs"]


def create_train_state(denoiser: LearnedDenoiser, batch_size: int) -> TrainState:
    """Return the state before the first step."""
    return TrainState(
        denoiser, _create_optimizer(0.0).init(jax.tree.leaves(denoiser.network)), jnp.ones(batch_size // 2)
    )


@eqx.filter_jit
def run_train_steps(
    key: PRNGKeyArray,
    prior: Prior,
    state: TrainState,
    step_range: Int[Array, "3"],
    learning_rate: Scalar,
    mesh: Mesh | None = None,
) -> TrainState:
    """Run steps `start` to `stop - 1` of `total`, where `step_range` is `(start, stop, total)`.

    A step's random numbers depend only on `key` and its index. Each device of `mesh` samples the full batch, and
    evaluates the network on its shard.
    """
    start, stop, total = step_range

    def run_step(step: Int[Array, ""], state: TrainState) -> TrainState:
        gradient, errors = jax.grad(_compute_loss, has_aux=True)(
            state.denoiser, jax.random.fold_in(key, step), prior, state, mesh
        )
        weights, structure = jax.tree.flatten(state.denoiser.network)
        rate = learning_rate * jnp.minimum((step + 1) / (0.02 * total + 1), 1 - step / total)
        updates, optimizer_state = _create_optimizer(rate).update(
            jax.tree.leaves(gradient.network), state.optimiser, weights
        )
        network = jax.tree.unflatten(structure, optax.apply_updates(weights, updates))
        denoiser = eqx.tree_at(lambda denoiser: denoiser.network, state.denoiser, network)
        return TrainState(denoiser, optimizer_state, 0.98 * state.errors + 0.02 * errors)

    return devices.replicate_tree(mesh, jax.lax.fori_loop(start, stop, run_step, state))


def _create_optimizer(rate: Scalar | float) -> optax.GradientTransformation:
    muon = optax.contrib.muon(rate, weight_decay=0.01, adam_learning_rate=rate / 3)
    return optax.chain(optax.clip_by_global_norm(1.0), muon)


def _compute_loss(
    denoiser: LearnedDenoiser, key: PRNGKeyArray, prior: Prior, state: TrainState, mesh: Mesh | None
) -> tuple[Scalar, Float[Array, " pairs"]]:
    """Return the loss and each stratum's squared error. Dividing by the running errors weights all σ equally."""
    prior_key, sigma_key, noise_key = jax.random.split(key, 3)
    pair_count = len(state.errors)
    clean = denoiser.sample_encoded(prior_key, prior, pair_count)
    quantiles = (jnp.arange(pair_count) + jax.random.uniform(sigma_key, (pair_count,))) / pair_count
    sigmas = jnp.exp(jnp.interp(quantiles, jnp.array(_SIGMA_CDF), state.denoiser.scales.log_sigmas))
    noise = jax.random.normal(noise_key, clean.shape)
    # Antithetic noise cancels most of the gradient's variance at small σ.
    clean, sigmas, noise = jnp.tile(clean, (2, 1)), jnp.tile(sigmas, 2), jnp.concatenate([noise, -noise])
    estimate = devices.vmap_over_mesh(
        mesh, _predict_noise, denoiser, (clean + sigmas[:, None] * denoiser.encode_signal(noise), sigmas)
    )
    errors = jnp.mean((estimate - noise).reshape(2, pair_count, -1) ** 2, axis=(0, 2))
    return jnp.mean(errors / state.errors), errors


def _predict_noise(denoiser: LearnedDenoiser, inputs: tuple[Float[Array, " d"], Scalar]) -> Float[Array, " d"]:
    return denoiser.predict_noise(*inputs)
