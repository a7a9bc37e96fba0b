"""Compile a program in segments, so that an edit of one segment leaves the others in JAX's compilation cache.

A denoiser takes far longer to compile than the sampler that calls it. It marks its operations with `mark_segment`.
`call_in_segments` compiles each long run of marked operations as one executable, and the operations between them as
others. The scans around them run in Python. JAX keys its cache by an executable's content, so no entry can be stale.
"""

import contextlib
import contextvars
import dataclasses
import functools
import itertools
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core
from jaxtyping import PyTree

type _Value = Any  # An array of JAX or NumPy, or the scalar of a literal.
type _Function = Callable[..., Sequence[_Value]]

_SCOPE_NAME = "levyjax_segment"
_MIN_SEGMENT_SIZE = 300  # In equations. A smaller one compiles in less time than a Python loop would add.
_IS_ENABLED = contextvars.ContextVar("is_segmentation_enabled", default=False)
_BUILD_LOCK = threading.Lock()  # Worker threads must share one program, or each would compile it.
is_segmentation_enabled = _IS_ENABLED.get


class _Instruction(NamedTuple):
    function: _Function
    inputs: Sequence[Any]
    outputs: Sequence[Any]


@dataclasses.dataclass(frozen=True)
class _Segment:
    """Equal segments of different programs share one executable, which then needs no lowering or loading."""

    description: Hashable
    program: core.ClosedJaxpr = dataclasses.field(compare=False)


def mark_segment() -> contextlib.AbstractContextManager:
    """Return a context in which traced operations may be compiled separately. It changes no result."""
    return jax.named_scope(_SCOPE_NAME)


@contextlib.contextmanager
def enable_segmentation(is_enabled: bool = True) -> Iterator[None]:
    """Make `map_items` use `call_in_segments` on a CPU. It saves time only with a persistent compilation cache."""
    token = _IS_ENABLED.set(is_enabled)
    try:
        yield
    finally:
        _IS_ENABLED.reset(token)


def call_in_segments(function: Callable, *arguments: PyTree) -> PyTree:
    """Return `eqx.filter_jit(function)(*arguments)` up to rounding, for concrete arguments and array results.

    A program with side effects is compiled whole, as is any control flow other than `scan` and `jit`.
    """
    leaves, structure = jax.tree.flatten(arguments)
    arrays = [leaf for leaf in leaves if eqx.is_array(leaf)]
    static_leaves = tuple(None if eqx.is_array(leaf) else (type(leaf), leaf) for leaf in leaves)
    with _BUILD_LOCK:
        traced = _call_flat.trace((function, structure, static_leaves), *arrays)
        program = _build_cached_program(traced.jaxpr)
    return jax.tree.unflatten(jax.tree.structure(traced.out_info), program(*arrays))


@functools.partial(jax.jit, static_argnums=0)
def _call_flat(static: tuple, *arrays: jax.Array) -> PyTree:
    (function, structure, static_leaves), remaining = static, iter(arrays)
    return function(*jax.tree.unflatten(structure, [leaf[1] if leaf else next(remaining) for leaf in static_leaves]))


@functools.lru_cache(maxsize=8)
def _build_cached_program(closed: core.ClosedJaxpr) -> _Function:
    return jax.jit(core.jaxpr_as_fun(closed)) if closed.effects else _build_program(closed)


def _build_program(closed: core.ClosedJaxpr) -> _Function:
    jaxpr, instructions = closed.jaxpr, list[_Instruction]()
    live = set(_list_variables(jaxpr.outvars))
    for equations in reversed(_group_equations(jaxpr.eqns)):
        if outputs := [variable for equation in equations for variable in equation.outvars if variable in live]:
            instructions.insert(0, _build_instruction(jaxpr, equations, outputs))
            live.update(_list_variables(instructions[0].inputs))

    def run_program(*arguments: _Value) -> list:
        values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*closed.consts, *arguments], strict=True))

        def read_values(atoms: Sequence[Any]) -> list:
            return [atom.val if isinstance(atom, core.Literal) else values[atom] for atom in atoms]

        for function, inputs, outputs in instructions:
            values.update(zip(outputs, function(*read_values(inputs)), strict=True))
        return read_values(jaxpr.outvars)

    return run_program


def _group_equations(equations: Sequence[core.JaxprEqn]) -> list[list[core.JaxprEqn]]:
    """Return consecutive groups: each segment, each equation that encloses one, and the equations between those."""
    groups: list[list[core.JaxprEqn]] = [[]]
    for is_marked, members in itertools.groupby(equations, _is_marked):
        run = list(members)
        if is_marked and _count_equations(run) >= _MIN_SEGMENT_SIZE:
            groups += [run, []]
            continue
        for equation in run:
            if _encloses_segment(equation):
                groups += [[equation], []]
            else:
                groups[-1].append(equation)
    return groups


def _is_marked(equation: core.JaxprEqn) -> bool:
    return _SCOPE_NAME in str(equation.source_info.name_stack)


def _encloses_segment(equation: core.JaxprEqn) -> bool:
    if equation.primitive.name not in ("scan", "jit") or equation.params.get("length") == 0 or _is_marked(equation):
        return False
    return len(_group_equations(equation.params["jaxpr"].jaxpr.eqns)) > 1


def _count_equations(equations: Sequence[core.JaxprEqn]) -> int:
    nested = (jaxpr for equation in equations for jaxpr in core.jaxprs_in_params(equation.params))
    return len(equations) + sum(_count_equations(jaxpr.eqns) for jaxpr in nested)


def _list_variables(atoms: Iterable[Any]) -> list:
    return list(dict.fromkeys(atom for atom in atoms if not isinstance(atom, core.Literal)))


def _build_instruction(jaxpr: core.Jaxpr, equations: list[core.JaxprEqn], outputs: list) -> _Instruction:
    if _encloses_segment(equation := equations[0]):
        body = _build_program(equation.params["jaxpr"])
        function = functools.partial(_run_scan, equation, body) if equation.primitive.name == "scan" else body
        return _Instruction(function, equation.invars, equation.outvars)
    # The inputs are in order of first use, so the executable does not depend on the equations around it.
    defined = {variable for equation in equations for variable in equation.outvars}
    used = _list_variables(atom for equation in equations for atom in equation.invars)
    inputs = [variable for variable in used if variable not in defined]
    segment = core.ClosedJaxpr(jaxpr.replace(constvars=[], invars=inputs, outvars=outputs, eqns=equations), [])
    return _Instruction(_compile_segment(_Segment(_describe_program(segment.jaxpr), segment)), inputs, outputs)


@functools.lru_cache(maxsize=32)
def _compile_segment(segment: _Segment) -> _Function:
    def run_segment(*arrays: jax.Array) -> Sequence[_Value]:
        return core.jaxpr_as_fun(segment.program)(*arrays)

    return jax.jit(run_segment)


def _describe_program(jaxpr: core.Jaxpr) -> Hashable:
    """Return a key that is equal for programs that differ only in their variables. Nested ones compare by identity."""
    indices: dict = {}

    def describe_atoms(atoms: Sequence[Any]) -> tuple:
        return tuple(
            (
                atom.aval,
                np.asarray(atom.val).tobytes()
                if isinstance(atom, core.Literal)
                else indices.setdefault(atom, len(indices)),
            )
            for atom in atoms
        )

    inputs = describe_atoms(jaxpr.invars)
    equations = tuple(
        (
            equation.primitive,
            equation.ctx,
            *equation.params.items(),
            describe_atoms(equation.invars),
            describe_atoms(equation.outvars),
        )
        for equation in jaxpr.eqns
    )
    return inputs, equations, describe_atoms(jaxpr.outvars)


def _run_scan(equation: core.JaxprEqn, body: _Function, *arguments: _Value) -> list:
    """Run the `scan` of `equation` in Python."""
    constants, carry, scanned = split_scan_operands(equation, arguments)
    carry_count, rows, order = len(carry), [], -1 if equation.params["reverse"] else 1
    for index in range(equation.params["length"])[::order]:
        results = body(*constants, *carry, *(_take_rows(scanned, index) if scanned else ()))
        carry = tuple(results[:carry_count])
        rows.append(results[carry_count:])
    return [*carry, *(jnp.stack(column[::order]) for column in zip(*rows, strict=True))]


def split_scan_operands(equation: core.JaxprEqn, operands: Sequence) -> tuple[Sequence, Sequence, Sequence]:
    """Return the constants, the carry, and the arrays with a scanned axis, which the body of the `scan` lacks."""
    jaxpr = equation.params["jaxpr"].jaxpr
    scanned_start = _count_equal_ranks(equation.invars, jaxpr.invars)
    carry_start = scanned_start - _count_equal_ranks(equation.outvars, jaxpr.outvars)
    return operands[:carry_start], operands[carry_start:scanned_start], operands[scanned_start:]


def _count_equal_ranks(outer: Sequence[Any], inner: Sequence[Any]) -> int:
    return sum(first.aval.ndim == second.aval.ndim for first, second in zip(outer, inner, strict=True))


@jax.jit
def _take_rows(arrays: Sequence[_Value], index: int | jax.Array) -> list[jax.Array]:
    return [array[index] for array in arrays]
