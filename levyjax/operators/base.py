"""The base class of linear measurement operators, their composition, and the linearity check."""

import abc
from typing import TYPE_CHECKING

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Complex, Float, Int

from levyjax._arrays import matmul
from levyjax._threads import call_untraced
from levyjax._validation import ArrayInput, cast_floats, check_instance, check_last_axis, is_traced, match_dtype
from levyjax.operators.linearity import probe_linearity

if TYPE_CHECKING:
    import levyjax.operators.svd

_STRUCTURE_MEMBERS = frozenset(
    (
        "adjoint",
        "as_matrix",
        "observed",
        "has_orthonormal_rows",
        "frequency_response",
        "build_svd",
        "build_composed_svd",
    )
)


class Operator(eqx.Module):
    """A linear map A from a flat signal of `length` samples to `rows` measurements.

    A subclass is an Equinox module. Its matrix products run at full precision on every device.

    - It must define `length` and `rows`, as fields or properties, and a linear `__call__` for one signal. The library
      batches it.
    - It may override `adjoint` and `as_matrix`, which are otherwise derived from `__call__`.
    - It may declare its structure with `observed`, `has_orthonormal_rows`, `frequency_response` or `build_svd`. These
      affect only speed and size limits, provided that they are correct.
    - If it replaces the `__call__` of another operator, it inherits none of those optional members.

    `Problem`, `adjoint` and `as_matrix` test a subclass for linearity on inputs from 1e-18 to 1e18.

    Attributes:
        length: The number of samples in a signal, d.
        rows: The number of measurements, m.
    """

    if TYPE_CHECKING:  # A subclass may define a field or a property, but mypy treats an AbstractVar as a field.

        @property
        def length(self) -> int: ...

        @property
        def rows(self) -> int: ...

    else:
        length: eqx.AbstractVar[int]
        rows: eqx.AbstractVar[int]

    def __init_subclass__(cls, **options: object) -> None:
        # By default, a subclass's matrix products would run in bfloat16 on a TPU and in TF32 on a GPU.
        super().__init_subclass__(**options)
        for name in vars(cls).keys() & {"__call__", "adjoint", "as_matrix"}:
            setattr(cls, name, jax.default_matmul_precision("highest")(vars(cls)[name]))
        # A class or mixin that replaces a concrete `__call__` must not inherit the members that describe that map.
        calls = [vars(base).get("__call__") for base in cls.__mro__]
        indices = [index for index, call in enumerate(calls) if call and not hasattr(call, "__isabstractmethod__")]
        if len(indices) > 1:
            for name in _STRUCTURE_MEMBERS.difference(*map(vars, cls.__mro__[: indices[0] + 1])):
                setattr(cls, name, vars(Operator)[name])

    @abc.abstractmethod
    def __call__(self, x: ArrayInput) -> Float[Array, "... rows"]:
        """Compute Ax.

        Args:
            x: A signal of shape (length,). The built-in operators also accept leading batch axes.

        Returns:
            The measurements, of shape (rows,) after any batch axes, in the floating-point dtype of `x`.
        """

    def adjoint(self, y: ArrayInput) -> Float[Array, "... length"]:
        """Compute Aᵀy with `jax.vjp`, or with `as_matrix` if `__call__` has no reverse-mode derivative.

        Args:
            y: Measurements of shape (..., rows).

        Returns:
            An array of shape (..., length), in the floating-point dtype of `y`.

        Raises:
            ValueError: If the last axis of `y` does not have size `rows`, or the operator is not linear.
        """
        check_linear(self)
        y, operator = match_dtype(y, self)
        check_last_axis("y", y, self.rows)
        try:
            # Many linear functions, such as a scatter, have a derivative but no transpose rule.
            output, transpose = jax.vjp(operator.__call__, jnp.ones(self.length, y.dtype))
            apply_transpose = jnp.vectorize(lambda row: transpose(row.astype(output.dtype))[0], signature="(m)->(d)")
            return apply_transpose(y)
        except (NotImplementedError, ValueError):  # No reverse-mode derivative either: a `while_loop` or a callback.
            return matmul(y, operator.as_matrix(y.dtype))

    @property
    def observed(self) -> Int[Array, " rows"] | None:
        """The distinct indices i such that Ax = x[i], or None if there are none. They enable the O(d) Gibbs kernel."""
        return None

    @property
    def has_orthonormal_rows(self) -> bool:
        """Whether AAᵀ = I. If so, samplers need no singular value decomposition."""
        return self.observed is not None

    def frequency_response(self, dtype: DTypeLike) -> Complex[Array, " length"] | None:
        """Return the eigenvalues of a circular convolution, with which samplers need no singular value decomposition.

        Args:
            dtype: The real floating-point dtype of the computation.

        Returns:
            The DFT of the first column of A, of shape (length,), or None if A is not a circular convolution.
        """
        return None

    def build_svd(self, dtype: DTypeLike) -> "levyjax.operators.svd.SVD | None":
        """Return a singular value decomposition in `dtype` that needs no dense matrix, or None, which is the default.

        An operator that declares `has_orthonormal_rows` or `frequency_response` need not override it.
        """
        return None

    def build_composed_svd(self, outer: "Operator", dtype: DTypeLike) -> "levyjax.operators.svd.SVD | None":
        """Return the `build_svd` of `outer @ self` in `dtype`, or None, which is the default."""
        return None

    def as_matrix(self, dtype: DTypeLike = float) -> Float[Array, "rows length"]:
        """Return A as a dense matrix.

        Args:
            dtype: The floating-point dtype of the result.

        Returns:
            An array of shape (rows, length).

        Raises:
            ValueError: If the operator is not linear.
        """
        check_linear(self)
        return jax.vmap(cast_floats(self, jnp.result_type(dtype)), out_axes=1)(jnp.eye(self.length, dtype=dtype))

    def __matmul__(self, inner: object) -> "Operator":
        """Return the `Composition` that applies `inner` and then this operator."""
        return Composition(self, check_instance("The right side of @", inner, Operator))

    def _check_signal_shape(self, shape: tuple[int, ...]) -> None:
        """Raise ValueError if this operator is for images of another shape than the signals' `shape`."""

    def _get_output_shape(self) -> tuple[int, ...]:
        return (self.rows,)

    def _check_signal(self, x: ArrayInput) -> Float[Array, "... length"]:
        x, _ = match_dtype(x, None)
        check_last_axis("x", x, self.length)
        return x


class Composition(Operator):
    """The operator x ↦ outer(inner(x)), which `outer @ inner` returns.

    Args:
        outer: The operator applied second.
        inner: The operator applied first.

    Raises:
        ValueError: If `outer.length` differs from `inner.rows`.
    """

    outer: Operator
    inner: Operator

    def __check_init__(self) -> None:
        if self.outer.length != self.inner.rows:
            raise ValueError(
                f"Cannot compose outer @ inner: outer.length is {self.outer.length}, "
                f"but inner.rows is {self.inner.rows}."
            )
        self.outer._check_signal_shape(self.inner._get_output_shape())

    @property
    def length(self) -> int:
        return self.inner.length

    @property
    def rows(self) -> int:
        return self.outer.rows

    @property
    def observed(self) -> Int[Array, " rows"] | None:
        outer, inner = self.outer.observed, self.inner.observed
        return None if outer is None or inner is None else inner[outer]

    @property
    def has_orthonormal_rows(self) -> bool:
        return self.outer.has_orthonormal_rows and self.inner.has_orthonormal_rows

    def __call__(self, x: ArrayInput) -> Float[Array, "... rows"]:
        return self.outer(self.inner(x))

    def adjoint(self, y: ArrayInput) -> Float[Array, "... length"]:
        return self.inner.adjoint(self.outer.adjoint(y))

    def build_svd(self, dtype: DTypeLike) -> "levyjax.operators.svd.SVD | None":
        return self.inner.build_composed_svd(self.outer, dtype)

    def build_composed_svd(self, outer: Operator, dtype: DTypeLike) -> "levyjax.operators.svd.SVD | None":
        return self.inner.build_composed_svd(outer @ self.outer, dtype)

    def as_matrix(self, dtype: DTypeLike = float) -> Float[Array, "rows length"]:
        return matmul(self.outer.as_matrix(dtype), self.inner.as_matrix(dtype))

    def _check_signal_shape(self, shape: tuple[int, ...]) -> None:
        self.inner._check_signal_shape(shape)

    def _get_output_shape(self) -> tuple[int, ...]:
        return self.outer._get_output_shape()


def check_linear(operator: Operator, *, substitute_tracers: bool = False) -> None:
    """Test numerically that an operator is linear.

    Args:
        operator: The operator to test. Of a built-in operator, only the operands are tested.
        substitute_tracers: Whether to test an operator with traced parameters at arbitrary values of them. By default
            it is skipped.

    Raises:
        ValueError: If `operator` is not linear.
    """
    if type(operator).__call__.__module__.startswith("levyjax."):  # Linear if its operands are.
        for operand in vars(operator).values():
            if isinstance(operand, Operator):
                check_linear(operand, substitute_tracers=substitute_tracers)
        return
    has_tracers = is_traced(operator)
    if has_tracers and not substitute_tracers:
        return
    try:
        is_finite, is_linear = call_untraced(
            lambda: jax.device_get(probe_linearity(jax.tree.map(_substitute_tracer, operator), operator.length))
        )
    except jax.errors.UnexpectedTracerError:  # `__call__` closes over a tracer.
        return
    if not is_linear and (is_finite or not has_tracers):
        raise ValueError(
            f"{type(operator).__name__} is not linear: op(a * x + x′) must equal a * op(x) + op(x′) at every scale "
            "of x. Put a constant offset in the noise's loc."
        )


def _substitute_tracer(leaf: object) -> object:
    if not isinstance(leaf, jax.core.Tracer):
        return leaf
    if jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key):
        return jax.random.split(jax.random.key(0, impl=jax.random.key_impl(leaf)), leaf.shape)
    return jnp.asarray(np.random.default_rng(0).uniform(0.25, 0.75, leaf.shape), leaf.dtype)
