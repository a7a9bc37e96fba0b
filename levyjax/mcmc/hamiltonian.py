"""One trajectory of Hamiltonian Monte Carlo, in whitened coordinates."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from levyjax._arrays import tree_where
from levyjax._validation import Scalar


class Point(NamedTuple):
    """A position with its log density, and the gradient of that in whitened coordinates."""

    position: Float[Array, " d"]
    log_density: Scalar
    gradient: Float[Array, " d"]
    auxiliary: PyTree


def run_trajectory(
    key: PRNGKeyArray,
    start: Point,
    evaluate_point: Callable[[Array], Point],
    unwhiten_vector: Callable[[Array], Array],
    step_size: Scalar,
    step_count: int,
) -> tuple[Point, Scalar]:
    """Return the next point and its acceptance probability. It is exact for any linear map `unwhiten_vector`.

    The size of the `step_count` leapfrog steps is random, from 0.4 to 1.2 times `step_size`.
    """
    momentum_key, uniform_key = jax.random.split(key)
    size_draw, accept_draw = jax.random.uniform(uniform_key, (2,), step_size.dtype)
    size = step_size * (0.4 + 0.8 * size_draw)

    def take_leapfrog_step(_: object, carry: tuple) -> tuple:
        momentum = carry[1] + size / 2 * carry[0].gradient
        point = evaluate_point(carry[0].position + size * unwhiten_vector(momentum))
        return point, momentum + size / 2 * point.gradient

    momentum = jax.random.normal(momentum_key, start.gradient.shape, start.gradient.dtype)
    end, end_momentum = jax.lax.fori_loop(0, step_count, take_leapfrog_step, (start, momentum))
    log_ratio = end.log_density - start.log_density + jnp.sum(momentum**2 - end_momentum**2) / 2
    acceptance = jnp.nan_to_num(jnp.exp(jnp.minimum(log_ratio, 0)))
    return tree_where(accept_draw < acceptance, end, start), acceptance
