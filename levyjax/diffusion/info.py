"""The diagnostics that `denoise` and `sample` return with `return_info=True`."""

import enum
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from levyjax._validation import Scalar


class FailureCause(enum.IntEnum):
    """The reason that a result is not finite.

    Attributes:
        NONE: The result is finite.
        UNKNOWN: The denoiser or sampler does not report a cause.
        INVALID_INPUT: A traced `noisy` or `sigma` is not finite, or `sigma` is not positive.
        STALE_PRIOR: The prior's parameters were replaced after the oracle tabulated them.
        UNRESOLVED_LAW: The law has several narrow peaks, and does not list them in `latent_weights`.
        NODE_LIMIT: The posterior needs more lattice nodes than the oracle allocates.
        INSUFFICIENT_PRECISION: The dtype overflows, or rounds the log posterior too coarsely.
    """

    NONE = 0
    UNKNOWN = 1
    INVALID_INPUT = 2
    STALE_PRIOR = 3
    UNRESOLVED_LAW = 4
    NODE_LIMIT = 5
    INSUFFICIENT_PRECISION = 6


class Info(NamedTuple):
    """Diagnostics for a batch of results.

    Attributes:
        failed: Whether each result has an entry that is not finite.
        denoiser_calls: The number of denoiser calls for one result, or None if the sampler does not report it.
        cause: The `FailureCause` of each result, with the shape of `failed`.
    """

    failed: Bool[Array, "..."]
    denoiser_calls: Int[Array, ""] | int | None
    cause: Int[Array, "..."]


def build_info(
    results: Float[Array, "... d"], denoiser_calls: Int[Array, ""] | int | None, cause: Int[Array, "..."] | None = None
) -> Info:
    """Build the `Info` of flat `results`. A failed result whose `cause` is missing or `NONE` gets `UNKNOWN`."""
    failed, cause = _classify_failures(results, cause)
    return Info(failed, denoiser_calls, cause)


def check_input(noisy: Float[Array, " d"], sigma: Scalar) -> Int[Array, ""]:
    """Return `FailureCause.INVALID_INPUT` or `FailureCause.NONE`, for values that may be traced."""
    is_valid = jnp.isfinite(noisy).all() & jnp.isfinite(sigma) & (sigma > 0)
    return jnp.where(is_valid, jnp.int32(FailureCause.NONE), jnp.int32(FailureCause.INVALID_INPUT))


@jax.jit
def _classify_failures(
    results: Float[Array, "... d"], cause: Int[Array, "..."] | None
) -> tuple[Bool[Array, "..."], Int[Array, "..."]]:
    failed, unknown = ~jnp.isfinite(results).all(-1), jnp.int32(FailureCause.UNKNOWN)
    cause = unknown if cause is None else jnp.maximum(cause, unknown)
    return failed, jnp.where(failed, cause, jnp.int32(FailureCause.NONE))
