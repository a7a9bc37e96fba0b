"""The distribution of a Lévy process. The kernels depend on this module, and `LevyProcess` depends on the kernels."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from levyjax._arrays import compute_increments
from levyjax._validation import (
    ArrayInput,
    ShapeInput,
    check_last_axis,
    check_shape,
    match_dtype,
)
from levyjax.interfaces import Prior
from levyjax.laws import Law
from levyjax.ops.scan import compute_running_sum


class LevyModel(Prior):
    """The parameters, sampling and density of `LevyProcess`, without its inference methods."""

    increment: Law
    length: int = eqx.field(static=True)
    initial: Law | None

    @property
    def event_shape(self) -> tuple[int, ...]:
        """`(length,)`."""
        return (self.length,)

    @property
    def laws(self) -> tuple[Law, ...]:
        """`increment`, followed by `initial` if that is set."""
        return (self.increment,) if self.initial is None else (self.increment, self.initial)

    @property
    def is_gaussian(self) -> bool:
        """Whether all `laws` are Gaussian."""
        return all(law.gaussian for law in self.laws)

    def sample(self, key: PRNGKeyArray, shape: ShapeInput = ()) -> Float[Array, "... d"]:
        """Draw independent signals.

        Args:
            key: A random key.
            shape: The batch shape.

        Returns:
            An array of shape `(*shape, length)`.
        """
        return compute_running_sum(self.sample_jumps(key, shape))

    def sample_jumps(self, key: PRNGKeyArray, shape: ShapeInput = ()) -> Float[Array, "... d"]:
        """Return the jumps of the signals that `sample` draws for the same `key` and `shape`.

        Differencing the signals loses small jumps after a large one.
        """
        jump_key, initial_key = jax.random.split(key)
        batch_shape = check_shape(shape)
        jumps = self.increment.sample(jump_key, (*batch_shape, self.length))
        if self.initial is not None:
            jumps = jumps.at[..., 0].set(self.initial.sample(initial_key, batch_shape))
        return jumps

    def log_prob(self, x: ArrayInput) -> Float[Array, "..."]:
        """Return the log density of signals `x` of shape `(..., length)`. A jump at an atom contributes its log mass.

        Raises:
            ValueError: If the last axis of `x` does not have `length` entries.
        """
        signals, prior = match_dtype(x, self)
        check_last_axis("x", signals, self.length)
        later_jumps = compute_increments(signals)[..., 1:]
        return prior.laws[-1].log_prob(signals[..., 0]) + prior.increment.log_prob(later_jumps).sum(-1)

    def compute_features(self, x: Float[Array | np.ndarray, "*batch d"]) -> Float[Array | np.ndarray, "*batch d"]:
        """Return the jumps of signals `x`, as a NumPy array if `x` is one."""
        return np.diff(x, prepend=x.dtype.type(0)) if isinstance(x, np.ndarray) else compute_increments(x)

    def round_to_atoms(self, x: Float[Array, "*batch d"], tolerance: float) -> Float[Array, "*batch d"]:
        """Set the jumps of signals `x` that are smaller than `tolerance` to zero, if `increment` has an atom."""
        if not self.increment.has_atom:
            return x
        jumps = compute_increments(x)
        return compute_running_sum(jnp.where(jnp.abs(jumps) < tolerance, 0, jumps))
