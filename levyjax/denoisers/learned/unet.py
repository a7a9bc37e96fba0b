"""A small U-Net for one or two spatial axes. Channels come last, and every layer is one matrix product."""

import itertools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from levyjax._arrays import matmul
from levyjax._validation import Scalar

_KNOT_COUNT, _EMBEDDING_SIZE = 16, 32


class Dense(eqx.Module):
    """An affine layer, initialized with standard deviation `gain / sqrt(input_size)`."""

    weight: Float[Array, "inputs outputs"]
    bias: Float[Array, " outputs"]

    def __init__(self, key: PRNGKeyArray, input_size: int, output_size: int, gain: float = 1.0) -> None:
        self.weight = gain * input_size**-0.5 * jax.random.normal(key, (input_size, output_size), jnp.float32)
        self.bias = jnp.zeros(output_size, jnp.float32)

    def __call__(self, rows: Float[Array, "*sites inputs"]) -> Float[Array, "*sites outputs"]:
        return matmul(rows, self.weight) + self.bias[(None,) * (rows.ndim - 1)]


class Block(eqx.Module):
    """A residual block with three taps along each axis, modulated by the noise level's embedding (FiLM)."""

    convolve: Dense
    modulate: Dense
    mix: Dense

    def __init__(self, key: PRNGKeyArray, channels: int, axis_count: int) -> None:
        keys = jax.random.split(key, 3)
        self.convolve = Dense(keys[0], 3**axis_count * channels, channels)
        self.modulate = Dense(keys[1], _EMBEDDING_SIZE, 2 * channels, gain=0.1)
        self.mix = Dense(keys[2], channels, channels, gain=0.5)

    def __call__(self, hidden: Float[Array, "*sites c"], embedding: Float[Array, "1 e"]) -> Float[Array, "*sites c"]:
        scale, shift = self.modulate(embedding).reshape(2, *[1] * (hidden.ndim - 1), -1)
        return hidden + self.mix(jax.nn.silu(self.convolve(_concatenate_neighbors(hidden)) * (1 + scale) + shift))


class Level(eqx.Module):
    """The encoder and decoder blocks of one resolution, with the downsampling and upsampling layers."""

    before: Block
    down: Dense
    up: Dense
    after: Block

    def __init__(self, key: PRNGKeyArray, channels: int, next_channels: int, axis_count: int) -> None:
        keys = jax.random.split(key, 4)
        self.before, self.after = Block(keys[0], channels, axis_count), Block(keys[1], channels, axis_count)
        self.down, self.up = (
            Dense(keys[2], 2**axis_count * channels, next_channels),
            Dense(keys[3], next_channels, 2**axis_count * channels, gain=0.5),
        )


class UNet(eqx.Module):
    """Maps the features at each index to outputs, given a noise level in [0, 1]. Its initial output is zero."""

    embed: Dense
    stem: Dense
    levels: tuple[Level, ...]
    bottom: Block
    head: Dense
    channels: tuple[int, ...] = eqx.field(static=True)

    def __init__(
        self, key: PRNGKeyArray, feature_count: int, output_count: int, channels: tuple[int, ...], axis_count: int = 1
    ) -> None:
        keys = jax.random.split(key, len(channels) + 3)
        self.channels = channels
        self.embed = Dense(keys[0], _KNOT_COUNT, _EMBEDDING_SIZE, gain=2.0)
        self.stem = Dense(keys[1], feature_count, channels[0])
        self.bottom = Block(keys[2], channels[-1], axis_count)
        self.head = Dense(keys[3], channels[0], output_count, gain=0.0)
        self.levels = tuple(
            Level(k, *pair, axis_count) for k, pair in zip(keys[4:], itertools.pairwise(channels), strict=True)
        )

    def __call__(
        self, features: Float[Array, "*sites features"], noise_level: Scalar
    ) -> Float[Array, "*sites outputs"]:
        encoding = jnp.tanh(_KNOT_COUNT / 3 * (noise_level - np.linspace(0, 1, _KNOT_COUNT, dtype=features.dtype)))
        embedding = jax.nn.silu(self.embed(encoding[None] / 2))
        hidden, skips = self.stem(features), []
        for level in self.levels:
            skips.append(level.before(hidden, embedding))
            hidden = level.down(_concatenate_pairs(skips[-1]))
        hidden = self.bottom(hidden, embedding)
        for level, skip in zip(self.levels[::-1], skips[::-1], strict=True):
            hidden = level.after(skip + _split_pairs(level.up(hidden), skip.shape), embedding)
        return self.head(hidden)


def _concatenate_neighbors(hidden: Float[Array, "*sites c"]) -> Float[Array, "*sites taps"]:
    """Stack the 3 or 3 × 3 neighbours along the channels. A signal is padded with zeros, and an image periodically."""
    sites = hidden.shape[:-1]
    padded = jnp.pad(hidden, [(1, 1)] * len(sites) + [(0, 0)], "constant" if len(sites) == 1 else "wrap")
    windows = itertools.product(*([slice(shift, shift + size) for shift in range(3)] for size in sites))
    return jnp.concatenate([padded[window] for window in windows], axis=-1)


def _concatenate_pairs(hidden: Float[Array, "..."]) -> Float[Array, "..."]:
    """Halve each spatial axis, rounding up, by stacking adjacent sites along the channels."""
    hidden = jnp.pad(hidden, [(0, size % 2) for size in hidden.shape[:-1]] + [(0, 0)])
    paired = hidden.reshape(*hidden.shape[:-2], -1, 2 * hidden.shape[-1])
    return paired if hidden.ndim == 2 else jnp.concatenate([paired[::2], paired[1::2]], axis=-1)


def _split_pairs(hidden: Float[Array, "..."], shape: tuple[int, ...]) -> Float[Array, "..."]:
    """Invert `_concatenate_pairs` for an array of shape `shape`."""
    if len(shape) == 3:
        hidden = jnp.stack(jnp.split(hidden, 2, axis=-1), axis=1).reshape(2 * len(hidden), -1, shape[-1])[: shape[0]]
    return hidden.reshape(*shape[:-2], -1, shape[-1])[..., : shape[-2], :]
