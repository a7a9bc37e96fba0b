"""The kernel for any likelihood and any operator that is small enough to store as a matrix.

A sweep moves pairs of jumps between modes, and then runs one Hamiltonian trajectory on the non-zero jumps. Its mass
matrix is the average curvature of the posterior: diagonal in Ax for the likelihood, and in the jumps for the prior.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from levyjax._arrays import compute_increments, matmul
from levyjax._validation import Scalar
from levyjax.diffusion.problem_scales import create_fixed_key
from levyjax.interfaces import GibbsInfo
from levyjax.mcmc import adaptation, hamiltonian, replica_exchange
from levyjax.mcmc.adaptation import Statistics, Tuning
from levyjax.ops.cholesky import factorize_and_solve
from levyjax.ops.gaussian import Normal
from levyjax.ops.matvec import apply_matrix, apply_transpose
from levyjax.ops.random_streams import create_stream
from levyjax.ops.scan import compute_running_sum, compute_running_sum_adjoint
from levyjax.priors.levy.nonlinear.jump_moves import find_active_jumps, move_jump_pairs
from levyjax.priors.levy.nonlinear.tail_moments import has_unbounded_heavy_tails, integrate_jump_tails
from levyjax.priors.levy.nonlinear.target import SignalState, Target, TargetKernel

_LEAPFROG_STEP_COUNT = 12
_PILOT_WINDOW_COUNT = 5
_INITIAL_STEP_SIZE = 0.3
_LADDER_DRAW_COUNT = 64


class DenseState(NamedTuple):
    """One replica for each power of the likelihood, the first of which is 1.

    `matrices` are the mass matrices if the jump law has an atom, and otherwise their inverse Cholesky factors. They
    follow from `tuning`, whose curvatures are those in Ax and then in the jumps, and are None between rounds.
    """

    jumps: Float[Array, "*batch levels d"]
    ladder: replica_exchange.Ladder
    tuning: Tuning
    statistics: Statistics
    matrices: Float[Array, "*batch levels d d"] | None

    @property
    def position(self) -> Float[Array, "*batch d"]:
        return compute_running_sum(self.jumps[..., 0, :])


class DenseKernel(TargetKernel):
    """`step` uses the largest curvatures and random step sizes. A chain of `init_chain` adapts both."""

    target: Target
    step_responses: Float[Array, "d m"]

    def __init__(self, target: Target) -> None:
        self.target = target
        self.step_responses = compute_running_sum_adjoint(target.problem.operator.as_matrix(target.y.dtype)).T

    def step(self, key: PRNGKeyArray, state: SignalState) -> tuple[SignalState, GibbsInfo]:
        size_key, sweep_key = jax.random.split(create_stream(key))
        power = jnp.ones((), state.jumps.dtype)
        tuning = self._init_tuning(power)._replace(
            step_sizes=adaptation.draw_untuned_step_size(size_key, power.dtype)[None]
        )
        jumps, *_ = self._run_sweep(sweep_key, state.jumps, power, tuning, self._build_matrix(tuning), None)
        position = compute_running_sum(jumps)
        return SignalState(position, jumps), GibbsInfo(position, jnp.zeros_like(jumps), jnp.isfinite(position).all())

    def init_chain(self, key: PRNGKeyArray, position: Float[Array, " d"], level_count: int = 1) -> DenseState:
        """Run a pilot chain from `position` that tunes `level_count` tempered replicas."""
        draws = self.target.problem.prior.sample_jumps(create_fixed_key(), (_LADDER_DRAW_COUNT,))
        spread = adaptation.measure_spread(self._compute_log_likelihoods(draws.astype(position.dtype)))
        ladder = replica_exchange.build_ladder(level_count, spread)
        tuning = jax.vmap(self._init_tuning)(ladder.powers)

        def advance_state(key: PRNGKeyArray, state: DenseState, power: Scalar) -> DenseState:
            annealed = state._replace(ladder=state.ladder._replace(powers=power * ladder.powers))
            return self.advance_chain(key, annealed)[0]

        jumps = jnp.tile(compute_increments(position), (level_count, 1))
        matrices = jnp.zeros((level_count, len(position), len(position)), position.dtype)
        state = DenseState(jumps, ladder, tuning, adaptation.build_empty_statistics(tuning), matrices)
        return adaptation.run_pilot_chain(key, state, advance_state, self.retune_state, spread, _PILOT_WINDOW_COUNT)

    def retune_state(self, state: DenseState, step_size_gain: float = 1.0) -> DenseState:
        """Update the tuning from the statistics, reset those, and build the matrices."""
        statistics = state.statistics
        center = statistics.position / jnp.maximum(statistics.sweep_count, 1)[:, None]
        minima = jnp.pad(0.2 / (self.target.scale**2 + center**2), ((0, 0), (len(self.target.y), 0)))
        tuning = adaptation.update_tuning(state.tuning, statistics, minima, step_size_gain)
        matrices = jax.vmap(self._build_matrix)(tuning)
        return state._replace(tuning=tuning, statistics=adaptation.build_empty_statistics(tuning), matrices=matrices)

    def advance_chain(
        self, key: PRNGKeyArray, state: DenseState, skip_mode_moves: Bool[Array, ""] | None = None
    ) -> tuple[DenseState, GibbsInfo]:
        assert state.matrices is not None
        sweep_key, prior_key, swap_key = jax.random.split(key, 3)
        ladder, level_count = state.ladder, len(state.jumps)
        jumps, (mean, variance), statistics = jax.vmap(self._run_sweep, (0, 0, 0, 0, 0, None))(
            jax.random.split(sweep_key, level_count),
            state.jumps,
            ladder.powers,
            state.tuning,
            state.matrices,
            skip_mode_moves,
        )
        moments, problem = Normal(mean[0], variance[0]), self.target.problem
        if has_unbounded_heavy_tails(problem):
            moments = integrate_jump_tails(self.target, self.step_responses, jumps[0], moments)
        if level_count > 1:
            jumps = jumps.at[-1].set(problem.prior.sample_jumps(prior_key).astype(jumps.dtype))
            ladder, order = replica_exchange.swap_replicas(swap_key, ladder, self._compute_log_likelihoods(jumps))
            jumps = jumps[order]
        statistics = jax.tree.map(jnp.add, state.statistics, statistics)
        info = GibbsInfo(*moments, jnp.isfinite(moments.mean).all())
        return state._replace(jumps=jumps, ladder=ladder, statistics=statistics), info

    def _run_sweep(
        self,
        key: PRNGKeyArray,
        jumps: Float[Array, " d"],
        power: Scalar,
        tuning: Tuning,
        matrix: Float[Array, "d d"],
        skip_mode_moves: Bool[Array, ""] | None,
    ) -> tuple[Float[Array, " d"], Normal, Statistics]:
        """Return one replica's next jumps, estimates of the signal's moments, and the statistics of this sweep."""
        move_key, trajectory_key = jax.random.split(key)
        target, prior = self.target, self.target.problem.prior

        def apply_moves() -> Float[Array, " d"]:
            return move_jump_pairs(move_key, target, self.step_responses, jumps, power)

        if prior.increment.has_atom:
            jumps = apply_moves()
            is_active = find_active_jumps(target, jumps)
            both_active, identity = is_active[:, None] & is_active[None], jnp.eye(len(jumps), dtype=jumps.dtype)
            factor = jnp.where(both_active, _invert_cholesky_factor(jnp.where(both_active, matrix, identity)), 0)
        else:
            factor = matrix
            if not target.problem.likelihood.has_light_tails:  # Trajectories are slow where the likelihood is flat.
                jumps = apply_moves()
            elif not all(law.log_concave for law in prior.laws):
                jumps = jax.lax.cond(False if skip_mode_moves is None else skip_mode_moves, lambda: jumps, apply_moves)

        def evaluate_point(jumps: Float[Array, " d"]) -> hamiltonian.Point:
            ax = matmul(jumps, self.step_responses)
            log_likelihood, output_gradient = jax.value_and_grad(lambda ax: power * target.compute_log_likelihood(ax))(
                ax
            )
            log_prior, prior_gradient = jax.value_and_grad(lambda jumps: target.compute_jump_log_probs(jumps).sum())(
                jumps
            )
            gradient = apply_matrix(factor, prior_gradient + matmul(self.step_responses, output_gradient))
            terms = jnp.block([[ax, jumps], [output_gradient, prior_gradient]])
            return hamiltonian.Point(jumps, log_likelihood + log_prior, gradient, terms)

        def unwhiten_vector(vector: Float[Array, " d"]) -> Float[Array, " d"]:
            return apply_transpose(factor, vector)

        start = evaluate_point(jumps)
        end, acceptance = hamiltonian.run_trajectory(
            trajectory_key, start, evaluate_point, unwhiten_vector, tuning.step_sizes[0], _LEAPFROG_STEP_COUNT
        )
        secant, summation = end.auxiliary - start.auxiliary, jnp.triu(jnp.ones((len(jumps),) * 2, jumps.dtype))
        if prior.increment.has_atom:  # A jump is active too rarely to estimate its curvature.
            secant = secant.at[:, len(target.y) :].set(0)
        return end.position, *adaptation.summarize_sweep(
            tuning,
            end.position,
            unwhiten_vector(end.gradient),
            lambda rows: matmul(rows, summation),
            secant,
            acceptance[None],
        )

    def _init_tuning(self, power: Scalar) -> Tuning:
        target, (length, row_count) = self.target, self.step_responses.shape
        curvature = adaptation.estimate_output_curvature(target.problem.likelihood, row_count, target.scale)
        curvatures = jnp.concatenate([jnp.full(row_count, power * curvature), jnp.full(length, 0.5 / target.scale**2)])
        step_sizes = jnp.full(1, _INITIAL_STEP_SIZE, power.dtype)
        return Tuning(curvatures, step_sizes, jnp.zeros(length, power.dtype), jnp.ones_like(power))

    def _build_matrix(self, tuning: Tuning) -> Float[Array, "d d"]:
        output_curvatures, jump_curvatures = jnp.split(tuning.curvatures, [len(self.target.y)])
        mass = matmul(self.step_responses * output_curvatures[None], self.step_responses.T)
        mass += jnp.diag(jump_curvatures + 16 * jnp.finfo(mass.dtype).eps * jnp.diag(mass))
        return mass if self.target.problem.prior.increment.has_atom else _invert_cholesky_factor(mass)

    def _compute_log_likelihoods(self, jumps: Float[Array, "n d"]) -> Float[Array, " n"]:
        return jax.vmap(self.target.compute_log_likelihood)(matmul(jumps, self.step_responses))


def _invert_cholesky_factor(matrix: Float[Array, "d d"]) -> Float[Array, "d d"]:
    return factorize_and_solve(matrix, jnp.eye(len(matrix), dtype=matrix.dtype))[1]
