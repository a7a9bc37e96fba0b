"""One chain of simulated tempering: initialization, one round, and the adaptation of its level weights.

At inverse temperature β the latents z have probability ∝ p(z) b(z) exp(−β E(z)), with the energy
E = log b(z) − log p(y | z). There is one path of temperatures on which the boost b is that of the jumps, and one on
which it is that of the noise, so that either can account for an outlier. The paths coincide at β = 1. Each sweep
enters the moments weighted by its probability of β = 1, so the estimate includes modes that are rarely visited there.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, Shaped

from levyjax._arrays import tree_where
from levyjax._validation import Scalar
from levyjax.interfaces import run_chain
from levyjax.mcmc.rounds import CHAIN_COUNT, Chain, RoundPlan, RoundSummary, derive_chain_key
from levyjax.priors.levy.kernels.collapsed import accept_latents
from levyjax.priors.levy.kernels.dense import DenseSweep
from levyjax.priors.levy.kernels.direct import DirectSweep
from levyjax.priors.levy.kernels.state import Latents, build_placeholder_latent, build_placeholder_latents
from levyjax.priors.levy.tempering.boost import compute_jump_log_boost, compute_log_boost
from levyjax.priors.levy.tempering.dense import DenseMarginal
from levyjax.priors.levy.tempering.direct import DirectMarginal
from levyjax.priors.levy.tempering.ladder import BETAS, LEVEL_COUNT, compute_level_log_weights
from levyjax.priors.levy.tempering.marginal import Marginal
from levyjax.priors.levy.tempering.proposals import propose_latents
from levyjax.problem import Problem

_MAX_LOG_LIKELIHOOD_ERROR = 0.1
_HISTORY_DECAY = 0.25  # Per round, of the statistics behind the level weights.


class Ladder(NamedTuple):
    log_weights: Float[ArrayLike, "... paths levels"]
    visits: Float[ArrayLike, "... paths levels"]
    energy_sums: Float[ArrayLike, "... paths levels"]


class TemperedState(NamedTuple):
    latents: Latents
    noise_latents: Shaped[ArrayLike, "... m"] | None
    position: Float[ArrayLike, "... d"]  # The last draw at β = 1.
    from_prior: Bool[ArrayLike, "..."]  # Whether the chain has been at β = 0 since that draw.
    ladder: Ladder


class _Totals(NamedTuple):
    """Sums over the sweeps of one round, and a reservoir of the draws at β = 1."""

    weight: Scalar
    shift: Float[Array, " d"]
    second_moment: Float[Array, " d"]
    inaccurate_count: Int[Array, ""]
    round_trips: Int[Array, ""]
    draw_count: Int[Array, ""]
    samples: Float[Array, "draws d"]


class _PreviousSweep(NamedTuple):
    """What the next sweep needs to validate the latents that this one produced."""

    valid_latents: tuple  # The jumps' and the noise's last latents with a finite energy.
    expected_log_likelihood: Scalar
    beta: Scalar


class _LevelDraw(NamedTuple):
    path: Int[Array, ""]
    level: Int[Array, ""]
    posterior_probability: Scalar  # Of β = 1, given the latents.
    is_finite: Bool[Array, ""]  # False if the covariance given the latents could not be factorized.
    ladder: Ladder  # With this sweep's statistics added.


def init_chain(problem: Problem, chain: Chain) -> TemperedState:
    y = jnp.asarray(chain.y)
    latents = build_placeholder_latents(problem.prior)
    noise_latents = None if problem.noise.gaussian else build_placeholder_latent(problem.noise, y.shape)
    ladder = Ladder(*jnp.zeros((3, _count_paths(problem), LEVEL_COUNT)))
    return TemperedState(latents, noise_latents, jnp.zeros(problem.prior.length), jnp.array(False), ladder)


def run_round(plan: RoundPlan, chain: Chain) -> tuple[TemperedState, RoundSummary]:
    """Run one round. Round 0 anneals from the prior to the posterior, for a first estimate of the level weights."""
    problem, y, reference = plan.problem, jnp.asarray(chain.y), chain.state.position
    sweep = DenseSweep(problem, y) if problem.operator.observed is None else DirectSweep(problem, y)
    key, sweep_count = derive_chain_key(chain, plan.round_index + 1), plan.thinning * plan.draw_count

    zero, zeros, count = jnp.zeros(()), jnp.zeros_like(reference), jnp.zeros((), int)
    totals = _Totals(zero, zeros, zeros, count, count, count, jnp.tile(reference, (plan.draw_count, 1)))
    carry = chain.state, totals, _PreviousSweep((chain.state.latents, chain.state.noise_latents), zero, zero)
    state, totals, _ = run_chain(key, functools.partial(_run_sweep, plan, sweep, reference), carry, 0, sweep_count)

    weight = jnp.maximum(totals.weight, jnp.finfo(float).tiny)
    return state, RoundSummary(
        reference,
        shift=totals.shift / weight,
        second_moment=totals.second_moment / weight,
        inaccurate_fraction=totals.inaccurate_count / sweep_count,
        weight=totals.weight,
        round_trips=jnp.where(totals.draw_count >= plan.draw_count, totals.round_trips, -jnp.inf),
        samples=totals.samples,
    )


def _run_sweep(
    plan: RoundPlan,
    sweep: DirectSweep | DenseSweep,
    reference: Float[Array, " d"],
    key: PRNGKeyArray,
    index: Int[Array, ""],
    carry: tuple,
) -> tuple[TemperedState, _Totals, _PreviousSweep]:
    """Draw a level and a signal given the latents, record them, and update the latents at that level."""
    state, totals, previous = carry
    level_key, draw_key, reservoir_key, update_key = jax.random.split(key, 4)
    latents = state.latents, state.noise_latents
    marginal = build_marginal(sweep, *latents)
    selected = _draw_level(level_key, plan, index, state, marginal.log_likelihood)
    draw, beta = marginal.draw_signal(draw_key), jnp.asarray(BETAS)[selected.level]
    at_posterior = (selected.level == 0) & selected.is_finite

    log_likelihood_error = previous.beta * jnp.abs(marginal.log_likelihood - previous.expected_log_likelihood)
    is_inaccurate = ~selected.is_finite | (log_likelihood_error > _MAX_LOG_LIKELIHOOD_ERROR)
    totals = _accumulate_moments(totals, selected, draw.mean - reference, draw.variance)
    totals = _update_reservoir(reservoir_key, totals, at_posterior, draw.position)._replace(
        inaccurate_count=totals.inaccurate_count + is_inaccurate,
        round_trips=totals.round_trips + (at_posterior & state.from_prior),
    )

    updated, change = update_tempered_latents(update_key, marginal, latents, index % 2, selected.path, beta)
    # Latents whose covariance could not be factorized are rejected.
    next_latents, next_noise_latents = tree_where(selected.is_finite, updated, previous.valid_latents)
    next_state = TemperedState(
        next_latents,
        next_noise_latents,
        position=jnp.where(at_posterior, draw.position, state.position),
        from_prior=(state.from_prior | (selected.level == LEVEL_COUNT - 1)) & ~at_posterior,
        ladder=selected.ladder,
    )
    valid_latents = tree_where(selected.is_finite, latents, previous.valid_latents)
    return next_state, totals, _PreviousSweep(valid_latents, marginal.log_likelihood + change, beta)


def _draw_level(
    key: PRNGKeyArray, plan: RoundPlan, index: Int[Array, ""], state: TemperedState, log_likelihood: Scalar
) -> _LevelDraw:
    """Draw the path and the level from their conditional law given the latents, or in round 0 from the schedule."""
    log_boosts = _compute_path_log_boosts(plan.problem, state)[:, None]
    energy = log_boosts - log_likelihood
    is_finite = jnp.isfinite(energy).all()
    energy = jnp.where(is_finite, energy, 0)

    ladder, sweep_count = state.ladder, plan.thinning * plan.draw_count
    annealing_level = (sweep_count - 1 - index) * LEVEL_COUNT // sweep_count
    probabilities = jax.nn.softmax(ladder.log_weights + log_boosts - jnp.asarray(BETAS)[None] * energy, axis=(0, 1))
    probabilities = jnp.where(plan.round_index == 0, jnp.arange(LEVEL_COUNT)[None] == annealing_level, probabilities)
    cumulative = jnp.cumsum(probabilities)
    path, level = divmod(jnp.sum(cumulative[:-1] <= cumulative[-1] * jax.random.uniform(key)), LEVEL_COUNT)

    probabilities *= is_finite
    ladder = Ladder(ladder.log_weights, ladder.visits + probabilities, ladder.energy_sums + probabilities * energy)
    return _LevelDraw(path, level, probabilities[:, 0].sum(), is_finite, ladder)


def _accumulate_moments(
    totals: _Totals, selected: _LevelDraw, offset: Float[Array, " d"], variance: Float[Array, " d"]
) -> _Totals:
    weight = selected.posterior_probability
    offset, variance = jnp.where(selected.is_finite, offset, 0), jnp.where(selected.is_finite, variance, 0)
    return totals._replace(
        weight=totals.weight + weight,
        shift=totals.shift + weight * offset,
        second_moment=totals.second_moment + weight * (variance + offset**2),
    )


def _update_reservoir(
    key: PRNGKeyArray, totals: _Totals, at_posterior: Bool[Array, ""], position: Float[Array, " d"]
) -> _Totals:
    """Reservoir sampling: every draw at β = 1 is retained with the same probability."""
    capacity, draw_count = len(totals.samples), totals.draw_count + at_posterior
    slot = jnp.where(draw_count <= capacity, draw_count - 1, jax.random.uniform(key) * draw_count).astype(int)
    samples = totals.samples.at[jnp.where(at_posterior, slot, capacity)].set(position, mode="drop")
    return totals._replace(draw_count=draw_count, samples=samples)


def build_marginal(
    sweep: DirectSweep | DenseSweep, latents: Latents, noise_latents: Shaped[Array, " m"] | None
) -> Marginal:
    if isinstance(sweep, DirectSweep):
        return DirectMarginal(sweep, latents, noise_latents)
    return DenseMarginal(sweep, latents, noise_latents)


def update_tempered_latents(
    key: PRNGKeyArray,
    marginal: Marginal,
    current: tuple[Latents, Array | None],
    parity: Int[Array, ""],
    path: Int[Array, ""],
    beta: Scalar,
) -> tuple[tuple[Latents, Array | None], Scalar]:
    """Return the jumps' and the noise's latents after one pass at `beta`, and the change in log likelihood."""
    proposal_key, accept_key = jax.random.split(key)
    proposal = propose_latents(
        proposal_key,
        marginal.sweep.problem,
        marginal.sweep.y,
        *current,
        parity,
        jnp.where(jnp.arange(2) == path, 1 - beta, 0),
    )
    accepted = marginal.accept_proposal(accept_key, proposal, beta)
    latents = accept_latents(accepted.jumps, proposal.latents, current[0])
    return (latents, tree_where(accepted.noise, proposal.noise_latents, current[1])), accepted.log_likelihood_change


def adapt_levels(state: TemperedState) -> TemperedState:
    """Pool the statistics of each signal's chains, on the host, and assign the same new level weights to all."""
    visits, energy_sums = (
        np.reshape(field, (-1, CHAIN_COUNT, *np.shape(field)[1:])).mean(1) for field in state.ladder[1:]
    )
    ladder = Ladder(
        compute_level_log_weights(visits, energy_sums), _HISTORY_DECAY * visits, _HISTORY_DECAY * energy_sums
    )
    return state._replace(ladder=jax.tree.map(lambda field: np.repeat(field, CHAIN_COUNT, axis=0), ladder))


def _count_paths(problem: Problem) -> int:
    return 1 if problem.noise.log_concave else 2


def _compute_path_log_boosts(problem: Problem, state: TemperedState) -> Float[Array, " paths"]:
    log_boosts = [compute_jump_log_boost(problem.prior, state.latents)]
    if _count_paths(problem) == 2:
        log_boosts.append(compute_log_boost(problem.noise, jnp.asarray(state.noise_latents), None))
    return jnp.stack([log_boost.sum() for log_boost in log_boosts])
