"""Withhold convergence until chains can have visited the rare plateaus of a likelihood that affect the variance."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from levyjax._validation import Scalar
from levyjax.likelihoods.data_term import estimate_squared_norm
from levyjax.mcmc.rounds import CHAIN_COUNT, RoundSummary
from levyjax.problem import Problem

_DISTANCE_PER_SCALE = 1e6
_MAX_VARIANCE_FRACTION, _MIN_VISIT_COUNT = 0.05, 10
_VISITS_PER_SWEEP = 0.5  # Times the plateau's likelihood ratio. It counts the sweeps of the earlier pooled rounds.


def require_plateau_visits(
    problem: Problem,
    y: Float[Array, " m"],
    signal: Float[Array, " d"],
    scale: Scalar,
    summary: RoundSummary,
    offset_scale: Scalar | None = None,
) -> RoundSummary:
    """Return `summary`, with `round_trips` of −∞ if its round was too short for some plateau.

    A measurement a few noise stds inside a clipping level leaves all values beyond that level a small, constant
    likelihood. The prior limits those values only to about `scale`, in units of the signal. It limits a constant
    offset, which moves all measurements together, to about `offset_scale`. `signal` is the chain's position.
    """
    likelihood, ax = problem.likelihood, problem.operator(signal)
    if not likelihood.is_pointwise:
        return summary

    def compute_log_probs(outputs: Float[Array, " m"]) -> Float[Array, " m"]:
        log_probs = likelihood.compute_entry_log_probs(y, outputs)  # type: ignore[attr-defined]
        return jnp.nan_to_num(log_probs, nan=-jnp.inf)  # A user's function may overflow at distant values.

    def estimate_missing_variance(log_ratios: Float[Array, "*n"], prior_scale: Scalar, gain: Scalar) -> Scalar:
        ratios, noise_scale = jnp.exp(jnp.minimum(log_ratios, 0)), likelihood.estimate_noise_scale()
        masses = ratios if noise_scale is None else ratios * gain * prior_scale / noise_scale
        is_rare = _VISITS_PER_SWEEP * CHAIN_COUNT * summary.weight * ratios < _MIN_VISIT_COUNT
        return jnp.sum(jnp.where(is_rare, masses, 0)) * prior_scale**2

    gain = jnp.sqrt(estimate_squared_norm(problem.operator, y.dtype))
    distant = jnp.full_like(y, _DISTANCE_PER_SCALE) * gain * scale
    below, above, best, current = map(compute_log_probs, (-distant, distant, y, ax))
    missing_variance = estimate_missing_variance(jnp.maximum(below, above) - jnp.maximum(best, current), scale, gain)
    if offset_scale is not None:
        response = problem.operator(jnp.ones_like(signal))
        shift = _DISTANCE_PER_SCALE * offset_scale * response
        log_ratios = jnp.stack([jnp.sum(compute_log_probs(shifted) - current) for shifted in (ax - shift, ax + shift)])
        offset_gain = jnp.abs(response).max(initial=0)
        missing_variance += len(signal) * estimate_missing_variance(log_ratios, offset_scale, offset_gain)
    variance = jnp.sum(jnp.asarray(summary.second_moment - summary.shift**2)[: len(signal)])
    is_too_short = missing_variance > _MAX_VARIANCE_FRACTION * jnp.abs(variance)
    return summary._replace(round_trips=jnp.where(is_too_short, -jnp.inf, summary.round_trips))
