"""The Monte-Carlo score oracle: each call runs a new chain of the prior's kernel on the denoising posterior."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray, PyTree

from levyjax._validation import (
    ArrayInput,
    IntegerInput,
    Scalar,
    ScalarInput,
    cast_floats,
    check_instance,
    check_integer,
)
from levyjax.denoisers.jacobian import attach_jacobian, forbid_derivative
from levyjax.diffusion import Denoiser, Schedule
from levyjax.interfaces import GibbsInfo, Kernel, Prior, SweepCounts
from levyjax.laws import Gauss
from levyjax.operators import Identity
from levyjax.ops.random_streams import create_stream
from levyjax.parallel.segments import mark_segment
from levyjax.problem import Problem


class GibbsOracle(Denoiser):
    """The denoising posterior of `prior` by Markov chain Monte Carlo, with a new chain from `noisy` for each call.

    The mean has one derivative, Cov[x | noisy] / σ² with respect to `noisy`; any other raises TypeError.

    Args:
        prior: Any prior.
        burn_in: The sweeps discarded before the mean's average, or before a draw.
        sweeps: The sweeps whose conditional means are averaged.

    Attributes:
        effort: The sweep counts by noise level: `prior.get_sweep_counts()`, with `burn_in` and `sweeps` if given.

    Raises:
        ValueError: If `burn_in` is negative, `sweeps` is below 1, or `prior` exceeds the size limit of its kernel.
    """

    prior: Prior
    effort: SweepCounts

    def __init__(self, prior: Prior, burn_in: IntegerInput | None = None, sweeps: IntegerInput | None = None) -> None:
        self.prior = check_instance("prior", prior, Prior)
        prior.check_problem(_build_denoising_problem(prior, 1.0))
        counts = prior.get_sweep_counts()
        if burn_in is not None:
            burn_in_counts = jnp.full_like(counts.burn_in, check_integer("burn_in", burn_in, minimum=0))
            counts = counts._replace(burn_in=burn_in_counts, draw_burn_in=burn_in_counts)
        if sweeps is not None:
            counts = counts._replace(sweeps=jnp.full_like(counts.sweeps, check_integer("sweeps", sweeps)))
        self.effort = counts

    @property
    def length(self) -> int:
        """The number of entries of a signal."""
        return self.prior.length

    @property
    def event_shape(self) -> tuple[int, ...]:
        """The shape of a signal."""
        return tuple(self.prior.event_shape)

    @property
    def footprint(self) -> int:
        """The element count of the largest intermediate array for one signal."""
        return self.prior.get_working_set_size(Problem(self.prior, Identity(self.length), Gauss()))

    def __call__(self, key: PRNGKeyArray, noisy: Float[Array, " d"], sigma: Scalar) -> Float[Array, " d"]:
        """Estimate E[x | noisy] for one flat signal `noisy` at the noise level `sigma`."""
        with mark_segment():
            return attach_jacobian(_estimate_mean, _estimate_covariance_product, (self, key), noisy, sigma)

    def draw(self, key: PRNGKeyArray, noisy: ArrayInput, sigma: ScalarInput, schedule: Schedule) -> Float[Array, " d"]:
        """Return one draw of x given the flat signal `noisy` at the noise level `sigma`. `schedule` is unused."""
        prior, signal, noise_level = forbid_derivative((self.prior, *self._check_signal(noisy, sigma)))
        burn_in = self.effort.interpolate_count(noise_level, self.effort.draw_burn_in)
        with mark_segment():
            kernel = _build_kernel(prior, signal, noise_level)
            return average_new_chain(key, kernel, signal, lambda state, _: jnp.ravel(state.position), burn_in, 1)

    def _get_chain_length(self, sigma: Scalar) -> tuple[Int[Array, ""], Int[Array, ""]]:
        """Return the burn-in and the sweep count of a mean at `sigma`."""
        counts = self.effort
        return counts.interpolate_count(sigma, counts.burn_in), counts.interpolate_count(sigma, counts.sweeps)


def _estimate_mean(
    constants: tuple[GibbsOracle, PRNGKeyArray], noisy: Float[Array, " d"], sigma: Scalar
) -> Float[Array, " d"]:
    oracle, key = constants
    kernel, chain_length = _build_kernel(oracle.prior, noisy, sigma), oracle._get_chain_length(sigma)
    return noisy + average_new_chain(key, kernel, noisy, lambda _, info: info.mean - noisy, *chain_length)


def _estimate_covariance_product(
    constants: tuple[GibbsOracle, PRNGKeyArray],
    noisy: Float[Array, " d"],
    sigma: Scalar,
    mean: Float[Array, " d"],
    vector: Float[Array, " d"],
) -> Float[Array, " d"]:
    """Apply the law of total covariance over the same chain as the mean, which is run again instead of stored."""
    oracle, key = constants
    kernel = _build_kernel(oracle.prior, noisy, sigma)

    def compute_product(state: PyTree, info: GibbsInfo) -> Float[Array, " d"]:
        deviation = info.mean - mean
        return kernel.compute_covariance_product(state, vector) + deviation * jnp.sum(deviation * vector)

    return average_new_chain(key, kernel, noisy, compute_product, *oracle._get_chain_length(sigma))


def average_new_chain(
    key: PRNGKeyArray,
    kernel: Kernel,
    position: Float[Array, " d"],
    statistic: Callable,
    burn_in: Int[ArrayLike, ""],
    sweep_count: Int[ArrayLike, ""],
) -> Float[Array, " d"]:
    """Start a chain of `kernel` at `position`, and return the result of `Kernel.average` for it."""
    init_key, chain_key = jax.random.split(create_stream(key))
    return kernel.average(chain_key, kernel.init_chain(init_key, position), statistic, burn_in, sweep_count)[1]


def _build_kernel(prior: Prior, noisy: Float[Array, " d"], sigma: Scalar) -> Kernel:
    problem = _build_denoising_problem(prior, sigma)
    return problem.prior.build_denoising_kernel(problem, noisy)


def _build_denoising_problem(prior: Prior, sigma: Scalar | float) -> Problem:
    noise = Gauss(sigma)
    return cast_floats(Problem(prior, Identity(prior.length), noise), noise.scale.dtype)
