"""The kernel of a wavelet tree under a likelihood that is not additive noise.

A sweep has three stages. An auxiliary gradient step (Titsias and Papaspiliopoulos, 2018) redraws the states and the
coefficients together, which mixes the states wherever the data say little. A Gibbs step redraws the states. One
Hamiltonian trajectory then moves the coefficients given the states, with a diagonal mass matrix.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from levyjax._arrays import build_fixed_noise, tree_where
from levyjax._validation import ArrayInput, Scalar, as_float_array
from levyjax.diffusion.problem_scales import create_fixed_key
from levyjax.interfaces import GibbsInfo, Kernel
from levyjax.likelihoods.data_term import estimate_squared_norm
from levyjax.mcmc import ChainMethod, adaptation, hamiltonian, rounds
from levyjax.mcmc.plateaus import require_plateau_visits
from levyjax.ops.random_streams import create_stream
from levyjax.priors.wavelet_tree import model
from levyjax.priors.wavelet_tree.chains import MAX_UNRELIABLE_SWEEPS, has_persistent_state, has_zero_scale
from levyjax.problem import Problem

_LEAPFROG_STEP_COUNT, _AUXILIARY_STEP_COUNT = 20, 6
_PILOT_WINDOW_COUNT, _PROBE_COUNT = 10, 32
_INITIAL_STEP_SIZE, _MIN_CURVATURE_FRACTION = 0.2, 0.25


class ImageState(NamedTuple):
    """The state of `step`: the flat image, and its coefficients in the flattened layout of `model.analyze`."""

    position: Float[Array, "*batch d"]
    coefficients: Float[Array, "*batch n"]


class TunedImageState(NamedTuple):
    """The state of a chain that adapts. `precisions` is the likelihood's curvature in each coefficient.

    `auxiliary_precisions` has a floor under each entry's curvature. Without it, large proposals where the likelihood is
    flat would cross its edges, and the step size would shrink for all coefficients.
    """

    position: Float[Array, "*batch d"]
    coefficients: Float[Array, "*batch n"]
    tuning: adaptation.Tuning
    statistics: adaptation.Statistics
    precisions: Float[Array, "*batch n"]
    auxiliary_precisions: Float[Array, "*batch n"]


class NonlinearTreeKernel(Kernel):
    """`step` uses the largest curvature and random step sizes. A chain of `init_chain` adapts both."""

    problem: Problem
    y: Float[Array, " m"]

    def init(self, position: ArrayInput, key: PRNGKeyArray) -> ImageState:
        image = as_float_array("position", position, ndim=1).astype(self.y.dtype)
        return ImageState(image, self._analyze_image(image))

    def step(self, key: PRNGKeyArray, state: ImageState) -> tuple[ImageState, GibbsInfo]:
        size_key, sweep_key = jax.random.split(create_stream(key))
        tuned = self.retune_state(self._init_tuned_state(state))
        step_sizes = jnp.full(2, adaptation.draw_untuned_step_size(size_key, self.y.dtype) / 2)
        result, info = self.advance_chain(
            sweep_key, tuned._replace(tuning=tuned.tuning._replace(step_sizes=step_sizes))
        )
        return ImageState(*result[:2]), GibbsInfo(result.position, jnp.zeros_like(result.position), info.accurate)

    def init_chain(self, key: PRNGKeyArray, position: Float[Array, " d"]) -> TunedImageState:
        """Run a pilot chain from `position`, or from its correction towards y if that has a higher likelihood.

        The correction matters where the likelihood is flat, as beyond a clipping level. It needs no annealing.
        """
        operator, dtype = self.problem.operator, self.y.dtype
        corrected = position + operator.adjoint(self.y - operator(position)) / estimate_squared_norm(operator, dtype)
        draws = self.problem.prior.sample(create_fixed_key(), (_PROBE_COUNT,)).reshape(_PROBE_COUNT, -1).astype(dtype)
        outputs = self.problem.measure_flat(jnp.vstack([corrected, position, draws]))
        log_likelihoods = jax.vmap(self.problem.likelihood.log_prob, (None, 0))(self.y, outputs)
        is_corrected = log_likelihoods[0] > log_likelihoods[1]
        return adaptation.run_pilot_chain(
            key,
            self._init_tuned_state(self.init(jnp.where(is_corrected, corrected, position), key)),
            lambda key, state, power: self._run_sweep(key, state, power)[0],
            self.retune_state,
            jnp.where(is_corrected, 1, adaptation.measure_spread(log_likelihoods[1:])),
            _PILOT_WINDOW_COUNT,
        )

    def retune_state(self, state: TunedImageState, step_size_gain: float = 1.0) -> TunedImageState:
        """Update the tuning from the statistics, reset those, and estimate the precisions from random probes."""
        tuning = adaptation.update_tuning(state.tuning, state.statistics, jnp.zeros_like(self.y), step_size_gain)
        floored_curvatures = jnp.maximum(tuning.curvatures, _MIN_CURVATURE_FRACTION * self._estimate_curvature())
        precisions = jax.vmap(self._estimate_precisions)(jnp.stack([tuning.curvatures, floored_curvatures]))
        precisions = jnp.maximum(precisions, 1e-6 / self.problem.prior.approximation_scale**2)
        return TunedImageState(*state[:2], tuning, adaptation.build_empty_statistics(tuning), *precisions)

    def estimate_output_std(self) -> Scalar:
        """Return about the std of one entry of Ax given all other measurements, which is small under a blur."""
        variances = self.problem.prior.feature_variances
        noise_scale, pixel_std = self.problem.likelihood.estimate_noise_scale(), jnp.sqrt(variances.mean())
        if noise_scale is None:
            return pixel_std
        precisions = self._estimate_precisions(jnp.full_like(self.y, noise_scale**-2))
        gains = variances * model.remove_padding(self.problem.prior, self._reshape_coefficients(precisions))
        # This neglects the off-diagonal entries, and so overestimates the degrees of freedom and the result.
        degrees_of_freedom = jnp.sum(gains / (1 + gains))
        leverage = jnp.minimum(degrees_of_freedom / max(len(self.y), 1), 1)
        return jnp.minimum(noise_scale * jnp.sqrt(leverage / (1 - leverage)), pixel_std)

    def advance_chain(
        self, key: PRNGKeyArray, state: TunedImageState, skip_mode_moves: Bool[Array, ""] | None = None
    ) -> tuple[TunedImageState, GibbsInfo]:
        return self._run_sweep(key, state, jnp.ones((), self.y.dtype))

    def _run_sweep(self, key: PRNGKeyArray, state: TunedImageState, power: Scalar) -> tuple[TunedImageState, GibbsInfo]:
        auxiliary_key, state_key, trajectory_key = jax.random.split(key, 3)
        prior, (auxiliary_size, trajectory_size) = self.problem.prior, state.tuning.step_sizes

        def evaluate_likelihood(coefficients: Float[Array, " n"]) -> hamiltonian.Point:
            ax = self.problem.operator(self._synthesize_image(coefficients))
            value, gradient = jax.value_and_grad(lambda ax: power * self.problem.likelihood.log_prob(self.y, ax))(ax)
            return hamiltonian.Point(coefficients, value, self._backproject_output(gradient), jnp.stack([ax, gradient]))

        def take_auxiliary_step(point: hamiltonian.Point, key: PRNGKeyArray) -> tuple[hamiltonian.Point, Scalar]:
            proposal_key, size_key = jax.random.split(key)
            size_draw, accept_draw = jax.random.uniform(size_key, (2,), power.dtype)
            roots = jnp.sqrt(state.auxiliary_precisions) / (auxiliary_size * (0.5 + size_draw))
            noisy, coefficients = self._propose_coefficients(proposal_key, point, roots)
            proposal = evaluate_likelihood(coefficients)
            old, new = (
                (noisy - roots * end.position - end.gradient / roots / 2) * end.gradient / roots
                for end in (point, proposal)
            )
            log_ratio = proposal.log_density - point.log_density + jnp.sum(new - old)
            acceptance = jnp.nan_to_num(jnp.exp(jnp.minimum(log_ratio, 0)))
            return tree_where(accept_draw < acceptance, proposal, point), acceptance

        keys = jax.random.split(auxiliary_key, _AUXILIARY_STEP_COUNT)
        point, auxiliary_acceptances = jax.lax.scan(take_auxiliary_step, evaluate_likelihood(state.coefficients), keys)
        log_likelihoods = model.compute_clean_log_likelihoods(prior, self._reshape_coefficients(point.position))
        variances = self._draw_variances(state_key, log_likelihoods)
        factors, prior_precisions = jnp.sqrt(variances / (1 + variances * state.precisions)), 1 / variances
        prior_precisions = jnp.where(variances > 0, prior_precisions, 0)

        def add_prior(point: hamiltonian.Point) -> hamiltonian.Point:
            gradient = -prior_precisions * point.position
            log_density = point.log_density + jnp.sum(gradient * point.position) / 2
            return point._replace(log_density=log_density, gradient=factors * (point.gradient + gradient))

        end, acceptance = hamiltonian.run_trajectory(
            trajectory_key,
            add_prior(point),
            lambda coefficients: add_prior(evaluate_likelihood(coefficients)),
            lambda vector: factors * vector,
            trajectory_size,
            _LEAPFROG_STEP_COUNT,
        )
        moments, statistics = adaptation.summarize_sweep(
            state.tuning,
            end.position,
            factors * end.gradient,
            jax.vmap(self._synthesize_image),
            end.auxiliary - point.auxiliary,
            jnp.stack([auxiliary_acceptances.mean(), acceptance]),
        )
        statistics = jax.tree.map(jnp.add, state.statistics, statistics)
        result = state._replace(
            position=self._synthesize_image(end.position), coefficients=end.position, statistics=statistics
        )
        return result, GibbsInfo(*moments, jnp.isfinite(moments.mean).all())

    def _propose_coefficients(
        self, key: PRNGKeyArray, point: hamiltonian.Point, roots: Float[Array, " n"]
    ) -> tuple[Float[Array, " n"], Float[Array, " n"]]:
        """Return a noisy gradient step scaled by `roots` to unit variance, and a draw of its denoising posterior."""
        normal_key, state_key = jax.random.split(key)
        prior, normals = self.problem.prior, jax.random.normal(normal_key, (2, len(roots)), roots.dtype)
        noisy = roots * point.position + point.gradient / roots + normals[0]
        squares, precisions = (
            self._reshape_coefficients(array**2)[None, ..., prior.root_count :] for array in (noisy, roots)
        )
        state_variances = (
            model.get_state_variances(prior)[:, None, None] * prior.channel_scales[None, :, None, None] ** 2
        )
        inflations = 1 + precisions * state_variances
        variances = self._draw_variances(state_key, -jnp.sum(squares / inflations + jnp.log(inflations), (1, 2)) / 2)
        variances /= 1 + roots**2 * variances
        return noisy, variances * roots * noisy + jnp.sqrt(variances) * normals[1]

    def _draw_variances(self, key: PRNGKeyArray, log_likelihoods: Float[Array, "states tree"]) -> Float[Array, " n"]:
        prior = self.problem.prior
        states = model.condition_states(prior, log_likelihoods).draw_states(key)
        return model.expand_variances(prior, model.get_node_variances(prior, states)).ravel()

    def _init_tuned_state(self, state: ImageState) -> TunedImageState:
        zeros, curvature = jnp.zeros_like(state.coefficients), self._estimate_curvature()
        step_sizes = jnp.full(2, _INITIAL_STEP_SIZE, self.y.dtype)
        tuning = adaptation.Tuning(jnp.full_like(self.y, curvature), step_sizes, zeros, jnp.ones_like(curvature))
        return TunedImageState(*state, tuning, adaptation.build_empty_statistics(tuning), zeros, zeros)

    def _estimate_curvature(self) -> Scalar:
        pixel_std = jnp.sqrt(self.problem.prior.feature_variances.mean())
        return adaptation.estimate_output_curvature(self.problem.likelihood, len(self.y), pixel_std)

    def _estimate_precisions(self, curvatures: Float[Array, " m"]) -> Float[Array, " n"]:
        probes = build_fixed_noise((_PROBE_COUNT, len(self.y)), self.y.dtype) * jnp.sqrt(curvatures)[None]
        return jnp.mean(jax.vmap(self._backproject_output)(probes) ** 2, 0)

    def _reshape_coefficients(self, coefficients: Float[Array, " n"]) -> model.Coefficients:
        return coefficients.reshape(len(self.problem.prior.channel_scales), 3, -1)

    def _analyze_image(self, image: Float[Array, " d"]) -> Float[Array, " n"]:
        return model.analyze(self.problem.prior, image).ravel()

    def _synthesize_image(self, coefficients: Float[Array, " n"]) -> Float[Array, " d"]:
        return model.synthesize(self.problem.prior, self._reshape_coefficients(coefficients))

    def _backproject_output(self, output: Float[Array, " m"]) -> Float[Array, " n"]:
        return self._analyze_image(self.problem.operator.adjoint(output))


def select_nonlinear_method(problem: Problem, default: ChainMethod) -> ChainMethod:
    """Return adaptive chains. They cannot cross between separate modes, so then they never report convergence."""
    prior = problem.prior
    has_separate_modes = not problem.likelihood.is_unimodal or has_zero_scale(prior) or has_persistent_state(prior)
    return default._replace(
        run_round=_run_round,
        first_round_sweeps=14,
        min_round_trips=1,  # Each round reports one, which `require_plateau_visits` can revoke.
        min_sweeps=math.inf if has_separate_modes else 0,
        default_max_sweeps=MAX_UNRELIABLE_SWEEPS if has_separate_modes else 2**17,
    )


def _run_round(plan: rounds.RoundPlan, chain: rounds.Chain) -> tuple[TunedImageState, rounds.RoundSummary]:
    kernel = NonlinearTreeKernel(plan.problem, jnp.asarray(chain.y))

    def compute_log_energy(state: TunedImageState) -> Float[Array, " 1"]:
        """A statistic that follows the states, which mix more slowly than the pixels."""
        return jnp.log(state.coefficients**2 + jnp.finfo(kernel.y.dtype).tiny).mean(keepdims=True)

    chain = chain._replace(state=kernel.retune_state(chain.state))
    state, summary = rounds.run_kernel_round(kernel, plan, chain, compute_log_energy)
    summary = summary._replace(round_trips=jnp.ones_like(summary.round_trips))
    scale = kernel.estimate_output_std() * jax.lax.rsqrt(estimate_squared_norm(plan.problem.operator, kernel.y.dtype))
    return state, require_plateau_visits(plan.problem, kernel.y, state.position, scale, summary)
