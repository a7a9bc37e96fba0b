"""Select the kernel and the chain method for a likelihood that is not additive noise, and enforce their limits."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from levyjax.diffusion.problem_scales import measure_law_scale
from levyjax.laws import Gauss
from levyjax.mcmc import ChainMethod, rounds
from levyjax.mcmc.adaptation import estimate_output_curvature
from levyjax.mcmc.plateaus import require_plateau_visits
from levyjax.mcmc.rounds import Chain, RoundPlan, RoundSummary
from levyjax.operators.structure import MAX_DENSE_LENGTH, check_max_length
from levyjax.priors.levy.methods import select_method
from levyjax.priors.levy.nonlinear.cells import CellKernel, get_cell_count
from levyjax.priors.levy.nonlinear.dense import DenseKernel, DenseState
from levyjax.priors.levy.nonlinear.stratified import StratifiedKernel, get_point_count
from levyjax.priors.levy.nonlinear.target import Target, TargetKernel
from levyjax.problem import Problem

MAX_STRATIFIED_LENGTH, MAX_CELL_LENGTH, MAX_TEMPERED_LENGTH = 2**13, 1024, 128
_MIN_ROUND_TRIPS = 32
_MAX_TAIL_SWEEPS = 4096.0
_MIN_TAIL_INDEX = 2.25  # Below it, much of the variance comes from jumps beyond the range of `integrate_jump_tails`.


def select_nonlinear_kernel(problem: Problem) -> type[StratifiedKernel | CellKernel | DenseKernel]:
    """Return the kernel class for `problem`, or raise ValueError beyond its length limit."""
    length, name = problem.prior.length, type(problem.likelihood).__name__
    if problem.operator.observed is None or not problem.likelihood.is_pointwise:
        check_max_length(MAX_DENSE_LENGTH, length, f"the likelihood {name}, unless it is pointwise under a mask")
        return DenseKernel
    if problem.prior.increment.has_atom:
        check_max_length(MAX_CELL_LENGTH, length, f"jumps with an atom at zero under the likelihood {name}")
        return CellKernel
    check_max_length(MAX_STRATIFIED_LENGTH, length, f"the likelihood {name}")
    return StratifiedKernel


def build_nonlinear_kernel(problem: Problem, y: Float[Array, " m"]) -> TargetKernel:
    return select_nonlinear_kernel(problem)(Target(problem, y))


def get_nonlinear_working_set_size(problem: Problem) -> int:
    length, kernel_type = problem.prior.length, select_nonlinear_kernel(problem)
    if kernel_type is DenseKernel:
        return length * max(length // 8, 1)
    return length * (get_point_count if kernel_type is StratifiedKernel else get_cell_count)(problem)


def select_nonlinear_method(problem: Problem, default: ChainMethod) -> ChainMethod:
    """Return lattice chains under a mask, and otherwise Hamiltonian chains, tempered if there can be separate modes."""
    length, tail_index = problem.prior.length, min(float(law.tail_index) for law in problem.prior.laws)
    if select_nonlinear_kernel(problem) is not DenseKernel:
        # These kernels detect an infinite variance for each signal.
        min_sweeps = min(_count_sweeps_for_tails(problem, tail_index), _MAX_TAIL_SWEEPS) if tail_index > 2 else 0
        return default._replace(
            init_chain=_init_lattice_chain, first_round_sweeps=1, min_sweeps=min_sweeps, default_max_sweeps=2**14
        )

    # The prior has the same rare events and barriers as under Gaussian noise of the same precision.
    scale = measure_law_scale(problem.prior.increment)
    curvature = float(
        jax.jit(estimate_output_curvature, static_argnums=1)(problem.likelihood, problem.operator.rows, scale)
    )
    linear = select_method(Problem(problem.prior, problem.operator, Gauss(max(curvature, 1e-12) ** -0.5)), default)
    method = default._replace(
        init_chain=_init_dense_chain,
        run_round=_run_dense_round,
        first_round_sweeps=14,
        min_round_trips=1,
        min_sweeps=max(linear.min_sweeps, _count_sweeps_for_tails(problem, tail_index)),
    )
    if problem.likelihood.is_unimodal and linear.min_round_trips == 0:
        return method
    if length > MAX_TEMPERED_LENGTH:
        return method._replace(min_sweeps=math.inf)
    return method._replace(
        init_chain=_init_tempered_chain,
        working_set_size=_get_level_count(problem) * method.working_set_size,
        min_round_trips=_MIN_ROUND_TRIPS,
        default_max_sweeps=2**20 // max(length, 8),
    )


def _count_sweeps_for_tails(problem: Problem, tail_index: float) -> float:
    """Return the sweeps that sample 95% of the variance of jumps that the data may leave free, or infinity."""
    observed, length = problem.operator.observed, problem.prior.length
    is_last_measured = observed is None or length - 1 in np.asarray(observed)
    if tail_index == math.inf or (problem.likelihood.has_light_tails and is_last_measured):
        return 0.0
    if tail_index < _MIN_TAIL_INDEX:
        return math.inf
    return min(10 * 20 ** min(tail_index / (tail_index - 2), 10) / length, _MAX_TAIL_SWEEPS)


def _get_level_count(problem: Problem) -> int:
    return max(round(3 * math.sqrt(problem.prior.length)), 8)


def _init_lattice_chain(problem: Problem, chain: Chain) -> PyTree:
    zeros = jnp.zeros(problem.prior.length, jnp.result_type(chain.y))
    return rounds.build_chain_kernel(problem, chain).init_chain(rounds.derive_chain_key(chain, 0), zeros)


def _init_dense_chain(problem: Problem, chain: Chain, is_tempered: bool = False) -> DenseState:
    (prior_key, pilot_key), y = jax.random.split(rounds.derive_chain_key(chain, 0)), jnp.asarray(chain.y)
    position, level_count = problem.prior.sample(prior_key).astype(y.dtype), _get_level_count(problem)
    state = DenseKernel(Target(problem, y)).init_chain(pilot_key, position, level_count if is_tempered else 1)
    return state._replace(matrices=None)


_init_tempered_chain = functools.partial(_init_dense_chain, is_tempered=True)


def _run_dense_round(plan: RoundPlan, chain: Chain) -> tuple[DenseState, RoundSummary]:
    target = Target(plan.problem, jnp.asarray(chain.y))
    start = DenseKernel(target).retune_state(chain.state)
    state, summary = rounds.run_round(plan, chain._replace(state=start))
    # Untempered chains report one round trip, which `require_plateau_visits` can revoke.
    summary = summary._replace(
        round_trips=state.ladder.round_trips - start.ladder.round_trips + (len(state.jumps) == 1)
    )
    initial = plan.problem.prior.initial
    offset_scale = None if initial is None else measure_law_scale(initial).astype(target.y.dtype)
    return state._replace(matrices=None), require_plateau_visits(
        plan.problem, target.y, state.position, target.scale, summary, offset_scale
    )
