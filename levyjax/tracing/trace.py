"""The result of tracing a sampler, and the rule that locates its departure from the true path."""

__lazy_modules__ = ["levyjax.tracing.figure"]

import dataclasses
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from levyjax.metrics.scores import MAX_FAILED_FRACTION
from levyjax.tracing.figure import plot_trace
from levyjax.tracing.recorder import PathRecorder
from levyjax.tracing.statistics import compare_levels

# The excess over the floor that a level may have: in bias, in log spread, and in the root of the energy distance.
_TOLERANCES = np.array([0.15, 0.05, 0.005**0.5])
_MIN_Z_SCORE = 4.5  # For about 150 correlated tests, whose null distributions are skewed.
# A departure is followed back to its onset through smaller and less significant deviations, while they grow.
_ONSET_Z_SCORE, _MIN_ONSET_GROWTH = 3.0, 0.15  # The growth is for one level, in units of the tolerance.
_FAULT_Z_SCORE = 2.0  # For naming the fault at a level that is known to be off the path.
_PEAK_FRACTION = 0.9  # A deviation has stopped growing when it reaches this fraction of its maximum.
_MIN_LEVEL_COUNT = 3
_FAULTS = ("biased", "too wide", "wrong in shape")

_SPLIT_GIBBS_NOTE = (
    "This is a split Gibbs sampler: it alternates denoising draws with likelihood steps, so it follows no path of "
    "noisy posteriors, and has no trace."
)


class TraceCurve(NamedTuple):
    """One statistic at each noise level.

    Attributes:
        value: The statistic of the sampler.
        floor: Its mean for equally many exact draws.
        floor_std: Its standard deviation for those draws.
    """

    value: Float[np.ndarray, " levels"]
    floor: Float[np.ndarray, " levels"]
    floor_std: Float[np.ndarray, " levels"]


class Departure(NamedTuple):
    """The range of noise levels in which a sampler's largest deviation from the true path builds up.

    Attributes:
        start_sigma: The last level on the path before the deviation, or the highest level if it starts there.
        peak_sigma: The level at which the deviation stops growing.
        return_sigma: The first lower level that is on the path again, or None.
        fault: At `peak_sigma`, one of "biased", "too narrow", "too wide", "wrong in shape" and "not finite".
    """

    start_sigma: float
    peak_sigma: float
    return_sigma: float | None
    fault: str


@dataclasses.dataclass(frozen=True)
class Trace:
    """A sampler's denoiser inputs against the true path, p(x + σε | y). `str(trace)` states where they differ.

    Attributes:
        sigmas: The noise levels, in decreasing order, with at most 10 in a decade. Empty if there is no path.
        bias: The distance between the two means, in units of the true path's standard deviation; RMS over signals.
        spread: The standard deviation of the inputs over that of the true path; geometric mean over signals.
        energy: The normalized energy distance, at most 1; mean over signals.
        failed_fraction: The fraction of the inputs at each level that are not finite.
        is_off_path: Whether each level has a deviation that is both significant and above its tolerance.
        departure: The largest deviation, or None if no level is off the path.
        notes: Limits of this trace, or the reason that it has no levels.
    """

    sigmas: Float[np.ndarray, " levels"]
    bias: TraceCurve = dataclasses.field(repr=False)
    spread: TraceCurve = dataclasses.field(repr=False)
    energy: TraceCurve = dataclasses.field(repr=False)
    failed_fraction: Float[np.ndarray, " levels"] = dataclasses.field(repr=False)
    is_off_path: Bool[np.ndarray, " levels"] = dataclasses.field(repr=False)
    departure: Departure | None
    notes: tuple[str, ...]

    def __str__(self) -> str:
        return " ".join([self._describe_departure(), *self.notes] if len(self.sigmas) else self.notes)

    def plot(self, title: str = "") -> Any:
        """Return a `matplotlib.figure.Figure` of the three statistics against σ, under `title` and `str(self)`."""
        curves = {"bias / true std": self.bias, "spread: std / true std": self.spread, "energy distance": self.energy}
        departure = self.departure and (self.departure.start_sigma, self.departure.peak_sigma)
        return plot_trace(self.sigmas, curves, self.is_off_path, departure, title, str(self))

    def _describe_departure(self) -> str:
        if self.departure is None:
            return f"The sampler stays on the true path from σ = {self.sigmas[0]:.3g} to {self.sigmas[-1]:.3g}."
        start, peak, end, fault = self.departure
        if start == self.sigmas[0] and self.is_off_path[0]:
            onset = f"is off the true path from its first level, σ = {start:.3g}"
            onset += f", and furthest by σ = {peak:.3g}" * (peak < start)
        else:
            onset = f"leaves the true path between σ = {start:.3g} and {peak:.3g}"
        outcome = "does not return" if end is None else f"returns to it at σ = {end:.3g}"
        other_levels = self.sigmas[self.is_off_path & ((self.sigmas > start) | (self.sigmas < (end or 0)))]
        others = ""
        if len(other_levels):
            others = f"; it is also off at {len(other_levels)} of the other levels, down to σ = {other_levels[-1]:.3g}"
        return f"The sampler {onset}, where its draws are {fault}, and {outcome}{others}."


def build_trace(
    recorder: PathRecorder, reference: Float[np.ndarray, "n draws d"], converged: Bool[np.ndarray, " n"]
) -> Trace:
    """Compare the inputs in `recorder` with the flat posterior draws `reference`, whose chains `converged` or not."""
    levels = compare_levels(recorder, reference)
    if len(levels) < _MIN_LEVEL_COUNT:
        note = (
            "The sampler has no trace: that needs two draws for each signal, which call the denoiser at "
            f"{_MIN_LEVEL_COUNT} or more decreasing noise levels."
        )
        return _build_empty_trace(_SPLIT_GIBBS_NOTE if recorder.has_denoising_draws else note)
    sigmas, observed, null, failed_fraction = map(np.array, zip(*levels, strict=True))
    excess = observed - null.mean(-1)
    # The squared bias and the energy distance are quadratic in a small error, and skewed. Their roots are neither.
    is_quadratic = np.array([True, False, True])
    roots, null_roots = observed.copy(), null.copy()
    roots[:, is_quadratic], null_roots[:, is_quadratic] = observed[:, is_quadratic] ** 0.5, null[:, is_quadratic] ** 0.5
    z_scores = np.abs(roots - null_roots.mean(-1)) / np.maximum(null_roots.std(-1, ddof=1), np.finfo(float).eps)
    deviations = np.where(is_quadratic, np.maximum(excess, 0) ** 0.5, np.abs(excess)) / _TOLERANCES

    has_failed = failed_fraction > MAX_FAILED_FRACTION
    significant = np.where(z_scores > _MIN_Z_SCORE, deviations, 0)
    is_off_path = has_failed | (significant.max(-1) > 1)
    growth = np.diff(deviations, axis=0, prepend=deviations[:1])
    is_drifting = is_off_path | ((z_scores > _ONSET_Z_SCORE) & (growth > _MIN_ONSET_GROWTH)).any(-1)
    departure = None
    if is_off_path.any():
        sizes = np.where(has_failed, np.inf, significant.max(-1))
        start, peak, end = _locate_departure(sizes, is_off_path, is_drifting)
        # Bias and spread also raise the energy distance, so it names the fault only if they are within tolerance.
        moments = np.where(z_scores[peak, :2] > _FAULT_Z_SCORE, deviations[peak, :2], 0)
        index = int(np.argmax(moments)) if moments.max() > 1 else 2
        fault = "too narrow" if index == 1 and excess[peak, 1] < 0 else _FAULTS[index]
        return_sigma = float(sigmas[end]) if end < len(sigmas) else None
        departure = Departure(
            float(sigmas[start]), float(sigmas[peak]), return_sigma, "not finite" if has_failed[peak] else fault
        )

    def build_curve(values: np.ndarray, null_values: np.ndarray) -> TraceCurve:
        return TraceCurve(values, null_values.mean(-1), null_values.std(-1, ddof=1))

    return Trace(
        sigmas,
        build_curve(roots[:, 0], null_roots[:, 0]),
        build_curve(np.exp(observed[:, 1]), np.exp(null[:, 1])),
        build_curve(observed[:, 2], null[:, 2]),
        failed_fraction,
        is_off_path,
        departure,
        _build_notes(recorder, converged[: recorder.signal_count]),
    )


def _build_empty_trace(note: str) -> Trace:
    """Return a trace without levels. `note` gives the reason."""
    empty = np.zeros(0)
    curve = TraceCurve(empty, empty, empty)
    return Trace(empty, curve, curve, curve, empty, empty.astype(bool), None, (note,))


def _locate_departure(
    sizes: Float[np.ndarray, " levels"],
    is_off_path: Bool[np.ndarray, " levels"],
    is_drifting: Bool[np.ndarray, " levels"],
) -> tuple[int, int, int]:
    """Return the indices of the level before the largest deviation, of its peak, and of the level after it."""
    largest = int(np.argmax(sizes))
    start = int(max(np.flatnonzero(~is_drifting[:largest]), default=0))
    peak = start + int(np.argmax((is_off_path & (sizes >= _PEAK_FRACTION * sizes[largest]))[start:]))
    return start, peak, largest + int(min(np.flatnonzero(~is_off_path[largest:]), default=len(sizes) - largest))


def _build_notes(recorder: PathRecorder, converged: Bool[np.ndarray, " n"]) -> tuple[str, ...]:
    notes = []
    if recorder.has_restarts:
        notes.append(
            "Its noise level also rises between calls, and those inner loops are omitted; if it is a split Gibbs "
            "sampler, it is not meant to follow this path."
        )
    if not converged.all():
        notes.append(f"The gold standard missed its tolerance for {np.sum(~converged)} of {len(converged)} signals.")
    return tuple(notes)
