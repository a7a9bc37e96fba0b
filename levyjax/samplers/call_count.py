"""Measure the denoiser calls of one draw from its traced program, without compiling or running it.

`ProbeDenoiser` leaves one marker in the jaxpr for each call and each Jacobian product. A marker counts once for each
signal in its batch, and once for each iteration of the loops around it.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import equinox as eqx
import jax
import numpy as np
from jax.extend import core
from jax.interpreters import ad, batching
from jaxtyping import Array, Float, PRNGKeyArray

from levyjax._validation import Scalar, is_traced
from levyjax.diffusion import Denoiser, Schedule
from levyjax.parallel.items import is_key
from levyjax.parallel.segments import split_scan_operands

type _Values = Sequence[Any]  # None for each value that is not known before the run.

# It is linear, so differentiation adds one marker for each product with the Jacobian or its transpose.
_MARKER = core.Primitive("levyjax_denoiser_call")
_MARKER.def_abstract_eval(lambda signal, length: signal)
ad.deflinear2(_MARKER, lambda cotangent, _, length: [_MARKER.bind(cotangent, length=length)])
batching.defvectorized(_MARKER)


class ProbeDenoiser(Denoiser):
    """Replaces a denoiser while a draw is traced for `count_calls`. It cannot be evaluated."""

    length: int = eqx.field(static=True)

    def __call__(self, key: PRNGKeyArray, noisy: Float[Array, " d"], sigma: Scalar) -> Float[Array, " d"]:
        # The marker depends on every argument, so that it is batched if any of them is.
        offset = jax.lax.stop_gradient(sigma + jax.random.key_data(key)[0].astype(noisy.dtype))
        return _MARKER.bind(noisy + jax.lax.convert_element_type(offset, noisy.dtype), length=self.length)


class ProbeOracle(ProbeDenoiser):
    """Replaces a denoiser that overrides `draw`, which counts as one call."""

    def draw(self, key: PRNGKeyArray, noisy: Float[Array, " d"], sigma: Scalar, schedule: Schedule) -> Array:
        return self(key, noisy, sigma)


class _Summary(NamedTuple):
    call_count: int  # If each loop of unknown length ran once, and each `cond` ran all its branches.
    is_exact: bool  # Whether no such loop or `cond` has a call.


def count_calls(closed: core.ClosedJaxpr) -> int:
    """Return the number of calls and products in a program that was traced with `ProbeDenoiser`.

    Integer arithmetic on constants and loop indices is evaluated, so an inner loop's length may depend on the step.
    A `cond` whose predicate depends on anything else counts as its most expensive branch.

    Raises:
        ValueError: If the length of a loop that calls the denoiser depends on the data.
    """
    return _interpret(closed, [None] * len(closed.jaxpr.invars), needs_outputs=False)[0]


@functools.lru_cache(maxsize=256)
def _summarize_jaxpr(jaxpr: core.Jaxpr) -> _Summary:
    summaries = [_summarize_equation(equation) for equation in jaxpr.eqns]
    return _Summary(sum(summary.call_count for summary in summaries), all(summary.is_exact for summary in summaries))


def _summarize_equation(equation: core.JaxprEqn) -> _Summary:
    if equation.primitive is _MARKER:
        return _Summary(equation.outvars[0].aval.size // equation.params["length"], True)  # type: ignore[attr-defined]
    summaries = [_summarize_jaxpr(jaxpr) for jaxpr in core.jaxprs_in_params(equation.params)]
    name, count = equation.primitive.name, sum(summary.call_count for summary in summaries)
    is_exact = not count or (name not in ("while", "cond") and all(summary.is_exact for summary in summaries))
    return _Summary(count * (equation.params["length"] if name == "scan" else 1), is_exact)


def _interpret(program: Any, inputs: _Values, needs_outputs: bool = True) -> tuple[int, _Values]:
    """Return the number of calls in a closed or open jaxpr, and those of its outputs that follow from `inputs`."""
    jaxpr, constants = getattr(program, "jaxpr", program), getattr(program, "consts", [])
    if not needs_outputs and (summary := _summarize_jaxpr(jaxpr)).is_exact:
        return summary.call_count, [None] * len(jaxpr.outvars)
    constants = [None if is_traced(value) or is_key(value) else value for value in constants]
    count, values = 0, dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *inputs], strict=True))

    def read_values(atoms: Sequence[Any]) -> _Values:
        return [atom.val if isinstance(atom, core.Literal) else values.get(atom) for atom in atoms]

    for equation, (call_count, is_exact), evaluate in _list_relevant_equations(jaxpr):
        operands, outputs = read_values(equation.invars), cast(_Values, ())
        if not is_exact:
            call_count, outputs = _interpret_control_flow(equation, operands)
        elif evaluate and all(operand is not None for operand in operands):
            outputs = evaluate(*(tuple(np.ravel(operand).tolist()) for operand in operands))
        count += call_count
        values.update(zip(equation.outvars, outputs, strict=False))
    return count, read_values(jaxpr.outvars)


@functools.lru_cache(maxsize=256)
def _list_relevant_equations(jaxpr: core.Jaxpr) -> list[tuple[core.JaxprEqn, _Summary, Callable | None]]:
    """Return the equations that have calls, and with an evaluator, those that may compute the length of a loop."""
    relevant: list[tuple[core.JaxprEqn, _Summary, Callable | None]] = []
    for equation in jaxpr.eqns:
        dtypes = [getattr(variable.aval, "dtype", None) for variable in equation.outvars]
        if (summary := _summarize_equation(equation)).call_count:
            relevant.append((equation, summary, None))
        elif not equation.effects and all(getattr(dtype, "kind", None) in ("i", "b") for dtype in dtypes):
            relevant.append(
                (equation, summary, functools.cache(functools.partial(_evaluate_equation, jaxpr, equation)))
            )
    return relevant


def _evaluate_equation(jaxpr: core.Jaxpr, equation: core.JaxprEqn, *flat_operands: tuple) -> _Values:
    operands = {
        atom: np.array(entries, atom.aval.dtype).reshape(atom.aval.shape)  # type: ignore[attr-defined]
        for atom, entries in zip(equation.invars, flat_operands, strict=True)
        if not isinstance(atom, core.Literal)
    }
    single = jaxpr.replace(constvars=[], invars=[*operands], outvars=equation.outvars, eqns=[equation])
    return [np.asarray(output) for output in core.jaxpr_as_fun(core.ClosedJaxpr(single, []))(*operands.values())]


def _interpret_control_flow(equation: core.JaxprEqn, operands: _Values) -> tuple[int, _Values]:
    name, parameters = equation.primitive.name, equation.params
    if name == "scan":
        return _interpret_scan(equation, operands)
    if name == "while":
        return _interpret_while(parameters, operands)
    if name == "cond":
        if operands[0] is not None:
            return _interpret(parameters["branches"][int(operands[0])], operands[1:])
        return max(_interpret(branch, operands[1:], needs_outputs=False)[0] for branch in parameters["branches"]), ()
    if name == "jit":
        return _interpret(parameters["jaxpr"], operands)
    programs = core.jaxprs_in_params(parameters)
    return sum(_interpret(program, [None] * len(program.invars))[0] for program in programs), ()


def _interpret_scan(equation: core.JaxprEqn, operands: _Values) -> tuple[int, _Values]:
    constants, carry, scanned = split_scan_operands(equation, operands)
    body, count, carry_count = equation.params["jaxpr"], 0, len(carry)
    for index in range(equation.params["length"])[:: -1 if equation.params["reverse"] else 1]:
        rows = [None if array is None else array[index] for array in scanned]
        call_count, outputs = _interpret(body, [*constants, *carry, *rows])
        count, carry = count + call_count, outputs[:carry_count]
    return count, carry


def _interpret_while(parameters: dict, operands: _Values) -> tuple[int, _Values]:
    body_start = parameters["cond_nconsts"]
    carry_start = body_start + parameters["body_nconsts"]
    count, carry = 0, operands[carry_start:]
    while True:
        call_count, (continues,) = _interpret(parameters["cond_jaxpr"], [*operands[:body_start], *carry])
        count += call_count
        if continues is None:
            raise ValueError(
                "Under a budget, the length of each loop that calls the denoiser must follow from static fields and "
                "the index of the step, but one depends on array values. Use a loop of fixed length."
            )
        if not np.any(continues):
            return count, carry
        call_count, carry = _interpret(parameters["body_jaxpr"], [*operands[body_start:carry_start], *carry])
        count += call_count
