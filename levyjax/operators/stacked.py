"""An operator stacked over a multiple of the identity."""

import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from levyjax._validation import ArrayInput, Scalar
from levyjax.operators.base import Operator


class StackedOverIdentity(Operator):
    """The map from x to the concatenation of `top(x)` and `gain * x`."""

    top: Operator
    gain: Scalar

    @property
    def length(self) -> int:
        return self.top.length

    @property
    def rows(self) -> int:
        return self.top.rows + self.length

    def __call__(self, x: ArrayInput) -> Float[Array, "... rows"]:
        return jnp.concatenate([self.top(x), self.gain * jnp.asarray(x)], axis=-1)

    def as_matrix(self, dtype: DTypeLike = float) -> Float[Array, "rows length"]:
        return jnp.vstack([self.top.as_matrix(dtype), self.gain * jnp.eye(self.length, dtype=dtype)])
