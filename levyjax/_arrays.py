"""Array utilities, including a full-precision replacement for `jnp.matmul`."""

import functools
from collections.abc import Callable

import equinox.internal as eqxi
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float

from levyjax._validation import ArrayInput, Tree

PROBE_COUNT = 7  # With one other right-hand side, they fill a vector register.

# Without this, float32 products run in bfloat16 on a TPU and in TF32 on a GPU.
matmul = functools.partial(jnp.matmul, precision=jax.lax.Precision.HIGHEST)


def compute_increments(signal: Float[Array, "*batch d"]) -> Float[Array, "*batch d"]:
    """Invert `compute_running_sum`. The first increment is the first sample."""
    return jnp.diff(signal, prepend=jnp.zeros_like(signal[..., :1]))


def compute_increments_adjoint(cotangent: Float[Array, "*batch d"]) -> Float[Array, "*batch d"]:
    """Apply the adjoint of `compute_increments`."""
    return compute_increments(cotangent[..., ::-1])[..., ::-1]


def build_fixed_noise(shape: tuple[int, ...], dtype: DTypeLike) -> Float[Array, "..."]:
    """Return standard normal noise with a fixed seed. NumPy generates it, so nothing is compiled."""
    return jnp.asarray(np.random.default_rng(0).standard_normal(shape), dtype)


def build_rounding_probes(diagonal: Float[Array, " d"]) -> Float[Array, "d probes"]:
    """Return vectors that model the rounding error of a positive definite matrix L Lᵀ with this `diagonal`.

    The squared norm of L⁻¹ times them estimates the relative error of its inverse, summed over all directions.
    The pivots of L alone do not detect a total loss of precision.
    """
    scale = jnp.sqrt(jnp.finfo(diagonal.dtype).eps * diagonal / PROBE_COUNT)
    return scale[:, None] * build_fixed_noise((len(diagonal), PROBE_COUNT), diagonal.dtype)


def compute_quantiles(draws: np.ndarray, probabilities: ArrayInput, axis: int) -> np.ndarray:
    """Return quantiles at Weibull's plotting positions, so that intervals have their nominal coverage."""
    return np.quantile(draws, np.asarray(probabilities), axis=axis, method="weibull")


def tree_where(condition: Bool[Array, "..."], if_true: Tree, if_false: Tree) -> Tree:
    """Apply `jnp.where` to each pair of leaves."""
    return jax.tree.map(lambda first, second: jnp.where(condition, first, second), if_true, if_false)


def replace_if(condition: Bool[Array, ""], replacement: Callable[[], Tree], default: Tree) -> Tree:
    """Return `replacement()` if `condition` holds, and otherwise `default`.

    Under `vmap`, `replacement` runs only if `condition` holds for some item; `lax.cond` would always run it.
    """
    return jax.lax.cond(
        eqxi.unvmap_any(condition), lambda: tree_where(condition, replacement(), default), lambda: default
    )
