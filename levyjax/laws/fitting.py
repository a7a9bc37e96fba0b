"""Maximum-likelihood parameters of a jump law, from clean signals.

The search takes bounded steps relative to the current parameters. It is therefore invariant to the data's units, and
converges to the nearest local maximum, not to the singularity where a scale parameter collapses onto a single jump.
"""

__lazy_modules__ = ["scipy.optimize"]

import inspect
import math
from collections.abc import Callable, Collection
from typing import Any, NamedTuple, Protocol, cast, overload, runtime_checkable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy.optimize
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float

from levyjax._precision import copy_to_default_device, enable_float64_on_cpu
from levyjax._validation import ArrayInput, Scalar, as_float_array, cast_floats, check_instance, is_traced
from levyjax.laws.base import Law

type Parameters = dict[str, Float[Array, "..."]]

_MAX_ROUNDS, _MAX_STEP, _LOSS_TOLERANCE = 100, 2.0, 1e-11
_MAX_SHAPE, _MIN_PROBABILITY = 1e4, 1e-12

# For each kind of parameter, how to apply an unconstrained step to it.
_UPDATE_RULES: dict[str, Callable[[Array, Array], Array]] = {
    "location": lambda value, step: value + step,
    "scale": lambda value, step: value * jnp.exp(step),
    "shape": lambda value, step: jnp.minimum(value * jnp.exp(step), _MAX_SHAPE),
    "probability": lambda value, step: jax.nn.sigmoid(jax.scipy.special.logit(_clip_probability(value)) + step),
    "weights": lambda value, step: jax.nn.softmax(jnp.log(_clip_probability(value)) + step),
}


class _Jumps(NamedTuple):
    values: Float[Array, " n"]
    median: Scalar
    median_deviation: Scalar  # The median of the non-zero absolute deviations from the median.
    resolution: Scalar  # A scale below this describes the rounding of the signals, or one repeated value.


@runtime_checkable
class Fittable(Protocol):
    """A model with its own fitting algorithm, such as `WaveletTree`."""

    def fit_parameters(self, signals: ArrayInput, fixed: set[str]) -> Any: ...


@overload
def fit(law: Law | type[Law], signals: ArrayInput, *, fixed: str | Collection[str] = ()) -> Law: ...
@overload
def fit[Model: Fittable](law: Model, signals: ArrayInput, *, fixed: str | Collection[str] = ()) -> Model: ...
def fit(law: Law | type[Law] | Fittable, signals: ArrayInput, *, fixed: str | Collection[str] = ()) -> Law | Fittable:
    """Fit a law to the first differences of `signals`, or a `WaveletTree` to images, by maximum likelihood.

    The computation uses float64 on the CPU, whatever JAX's settings. It finds a local maximum, so the result for a
    mixture can depend on the initial parameters.

    Args:
        law: A `Law` subclass, or an instance that gives the initial parameters, in any units. Or a
            `WaveletTree`, from which EM starts: see `WaveletTree.fit_parameters`.
        signals: Noise-free signals of shape (..., d), with d ≥ 2, or images of shape `(..., *law.shape)`.
        fixed: The names of parameters that keep their values. All others in `law.parameter_kinds` are estimated,
            `loc` included.

    Returns:
        A model of the same class. Its parameters are float64 if `signals` is and JAX has float64 enabled, and
        otherwise float32.

    Raises:
        TypeError: If called under `jit` or `vmap`, or if `law` is not a law, is a class with required arguments, or
            has no valid `parameter_kinds`.
        ValueError: If `signals` is too short or not finite, or its differences are all equal; if `fixed` names an
            unknown parameter or every parameter; if a scale collapses onto repeated differences; or if the
            optimization does not converge.
    """
    if is_traced((law, signals, jnp.zeros(()))):
        raise TypeError("fit loops on the host, so it cannot run under jit or vmap.")
    fixed_names = {fixed} if isinstance(fixed, str) else set(fixed)
    if isinstance(law, Fittable) and not isinstance(law, type):
        return law.fit_parameters(signals, fixed_names)
    law = _instantiate_law(cast(type[Law], law)) if isinstance(law, type) and issubclass(law, Law) else law
    law, default_dtype = cast(Law, check_instance("law", law, Law)), jnp.result_type(float)
    free_names = _list_free_parameters(law, fixed_names)
    with enable_float64_on_cpu():
        signals = as_float_array("signals", copy_to_default_device(signals))
        law, jumps = cast_floats(copy_to_default_device(law), jnp.float64), _compute_jumps(signals)
        parameters = _maximize_likelihood(law, _initialize_parameters(law, free_names, jumps), jumps)
        fitted = cast_floats(_replace_parameters(law, parameters), min(signals.dtype, default_dtype))
    return copy_to_default_device(fitted)


def _instantiate_law(law_class: type[Law]) -> Law:
    _, *arguments = inspect.signature(law_class.__init__).parameters.values()
    if required := [argument.name for argument in arguments if argument.default is argument.empty]:
        raise TypeError(f"{law_class.__name__} has no default for {', '.join(required)}. Pass an instance as law.")
    return law_class()


def _list_free_parameters(law: Law, fixed: set[str]) -> list[str]:
    name, kinds = type(law).__name__, law.parameter_kinds
    if not kinds or not all(hasattr(law, field) and kind in _UPDATE_RULES for field, kind in kinds.items()):
        raise TypeError(
            f"{name}.parameter_kinds must map each field to fit to one of {list(_UPDATE_RULES)}, but is {kinds}."
        )
    if not fixed < set(kinds):
        raise ValueError(f"fixed must name some, but not all, of {name}'s {list(kinds)}, but got {sorted(fixed)}.")
    return [field for field in kinds if field not in fixed]


def _compute_jumps(signals: Float[Array, "..."]) -> _Jumps:
    if signals.ndim == 0 or signals.shape[-1] < 2 or signals.size == 0:
        raise ValueError(f"signals must have at least 2 samples along their last axis, but have shape {signals.shape}.")
    samples = np.asarray(signals, float)
    values = np.diff(samples).ravel()
    median = np.median(values)
    if (values == median).all():
        raise ValueError(f"Every jump of the signals is {median:.6g}. fit needs at least two distinct jumps.")
    median_deviation = np.median(np.abs(values - median)[values != median])
    resolution = max(np.finfo(signals.dtype).eps * np.median(np.abs(samples)), 1e-9 * median_deviation)
    return _Jumps(*map(jnp.asarray, (values, median, median_deviation, resolution)))


def _initialize_parameters(law: Law, free_names: list[str], jumps: _Jumps) -> Parameters:
    """Return the law's parameters, rescaled to the data's units if that gives a higher likelihood."""
    current = {name: jnp.asarray(getattr(law, name), float) for name in free_names}
    scales, locations = (_select_parameters(kind, law, current) for kind in ("scale", "location"))
    factor = jumps.median_deviation / np.median(ravel_pytree(scales)[0]) if scales else 1.0
    rescaled = current | {name: factor * value for name, value in scales.items()}
    rescaled |= {name: jumps.median + factor * (value - value.mean()) for name, value in locations.items()}
    steps = np.zeros(sum(value.size for value in current.values()))
    current_loss, _ = _compute_loss_and_gradient(steps, law, current, jumps)
    rescaled_loss, _ = _compute_loss_and_gradient(steps, law, rescaled, jumps)
    initial = current if current_loss < rescaled_loss else rescaled
    # Components of a mixture that are initially equal would remain equal, so perturb them.
    perturbations = [np.linspace(0, 0.1, initial[name].size) for name in sorted(initial)]
    return _apply_steps(np.concatenate(perturbations), law, initial, jumps)


def _maximize_likelihood(law: Law, parameters: Parameters, jumps: _Jumps) -> Parameters:
    locations, previous_loss = _select_parameters("location", law, parameters), math.inf
    is_location = np.concatenate([np.full(parameters[name].size, name in locations) for name in sorted(parameters)])
    for _ in range(_MAX_ROUNDS):
        # A non-differentiable density, such as Laplace's, stalls L-BFGS-B, so a second pass fixes the locations.
        for max_steps in (np.full(len(is_location), _MAX_STEP), np.where(is_location, 0, _MAX_STEP)):
            result = scipy.optimize.minimize(
                lambda *arguments: jax.device_get(_compute_loss_and_gradient(*arguments)),
                np.zeros_like(max_steps),
                args=(law, parameters, jumps),
                jac=True,
                bounds=scipy.optimize.Bounds(-max_steps, max_steps),
                options={"ftol": 1e-15, "gtol": 1e-10, "maxfun": 200},
            )
            parameters = _apply_steps(result.x, law, parameters, jumps)
        loss, gradient = _compute_loss_and_gradient(np.zeros_like(max_steps), law, parameters, jumps)
        _check_scales(law, parameters, jumps)
        if not np.isfinite(np.append(gradient, loss)).all():
            raise ValueError(f"{type(law).__name__}.log_prob or its gradient is not finite at some jumps of signals.")
        if abs(previous_loss - loss) < _LOSS_TOLERANCE:
            return parameters
        previous_loss = float(loss)
    raise ValueError(
        f"The fit of {type(law).__name__} did not converge in {_MAX_ROUNDS} rounds. "
        "Use more signals, or name a parameter in fixed."
    )


def _check_scales(law: Law, parameters: Parameters, jumps: _Jumps) -> None:
    for name, scale in _select_parameters("scale", law, parameters).items():
        if scale.min() < jumps.resolution:
            values, counts = np.unique(jumps.values, return_counts=True)
            raise ValueError(
                f"{type(law).__name__} {name} collapsed onto jumps that are equal up to rounding: "
                f"{counts.max():,} of {counts.sum():,} are {values[counts.argmax()]:.6g}. If the zeros are exact, fit "
                "BernoulliLaplace. If they come from rounding, use higher precision (NumPy float64) or add "
                "noise of one rounding step. If few jumps repeat, fit fewer parameters or more signals."
            )


@eqx.filter_jit
def _compute_loss_and_gradient(
    steps: Float[Array, " steps"] | np.ndarray, law: Law, parameters: Parameters, jumps: _Jumps
) -> tuple[Scalar, Float[Array, " steps"]]:
    """Return the mean negative log likelihood after `steps`, and its gradient with respect to them."""

    def compute_loss(steps: Float[Array, " steps"]) -> Scalar:
        return -_replace_parameters(law, _apply_steps(steps, law, parameters, jumps)).log_prob(jumps.values).mean()

    return jax.value_and_grad(compute_loss)(steps)


@eqx.filter_jit
def _apply_steps(
    steps: Float[Array, " steps"] | np.ndarray, law: Law, parameters: Parameters, jumps: _Jumps
) -> Parameters:
    """Return `parameters` after the flat vector `steps`. A location's step is in units of the matching scale."""
    steps_by_name = ravel_pytree(parameters)[1](jnp.asarray(steps))
    scales = _select_parameters("scale", law, parameters).values()
    for name, location in _select_parameters("location", law, parameters).items():
        matching_scales = (scale for scale in scales if scale.shape == location.shape)
        steps_by_name[name] *= next(matching_scales, jumps.median_deviation)
    return {
        name: _UPDATE_RULES[law.parameter_kinds[name]](value, steps_by_name[name]) for name, value in parameters.items()
    }


def _select_parameters(kind: str, law: Law, parameters: Parameters) -> Parameters:
    return {name: value for name, value in parameters.items() if law.parameter_kinds[name] == kind}


def _replace_parameters(law: Law, parameters: Parameters) -> Law:
    return eqx.tree_at(lambda old: [getattr(old, name) for name in parameters], law, list(parameters.values()))


def _clip_probability(probability: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    return jnp.clip(probability, _MIN_PROBABILITY, 1 - _MIN_PROBABILITY)
