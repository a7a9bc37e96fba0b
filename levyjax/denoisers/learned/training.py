"""The training loop: compiled blocks of steps, each followed by a checkpoint and a progress report."""

import dataclasses
import math
import os

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Key, PRNGKeyArray

from levyjax import parallel
from levyjax._archive import Arrays
from levyjax._keys import Stream, derive_key
from levyjax._validation import IntegerInput, ScalarInput, ShapeInput, cast_floats
from levyjax.denoisers.learned.checkpoints import TrainingDirectory, select_field
from levyjax.denoisers.learned.denoiser import LearnedDenoiser
from levyjax.denoisers.learned.image_denoiser import LearnedImageDenoiser, measure_image_constants
from levyjax.denoisers.learned.scales import measure_scales
from levyjax.denoisers.learned.updates import Training, TrainState, create_train_state, run_train_steps
from levyjax.denoisers.learned.weights import build_abstract_denoiser, unflatten_from_arrays
from levyjax.interfaces import Prior
from levyjax.parallel import hosts
from levyjax.parallel.signature import Signature
from levyjax.priors.levy.process import LevyProcess

_MAX_CHECKPOINT_INTERVAL, _MIN_CHECKPOINT_COUNT = 1000, 4


def train(
    key: PRNGKeyArray,
    prior: Prior,
    *,
    steps: IntegerInput = Training.steps,
    batch_size: IntegerInput = Training.batch_size,
    learning_rate: ScalarInput = Training.learning_rate,
    channels: ShapeInput = Training.channels,
    folder: str | os.PathLike | None = None,
    progress: parallel.Progress = None,
) -> LearnedDenoiser:
    """Train a network to estimate E[x | x + σ·n], on new samples x of `prior` at each step, in float32.

    The loss is the squared error of the predicted noise n, divided by its running mean at similar σ. The optimizer is
    Muon with gradient clipping. Each batch is sharded over all devices.

    Args:
        key: A PRNG key.
        prior: A Lévy process with any increment law, or any prior on images of shape (height, width) or
            (channels, height, width), which gets a two-dimensional network.
        steps: The number of optimizer steps.
        batch_size: The number of noisy signals in a step. It must be even.
        learning_rate: The peak rate, reached after 2% of the steps. It then decays linearly to zero.
        channels: The width of each level of the U-Net. Each level halves the length, or both sides.
        folder: A directory for checkpoints, written at least every 1,000 steps. With it, the same call resumes an
            interrupted training, waits for one in another process, and returns a finished one without training.
        progress: Called with the number of steps since the last call. Steps restored from `folder` do not count.

    Returns:
        The trained network, for signals of length `prior.length`.

    Raises:
        TypeError: If `prior` is neither a `LevyProcess` nor a prior on images, or a setting has the wrong type.
        ValueError: If a setting is out of range, the training diverges, or `folder` is corrupt or holds a training
            with another prior, key or setting.
        OSError: If `folder` cannot be read, written or locked.
    """
    training = Training(steps, batch_size, learning_rate, channels)
    settings = dataclasses.asdict(training)
    with jax.enable_x64(False):  # The random numbers, and hence a checkpoint, must not depend on this flag.
        prior = cast_floats(check_trainable_prior("prior", prior), jnp.float32)
        if image_shape := _get_image_shape(prior):
            settings["image_shape"] = image_shape
        keys = parallel.derive_signal_keys(derive_key(key, Stream.TRAIN), np.arange(3))
        hosts.check_same_work(Signature.from_trees((keys, settings), prior))
        if folder is None or not hosts.is_first_host():
            return _run_training(keys, prior, training, None, progress)
        directory = TrainingDirectory(folder)
        with directory.lock_for_training(**settings, length=prior.length, prior=prior, key=jax.random.key_data(key)):
            return _run_training(keys, prior, training, directory, progress)


def check_trainable_prior(name: str, value: object) -> Prior:
    """Return `value` if `train` supports it as a prior, and otherwise raise a `TypeError` that names it `name`."""
    if not (isinstance(value, Prior) and (isinstance(value, LevyProcess) or _get_image_shape(value))):
        raise TypeError(
            f"{name} must be a LevyProcess or a prior on images, because the one-dimensional network assumes "
            f"independent increments, but got {type(value).__name__}. Use ExactOracle, or your own Denoiser."
        )
    return value


def _get_image_shape(prior: Prior) -> tuple[int, ...] | None:
    return tuple(prior.event_shape) if len(prior.event_shape) in (2, 3) else None


def _create_denoiser(
    weights_key: PRNGKeyArray, scales_key: PRNGKeyArray, prior: Prior, channels: tuple[int, ...]
) -> LearnedDenoiser:
    if isinstance(prior, LevyProcess):
        return LearnedDenoiser(weights_key, measure_scales(scales_key, prior), prior.length, channels)
    constants = measure_image_constants(scales_key, prior)
    return LearnedImageDenoiser(weights_key, *constants, tuple(prior.event_shape), channels)


def _run_training(
    keys: Key[Array, "3"],
    prior: Prior,
    training: Training,
    directory: TrainingDirectory | None,
    progress: parallel.Progress,
) -> LearnedDenoiser:
    scales_key, weights_key, steps_key = keys
    checkpoint = hosts.broadcast_from_first_host(directory.load_checkpoint if directory else dict)
    first_step, source = int(checkpoint.get("step", 0)), directory.path if directory else "The checkpoint"
    if first_step == training.steps:  # The optimizer's state, whose layout depends on optax, is not needed.
        template = build_abstract_denoiser(prior.length, training.channels, _get_image_shape(prior))
        return unflatten_from_arrays(template, select_field(checkpoint, "denoiser"), source)
    if checkpoint:
        state = _restore_state(checkpoint, prior, training, source)
    else:
        denoiser = _create_denoiser(weights_key, scales_key, prior, training.channels)
        state = create_train_state(denoiser, training.batch_size)
    interval = min(_MAX_CHECKPOINT_INTERVAL, math.ceil(training.steps / _MIN_CHECKPOINT_COUNT))
    mesh = hosts.create_global_mesh()
    for start in range(first_step, training.steps, interval):
        stop = min(start + interval, training.steps)
        step_range = jnp.array([start, stop, training.steps])
        state = run_train_steps(steps_key, prior, state, step_range, jnp.float32(training.learning_rate), mesh)
        state = jax.tree.map(lambda leaf: jnp.asarray(np.asarray(leaf)), state)  # Uncommitted, and local to this host.
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(state)):
            raise ValueError(
                f"Training diverged before step {stop} with learning_rate={training.learning_rate}. "
                "Lower it, or check the prior's samples."
            )
        if directory is not None:
            directory.save_checkpoint(stop, state)
        if progress is not None:
            progress(stop - start)
    return state.denoiser


def _restore_state(checkpoint: Arrays, prior: Prior, training: Training, source: str | os.PathLike) -> TrainState:
    denoiser = build_abstract_denoiser(prior.length, training.channels, _get_image_shape(prior))
    templates = eqx.filter_eval_shape(create_train_state, denoiser, training.batch_size)._asdict()
    return TrainState(
        *(unflatten_from_arrays(tree, select_field(checkpoint, field), source) for field, tree in templates.items())
    )
