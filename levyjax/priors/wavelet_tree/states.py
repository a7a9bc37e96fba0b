"""The upward and downward passes over the hidden states of a quadtree, given a likelihood for each node and state.

Arrays have the states on their first axis. Sums over states are unrolled, so that XLA fuses them and vectorizes them
over the nodes. Level 0 is treated as the child of one dummy state, with the root probabilities as its transitions.
"""

import abc
import functools
import itertools
from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from levyjax._validation import Scalar

LOG_ZERO = -1e30  # Finite, so that differences and derivatives are not NaN.
# With no probability below this, a weight that underflows in float32 cannot affect a result.
MIN_SCALED_PROBABILITY = 1e-6

type _Weights = Float[Array, "states h w"]
_sum_states = functools.partial(functools.reduce, jnp.add)
_maximize_states = functools.partial(functools.reduce, jnp.maximum)


class StatePosterior(eqx.Module):
    """The result of the upward pass. Lists run from coarse to fine.

    Attributes:
        transitions: For each level, the probability of each state given each state of the parent.
        beliefs: For each level, the likelihood of each node's subtree given its state, up to a factor.
        log_evidence: The log likelihood with the states summed out.
    """

    transitions: list[Float[Array, "..."]]
    beliefs: list[Float[Array, "..."]]
    log_evidence: Scalar

    def draw_states(self, key: PRNGKeyArray) -> Int[Array, " nodes"]:
        """Draw all states jointly."""
        uniforms = jax.random.uniform(key, (sum(belief[0].size for belief in self.beliefs),), self.log_evidence.dtype)
        levels: list[Array] = []
        start = 0
        states = jnp.zeros(self.beliefs[0].shape[1:], jnp.int32)
        for transition, belief in zip(self.transitions, self.beliefs, strict=True):
            parents = _repeat_for_children(states) if levels else states
            rows = [jax.lax.select_n(parents, *(jnp.full(parents.shape, p) for p in column)) for column in transition.T]
            cumulative = list(itertools.accumulate(self._weigh_states(rows, list(belief))))
            threshold = uniforms[start : start + parents.size].reshape(parents.shape) * cumulative[-1]
            states = sum((total <= threshold for total in cumulative[:-1]), jnp.zeros_like(parents))
            states, start = jax.lax.optimization_barrier(states), start + parents.size
            levels.append(states.ravel())
        return jnp.concatenate(levels)

    def compute_marginals(self) -> Float[Array, "states nodes"]:
        """Return the posterior probability of each state at each node."""
        levels: list[Array] = []
        marginals = jnp.ones_like(self.beliefs[0][:1])
        for transition, belief in zip(self.transitions, self.beliefs, strict=True):
            parents = _repeat_for_children(marginals) if levels else marginals
            marginals = jax.lax.optimization_barrier(self._propagate_marginals(transition, belief, parents))
            levels.append(marginals.reshape(len(marginals), -1))
        return jnp.concatenate(levels, axis=1)

    @abc.abstractmethod
    def _weigh_states(self, probabilities: list[Array], beliefs: list[Array]) -> list[Array]:
        """Return weights proportional to the products of the two arguments, which have one array for each state."""

    @abc.abstractmethod
    def _propagate_marginals(self, transition: Array, belief: _Weights, parents: Array) -> _Weights: ...


class _ScaledPosterior(StatePosterior):
    """Beliefs are rescaled likelihoods. It takes K exponentials for a node with K states."""

    def __init__(self, transitions: list[Array], log_likelihoods: Array, root_shape: tuple[int, int]) -> None:
        peaks = _maximize_states(log_likelihoods)
        likelihoods = jax.lax.optimization_barrier(jnp.exp(log_likelihoods - peaks[None]))
        beliefs: list[Array] = []
        log_evidence, messages = peaks.sum(), jnp.ones(())
        for transition, belief in zip(transitions[::-1], _split_levels(likelihoods, root_shape)[::-1], strict=True):
            if beliefs:
                belief = jax.lax.optimization_barrier(belief * _combine_children(jnp.multiply, messages))
            total = _sum_states(belief)
            # The derivative of a quotient by `total`, which may be as small as 1e-24, would overflow.
            factor = jax.lax.stop_gradient(1 / total)
            messages = _apply_transition(transition, belief) * (factor / (total * factor))[None]
            messages = jax.lax.optimization_barrier(messages)
            beliefs, log_evidence = [belief, *beliefs], log_evidence + jnp.log(total).sum()
        self.transitions, self.beliefs, self.log_evidence = transitions, beliefs, log_evidence + jnp.log(messages).sum()

    def _weigh_states(self, probabilities: list[Array], beliefs: list[Array]) -> list[Array]:
        return list(map(jnp.multiply, probabilities, beliefs))

    def _propagate_marginals(self, transition: Array, belief: _Weights, parents: Array) -> _Weights:
        belief = belief * jax.lax.stop_gradient(1 / _sum_states(belief))[None]
        ratios = jax.lax.optimization_barrier(parents / _apply_transition(transition, belief))
        return belief * _apply_transition(transition.T, ratios)


class _LogPosterior(StatePosterior):
    """Beliefs are log likelihoods. It takes K² exponentials for a node, and is exact for any transitions."""

    def __init__(self, transitions: list[Array], log_likelihoods: Array, root_shape: tuple[int, int]) -> None:
        transitions = [jnp.where(p > 0, jnp.log(jnp.where(p > 0, p, 1)), LOG_ZERO) for p in transitions]
        beliefs: list[Array] = []
        log_evidence = messages = jnp.zeros((), log_likelihoods.dtype)
        for transition, belief in zip(transitions[::-1], _split_levels(log_likelihoods, root_shape)[::-1], strict=True):
            if beliefs:
                belief = belief + _combine_children(jnp.add, messages)
            peaks = _maximize_states(belief)
            belief = jax.lax.optimization_barrier(belief - peaks[None])
            weights, offsets = _exponentiate(list(transition.T[..., None, None] + belief[:, None]))
            messages = jax.lax.optimization_barrier(jnp.log(_sum_states(weights)) + offsets)
            beliefs, log_evidence = [belief, *beliefs], log_evidence + peaks.sum()
        self.transitions, self.beliefs, self.log_evidence = transitions, beliefs, log_evidence + jnp.sum(messages)

    def _weigh_states(self, probabilities: list[Array], beliefs: list[Array]) -> list[Array]:
        return _exponentiate(list(map(jnp.add, probabilities, beliefs)))[0]

    def _propagate_marginals(self, transition: Array, belief: _Weights, parents: Array) -> _Weights:
        weights = self._weigh_states(list(transition.T[..., None, None]), list(belief[:, None]))
        ratios = parents / _sum_states(weights)
        return jnp.stack([_sum_states(weight * ratios) for weight in weights])


def run_upward_pass(
    root_probs: Float[Array, " states"],
    transition_probs: Float[Array, "steps states states"],
    log_likelihoods: Float[Array, "states nodes"],
    root_shape: tuple[int, int],
    use_logarithms: bool,
) -> StatePosterior:
    """Condition the states on `log_likelihoods`, whose nodes run from coarse to fine, each level in row-major order.

    `use_logarithms` is required if any probability is below `MIN_SCALED_PROBABILITY`.
    """
    posterior_type = _LogPosterior if use_logarithms else _ScaledPosterior
    return posterior_type([root_probs[None], *transition_probs], log_likelihoods, root_shape)


def _split_levels(values: Float[Array, "states nodes"], root_shape: tuple[int, int]) -> list[Array]:
    levels, start, (height, width) = [], 0, root_shape
    while start < values.shape[1]:
        levels.append(values[:, start : start + height * width].reshape(-1, height, width))
        start, height, width = start + height * width, 2 * height, 2 * width
    return levels


def _combine_children(operation: Callable, values: Float[Array, "states h w"]) -> Array:
    rows = operation(*(jax.lax.slice_in_dim(values, start, None, 2, axis=1) for start in range(2)))
    return operation(*(jax.lax.slice_in_dim(rows, start, None, 2, axis=2) for start in range(2)))


def _repeat_for_children(values: Array) -> Array:
    *batch_shape, height, width = values.shape
    repeated = jnp.broadcast_to(values[..., None, :, None], (*batch_shape, height, 2, width, 2))
    return jax.lax.optimization_barrier(repeated.reshape(*batch_shape, 2 * height, 2 * width))


def _apply_transition(matrix: Float[Array, "rows columns"], values: Float[Array, "columns h w"]) -> Array:
    return _sum_states(column[:, None, None] * value[None] for column, value in zip(matrix.T, values, strict=True))


def _exponentiate(log_weights: list[Array]) -> tuple[list[Array], Array]:
    """Return the weights divided by the largest, and the logarithm of the largest."""
    log_weights = jax.lax.optimization_barrier(log_weights)
    peaks = jax.lax.stop_gradient(_maximize_states(log_weights))
    return [jnp.exp(log_weight - peaks) for log_weight in log_weights], peaks
