"""A control variate that integrates over the heavy tail of each jump.

Where the likelihood is flat, as in saturation, much of the variance comes from jumps that are too large and rare for a
chain to visit. The *orbit* of a jump is its multiples by powers of 8 within a fixed range. Averaging the moments over
the orbit, with the posterior's weights, keeps their expectation, and includes that tail in every sweep.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from levyjax._validation import Scalar
from levyjax.ops.gaussian import Normal
from levyjax.ops.scan import compute_running_sum
from levyjax.priors.levy.nonlinear.target import Target
from levyjax.problem import Problem

_ORBIT_RATIO, _ORBIT_SIZE = 8.0, 7  # The range is from 1 to 2 million times the scale of the jump law.


def has_unbounded_heavy_tails(problem: Problem) -> bool:
    """Return whether the jumps may be heavy-tailed, and the likelihood may leave them free."""
    return not (
        problem.likelihood.has_light_tails or all(law.log_concave or law.has_atom for law in problem.prior.laws)
    )


def integrate_jump_tails(
    target: Target,
    step_responses: Float[Array, "k m"],
    jumps: Float[Array, " d"],
    moments: Normal,
    weight: Scalar | float = 1.0,
) -> Normal:
    """Correct `moments`, one sweep's estimates for the signal with `jumps`. Only the variances' average is valid.

    `step_responses` has the operator's response to each of the last k jumps, which are the ones that are integrated.
    `weight` is the signal's importance weight, if it is not a draw of the posterior.
    """
    signal, sites = compute_running_sum(jumps), jnp.arange(len(jumps) - len(step_responses), len(jumps))
    ax, jumps = target.problem.operator(signal), jumps[sites]
    indices = jnp.floor(jnp.log(jnp.abs(jumps) / target.scale) / jnp.log(_ORBIT_RATIO))
    has_orbit = (indices >= 0) & (indices < _ORBIT_SIZE)
    indices = jnp.where(has_orbit, indices, 0)
    log_densities = target.compute_jump_log_probs(jumps, sites == 0) + target.compute_log_likelihood(ax)

    def weigh_multiple(offset: Float[Array, ""]) -> tuple[Float[Array, " k"], Float[Array, " k"]]:
        factors = _ORBIT_RATIO ** ((indices + offset) % _ORBIT_SIZE - indices)
        changes = jnp.where(has_orbit, (factors - 1) * jumps, 0)
        log_likelihoods = jax.vmap(target.compute_log_likelihood)(ax[None] + changes[:, None] * step_responses)
        log_priors = target.compute_jump_log_probs(jumps + changes, sites == 0)
        return changes, log_likelihoods + log_priors - log_densities + jnp.log(factors)

    changes, log_weights = jax.lax.map(weigh_multiple, jnp.arange(1, _ORBIT_SIZE, dtype=jumps.dtype))
    log_weights = jnp.pad(jnp.nan_to_num(log_weights, nan=-jnp.inf), ((1, 0), (0, 0)))
    probabilities = weight * jax.nn.softmax(log_weights, axis=0)[1:]
    shift, square_shift = (
        jnp.pad(compute_running_sum(jnp.sum(probabilities * changes**power, 0)), (len(signal) - len(sites), 0))
        for power in (1, 2)
    )
    return Normal(moments.mean + shift, moments.variance + square_shift + shift * (2 * (signal - moments.mean) - shift))
