"""The base classes of everything that `sample` can run."""

import abc
from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from levyjax import parallel
from levyjax._validation import Scalar
from levyjax.diffusion import Denoiser, Schedule
from levyjax.diffusion.tweedie import check_result_shape
from levyjax.likelihoods import Likelihood
from levyjax.operators import Matrix
from levyjax.problem import Problem
from levyjax.samplers.parameters import replace_fields

# Up to this length, compilation can take longer than sampling, and a product with a square matrix is negligible.
_MAX_SHARED_COMPILATION_LENGTH = 128


class UnsupportedProblemError(ValueError):
    """An algorithm cannot run under the likelihood of a problem. The message lists the samplers that can."""


class Algorithm(eqx.Module):
    """A method that can be scored: a sampler, a point estimator or the reference. Its fields are its hyperparameters.

    Subclass it, and define `draw_many`, to process all signals and draws at once.

    Attributes:
        assumes_gaussian_noise: Whether it uses the likelihood's Gaussian approximation. The sweep reports that, and a
            likelihood without one is rejected unless `has_nonlinear_form` is set.
        has_nonlinear_form: Whether it also supports likelihoods that have no Gaussian approximation.
        uses_denoiser: Whether it calls the denoiser. If not, it receives None.
        point_estimate: Whether it returns one signal per measurement, whatever `num_samples` is.
    """

    assumes_gaussian_noise: ClassVar[bool] = False
    has_nonlinear_form: ClassVar[bool] = False
    uses_denoiser: ClassVar[bool] = True
    point_estimate: ClassVar[bool] = False

    @abc.abstractmethod
    def draw_many(
        self,
        key: PRNGKeyArray,
        denoiser: Denoiser | None,
        problem: Problem,
        y: Float[Array, "n m"],
        num_samples: int,
        schedule: Schedule,
        progress: parallel.Progress = None,
    ) -> Float[Array, "n draws d"]:
        """Draw samples for a batch of measurements. `sample` calls it with validated arguments.

        Args:
            key: A random key.
            denoiser: The denoiser, or None unless `uses_denoiser`.
            problem: The inverse problem.
            y: Measurements of shape (n, m).
            num_samples: The number of draws for each measurement.
            schedule: The noise levels.
            progress: Called with the number of draws just finished, of n · `num_samples` in total.

        Returns:
            Flat signals of shape (n, num_samples, d), or (n, 1, d) for a point estimate.
        """

    @property
    def uses_schedule(self) -> bool:
        """Whether its results depend on the schedule."""
        return self.uses_denoiser

    @property
    def uses_exact_draws(self) -> bool:
        """Whether it takes an oracle's own `Denoiser.draw`, which reports mark. Under a budget, only then it may."""
        return False

    def apply_budget(self, budget: int) -> "Algorithm":
        """Return the algorithm with its counts, such as particles or rounds, derived from `budget`.

        `sample` then selects the largest `schedule.steps` whose measured denoiser calls are within `budget`. The
        default changes nothing, so only the number of steps follows the budget.
        """
        return self

    def denoiser_calls(self, denoiser: Denoiser | None, schedule: Schedule) -> Int[Array, ""] | int | None:
        """Return the number of calls to `denoiser` for one draw on `schedule`, or None if it is unknown.

        It is reported for a run without a budget. Under a budget, the number is measured.
        """
        return None if self.uses_denoiser else 0

    def supports_likelihood(self, likelihood: Likelihood) -> bool:
        """Return whether the algorithm can run under `likelihood`."""
        return not self.assumes_gaussian_noise or self.has_nonlinear_form or likelihood.has_gaussian_approximation

    def check_problem(self, problem: Problem) -> None:
        """Reject an unsupported `problem`. `sample`, `estimate` and `tune` call this before any computation.

        Raises:
            UnsupportedProblemError: Unless `supports_likelihood(problem.likelihood)`.
        """
        if not self.supports_likelihood(problem.likelihood):
            names = sorted(
                {cls.__name__ for cls in _list_builtin_subclasses(Sampler) if cls.has_nonlinear_form}, key=str.lower
            )
            raise UnsupportedProblemError(
                f"{type(self).__name__} requires a Gaussian approximation of the likelihood, but "
                f"{type(problem.likelihood).__name__} is not additive noise and does not implement approximate_noise. "
                f"These samplers support it: {', '.join(names)}."
            )


class Sampler(Algorithm):
    """A posterior sampler. A subclass defines `__call__` for one draw; the library batches and compiles it.

    Keep real hyperparameters in arrays: a Python float in a field causes a new compilation for each value.

    Attributes:
        ignores_empty_rows: Whether a zero row of the operator, measured as zero, has no effect. Up to length 128 and
            under Gaussian noise, `__call__` then receives every operator with at most d rows as a square matrix, and
            is compiled once for all of them. Subclasses do not inherit it.
        extends_schedule: Whether `__call__` receives the schedule after `Schedule.extend_for_measurement`.
    """

    ignores_empty_rows: ClassVar[bool] = False
    extends_schedule: ClassVar[bool] = True

    @abc.abstractmethod
    def __call__(
        self, key: PRNGKeyArray, denoiser: Denoiser, problem: Problem, y: Float[Array, " m"], schedule: Schedule
    ) -> Float[Array, " d"]:
        """Draw one signal given one measurement.

        Args:
            key: The random key of this draw.
            denoiser: The denoiser, or None unless `uses_denoiser`.
            problem: The inverse problem.
            y: One measurement, of shape (m,).
            schedule: The noise levels.

        Returns:
            One flat signal, of shape (d,). A result that is not finite counts as a failed draw.
        """

    @property
    def uses_schedule(self) -> bool:
        """True, unless a subclass ignores the schedule."""
        return True

    def get_working_set_size(self, denoiser: Denoiser | None, problem: Problem) -> int:
        """Return the working-array size of one draw with `denoiser` on `problem`, which determines the chunk size."""
        return problem.prior.length if denoiser is None else denoiser.footprint

    def draw_many(
        self,
        key: PRNGKeyArray,
        denoiser: Denoiser | None,
        problem: Problem,
        y: Float[Array, "n m"],
        num_samples: int,
        schedule: Schedule,
        progress: parallel.Progress = None,
    ) -> Float[Array, "n draws d"]:
        """Map `__call__` over all measurements and draws, in chunks. See `Algorithm.draw_many`."""
        length = problem.prior.length
        # Otherwise a default of None would not share the compilation of a number.
        sampler = replace_fields(
            self, **{name: self._resolve_parameter(name, schedule) for name in self._unit_defaults}
        )
        shares_compilation = length <= _MAX_SHARED_COMPILATION_LENGTH
        if shares_compilation and vars(type(self)).get("ignores_empty_rows") and problem.likelihood.is_gaussian:
            problem, y = _pad_to_square(problem, y)
        signal_indices, draw_indices = np.divmod(np.arange(len(y) * num_samples), num_samples)
        draws = parallel.map_items(
            _draw_sample,
            (sampler, denoiser, problem, schedule),
            (parallel.derive_signal_keys(key, signal_indices), draw_indices, y[signal_indices]),
            working_set_size=self.get_working_set_size(denoiser, problem),
            use_fixed_chunk_size=shares_compilation and denoiser is not None and denoiser.slow_to_compile,
            progress=progress,
        )
        return draws.reshape(len(y), num_samples, length)

    @property
    def _unit_defaults(self) -> dict[str, tuple[float, int]]:
        """The multiple and the power of `schedule.unit` that replace each hyperparameter if it is None."""
        return {}

    def _resolve_parameter(self, name: str, schedule: Schedule) -> Scalar:
        return schedule.resolve_default(getattr(self, name), *self._unit_defaults[name])


def _list_builtin_subclasses(base: type) -> list[type[Sampler]]:
    subclasses: list[type] = base.__subclasses__()
    children = [child for child in subclasses if child.__module__.startswith(__package__)]
    return [subclass for child in children for subclass in (child, *_list_builtin_subclasses(child))]


def _pad_to_square(problem: Problem, y: Float[Array, "n m"]) -> tuple[Problem, Float[Array, "n rows"]]:
    """Return a problem with a square matrix and measurements that have the same posterior, if m ≤ d."""
    if problem.operator.rows > problem.prior.length:
        return problem, y
    padding = problem.prior.length - problem.operator.rows
    matrix = jnp.pad(problem.operator.as_matrix(y.dtype), ((0, padding), (0, 0)))
    noise_mean = problem.likelihood.approximate_noise().loc
    padded_y = jnp.concatenate([y, jnp.full((len(y), padding), noise_mean, y.dtype)], axis=1)
    return Problem(problem.prior, Matrix(matrix), likelihood=problem.likelihood), padded_y


def _draw_sample(
    shared: tuple[Sampler, Denoiser | None, Problem, Schedule],
    item: tuple[PRNGKeyArray, Int[Array, ""], Float[Array, " m"]],
) -> Float[Array, " d"]:
    (sampler, denoiser, problem, schedule), (signal_key, draw_index, y) = shared, item
    if sampler.extends_schedule:
        schedule = schedule.extend_for_measurement(problem.operator, y)
    draw = sampler(jax.random.fold_in(signal_key, draw_index), denoiser, problem, y, schedule)  # type: ignore[arg-type]
    check_result_shape(sampler, draw, problem.prior.length)
    return draw.astype(y.dtype)
