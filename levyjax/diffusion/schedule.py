"""The noise schedule of the diffusion, and its fit to a problem."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from levyjax._threads import call_untraced
from levyjax._validation import (
    ArrayInput,
    IntegerInput,
    Scalar,
    ScalarInput,
    as_float_array,
    check_instance,
    check_integer,
    check_positive,
    check_values,
    is_traced,
)
from levyjax.diffusion.problem_scales import (
    MAX_MAGNITUDE,
    PriorLike,
    PriorScales,
    ProblemLike,
    compute_backprojection_peak,
    get_prior_scales,
    measure_operator_scales,
)
from levyjax.operators import Operator

# Ho, Jain and Abbeel (2020): β increases linearly over 1,000 levels, and 1 + σ² is the product of 1 / (1 − β).
_PUBLISHED_SIGMAS = np.sqrt(np.expm1(-np.cumsum(np.log1p(-np.linspace(1e-4, 0.02, 1000)))))
PUBLISHED_SIGMA_MIN, PUBLISHED_SIGMA_MAX = float(_PUBLISHED_SIGMAS[0]), float(_PUBLISHED_SIGMAS[-1])
# The published log σ, normalized to [0, 1].
_LOG_SIGMA_CURVE = np.log(_PUBLISHED_SIGMAS / PUBLISHED_SIGMA_MIN) / np.log(PUBLISHED_SIGMA_MAX / PUBLISHED_SIGMA_MIN)

_SIGMA_MAX_PER_PEAK, _SIGMA_MAX_PER_MEDIAN_PEAK, _NOISE_PER_SIGMA_MIN = 4.0, 1.5, 8.0
_MAX_UNIT_RATIO = 30.0
SPACINGS = ("published", "geometric", "polynomial", "flow")
POLYNOMIAL_EXPONENT = 7


class Schedule(eqx.Module):
    """A variance-preserving diffusion: x_t = alpha(t) (x + sigma(t) ε) for t in [0, 1], which tends to N(0, unit² I).

    The defaults give the schedule of Ho, Jain and Abbeel (2020), in which β increases linearly from 1e-4 to 0.02.
    Another range rescales that curve linearly in log σ. `Schedule.fit` derives the parameters from a problem.

    Args:
        steps: The number of evenly spaced times that samplers visit, at least 2.
        sigma_min: σ at t = 0.
        sigma_max: σ at t = 1.
        unit: The scale of x_t. The samplers' default hyperparameters are multiples of it.
        spacing: The function of σ that is linear in t: "published", the curve above; "geometric", log σ;
            "polynomial", the seventh root of σ (Karras et al., 2022); or "flow", σ / (unit + σ), as in flow matching.

    Attributes:
        backprojection_factor: If not None, `extend_for_measurement` raises `sigma_max` to this multiple of max |Aᵀy|.
            Only `fit` sets it.
        spacing_index: The index of `spacing` in `SPACINGS`, so that a search over spacings compiles once. None is 0.

    Raises:
        ValueError: If a parameter is not positive, `steps` is below 2, `sigma_max` is not above `sigma_min`, or
            `spacing` is unknown.
        TypeError: If `steps` is not an integer.
    """

    steps: int = eqx.field(static=True)
    sigma_min: Scalar
    sigma_max: Scalar
    unit: Scalar
    backprojection_factor: Scalar | None
    spacing_index: Int[Array, ""] | None

    def __init__(
        self,
        steps: IntegerInput = 1000,
        sigma_min: ScalarInput = PUBLISHED_SIGMA_MIN,
        sigma_max: ScalarInput = PUBLISHED_SIGMA_MAX,
        unit: ScalarInput = 1.0,
        spacing: str = "published",
    ) -> None:
        self.steps = check_integer("steps", steps, minimum=2)
        self.sigma_min = check_positive("sigma_min", sigma_min)
        self.sigma_max = check_positive("sigma_max", sigma_max)
        self.unit, self.backprojection_factor = check_positive("unit", unit), None
        self.spacing_index = None if spacing == "published" else _find_spacing_index(spacing)
        check_values("sigma_max / sigma_min", self.sigma_max / self.sigma_min, lambda ratio: ratio > 1, "above 1")

    @classmethod
    def fit(
        cls,
        problem: ProblemLike | PriorLike,
        steps: IntegerInput = 1000,
        sigma_min: ScalarInput | None = None,
        sigma_max: ScalarInput | None = None,
        spacing: str = "published",
    ) -> "Schedule":
        """Return the published schedule in the units of the prior, widened to span its signals and the noise.

        `unit` is the scale of the prior's features: for a Lévy process, that of its jumps. `sigma_min` is 0.01 times
        the smallest scale of the prior, or an eighth of the noise scale over the operator's RMS gain if that is lower.
        `sigma_max` is at least 157 · `unit`, and grows with the norm of the signals. If the prior has heavy tails,
        `extend_for_measurement` raises it further for each measurement.

        Args:
            problem: A `Problem`, or a `Prior` for unconditional sampling.
            steps: The number of noise levels.
            sigma_min: If given, the lowest level.
            sigma_max: If given, the highest level for every measurement.
            spacing: The spacing of the levels, as in the constructor.

        Raises:
            TypeError: If `problem` is neither a `Problem` nor a `Prior`.
        """
        _check_model("problem", problem)
        lower, upper, unit, factor = (
            _fit_range(problem) if is_traced(problem) else call_untraced(lambda: _fit_range(problem))
        )
        schedule = cls(
            steps, lower if sigma_min is None else sigma_min, upper if sigma_max is None else sigma_max, unit, spacing
        )
        if sigma_max is not None or factor is None:
            return schedule
        return eqx.tree_at(lambda node: node.backprojection_factor, schedule, factor, is_leaf=lambda leaf: leaf is None)

    def extend_for_measurement(self, operator: Operator, y: Float[Array, " m"]) -> "Schedule":
        """Return the schedule for one measurement. Under heavy tails, no fixed `sigma_max` suits every signal.

        Args:
            operator: A.
            y: One measurement, of shape (m,).

        Returns:
            A copy whose `sigma_max` is at least `backprojection_factor` · max |Aᵀy|, or `self` if that factor is None.
        """
        if self.backprojection_factor is None:
            return self
        required = jnp.minimum(self.backprojection_factor * compute_backprojection_peak(operator, y), MAX_MAGNITUDE)
        return eqx.tree_at(lambda node: node.sigma_max, self, jnp.maximum(self.sigma_max, required))

    def resolve_default(self, value: Scalar | None, default: float, power: int = 1) -> Scalar:
        """Return the hyperparameter `value`, or if it is None, `default` · unit ** `power`."""
        return default * self.unit**power if value is None else value

    @property
    def spacing(self) -> str:
        """The name of the spacing. It is not available if the schedule is traced."""
        return SPACINGS[0 if self.spacing_index is None else int(self.spacing_index)]

    @property
    def sigmas(self) -> Float[Array, " steps"]:
        """The noise levels that samplers visit, in increasing order."""
        return self.sigma(np.linspace(0, 1, self.steps))

    def sigma(self, t: ArrayInput) -> Float[Array, "..."]:
        """Return the noise level at each time in `t`.

        Raises:
            ValueError: If an entry of `t` is outside [0, 1].
        """
        dtype = self.sigma_min.dtype
        times, knots = check_times(t).astype(dtype), np.linspace(0, 1, len(_LOG_SIGMA_CURVE), dtype=dtype)
        lower, upper, unit = self.sigma_min, self.sigma_max, self.unit
        published = lower * (upper / lower) ** jnp.interp(times, knots, _LOG_SIGMA_CURVE.astype(dtype))
        if self.spacing_index is None:
            return published
        geometric = lower * (upper / lower) ** times
        polynomial = lower * (1 + times * ((upper / lower) ** (1 / POLYNOMIAL_EXPONENT) - 1)) ** POLYNOMIAL_EXPONENT
        lower_weight, upper_weight = (1 - times) / (unit + lower), times / (unit + upper)
        flow = (lower_weight * lower + upper_weight * upper) / (lower_weight + upper_weight)
        return jnp.stack([published, geometric, polynomial, flow])[self.spacing_index]

    def alpha(self, t: ArrayInput) -> Float[Array, "..."]:
        """Return 1 / √(1 + sigma(t)² / unit²) at each time in `t`.

        Raises:
            ValueError: If an entry of `t` is outside [0, 1].
        """
        return compute_alpha(self.sigma(t) / self.unit)


def compute_alpha(sigma: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """Return the factor that restores the variance of a noisy signal. `sigma` is in units of the clean signal's std."""
    return jax.lax.rsqrt(1 + sigma**2)


def check_times(t: ArrayInput, ndim: int | None = None) -> Float[Array, "..."]:
    """Return `t` as an array, or raise ValueError if an entry is outside [0, 1]."""
    times = as_float_array("t", t, ndim)
    check_values("t", times, lambda times: (times >= 0) & (times <= 1), "between 0 and 1")
    return times


def get_schedule_or_default(schedule: Schedule | None) -> Schedule:
    """Return `schedule`, or the published schedule if it is None."""
    return Schedule() if schedule is None else check_instance("schedule", schedule, Schedule)


def check_schedule_range(schedule: Schedule, model: ProblemLike | PriorLike) -> None:
    """Raise ValueError if `schedule` is for signals of another magnitude than those of `model`, unless it is traced."""
    if is_traced((schedule, model)):
        return
    scales = _get_model_scales(model)
    unit, effective_unit, median_peak = float(scales.unit), float(scales.effective_unit), float(scales.median_peak)
    if float(schedule.sigma_max) < median_peak / 2:
        cause = f"sigma_max={float(schedule.sigma_max):.3g} is below the typical max |x| of {median_peak:.3g}"
    elif float(schedule.sigma_min) > effective_unit:
        cause = f"sigma_min={float(schedule.sigma_min):.3g} is above the prior's scale of {unit:.3g}"
    elif not unit / _MAX_UNIT_RATIO <= float(schedule.unit) <= effective_unit * _MAX_UNIT_RATIO:
        cause = f"unit={float(schedule.unit):.3g} is far from the prior's scale of {unit:.3g}"
    else:
        return
    fitted = Schedule.fit(model)
    raise ValueError(
        f"The schedule does not cover this problem: {cause}. Use Schedule.fit(problem, steps={schedule.steps}), or "
        f"schedule=fitted in a sweep. It has sigma_min={float(fitted.sigma_min):.3g}, "
        f"sigma_max={float(fitted.sigma_max):.3g} and unit={float(fitted.unit):.3g}."
    )


def resolve_schedule(schedule: Schedule | None, model: ProblemLike | PriorLike) -> Schedule:
    """Return `schedule` after checking it against `model`, or if it is None, the schedule fitted to `model`."""
    if schedule is None:
        return Schedule.fit(model)
    check_schedule_range(check_instance("schedule", schedule, Schedule), model)
    return schedule


def adjust_schedule(
    schedule: Schedule, model: ProblemLike | PriorLike, spacing: str, min_factor: ScalarInput, max_factor: ScalarInput
) -> Schedule:
    """Return `schedule` with another `spacing`, and with the ends of its range multiplied by the two factors.

    The range shrinks no further than `check_schedule_range` allows for `model`, and spans at least a factor of 2.
    """
    scales, factor = _get_model_scales(model), schedule.backprojection_factor
    min_factor, max_factor = check_positive("min_factor", min_factor), check_positive("max_factor", max_factor)
    sigma_min = jnp.minimum(min_factor * schedule.sigma_min, scales.effective_unit)
    sigma_max = jnp.maximum(max_factor * schedule.sigma_max, jnp.maximum(scales.median_peak / 2, 2 * sigma_min))
    return eqx.tree_at(
        lambda node: (node.sigma_min, node.sigma_max, node.backprojection_factor, node.spacing_index),
        schedule,
        (sigma_min, sigma_max, None if factor is None else max_factor * factor, _find_spacing_index(spacing)),
        is_leaf=lambda leaf: leaf is None,
    )


def _find_spacing_index(spacing: str) -> Int[Array, ""]:
    if spacing not in SPACINGS:
        raise ValueError(f"spacing must be one of {', '.join(SPACINGS)}, but got {spacing!r:.60}.")
    with jax.ensure_compile_time_eval():
        return jnp.asarray(np.int32(SPACINGS.index(spacing)))


def _check_model(name: str, value: object) -> None:
    if isinstance(value, type) or not isinstance(value, ProblemLike | PriorLike):
        raise TypeError(f"{name} must be a Problem or a Prior, but got {value!r:.60}.")


def _get_model_scales(model: ProblemLike | PriorLike) -> PriorScales:
    return get_prior_scales(model.prior if isinstance(model, ProblemLike) else model)


def _fit_range(model: ProblemLike | PriorLike) -> tuple[Scalar, Scalar, Scalar, Scalar | None]:
    """Return `sigma_min`, `sigma_max`, `unit` and `backprojection_factor`."""
    scales = _get_model_scales(model)
    sigma_min = PUBLISHED_SIGMA_MIN * scales.resolution
    sigma_max = jnp.maximum(PUBLISHED_SIGMA_MAX * scales.unit, scales.min_sigma_max)
    if not isinstance(model, ProblemLike):
        return sigma_min, jnp.maximum(sigma_max, _SIGMA_MAX_PER_PEAK * scales.extreme_peak), scales.unit, None
    noise_scale, peak_factor = measure_operator_scales(model.operator, model.likelihood, scales.probe_signals)
    sigma_min = jnp.minimum(sigma_min, noise_scale / _NOISE_PER_SIGMA_MIN)
    sigma_max = jnp.maximum(sigma_max, _SIGMA_MAX_PER_MEDIAN_PEAK * scales.median_peak)
    factor = jnp.where(scales.extreme_peak > sigma_max / 2, _SIGMA_MAX_PER_PEAK * peak_factor, 0)
    # Without a factor, all signals of a chunk share their noise levels, for which denoisers are faster.
    return sigma_min, sigma_max, scales.unit, factor if is_traced(factor) or factor > 0 else None
