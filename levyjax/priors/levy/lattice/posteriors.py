"""The denoising posterior of one signal: by lattice sums, or in closed form if the prior is Gaussian."""

from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from levyjax._validation import Scalar
from levyjax.diffusion.info import FailureCause, check_input
from levyjax.interfaces import DenoisingPosterior, ExactDenoiser
from levyjax.laws import Gauss
from levyjax.operators import Identity
from levyjax.ops import tridiagonal
from levyjax.ops.gaussian import Normal
from levyjax.ops.scan import compute_running_sum
from levyjax.ops.tridiagonal import Evidence
from levyjax.priors.levy.kernels.direct import DirectSweep
from levyjax.priors.levy.kernels.single_chain import LevyKernel
from levyjax.priors.levy.kernels.state import build_placeholder_latents, compute_jump_gaussians
from levyjax.priors.levy.lattice import fallback, sums
from levyjax.priors.levy.lattice.dispatch import Variant, call_if, iterate_in_groups
from levyjax.priors.levy.lattice.messages import Blocks, Messages, compute_messages, select_blocks
from levyjax.priors.levy.lattice.refinement import Estimate, count_covariance_steps, plan_survey, run_pass
from levyjax.priors.levy.lattice.tabulated_prior import TabulatedPrior
from levyjax.priors.levy.lattice.windows import NO_SIZE, Plan, build_windows, compute_plan_size
from levyjax.priors.levy.model import LevyModel
from levyjax.problem import Problem

_DEFAULT_TOLERANCES = {"float32": 3e-5, "float64": 1e-8}
_DRAW_SWEEP_COUNT = 24


class LatticeDenoiser(ExactDenoiser[LevyModel]):
    """Holds the tables of the prior that `LatticePosterior` needs."""

    tabulated: TabulatedPrior
    tolerance: float | None = eqx.field(static=True)

    def __init__(self, prior: LevyModel, tolerance: float | None) -> None:
        self.tabulated, self.tolerance = TabulatedPrior(prior), tolerance

    def compute_posterior(self, prior: LevyModel, noisy: Float[Array, " d"], sigma: Scalar) -> DenoisingPosterior:
        tolerance = self.tolerance or _DEFAULT_TOLERANCES[noisy.dtype.name]
        return LatticePosterior(prior, self.tabulated, noisy, sigma, tolerance)

    def get_working_set_size(self, length: int) -> int:
        # The lattice sums split a chunk into groups, and need a few dozen signals of any length to fill them.
        return min(length, max(512, length // 8))


class GaussianDenoiser(ExactDenoiser[LevyModel]):
    """Kalman smoothing, which needs no tables."""

    def compute_posterior(self, prior: LevyModel, noisy: Float[Array, " d"], sigma: Scalar) -> DenoisingPosterior:
        return GaussianPosterior(prior, noisy, sigma)


class LatticePosterior(DenoisingPosterior):
    """The posterior from the windowed method if that passes its checks, and otherwise from the log-domain fallback.

    The constructor computes the mean. Every result is NaN unless `solution.cause` is `FailureCause.NONE`.

    Attributes:
        prior: The Lévy process.
        tabulated: Its weight tables.
        noisy: The noisy signal, or NaN if the input is invalid.
        sigma: The noise level.
        tolerance: The target squared error of the mean, relative to the posterior variance.
        estimate: The last pass of the windowed method.
        solution: The mean, the log density and the failure cause.
    """

    prior: LevyModel
    tabulated: TabulatedPrior
    noisy: Float[Array, " d"]
    sigma: Scalar
    tolerance: float = eqx.field(static=True)
    estimate: Estimate
    solution: fallback.Solution

    def __init__(
        self, prior: LevyModel, tabulated: TabulatedPrior, noisy: Float[Array, " d"], sigma: Scalar, tolerance: float
    ) -> None:
        self.prior, self.tabulated, self.sigma, self.tolerance = prior, tabulated, sigma, tolerance
        is_current = tabulated.matches_prior(prior)
        cause = jnp.where(is_current, check_input(noisy, sigma), jnp.int32(FailureCause.STALE_PRIOR))
        self.noisy = jnp.where(cause == FailureCause.NONE, noisy, jnp.nan)
        self.estimate = _iterate_passes(
            run_pass, 1, tabulated, (tabulated, tolerance), *plan_survey(tabulated, self.noisy, sigma, tolerance)
        )
        windowed = fallback.Solution(noisy + self.estimate.offset, self.estimate.log_density, cause)
        self.solution = self._run_fallback(fallback.compute_mean, self.is_windowed, (), windowed)

    @property
    def is_windowed(self) -> Bool[Array, ""]:
        """Whether the windowed method passed its checks."""
        return self.estimate.error <= self.tolerance

    def compute_mean(self) -> Float[Array, " d"]:
        return self._mask_failure(self.solution.mean)

    def compute_log_density(self) -> Scalar:
        return self._mask_failure(self.solution.log_density)

    def get_failure_cause(self) -> Int[Array, ""]:
        return self.solution.cause

    def compute_covariance_product(self, vector: Float[Array, " d"]) -> Float[Array, " d"]:
        plan = self.estimate.plan
        plan = plan._replace(spacing_index=plan.spacing_index - count_covariance_steps(self.tabulated, self.estimate))
        product = self._run_once(_compute_covariance_product, 2, plan, self.estimate.offset, vector)
        # A vector that is not finite has no finite product, so it must not start the fallback.
        accurate = jnp.isfinite(product).all() | ~jnp.isfinite(vector).all()
        return self._run_fallback(fallback.compute_covariance_product, accurate, (vector,), product)

    def draw(self, key: PRNGKeyArray) -> Float[Array, " d"]:
        """Draw a path on the lattice, which selects the mode, and remove its discretization by Gibbs sweeps."""
        path_key, start_key, sweep_key = jax.random.split(key, 3)
        uniforms = jax.random.uniform(path_key, self.noisy.shape, self.noisy.dtype)
        jumps = self._run_once(_draw_jumps, 1, self.estimate.plan, uniforms)
        jumps = self._run_fallback(fallback.draw_jumps, self.is_windowed, (uniforms,), jumps)
        kernel = LevyKernel(DirectSweep(Problem(self.prior, Identity(len(jumps)), Gauss(self.sigma)), self.noisy))
        state = kernel.run(sweep_key, kernel.init(compute_running_sum(jumps), start_key), _DRAW_SWEEP_COUNT)
        return jnp.where(jnp.isfinite(jumps).all(), state.position, jnp.nan)

    def _mask_failure(self, value: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
        return jnp.where(self.solution.cause == FailureCause.NONE, value, jnp.nan)

    def _run_once(self, step: Callable, channel_count: int, plan: Plan, *arguments: Array) -> Float[Array, " d"]:
        """Return the result of `step` on the lattice `plan`, or NaN if that is too large or not accurate."""
        size = compute_plan_size(self.tabulated, (plan.high - plan.low).max(), plan.spacing_index)
        size, item = jnp.where(self.is_windowed, size, NO_SIZE), (self.noisy, self.sigma, plan, *arguments)
        return _iterate_passes(
            step, channel_count, self.tabulated, self.tabulated, item, size, jnp.full_like(self.noisy, jnp.nan)
        )

    def _run_fallback(self, function: Callable, accurate: Bool[Array, ""], arguments: tuple, default: PyTree) -> PyTree:
        """Return `default` if it is `accurate` or the input is invalid, and otherwise the result of `function`."""
        needed, tolerance = ~accurate & ~jnp.isnan(self.noisy[0]), self.tolerance

        def run_fallback(tabulated: TabulatedPrior, item: tuple, arguments: tuple) -> PyTree:
            return function(tabulated, tolerance, *item, *arguments)

        return call_if(needed, run_fallback, self.tabulated, (self.noisy, self.sigma), arguments, default)


def _iterate_passes(
    step: Callable, channel_count: int, prior: TabulatedPrior, shared: PyTree, item: PyTree, size: Array, state: PyTree
) -> PyTree:
    noisy = item[0]

    def list_variants(signal_count: int) -> list[Variant]:
        length, dtype = len(noisy), noisy.dtype
        return [
            Variant(
                blocks.capacity, blocks.signal_count, blocks, blocks.describe_messages(channel_count, length, dtype)
            )
            for blocks in select_blocks(prior, length, signal_count)
        ]

    return iterate_in_groups(step, list_variants, shared, item, size, state)


def _compute_covariance_product(
    prior: TabulatedPrior, blocks: Blocks, item: tuple, _: Array, messages: Messages
) -> tuple:
    *lattice, offset, vector = item
    windows = build_windows(prior, *lattice)
    product, messages = sums.compute_covariance_product(prior, blocks, windows, offset, vector, messages)
    return jnp.full(blocks.signal_count, NO_SIZE), product, messages


def _draw_jumps(prior: TabulatedPrior, blocks: Blocks, item: tuple, _: Array, messages: Messages) -> tuple:
    *lattice, uniforms = item
    windows = build_windows(prior, *lattice)
    messages, _ = compute_messages(prior, blocks, windows, messages)
    return jnp.full(blocks.signal_count, NO_SIZE), sums.draw_jumps(prior, blocks, windows, messages, uniforms), messages


class GaussianPosterior(DenoisingPosterior):
    """The posterior under Gaussian jumps, by Kalman filters on the offsets from `noisy`."""

    noisy: Float[Array, " d"]
    jump_prior: Normal
    steps: Normal
    evidence: Evidence
    cause: Int[Array, ""]

    def __init__(self, prior: LevyModel, noisy: Float[Array, " d"], sigma: Scalar) -> None:
        self.noisy, self.jump_prior = noisy, compute_jump_gaussians(prior, build_placeholder_latents(prior))
        self.steps = tridiagonal.compute_offset_steps(noisy, self.jump_prior)
        self.evidence = Evidence(jnp.full_like(noisy, sigma**-2), jnp.zeros_like(noisy))
        self.cause = check_input(noisy, sigma)

    def get_failure_cause(self) -> Int[Array, ""]:
        """With valid input, the closed form fails only by overflow."""
        overflow = (self.cause == FailureCause.NONE) & ~jnp.isfinite(self.compute_mean()).all()
        return jnp.where(overflow, jnp.int32(FailureCause.INSUFFICIENT_PRECISION), self.cause)

    def compute_mean(self) -> Float[Array, " d"]:
        backward = tridiagonal.run_backward_filter(self.steps, self.evidence)
        return self.noisy + tridiagonal.run_smoother(self.steps, backward).mean

    def compute_log_density(self) -> Scalar:
        filtered = tridiagonal.run_forward_filter(self.steps, self.evidence)
        std = jnp.sqrt(filtered.variance + self.steps.variance + 1 / self.evidence.precision)
        return jax.scipy.stats.norm.logpdf(filtered.mean + self.steps.mean, scale=std).sum()

    def compute_covariance_product(self, vector: Float[Array, " d"]) -> Float[Array, " d"]:
        return tridiagonal.compute_covariance_product(self.jump_prior.variance, self.evidence.precision, vector)

    def draw(self, key: PRNGKeyArray) -> Float[Array, " d"]:
        backward = tridiagonal.run_backward_filter(self.steps, self.evidence)
        return tridiagonal.draw_signal(key, self.noisy, self.jump_prior, backward).position
