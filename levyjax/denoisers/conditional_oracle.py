"""The posterior mean given both a noisy signal and a measurement, which guidance terms approximate."""

from collections.abc import Callable

import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from levyjax._validation import (
    ArrayInput,
    IntegerInput,
    Scalar,
    ScalarInput,
    as_float_array,
    cast_floats,
    check_instance,
    check_integer,
)
from levyjax.denoisers.gibbs_oracle import average_new_chain
from levyjax.denoisers.jacobian import attach_jacobian, forbid_derivative
from levyjax.diffusion import Denoiser, Schedule
from levyjax.interfaces import GibbsInfo, Prior
from levyjax.problem import Problem


class ConditionalOracle(Denoiser):
    """E[x | noisy, y] for one measurement, by a new chain of `Prior.build_conditional_kernel` for each call.

    The true guidance term is ∇ log p(y | noisy) = (E[x | noisy, y] − E[x | noisy]) / σ². The mean has a Monte-Carlo
    error, which decreases with `sweeps`. Unlike `posterior`, it does not check that the chain has converged.
    It has one derivative, Cov[x | noisy, y] / σ² with respect to `noisy`, which is estimated from the chain's
    draws; any other raises TypeError.

    Args:
        problem: The inverse problem.
        y: One measurement, of shape (m,). It may be traced, as inside `Sampler.__call__`.
        burn_in: The number of sweeps that are discarded.
        sweeps: The number of sweeps whose conditional means are averaged.

    Raises:
        ValueError: If `y` is not one measurement in the likelihood's support, `burn_in` is negative, `sweeps` is below
            1, or the prior has no conditional kernel for `problem`.
    """

    problem: Problem
    y: Float[Array, " m"]
    burn_in: Int[Array, ""]
    sweeps: Int[Array, ""]

    def __init__(
        self, problem: Problem, y: ArrayInput, burn_in: IntegerInput = 100, sweeps: IntegerInput = 400
    ) -> None:
        check_instance("problem", problem, Problem).prior.check_problem(problem)
        self.problem, self.y = problem, problem.check_measurements(as_float_array("y", y, ndim=1))
        self.burn_in = jnp.asarray(check_integer("burn_in", burn_in, minimum=0))
        self.sweeps = jnp.asarray(check_integer("sweeps", sweeps))

    @property
    def prior(self) -> Prior:
        """The prior of `problem`."""
        return self.problem.prior

    @property
    def length(self) -> int:
        """The number of entries of a signal."""
        return self.prior.length

    @property
    def footprint(self) -> int:
        """The element count of the largest intermediate array for one signal."""
        return self.prior.get_working_set_size(self.problem)

    def __call__(self, key: PRNGKeyArray, noisy: Float[Array, " d"], sigma: Scalar) -> Float[Array, " d"]:
        """Estimate E[x | noisy, y] for one flat signal `noisy` at the noise level `sigma`."""
        return attach_jacobian(_estimate_mean, _estimate_covariance_product, (self, key), noisy, sigma)

    def draw(self, key: PRNGKeyArray, noisy: ArrayInput, sigma: ScalarInput, schedule: Schedule) -> Float[Array, " d"]:
        """Return one draw of x given `y` and the flat signal `noisy` at the level `sigma`. `schedule` is unused."""
        oracle, signal, noise_level = forbid_derivative((self, *self._check_signal(noisy, sigma)))
        return oracle._average_statistic(key, signal, noise_level, lambda state, _: jnp.ravel(state.position), 1)

    def _average_statistic(
        self,
        key: PRNGKeyArray,
        noisy: Float[Array, " d"],
        sigma: Scalar,
        statistic: Callable,
        sweep_count: Int[Array, ""] | int,
    ) -> Float[Array, " d"]:
        """Average `statistic(state, info)` over `sweep_count` sweeps after the burn-in."""
        problem, y = cast_floats((self.problem, self.y), noisy.dtype)
        kernel = problem.prior.build_conditional_kernel(problem, y, noisy, sigma)
        # Started from `noisy` at a high σ, a heavy-tailed chain would retain the noise as large jumps.
        return average_new_chain(key, kernel, jnp.zeros_like(noisy), statistic, self.burn_in, sweep_count)


def _estimate_mean(
    constants: tuple[ConditionalOracle, PRNGKeyArray], noisy: Float[Array, " d"], sigma: Scalar
) -> Float[Array, " d"]:
    oracle, key = constants
    return noisy + oracle._average_statistic(key, noisy, sigma, lambda _, info: info.mean - noisy, oracle.sweeps)


def _estimate_covariance_product(
    constants: tuple[ConditionalOracle, PRNGKeyArray],
    noisy: Float[Array, " d"],
    sigma: Scalar,
    mean: Float[Array, " d"],
    vector: Float[Array, " d"],
) -> Float[Array, " d"]:
    """Use the draws of the same chain as the mean, since few kernels provide a conditional covariance."""
    oracle, key = constants

    def compute_product(state: PyTree, _: GibbsInfo) -> Float[Array, " d"]:
        deviation = jnp.ravel(state.position) - mean
        return deviation * jnp.sum(deviation * vector)

    return oracle._average_statistic(key, noisy, sigma, compute_product, oracle.sweeps)
