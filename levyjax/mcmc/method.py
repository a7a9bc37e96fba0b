"""The choices of the chain driver that depend on the prior."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from levyjax.mcmc import rounds
from levyjax.problem import Problem


class ChainMethod(NamedTuple):
    """How `posterior` runs the chains of one problem. `Prior.select_chain_method` may replace any field.

    Define `init_chain` and `run_round` at module level, or each call of `posterior` compiles them again.

    Attributes:
        init_chain: `(problem, chain) -> state`, for one `Chain`. It runs under `jit` and `vmap`.
        run_round: `(plan, chain) -> (state, RoundSummary)`, for one `Chain`. It runs under `jit` and `vmap`.
        working_set_size: The element count of the largest intermediate array of one chain.
        default_max_sweeps: The sweep limit over all chains of one signal, at the default tolerance.
        first_round_sweeps: The sweeps of one chain in the first round.
        min_sweeps: The sweeps over all chains of one signal that convergence requires. It may be infinite.
        min_round_trips: The round trips of tempered chains that convergence requires, over all chains of one signal.
        uses_float64: Whether the chains run in float64, whatever the dtype of y.
        adapt_states: `states -> states`, for all chains. It runs on the host after each round.
        finalize_samples: `(signal_keys, samples) -> samples`, for an array of shape (signals, draws, length).
    """

    init_chain: Callable
    run_round: Callable
    working_set_size: int
    default_max_sweeps: int
    first_round_sweeps: int = 5
    min_sweeps: float = 0.0
    min_round_trips: int = 0
    uses_float64: bool = False
    adapt_states: Callable = lambda states: states
    finalize_samples: Callable = lambda signal_keys, samples: samples


def select_chain_method(problem: Problem) -> ChainMethod:
    """Return the prior's choice of method. The default runs its kernel from independent draws of the prior."""
    prior = problem.prior
    default_max_sweeps = int(np.clip(2**24 // prior.length, 2**13, 2**17))
    default = ChainMethod(rounds.init_chain, rounds.run_round, prior.get_working_set_size(problem), default_max_sweeps)
    return prior.select_chain_method(problem, default)
