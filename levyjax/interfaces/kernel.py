"""The Markov kernel interface, and the loop that runs every chain."""

import abc
from collections.abc import Callable
from typing import NamedTuple, Protocol, runtime_checkable

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, PyTree

from levyjax._keys import as_threefry_key
from levyjax._validation import IntegerInput, check_integer, is_traced


class GibbsInfo(NamedTuple):
    """The moments of x given one sweep's latents. Their average has a lower variance than the average of the draws.

    Attributes:
        mean: The conditional mean of the signal.
        variance: The conditional variance of each entry of the signal.
        accurate: False if the rounding error of the dtype was too large in this sweep.
    """

    mean: Float[Array, "*shape"]
    variance: Float[Array, "*shape"]
    accurate: Bool[Array, "..."]


@runtime_checkable
class KernelLike(Protocol):
    """The two methods that `Prior.build_kernel` must provide. Subclassing `Kernel` is optional."""

    def init(self, position: Float[Array, " d"], key: PRNGKeyArray) -> PyTree: ...

    def step(self, key: PRNGKeyArray, state: PyTree) -> tuple[PyTree, PyTree]: ...


class Kernel(eqx.Module):
    """A Markov kernel that leaves the posterior of one measurement invariant, in BlackJAX's form.

    A subclass defines `init` and `step`. Its state is any pytree with a `position` attribute. The library runs chains
    through `init_chain` and `advance_chain`, which a subclass may override to report conditional moments, or to skip
    work that is needed only when the problem changes between steps.
    """

    @abc.abstractmethod
    def init(self, position: Float[Array, "..."], key: PRNGKeyArray) -> PyTree:
        """Return an initial state.

        Args:
            position: The initial signal. It is finite, but may be far from the posterior.
            key: A random key, for the latent variables.
        """

    @abc.abstractmethod
    def step(self, key: PRNGKeyArray, state: PyTree) -> tuple[PyTree, PyTree]:
        """Apply one transition.

        Args:
            key: A random key.
            state: The result of `init` or of an earlier step.

        Returns:
            The next state, and any pytree of diagnostics.
        """

    def run(self, key: PRNGKeyArray, state: PyTree, num_steps: IntegerInput) -> PyTree:
        """Apply `num_steps` transitions in one compiled loop.

        Args:
            key: A random key. Step i uses `jax.random.fold_in(key, i)`.
            state: The result of `init` or of an earlier step.
            num_steps: The number of steps, which may be traced.

        Returns:
            The last state.

        Raises:
            ValueError: If `num_steps` is negative.
        """
        stop = jnp.asarray(num_steps if is_traced(num_steps) else check_integer("num_steps", num_steps, minimum=0))
        return run_chain(key, lambda step_key, _, state: self.step(step_key, state)[0], state, 0, stop)

    def init_chain(self, key: PRNGKeyArray, position: Float[Array, " d"]) -> PyTree:
        """Return the initial state for `advance_chain` at the flat signal `position`.

        The default calls `init` with the random key `key`.
        """
        return self.init(position, as_threefry_key(key))

    def resume_chain(self, key: PRNGKeyArray, state: PyTree) -> PyTree:
        """Adapt a `state` from a kernel for other data to this kernel.

        The default retains only its position, and calls `init_chain` with the random key `key`.
        """
        return self.init_chain(key, jnp.ravel(state.position))

    def advance_chain(
        self, key: PRNGKeyArray, state: PyTree, skip_mode_moves: Bool[Array, ""] | None = None
    ) -> tuple[PyTree, GibbsInfo]:
        """Apply one transition of a chain whose problem is fixed.

        Args:
            key: A random key.
            state: The result of `init_chain`, `resume_chain` or `advance_chain`.
            skip_mode_moves: If true, the transition may omit expensive moves between modes. It must remain invariant.

        Returns:
            The next state, and the moments of the flat signal given the latents. The default calls `step`, and treats
            the whole signal as latent: the mean is the position, and the variance is zero.
        """
        state, _ = self.step(as_threefry_key(key), state)
        position = jnp.ravel(state.position)
        return state, GibbsInfo(position, jnp.zeros_like(position), jnp.isfinite(position).all())

    def compute_covariance_product(self, state: PyTree, vector: Float[Array, " d"]) -> Float[Array, " d"]:
        """Return Cov[x | latents of `state`] times `vector`, for the Jacobian of `GibbsOracle`.

        The default is zero, like the variance that the default `advance_chain` reports.

        Raises:
            NotImplementedError: If a subclass overrides `advance_chain` but not this method.
        """
        if type(self).advance_chain is not Kernel.advance_chain:
            raise NotImplementedError(
                f"The derivative of GibbsOracle requires compute_covariance_product, since {type(self).__name__} "
                "overrides advance_chain. Implement it."
            )
        return jnp.zeros_like(vector)

    def average(
        self,
        key: PRNGKeyArray,
        state: PyTree,
        statistic: Callable[[PyTree, GibbsInfo], Float[Array, " d"]],
        burn_in: Int[ArrayLike, ""],
        sweep_count: Int[ArrayLike, ""],
        first_index: Int[ArrayLike, ""] = 0,
    ) -> tuple[PyTree, Float[Array, " d"]]:
        """Average a statistic over a chain of `advance_chain` transitions.

        Args:
            key: A random key.
            state: The result of `init_chain` or `resume_chain`.
            statistic: A function of a transition's results, with the shape and dtype of the flat signal.
            burn_in: The index of the first transition to include.
            sweep_count: The number of transitions to include.
            first_index: The index of the first transition to run. Equal to `burn_in`, it skips the burn-in.

        Returns:
            The last state, and the average.
        """

        # One loop serves both phases, so that the transition is compiled once.
        def accumulate_statistic(step_key: PRNGKeyArray, index: Int[ArrayLike, ""], carry: tuple) -> tuple:
            state, info = self.advance_chain(step_key, carry[0])
            return state, jnp.where(jnp.less(index, burn_in), 0, carry[1] + statistic(state, info))

        carry = state, jnp.zeros_like(jnp.ravel(state.position))
        state, total = run_chain(key, accumulate_statistic, carry, first_index, burn_in + sweep_count)
        return state, total / jnp.asarray(sweep_count, total.dtype)


class _KernelAdapter(Kernel):
    wrapped: KernelLike

    def init(self, position: Float[Array, "..."], key: PRNGKeyArray) -> PyTree:
        return self.wrapped.init(position, key)

    def step(self, key: PRNGKeyArray, state: PyTree) -> tuple[PyTree, PyTree]:
        return self.wrapped.step(key, state)


def as_kernel(kernel: object) -> Kernel:
    """Add the default methods of `Kernel` to any object with `init` and `step`, or raise TypeError."""
    if isinstance(kernel, Kernel):
        return kernel
    if not isinstance(kernel, KernelLike):
        raise TypeError(f"build_kernel must return an object with init and step methods, but got {kernel!r:.60}.")
    return _KernelAdapter(kernel)


def run_chain(
    key: PRNGKeyArray, transition: Callable, carry: PyTree, start: Int[ArrayLike, ""], stop: Int[ArrayLike, ""]
) -> PyTree:
    """Apply `carry = transition(fold_in(key, index), index, carry)` for each index from `start` to before `stop`."""
    return jax.lax.fori_loop(
        start, stop, lambda index, carry: transition(jax.random.fold_in(key, index), index, carry), carry
    )
