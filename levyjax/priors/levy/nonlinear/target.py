"""The factors of the posterior density, in the forms that the kernels evaluate."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from levyjax._arrays import compute_increments
from levyjax._validation import ArrayInput, Scalar, as_float_array, check_last_axis
from levyjax.diffusion.problem_scales import measure_law_scale
from levyjax.interfaces import Kernel
from levyjax.likelihoods import Likelihood
from levyjax.problem import Problem

LOG_ZERO = -1e30  # Unlike −∞, it gives no NaN in a difference.


class Target(eqx.Module):
    """The posterior of one measurement.

    Attributes:
        scale: The scale of the jump law, without its atom.
    """

    problem: Problem
    y: Float[Array, " m"]
    scale: Scalar

    def __init__(self, problem: Problem, y: Float[Array, " m"]) -> None:
        self.problem, self.y = problem, y
        self.scale = measure_law_scale(problem.prior.increment).astype(y.dtype)

    def compute_log_likelihood(self, ax: Float[Array, " m"]) -> Scalar:
        """Return log p(y | `ax`)."""
        return self.problem.likelihood.log_prob(self.y, ax)

    def compute_site_log_likelihoods(self, values: Float[Array, "d k"]) -> Float[Array, "d k"]:
        """Return the pointwise log likelihood of k values of each sample under a mask, or 0 if it is not observed."""
        observed, likelihood = self.problem.operator.observed, self.problem.likelihood
        entries = jax.vmap(likelihood.compute_entry_log_probs, (None, 1), 1)(self.y, values[observed])  # type: ignore[attr-defined]
        return jnp.zeros_like(values).at[observed].set(jnp.maximum(entries, LOG_ZERO), unique_indices=True)

    def compute_jump_log_probs(
        self, jumps: Float[Array, "*shape"], is_first: Array | None = None
    ) -> Float[Array, "*shape"]:
        """Return the log prior of each jump. `is_first` marks those at site 0; by default, the first of the vector."""
        prior = self.problem.prior
        if prior.initial is None:
            return prior.increment.log_prob(jumps)
        is_first = jnp.arange(prior.length) == 0 if is_first is None else is_first
        return jnp.where(is_first, prior.initial.log_prob(jumps), prior.increment.log_prob(jumps))


class SignalState(NamedTuple):
    """The state of `step`, for a Lévy process under a likelihood that is not additive noise.

    Attributes:
        position: The signal.
        jumps: Its jumps.
    """

    position: Float[Array, "*batch d"]
    jumps: Float[Array, "*batch d"]


class TargetKernel(Kernel):
    """A kernel whose `step` depends only on the signal, so it is exact even if the problem changes between steps."""

    target: eqx.AbstractVar[Target]

    def init(self, position: ArrayInput, key: PRNGKeyArray) -> SignalState:
        signal = as_float_array("position", position, ndim=1).astype(self.target.y.dtype)
        check_last_axis("position", signal, self.target.problem.prior.length)
        return SignalState(signal, compute_increments(signal))


def may_have_many_modes(likelihood: Likelihood) -> bool:
    """Return whether `likelihood` needs a finer lattice. Nothing is known about the modes of a user's function."""
    return not (likelihood.is_unimodal or likelihood.has_light_tails)


def count_entries_below(sorted_values: Float[Array, " n"], queries: Float[Array, "*shape"]) -> Int[Array, "*shape"]:
    """Return the number of `sorted_values` that are at most each query."""
    return jnp.searchsorted(sorted_values, queries, side="right", method="compare_all")
