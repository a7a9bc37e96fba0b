"""One Markov chain in BlackJAX's form, for use inside other samplers."""

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from levyjax._validation import ArrayInput, as_float_array, cast_floats, check_instance
from levyjax.interfaces import GibbsInfo, Kernel, as_kernel
from levyjax.priors.levy.kernels.single_chain import GibbsState
from levyjax.problem import Problem

__all__ = ["GibbsInfo", "GibbsState", "Kernel", "kernel"]


def kernel(problem: Problem, y: ArrayInput) -> Kernel:
    """Build the prior's Markov kernel for one measurement. It works under `jit`, `vmap` and `scan`.

    Args:
        problem: The inverse problem.
        y: One measurement, of shape (m,). It sets the dtype of the chain.

    Returns:
        A kernel whose positions have the shape `problem.prior.event_shape`. For a `LevyProcess`, its state is a
        `GibbsState` and its info a `GibbsInfo`. If that shape is not one-dimensional, `state.flat_state` holds the
        state of the prior's kernel.

    Raises:
        TypeError: If `problem` is not a `Problem`, or the prior's kernel does not support its likelihood.
        ValueError: If `y` is not one finite measurement, or the prior's kernel does not support `problem`.
    """
    check_instance("problem", problem, Problem)
    measurement = problem.check_measurements(y)
    if measurement.ndim != 1:
        raise ValueError(
            f"A kernel takes one measurement, but y has shape {measurement.shape}. Use jax.vmap for several."
        )
    problem = cast_floats(problem, measurement.dtype)
    problem.prior.check_problem(problem)
    flat_kernel, event_shape = as_kernel(problem.prior.build_kernel(problem, measurement)), problem.prior.event_shape
    return flat_kernel if len(event_shape) == 1 else _ReshapedKernel(flat_kernel, tuple(event_shape))


class _ReshapedState(eqx.Module):
    position: Float[Array, "..."]
    flat_state: PyTree


class _ReshapedKernel(Kernel):
    """Exposes a kernel on flat signals as one on signals of shape `event_shape`."""

    flat_kernel: Kernel
    event_shape: tuple[int, ...] = eqx.field(static=True)

    def init(self, position: ArrayInput, key: PRNGKeyArray) -> _ReshapedState:
        signal = as_float_array("position", position)
        if signal.shape != self.event_shape:
            raise ValueError(f"position must have the prior's event_shape {self.event_shape}, but got {signal.shape}.")
        return self._wrap_state(self.flat_kernel.init(jnp.ravel(signal), key))

    def step(self, key: PRNGKeyArray, state: _ReshapedState) -> tuple[_ReshapedState, PyTree]:
        flat_state, info = self.flat_kernel.step(key, state.flat_state)
        return self._wrap_state(flat_state), info

    def _wrap_state(self, flat_state: PyTree) -> _ReshapedState:
        return _ReshapedState(flat_state.position.reshape(self.event_shape), flat_state)
