"""The point-estimator interface, and its entry point."""

import abc
import math
from typing import ClassVar

from jaxtyping import Array, Float, PRNGKeyArray

from levyjax import parallel
from levyjax._validation import ArrayInput, cast_floats, check_instance, check_signals
from levyjax.diffusion import Denoiser, Schedule
from levyjax.diffusion.tweedie import check_result_shape
from levyjax.operators import check_linear
from levyjax.problem import Problem
from levyjax.samplers.base import Algorithm


class Estimator(Algorithm):
    """An algorithm that returns one signal per measurement. It is scored as a sampler with a single draw.

    A subclass defines `__call__` for one measurement; the library batches and compiles it.
    """

    uses_denoiser: ClassVar[bool] = False
    point_estimate: ClassVar[bool] = True

    @abc.abstractmethod
    def __call__(self, problem: Problem, y: Float[Array, " m"]) -> Float[Array, " d"]:
        """Estimate the signal from one measurement.

        Args:
            problem: The inverse problem.
            y: One measurement, of shape (m,).

        Returns:
            One flat signal, of shape (d,). A result that is not finite counts as failed.
        """

    def get_working_set_size(self, problem: Problem) -> int:
        """Return the working-array size of one estimate on `problem`, which determines the chunk size."""
        return problem.prior.length

    def draw_many(
        self,
        key: PRNGKeyArray,
        denoiser: Denoiser | None,
        problem: Problem,
        y: Float[Array, "n m"],
        num_samples: int,
        schedule: Schedule,
        progress: parallel.Progress = None,
    ) -> Float[Array, "n 1 d"]:
        """Return each estimate as a single draw. See `Algorithm.draw_many`."""
        return _estimate_batch(self, problem, y, parallel.scale_progress(progress, num_samples))[:, None]


def estimate(estimator: Estimator, problem: Problem, y: ArrayInput) -> Float[Array, "..."]:
    """Compute one point estimate for each measurement.

    Args:
        estimator: The estimator to apply.
        problem: The inverse problem.
        y: Measurements of shape (..., m).

    Returns:
        Estimates of shape `(..., *problem.prior.event_shape)` in the dtype of `y`. A failed one is not finite.

    Raises:
        TypeError: If an argument has the wrong type.
        ValueError: If `y` has the wrong shape or is not finite, or `estimator` does not support `problem`.
    """
    check_instance("estimator", estimator, Estimator)
    measurements = check_signals("y", y, check_instance("problem", problem, Problem).operator.rows)
    check_linear(problem.operator)
    estimator.check_problem(problem)
    estimator, problem = cast_floats((estimator, problem), measurements.dtype)
    batch_shape = measurements.shape[:-1]
    rows = measurements.reshape(math.prod(batch_shape), problem.operator.rows)
    return _estimate_batch(estimator, problem, rows).reshape(*batch_shape, *problem.prior.event_shape)


def _estimate_batch(
    estimator: Estimator, problem: Problem, y: Float[Array, "n m"], progress: parallel.Progress = None
) -> Float[Array, "n d"]:
    return parallel.map_items(
        _estimate_signal,
        (estimator, problem),
        y,
        working_set_size=estimator.get_working_set_size(problem),
        use_fixed_chunk_size=True,
        progress=progress,
    )


def _estimate_signal(shared: tuple[Estimator, Problem], y: Float[Array, " m"]) -> Float[Array, " d"]:
    estimator, problem = shared
    result = estimator(problem, y)
    check_result_shape(estimator, result, problem.prior.length)
    return result.astype(y.dtype)
