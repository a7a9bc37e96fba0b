"""How `levyjax.posterior` runs the chains of a wavelet tree: the majorant, the annealing and the monitored counts."""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from levyjax.mcmc import ChainMethod, rounds
from levyjax.operators import Downsample, Operator
from levyjax.priors.wavelet_tree.kernel import AugmentedKernel, TreeState
from levyjax.priors.wavelet_tree.majorant import Majorant
from levyjax.priors.wavelet_tree.majorant_search import build_dense_majorant, build_matrix_free_majorant
from levyjax.priors.wavelet_tree.model import WaveletTreeModel
from levyjax.problem import Problem

MAX_DENSE_LENGTH = 64 * 64
_INITIAL_LOG_POWER = math.log(1e-3)
_FIRST_ROUND_SWEEPS = 20
_ANNEALING_SWEEPS = 2 * _FIRST_ROUND_SWEEPS  # It ends within the first two rounds, which are never pooled.
# Over-relaxation lowers the error of the mean, but not the correlation of the draws, so that is limited directly.
_SAMPLE_CORRELATION, _MAX_RETENTION = 0.1, 0.9
_MAX_SWEEPS, MAX_UNRELIABLE_SWEEPS = 2**16, 2**13
# A persistent state changes for a whole subtree at once, which is rare, so a short run may never visit it.
_PERSISTENT_PROBABILITY, _MIN_SWEEPS_IF_PERSISTENT = 0.99, 2**15

_MAJORANT_CACHE: dict[tuple, Majorant] = {}


def select_augmented_method(problem: Problem, default: ChainMethod) -> ChainMethod:
    """Return the method for a `problem` with Gaussian noise."""
    majorant = _get_majorant(problem)
    is_reliable = not has_zero_scale(problem.prior) or _is_block_local(problem.operator)
    return default._replace(
        init_chain=eqx.Partial(_init_chain, majorant),
        run_round=eqx.Partial(_run_round, majorant),
        first_round_sweeps=_FIRST_ROUND_SWEEPS,
        default_max_sweeps=_MAX_SWEEPS if is_reliable else MAX_UNRELIABLE_SWEEPS,
        min_sweeps=_MIN_SWEEPS_IF_PERSISTENT * has_persistent_state(problem.prior) if is_reliable else math.inf,
    )


def has_zero_scale(prior: WaveletTreeModel) -> bool:
    """Return whether some state sets its coefficients to zero."""
    return not np.all(np.asarray(prior.scales) > 0)


def _is_block_local(operator: Operator) -> bool:
    """Return whether `operator` measures disjoint blocks of pixels.

    Under any other, such as a blur, the coefficients of a node that leaves a zero state must cancel those of others.
    The kernel rarely proposes that, so all chains can miss states that dominate the variance.
    """
    return operator.observed is not None or type(operator) is Downsample


def has_persistent_state(prior: WaveletTreeModel) -> bool:
    """Return whether some parent almost surely gives its children on the finest level one state of positive scale."""
    probabilities = np.asarray(prior.transition_probs)[-1:, :, np.asarray(prior.scales)[-1] > 0]
    return not prior.is_gaussian and bool(np.any(probabilities > _PERSISTENT_PROBABILITY))


def _get_majorant(problem: Problem) -> Majorant:
    """Optimize a majorant for `problem`. The last one is cached."""
    parts = problem.prior, problem.operator, problem.likelihood.approximate_noise().scale
    leaves, structure = jax.tree.flatten(parts)
    cache_key = (
        structure,
        *((leaf.dtype, leaf.shape, leaf.tobytes()) if eqx.is_array(leaf) else leaf for leaf in leaves),
    )
    if (majorant := _MAJORANT_CACHE.get(cache_key)) is None:
        _MAJORANT_CACHE.clear()
        is_dense = problem.prior.length <= MAX_DENSE_LENGTH
        majorant = _MAJORANT_CACHE[cache_key] = (build_dense_majorant if is_dense else build_matrix_free_majorant)(
            *parts
        )
    return majorant


def _init_chain(majorant: Majorant, problem: Problem, chain: rounds.Chain) -> TreeState:
    """Start at a draw of the prior, with a weak likelihood.

    The states can freeze during annealing, so that all chains miss a rare configuration. Two chains are therefore held
    at the largest and the smallest scales until it ends. If they cannot leave, the R-hat of the state counts shows it.
    """
    prior_key, state_key = jax.random.split(rounds.derive_chain_key(chain, 0))
    y, position = jnp.asarray(chain.y), problem.prior.sample(prior_key).ravel()
    state = AugmentedKernel(problem, y, majorant).init(position, state_key)
    extreme = jnp.equal(chain.chain_index, 0).astype(jnp.int32) - jnp.equal(chain.chain_index, 1)
    return state._replace(log_power=state.log_power + _INITIAL_LOG_POWER, extreme=extreme)


def _run_round(majorant: Majorant, plan: rounds.RoundPlan, chain: rounds.Chain) -> tuple[PyTree, rounds.RoundSummary]:
    annealing_step = -_INITIAL_LOG_POWER / _ANNEALING_SWEEPS
    retention = jnp.minimum(_SAMPLE_CORRELATION ** (1 / plan.thinning), _MAX_RETENTION)
    kernel = AugmentedKernel(
        plan.problem, jnp.asarray(chain.y), majorant, retention=retention, annealing_step=annealing_step
    )
    return rounds.run_kernel_round(kernel, plan, chain, lambda state: _count_states(plan.problem.prior, state))


def _count_states(prior: WaveletTreeModel, state: TreeState) -> Float[Array, " states"]:
    """Return the number of nodes in each state. Its R-hat is the first to show a chain that is stuck."""
    return jnp.sum(state.states[None] == jnp.arange(len(prior.root_probs))[:, None], axis=1, dtype=state.position.dtype)
