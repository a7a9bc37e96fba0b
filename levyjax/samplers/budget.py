"""Fit a sampler and its schedule to a budget of denoiser calls for one draw."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from levyjax._threads import call_untraced
from levyjax._validation import IntegerInput, Scalar, check_integer
from levyjax.diffusion import Denoiser, Schedule
from levyjax.diffusion.denoiser import has_direct_draw
from levyjax.problem import Problem
from levyjax.samplers.base import Algorithm, Sampler
from levyjax.samplers.call_count import ProbeDenoiser, ProbeOracle, count_calls
from levyjax.samplers.parameters import replace_fields
from levyjax.samplers.steps.denoising_draw import sample_by_diffusion

MAX_BUDGET = 100_000
_MIN_STEP_COUNT, _FIRST_STEP_COUNT = 2, 8


class BudgetPlan(NamedTuple):
    """The components of a run under a budget, and the measured number of denoiser calls for one draw."""

    sampler: Algorithm
    denoiser: Denoiser | None
    schedule: Schedule
    denoiser_calls: int


class RestrictedDenoiser(Denoiser):
    """Exposes only the mean of `_wrapped` and its Jacobian.

    `draw` is a reverse diffusion of `schedule.steps` calls, or if `allows_direct_draws`, that of `_wrapped`.
    """

    _wrapped: Denoiser
    allows_direct_draws: bool = eqx.field(static=True)

    @property
    def length(self) -> int:
        return self._wrapped.length

    @property
    def footprint(self) -> int:
        return self._wrapped.footprint

    @property
    def slow_to_compile(self) -> bool:  # type: ignore[override]
        return self._wrapped.slow_to_compile

    def __call__(self, key: PRNGKeyArray, noisy: Float[Array, " d"], sigma: Scalar) -> Float[Array, " d"]:
        return self._wrapped(key, noisy, sigma)

    def draw(self, key: PRNGKeyArray, noisy: Float[Array, " d"], sigma: Scalar, schedule: Schedule) -> Array:
        if self.allows_direct_draws:
            return self._wrapped.draw(key, noisy, sigma, schedule)
        return sample_by_diffusion(key, self, noisy, sigma, schedule, schedule.steps)


def plan_budget(
    sampler: Algorithm, denoiser: Denoiser | None, problem: Problem, schedule: Schedule, budget: IntegerInput
) -> BudgetPlan:
    """Apply `budget` to `sampler`, and select the most steps whose measured calls are within it.

    An algorithm that uses no denoiser gets `budget` steps.

    Raises:
        ValueError: If `check_budget` raises, the calls cannot be counted, or they exceed `budget` at two steps.
    """
    budget = check_budget(sampler, budget)
    fitted = sampler.apply_budget(budget)
    if denoiser is None or not sampler.uses_denoiser:
        return BudgetPlan(fitted, None, replace_fields(schedule, steps=max(budget, _MIN_STEP_COUNT)), 0)
    if schedule.spacing_index is None:  # So that the defaults share the compilation of a search over spacings.
        schedule = replace_fields(schedule, spacing_index=jnp.zeros((), jnp.int32))
    allows_direct_draws = fitted.uses_exact_draws and has_direct_draw(denoiser)
    probe = RestrictedDenoiser(
        (ProbeOracle if allows_direct_draws else ProbeDenoiser)(denoiser.length), allows_direct_draws
    )

    def measure_at(step_count: int) -> int:
        return measure_calls(fitted, probe, problem, replace_fields(schedule, steps=step_count))

    step_count, call_count = _search_step_count(measure_at, budget)
    if call_count > budget:
        raise ValueError(
            f"One draw of {type(sampler).__name__} takes {call_count:,} denoiser calls and Jacobian products even at "
            f"{step_count} steps, which exceeds budget={budget}. Raise the budget, or lower the sampler's counts."
        )
    restricted = RestrictedDenoiser(denoiser, allows_direct_draws)
    return BudgetPlan(fitted, restricted, replace_fields(schedule, steps=step_count), call_count)


def check_budget(sampler: Algorithm, budget: IntegerInput) -> int:
    """Return `budget` as an `int`, or raise unless it is in range and the calls of `sampler` can be measured."""
    if (budget := check_integer("budget", budget)) > MAX_BUDGET:
        raise ValueError(f"budget must be at most {MAX_BUDGET:,}, but got {budget:,}.")
    if sampler.uses_denoiser and not isinstance(sampler, Sampler):
        raise ValueError(
            f"A budget is measured by tracing one draw in JAX, but {type(sampler).__name__} is not an lj.Sampler. "
            "Remove budget, and set its number of steps."
        )
    return budget


def measure_calls(sampler: Algorithm, probe: Denoiser, problem: Problem, schedule: Schedule) -> int:
    """Return the calls and Jacobian products in one draw. The result is cached by the static parts of the arguments."""
    leaves, structure = jax.tree.flatten((sampler, probe, problem, schedule))
    signature: tuple = tuple(
        jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) if eqx.is_array(leaf) else (type(leaf), leaf) for leaf in leaves
    )
    return _measure_signature(structure, signature, schedule.unit.dtype)


@functools.lru_cache(maxsize=256)
def _measure_signature(structure: jax.tree_util.PyTreeDef, signature: tuple, dtype: jnp.dtype) -> int:
    def draw_sample(*arrays: Array) -> Array:
        remaining = iter(arrays)
        leaves = [leaf[1] if isinstance(leaf, tuple) else next(remaining) for leaf in signature]
        sampler, probe, problem, schedule = jax.tree.unflatten(structure, leaves)
        key, y = remaining
        return sampler(key, probe, problem, y, schedule)

    def trace_and_count() -> int:
        leaves = [leaf[1] if isinstance(leaf, tuple) else leaf for leaf in signature]
        y = jax.ShapeDtypeStruct((jax.tree.unflatten(structure, leaves)[2].operator.rows,), dtype)
        arrays = [leaf for leaf in signature if not isinstance(leaf, tuple)]
        key = jax.eval_shape(lambda: jax.random.key(0, impl="threefry2x32"))
        return count_calls(jax.make_jaxpr(draw_sample)(*arrays, key, y))

    return call_untraced(trace_and_count)


def _search_step_count(measure_at: Callable[[int], int], budget: int) -> tuple[int, int]:
    """Return the most steps within `budget`, or else the minimum, and their calls, which grow with the steps."""
    # A sampler that stops at the lowest level has budget + 1 levels. Neither bound is measured.
    lower, upper, step_count = _MIN_STEP_COUNT - 1, budget + 2, _FIRST_STEP_COUNT
    previous, calls = (0, 0), {}
    while upper - lower > 1:
        step_count = min(max(step_count, lower + 1), upper - 1)
        calls[step_count] = measure_at(step_count)
        lower, upper = (step_count, upper) if calls[step_count] <= budget else (lower, step_count)
        # The line through the last two measurements is exact if each step has the same cost.
        step_change, call_change = step_count - previous[0], calls[step_count] - previous[1]
        previous = step_count, calls[step_count]
        if call_change:
            step_count += (budget - calls[step_count]) * step_change // call_change
        else:
            step_count = upper if calls[step_count] <= budget else lower
    step_count = max(lower, _MIN_STEP_COUNT)
    return step_count, calls[step_count]
