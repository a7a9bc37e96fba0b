"""Validate arguments and convert them to arrays. `name` is the parameter name that an error reports.

Values are checked when they are concrete; of a tracer, only the shape is.
"""

import decimal
import numbers
import operator
from collections.abc import Callable, Sequence
from typing import Any, SupportsIndex, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import numpy.typing
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

# Arguments as users pass them. The functions below validate them, with clearer errors than a type checker gives.
type ArrayInput = jax.typing.ArrayLike | numpy.typing.ArrayLike  # Also nested lists and pandas objects.
type ScalarInput = float | jax.typing.ArrayLike
type IntegerInput = SupportsIndex
type ShapeInput = Sequence[SupportsIndex]
type Scalar = Float[Array, ""]
Tree = TypeVar("Tree")
_REAL_TYPES = numbers.Real, decimal.Decimal


def is_traced(tree: object) -> bool:
    """Return whether any leaf of the pytree `tree` is a JAX tracer."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def check_values(name: str, value: ArrayInput, predicate: Callable[[np.ndarray], Any], expectation: str) -> None:
    """Raise ValueError unless every entry of a concrete `value` satisfies `predicate`, described by `expectation`."""
    if is_traced(value):
        return
    entries = np.asarray(value)
    is_valid = np.asarray(predicate(entries))
    if not is_valid.all():
        index = tuple(int(i) for i in np.argwhere(~is_valid)[0])
        location = f" at index {list(index)}" if index else ""
        raise ValueError(f"{name} must be {expectation}, but got {entries[index]!s}{location}.")


def as_float_array(name: str, value: ArrayInput, ndim: int | None = None) -> Float[Array, "..."]:
    """Return `value` as a finite float32 or float64 array. Integers take JAX's default float dtype."""
    array = _as_array(name, value)
    if not (jnp.issubdtype(array.dtype, jnp.floating) or jnp.issubdtype(array.dtype, jnp.integer)):
        raise TypeError(f"{name} must hold real numbers, but got {value!r:.60}.")
    if ndim is not None and array.ndim != ndim:
        expected = ("a single number", "a list of numbers", "a matrix")[ndim]
        raise ValueError(f"{name} must be {expected}, but has shape {array.shape}.")
    is_single_precision = jnp.issubdtype(array.dtype, jnp.floating) and array.dtype.itemsize <= 4
    with jax.ensure_compile_time_eval():
        converted = jnp.asarray(array, jnp.float32 if is_single_precision else float)
    check_values(name, converted, np.isfinite, "finite")
    return converted


def as_scalar(name: str, value: ScalarInput) -> Scalar:
    """Return `value` as a finite float array of shape ()."""
    return as_float_array(name, value, ndim=0)


def check_positive(name: str, value: ArrayInput, ndim: int = 0) -> Float[Array, "..."]:
    """Return `value` as a float array with `ndim` axes and positive entries."""
    array = as_float_array(name, value, ndim)
    check_values(name, array, lambda entries: entries > 0, "positive")
    return array


def check_optional_positive(name: str, value: ScalarInput | None) -> Scalar | None:
    """Return `value` as a positive scalar, or None if it is None."""
    return None if value is None else check_positive(name, value)


def check_fraction(name: str, value: ScalarInput) -> Scalar:
    """Return `value` as a scalar in [0, 1]."""
    fraction = as_scalar(name, value)
    check_values(name, fraction, lambda fraction: (fraction >= 0) & (fraction <= 1), "between 0 and 1")
    return fraction


def check_integer(name: str, value: IntegerInput, minimum: int = 1) -> int:
    """Return `value` as an `int` of at least `minimum`. Booleans and floats raise TypeError."""
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, but got {value!r}.")
    if operator.index(value) < minimum:
        raise ValueError(f"{name} must be at least {minimum}, but got {value}.")
    return operator.index(value)


def check_seed(name: str, value: IntegerInput) -> int:
    """Return `value` as an `int` in [0, 2**32)."""
    # JAX keeps only 32 bits of a seed, so a larger one would repeat a smaller one's results.
    if check_integer(name, value, minimum=0) >= 2**32:
        raise ValueError(f"{name} must be below 2**32, but got {value}.")
    return operator.index(value)


def check_shape(value: ShapeInput) -> tuple[int, ...]:
    """Return the argument `shape` as a tuple of non-negative integers."""
    if not isinstance(value, tuple | list):
        raise TypeError(f"shape must be a tuple, such as (100,), but got {value!r}.")
    return tuple(check_integer("Each size in shape", size, minimum=0) for size in value)


def check_distinct_indices(name: str, value: ArrayInput, max_index: int) -> Int[Array, " n"]:
    """Return `value` as an int32 vector of distinct indices in [0, `max_index`]."""
    array = _as_array(name, value)
    if array.size and not jnp.issubdtype(array.dtype, jnp.integer):
        raise TypeError(f"{name} must be integers, but got {array.dtype}. For a boolean mask, use np.flatnonzero.")
    if array.ndim != 1:
        raise ValueError(f"{name} must be a list of integers, but has shape {array.shape}.")
    check_values(name, array, lambda entries: (entries >= 0) & (entries <= max_index), f"between 0 and {max_index}")
    if not is_traced(array) and len(np.unique(array)) < len(array):
        entries, counts = np.unique(array, return_counts=True)
        raise ValueError(f"{name} must be distinct, but {entries[counts > 1][0]} is repeated.")
    with jax.ensure_compile_time_eval():
        return jnp.asarray(array, jnp.int32)


def check_signals(name: str, value: ArrayInput, length: int) -> Float[Array, "*batch length"]:
    """Return `value` as a finite, unsharded float array with `length` entries along its last axis."""
    array = as_float_array(name, value)
    check_last_axis(name, array, length)
    # Chunk boundaries cross shard boundaries, which JAX rejects on a mesh with explicit axes.
    sharding = jax.typeof(array).sharding
    return jax.sharding.reshard(array, sharding.update(spec=jax.P())) if any(sharding.spec) else array


def check_last_axis(name: str, array: Array | np.ndarray, length: int) -> None:
    """Raise ValueError unless the last axis of `array` has size `length`."""
    if array.shape[-1:] != (length,):
        raise ValueError(f"{name} must have {length} entries along its last axis, but has shape {array.shape}.")


def check_instance(name: str, value: object, expected_type: type) -> Any:
    """Return `value`, or raise TypeError if it is not an instance of `expected_type`."""
    if not isinstance(value, expected_type):
        raise TypeError(f"{name} must be an instance of {expected_type.__name__}, but got {value!r:.60}.")
    return value


def cast_floats[Tree](tree: Tree, dtype: DTypeLike) -> Tree:
    """Cast every floating-point array leaf of `tree` to `dtype`."""
    return jax.tree.map(
        lambda leaf: leaf.astype(dtype) if eqx.is_inexact_array(leaf) and leaf.dtype != dtype else leaf, tree
    )


def match_dtype[Tree](data: ArrayInput, parameters: Tree) -> tuple[Float[Array, "..."], Tree]:
    """Return `data` as floats and `parameters` in the same dtype. NaN is allowed, since it marks a failed sample."""
    array = _as_array("The input", data)
    if not (jnp.issubdtype(array.dtype, jnp.number) or array.dtype == bool):
        raise TypeError(f"The input must hold numbers, but got {data!r:.60}.")
    # Convert integers directly to floats: JAX would first truncate them to int32.
    is_supported_float = jnp.issubdtype(array.dtype, jnp.inexact) and array.dtype != np.longdouble
    converted = jnp.asarray(array, None if is_supported_float else float)
    return converted, cast_floats(parameters, converted.dtype)


def _as_array(name: str, value: object) -> Array | np.ndarray:
    """Convert `value` to a JAX array if it is traced, and otherwise to a NumPy array in native byte order."""
    if isinstance(value, jax.Array):
        return value
    if any(map(np.ma.is_masked, jax.tree.leaves(value))):
        raise ValueError(f"{name} has masked entries. Remove them, and pass the observed indices to a Mask operator.")
    try:
        if is_traced(value):
            return jnp.asarray(value)
        array = np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} must be a rectangular array of numbers.") from error
    if array.dtype == object:
        return _unbox_objects(name, array)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def _unbox_objects(name: str, array: np.ndarray) -> Array | np.ndarray:
    """Infer a numeric dtype for Python objects, as from nullable pandas columns or integers above 2**64."""
    if all(isinstance(entry, _REAL_TYPES) for entry in array.flat):
        inferred = np.array(array.tolist())
        return array.astype(float) if inferred.dtype == object else inferred
    if all(isinstance(entry, np.ndarray | list) for entry in array.flat):
        return _as_array(name, array.tolist())
    if array.ndim == 0:
        return array
    index = next(index for index, entry in np.ndenumerate(array) if not isinstance(entry, _REAL_TYPES))
    raise ValueError(f"{name} must hold numbers with none missing, but got {array[index]!r} at index {list(index)}.")
