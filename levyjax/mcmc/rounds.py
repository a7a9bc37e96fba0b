"""The device code of one chain of the gold standard: initialization, and one round with its summary statistics."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray, PyTree

from levyjax._keys import as_threefry_key
from levyjax.interfaces import Kernel, as_kernel, run_chain
from levyjax.ops.random_streams import create_stream
from levyjax.problem import Problem

CHAIN_COUNT = 8
MAX_MODE_MOVE_INTERVAL = 4
_START_CANDIDATE_COUNT = 64


class Chain(NamedTuple):
    """One chain, or with a leading axis a batch of chains."""

    signal_key: PRNGKeyArray
    chain_index: Int[ArrayLike, "..."]  # Among the `CHAIN_COUNT` chains of the signal.
    y: Float[ArrayLike, "... m"]
    state: PyTree  # None before initialization.


class RoundPlan(NamedTuple):
    """The settings that all chains share in one round, which has `thinning * draw_count` sweeps."""

    problem: Problem
    round_index: Int[Array, ""]
    thinning: Int[Array, ""]
    mode_move_interval: Int[Array, ""]  # One sweep in this many includes the moves between modes.
    draw_count: int


class RoundSummary(NamedTuple):
    """One chain over one round. The mean is `reference + shift`, stored as two terms to avoid cancellation.

    The moments cover the signal, followed by any monitored statistics, which only R-hat uses.
    """

    reference: Float[ArrayLike, "... entries"]
    shift: Float[ArrayLike, "... entries"]
    second_moment: Float[ArrayLike, "... entries"]  # About `reference`.
    inaccurate_fraction: Float[ArrayLike, "..."]  # Of the sweeps.
    weight: Float[ArrayLike, "..."]  # The sum of the sweeps' importance weights.
    round_trips: Float[ArrayLike, "..."]  # From the prior to the posterior. Minus infinity if `samples` is incomplete.
    samples: Float[ArrayLike, "... draws d"]


def init_chain(problem: Problem, chain: Chain) -> PyTree:
    """Return a state at one of 64 draws of the prior, which each pair of chains shares.

    The even chain starts at the first draw, and the odd chain at the draw that is farthest from it. They thus start in
    different modes, also of low weight, so that R-hat detects a kernel that cannot move between those.
    """
    prior, parity = problem.prior, jnp.mod(chain.chain_index, 2)
    prior_key = jax.random.split(derive_chain_key(chain._replace(chain_index=chain.chain_index - parity), 0))[0]
    init_key = jax.random.split(derive_chain_key(chain, 0))[1]
    zeros = jnp.zeros(prior.length, jnp.result_type(chain.y))

    def update_farthest_draw(key: PRNGKeyArray, index: Int[ArrayLike, ""], carry: tuple) -> tuple:
        draw = prior.flatten_signals(prior.sample(key, ()), "prior.sample(key)").astype(zeros.dtype)
        first, farthest = (jnp.where(index == 0, draw, signal) for signal in carry)
        is_farther = jnp.sum((draw - first) ** 2) > jnp.sum((farthest - first) ** 2)
        return first, jnp.where(is_farther, draw, farthest)

    carry = zeros, zeros
    first, farthest = run_chain(as_threefry_key(prior_key), update_farthest_draw, carry, 0, _START_CANDIDATE_COUNT)
    return build_chain_kernel(problem, chain).init_chain(init_key, jnp.where(parity == 0, first, farthest))


def run_round(plan: RoundPlan, chain: Chain) -> tuple[PyTree, RoundSummary]:
    """Run the prior's kernel for one round."""
    return run_kernel_round(build_chain_kernel(plan.problem, chain), plan, chain)


def run_kernel_round(
    kernel: Kernel, plan: RoundPlan, chain: Chain, get_monitors: Callable | None = None
) -> tuple[PyTree, RoundSummary]:
    """Run `kernel` for one round. The moments use every sweep, and the samples are thinned.

    `get_monitors(state)` returns a vector of further statistics whose R-hat the stopping rule must check.
    """

    def append_monitors(signal: Float[Array, " d"], state: PyTree) -> Float[Array, " entries"]:
        return signal if get_monitors is None else jnp.concatenate([signal, get_monitors(state)])

    key = derive_chain_key(chain, plan.round_index + 1)
    reference = append_monitors(jnp.ravel(chain.state.position), chain.state)

    def accumulate_moments(sweep_key: PRNGKeyArray, index: Int[Array, ""], carry: tuple) -> tuple:
        state, (shift, second_moment, inaccurate_count) = carry
        state, info = kernel.advance_chain(sweep_key, state, index % plan.mode_move_interval > 0)
        offset = append_monitors(info.mean, state) - reference
        variance = jnp.pad(info.variance, (0, len(reference) - len(info.variance)))
        return state, (shift + offset, second_moment + variance + offset**2, inaccurate_count + ~info.accurate)

    def draw_sample(carry: tuple, first_index: Int[Array, ""]) -> tuple[tuple, Float[Array, " d"]]:
        carry = run_chain(key, accumulate_moments, carry, first_index, first_index + plan.thinning)
        return carry, jnp.ravel(carry[0].position)

    zeros = (jnp.zeros_like(reference), jnp.zeros_like(reference), jnp.zeros_like(reference[0]))
    first_indices = plan.thinning * jnp.arange(plan.draw_count)
    (state, totals), samples = jax.lax.scan(draw_sample, (chain.state, zeros), first_indices)
    sweep_count = (plan.thinning * plan.draw_count).astype(reference.dtype)
    shift, second_moment, inaccurate_fraction = (total / sweep_count for total in totals)
    round_trips = jnp.zeros_like(sweep_count)
    return state, RoundSummary(reference, shift, second_moment, inaccurate_fraction, sweep_count, round_trips, samples)


def build_chain_kernel(problem: Problem, chain: Chain) -> Kernel:
    return as_kernel(problem.prior.build_kernel(problem, jnp.asarray(chain.y)))


def derive_chain_key(chain: Chain, stage: Int[ArrayLike, ""]) -> PRNGKeyArray:
    """Return the random stream of `chain` in one stage: 0 for initialization, and i + 1 for round i."""
    return create_stream(jax.random.fold_in(chain.signal_key, stage * CHAIN_COUNT + chain.chain_index))
