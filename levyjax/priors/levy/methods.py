"""Choose between tempered and plain Gibbs chains for a Lévy process, and set their minimum length."""

import functools
import math

import jax.numpy as jnp
import numpy as np

from levyjax.mcmc import ChainMethod
from levyjax.mcmc.rounds import MAX_MODE_MOVE_INTERVAL, Chain, RoundPlan, RoundSummary, run_kernel_round
from levyjax.operators.structure import SolverKind, select_solver_kind
from levyjax.priors.levy.chain_starts import init_dispersed_chain
from levyjax.priors.levy.kernels.augmented import AugmentedDenseSweep
from levyjax.priors.levy.kernels.single_chain import LevyKernel
from levyjax.priors.levy.kernels.state import State
from levyjax.priors.levy.kernels.windows import supports_windows
from levyjax.priors.levy.rare_events import (
    count_augmented_sweeps_for_sparse_jumps,
    count_sweeps_for_sparse_jumps,
    count_sweeps_for_tails,
    estimate_sparse_barrier,
)
from levyjax.priors.levy.sensitivity import estimate_sensitivity, get_typical_std
from levyjax.priors.levy.tempering import rounds as tempered_rounds
from levyjax.priors.levy.tempering.ladder import LEVEL_COUNT
from levyjax.priors.levy.unmeasured import redraw_unmeasured_jumps
from levyjax.problem import Problem

# The sweep count of a round trip grows with the length.
MAX_TEMPERED_MASK_LENGTH, MAX_TEMPERED_DENSE_LENGTH = 512, 128
_MAX_UNTEMPERED_BARRIER = 160
_MIN_AUGMENTED_NOISE = 1.0  # In typical jumps.


def select_method(problem: Problem, default: ChainMethod) -> ChainMethod:
    """Return tempered chains if the posterior can have separate modes, and plain Gibbs chains otherwise."""
    sensitivity, has_atom = estimate_sensitivity(problem), problem.prior.increment.has_atom
    method = default._replace(finalize_samples=functools.partial(redraw_unmeasured_jumps, problem, sensitivity))
    min_sweeps = count_sweeps_for_tails(problem, sensitivity)
    barrier = estimate_sparse_barrier(problem, sensitivity) if has_atom else 0
    if can_temper(problem) and (has_unbounded_barriers(problem) or barrier > _MAX_UNTEMPERED_BARRIER):
        return _enable_tempering(method, problem.prior.length, min_sweeps)
    uses_augmentation = _is_augmentation_faster(problem)
    if uses_augmentation:
        method = method._replace(run_round=_run_augmented_round)
    if has_unbounded_barriers(problem):
        min_sweeps = math.inf
    elif has_atom:
        sweeps_per_mode_move = MAX_MODE_MOVE_INTERVAL if uses_augmentation else 1
        min_sweeps = max(min_sweeps, sweeps_per_mode_move * count_sweeps_for_sparse_jumps(problem, sensitivity))
        if select_solver_kind(problem.operator) is SolverKind.MATRIX_FREE:
            has_windows = supports_windows(problem.operator)
            min_sweeps = max(min_sweeps, count_augmented_sweeps_for_sparse_jumps(problem, sensitivity, has_windows))
    if problem.operator.observed is None and not problem.prior.increment.log_concave:
        # R-hat is a maximum over the samples, so the slowest of many local modes sets the length of a run.
        method = method._replace(default_max_sweeps=int(np.clip(2**28 // problem.prior.length, 2**13, 2**17)))
    return method._replace(init_chain=init_dispersed_chain, min_sweeps=min_sweeps)


def can_temper(problem: Problem) -> bool:
    max_length = MAX_TEMPERED_DENSE_LENGTH if problem.operator.observed is None else MAX_TEMPERED_MASK_LENGTH
    return problem.prior.length <= max_length


def has_unbounded_barriers(problem: Problem) -> bool:
    """Return whether y can make the barriers between modes arbitrarily high, so that no plain chain is reliable."""
    has_components = any(law.has_separate_modes and not law.scale_mixture for law in problem.prior.laws)
    return has_components or not problem.noise.log_concave or _has_ambiguous_first_sample(problem)


def _has_ambiguous_first_sample(problem: Problem) -> bool:
    """Return whether an offset may be the first sample or a large jump after it. Plain chains cannot swap those."""
    prior, observed = problem.prior, problem.operator.observed
    if prior.initial is None or all(law.log_concave for law in prior.laws):
        return False
    return not prior.initial.log_concave if observed is None else 0 not in np.asarray(observed)


def _is_augmentation_faster(problem: Problem) -> bool:
    """Return whether `AugmentedDenseSweep` beats `DenseSweep`.

    An augmented step moves along the operator's null space by about the noise level. That suffices if most jumps are
    smaller. Along small non-zero singular values it would not, but orthonormal rows have none.
    """
    operator, law = problem.operator, problem.prior.increment
    if select_solver_kind(operator) is not SolverKind.DENSE or not operator.has_orthonormal_rows or law.log_concave:
        return False
    min_noise = _MIN_AUGMENTED_NOISE * (1 - float(law.atom)) ** 2 * get_typical_std(law)
    return operator.rows > 0 and problem.noise.gaussian and get_typical_std(problem.noise) > min_noise


def _run_augmented_round(plan: RoundPlan, chain: Chain) -> tuple[State, RoundSummary]:
    return run_kernel_round(LevyKernel(AugmentedDenseSweep(plan.problem, jnp.asarray(chain.y))), plan, chain)


def _enable_tempering(method: ChainMethod, length: int, min_sweeps: float) -> ChainMethod:
    return method._replace(
        init_chain=tempered_rounds.init_chain,
        run_round=tempered_rounds.run_round,
        adapt_states=tempered_rounds.adapt_levels,
        uses_float64=True,
        working_set_size=4 * method.working_set_size,
        first_round_sweeps=LEVEL_COUNT,
        min_sweeps=max(min_sweeps, 2**19 / max(length, 8)),
        min_round_trips=32,
        default_max_sweeps=int(np.clip(2**25 // length, 2**19, 2**21)),
    )
