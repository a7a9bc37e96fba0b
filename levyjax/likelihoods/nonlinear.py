"""Measurements through a user's function."""

from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from levyjax._threads import call_untraced
from levyjax._validation import is_traced
from levyjax.laws import Law, check_continuous_law
from levyjax.likelihoods.distortion import Distortion

_PROBE_SCALES = np.array([0.0, 0.1, 1.0, 10.0])
_ELEMENTWISE_PROBE_SIZE = 7


class Nonlinear(Distortion):
    """y = function(Ax) + n, where the entries of n are independent draws of `noise`.

    Args:
        function: A continuous JAX function from Ax, of shape (m,), to a real array of the same shape. It must not
            return NaN for any finite input. If it also accepts a scalar and acts elementwise, posteriors under a mask
            are summed on a lattice.
        noise: A law with a density.

    Raises:
        TypeError: If `function` is not callable, or `noise` is not a `Law`.
        ValueError: If `noise` has an atom. `Problem` raises it if `function` returns NaN or another shape.
    """

    function: Callable
    noise: Law
    is_elementwise: bool = eqx.field(static=True)

    def __init__(self, function: object, noise: Law) -> None:
        if not callable(function):
            raise TypeError(f"Nonlinear function must be callable, but got {function!r:.60}.")
        # An array leaf is traced and cast with the problem. `Partial` keeps any other callable out of the leaves.
        self.function = function if isinstance(function, eqx.Module) else jax.tree_util.Partial(function)
        self.noise = check_continuous_law("noise", noise)
        self.is_elementwise = call_untraced(lambda: _probe_elementwise(function))

    @property
    def is_pointwise(self) -> bool:
        """Whether `function` acts elementwise."""
        return self.is_elementwise

    def distort_output(self, ax: Float[Array, "*batch m"]) -> Float[Array, "*batch m"]:
        """Apply `function` to each row of `ax`."""
        with jax.default_matmul_precision("highest"):
            return jnp.vectorize(lambda row: jnp.asarray(self.function(row), row.dtype), signature="(m)->(m)")(ax)

    def sample(self, key: PRNGKeyArray, ax: Float[Array, "*batch m"]) -> Float[Array, "*batch m"]:
        """Return `function(ax)` plus independent draws of `noise`, or raise ValueError if a concrete result is NaN."""
        y = super().sample(key, ax)
        _check_not_nan(ax, y)
        return y

    def check_row_count(self, row_count: int) -> None:
        """Raise ValueError if `function` returns NaN, or does not map `row_count` real entries to as many."""
        try:
            output = jax.eval_shape(lambda: self.function(jnp.ones(row_count)))
        except TypeError as error:
            raise TypeError(
                f"Nonlinear function failed on a traced input of shape ({row_count},). It must accept the operator's "
                f"output, and use jax.numpy: {str(error).splitlines()[0]}"
            ) from error
        if getattr(output, "shape", None) != (row_count,):
            received = f"shape {output.shape}" if hasattr(output, "shape") else f"a {type(output).__name__}"
            raise ValueError(
                f"Nonlinear function must return the shape of the operator's output, ({row_count},), "
                f"but returned {received}."
            )
        if jnp.issubdtype(output.dtype, jnp.complexfloating):
            raise ValueError(f"Nonlinear function must return real values, but returned {output.dtype}.")
        probes = _PROBE_SCALES[:, None] * np.random.default_rng(0).standard_normal(row_count)
        probes = np.concatenate([probes, -probes])
        if not is_traced(self.function):
            try:
                outputs = call_untraced(lambda: np.asarray(self.distort_output(jnp.asarray(probes))))
            except (jax.errors.UnexpectedTracerError, jax.errors.TracerArrayConversionError):
                return  # `function` closes over a tracer.
            _check_not_nan(probes, outputs)


def _check_not_nan(inputs: Array | np.ndarray, outputs: Array | np.ndarray) -> None:
    if is_traced((inputs, outputs)):
        return
    values = np.asarray(inputs)
    is_invalid = np.isnan(np.asarray(outputs)) & np.isfinite(values).all(-1, keepdims=True)
    if is_invalid.any():
        raise ValueError(
            f"Nonlinear function returned NaN where Ax is {values[is_invalid][0]:.4g}. It must be defined for all "
            "real inputs: restrict its argument, such as with jnp.maximum."
        )


def _probe_elementwise(function: Callable) -> bool:
    """Return whether `function` of a vector equals `function` of each entry. A function that rejects either is not."""
    probes = jnp.asarray(
        np.logspace(-4, 8, 13)[:, None] * np.random.default_rng(0).standard_normal(_ELEMENTWISE_PROBE_SIZE)
    )
    try:
        by_row, by_entry = np.asarray(jax.vmap(function)(probes)), np.asarray(jax.vmap(jax.vmap(function))(probes))
    except Exception:  # `check_row_count` reports a function that also fails on the operator's output.
        return False
    return by_row.shape == by_entry.shape == probes.shape and np.allclose(by_row, by_entry, 1e-5, 0, equal_nan=True)
