"""One image: its measurement, the truth, and the draws and moments of the true posterior and of an algorithm."""

import math
import textwrap
from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage

from levyjax.operators import Downsample
from levyjax.pipeline.report.records import Example, Method
from levyjax.problem import Problem

_DRAW_COUNT = 3
_MAX_GROUPS_PER_ROW = 3


def plot_image_posterior(
    problem: Problem,
    x: np.ndarray,
    y: np.ndarray,
    true_mean: np.ndarray,
    true_variance: np.ndarray,
    reference_draws: np.ndarray,
    samples: np.ndarray,
    title: str,
) -> Figure:
    """Return a figure with one row for the true posterior and one for `samples`. All arrays hold flat images.

    All images share the grey scale of `x`, and both standard deviations share one colour bar.
    """
    shape, samples = problem.prior.event_shape, samples[np.isfinite(samples).all(-1)].astype(float)
    low, high = np.min([x, true_mean]), np.max([x, true_mean])
    figure = Figure(figsize=(11.5, 4.4), layout="constrained")
    true_row, sampler_row = figure.subplots(
        2, _DRAW_COUNT + 3, subplot_kw={"xticks": [], "yticks": [], "frame_on": False}
    )

    def show_image(axes: Axes, image: np.ndarray, label: str) -> None:
        _show_pixels(axes, (image - low) / (high - low or 1), label)

    show_image(true_row[0], x.reshape(shape), "true image")
    show_image(sampler_row[0], *_arrange_measurement(problem, y))
    sample_mean = samples.mean(0) if len(samples) else np.full(len(x), np.nan)
    sample_variance = samples.var(0, ddof=1) if len(samples) > 1 else np.full(len(x), np.nan)
    max_std = 1.25 * np.sqrt(np.nanmax(true_variance, initial=0)) or 1
    for row, name, draws, mean, variance in (
        (true_row, "true", reference_draws, true_mean, true_variance),
        (sampler_row, "sampler's", samples, sample_mean, sample_variance),
    ):
        for axes, draw in zip(row[1 : _DRAW_COUNT + 1], draws, strict=False):
            show_image(axes, draw.reshape(shape), f"{name} draw")
        show_image(row[-2], mean.reshape(shape), f"{name} mean" if len(draws) else "every sample failed")
        std = np.sqrt(variance.reshape(-1, *shape[-2:]).mean(0))
        std_image = _show_panel(row[-1], std, f"{name} std", cmap="viridis", vmin=0, vmax=max_std)
    figure.colorbar(std_image, ax=[true_row[-1], sampler_row[-1]], extend="max", shrink=0.8)
    figure.suptitle(textwrap.fill(title, 120), parse_math=False)
    return figure


def plot_image_methods(shape: tuple[int, ...], examples: Mapping[Method, Example]) -> Figure:
    """Return the true image, and a draw, the mean and the std of the true posterior and of each method."""
    x, true_mean, reference, _ = next(iter(examples.values()))
    groups: dict = {"true posterior": reference, **{method: example.samples for method, example in examples.items()}}
    column_count, titles = min(len(groups) + 1, _MAX_GROUPS_PER_ROW), [textwrap.fill(str(name), 48) for name in groups]
    row_count = math.ceil((len(groups) + 1) / column_count)
    row_height = 1.75 + 0.16 * max(title.count("\n") for title in titles)
    figure = Figure(figsize=(3.9 * column_count, row_height * row_count), layout="constrained")
    first, *subfigures = figure.subfigures(row_count, column_count, squeeze=False).flat
    low, high = np.min([x, true_mean]), np.max([x, true_mean])
    max_std, style = 1.25 * reference.std(0).max() or 1, {"xticks": [], "yticks": [], "frame_on": False}

    def show_image(axes: Axes, image: np.ndarray, label: str) -> None:
        _show_pixels(axes, (image.reshape(shape) - low) / (high - low or 1), label)

    image_axes, bar_axes, unused_axes = first.subplots(1, 3, subplot_kw=style)
    first.suptitle("true image")
    show_image(image_axes, x, "x")
    for subfigure, title, (name, draws) in zip(subfigures, titles, groups.items(), strict=False):
        is_highlighted = isinstance(name, Method) and name.is_highlighted
        subfigure.suptitle(title, fontweight="bold" if is_highlighted else "normal")
        draw_axes, mean_axes, std_axes = subfigure.subplots(1, 3, subplot_kw=style)
        if not len(draws):
            mean_axes.set_title("every sample failed")
            continue
        show_image(draw_axes, draws[0], "draw")
        show_image(mean_axes, draws.mean(0), "mean")
        std = np.sqrt(draws.var(0, ddof=min(len(draws) - 1, 1)).reshape(-1, *shape[-2:]).mean(0))
        std_image = _show_panel(std_axes, std, "std", cmap="viridis", vmin=0, vmax=max_std)
    bar = bar_axes.inset_axes((0.2, 0.6, 1.6, 0.12))
    bar.set_in_layout(False)
    unused_axes.set_visible(False)
    figure.colorbar(std_image, cax=bar, orientation="horizontal", extend="max", label="standard deviation")
    return figure


def _arrange_measurement(problem: Problem, y: np.ndarray) -> tuple[np.ndarray, str]:
    """Return `y` as an image, in which unobserved pixels are NaN, and its label."""
    operator, shape = problem.operator, problem.prior.event_shape
    if operator.observed is not None:
        image = np.full(operator.length, np.nan)
        image[np.asarray(operator.observed)] = y
        return image.reshape(shape), "measurement"
    if isinstance(operator, Downsample):
        return y.reshape(*shape[:-2], *(side // operator.factor for side in shape[-2:])), "measurement"
    if operator.rows == operator.length and not operator.has_orthonormal_rows:
        return y.reshape(shape), "measurement"
    return np.asarray(operator.adjoint(y)).reshape(shape), "measurement, Aᵀy"


def _show_pixels(axes: Axes, image: np.ndarray, label: str) -> None:
    """Show values from 0 to 1: three channels as RGB, and any other number as their mean. NaN is transparent."""
    channels = np.moveaxis(image.reshape(-1, *image.shape[-2:]), 0, -1)
    colours = channels if channels.shape[-1] == 3 else channels.mean(-1, keepdims=True).repeat(3, -1)
    opacity = np.isfinite(colours).all(-1, keepdims=True)
    axes.set(frame_on=bool(opacity.any()), facecolor="#56b4e9")
    axes.spines[:].set_visible(False)
    _show_panel(axes, np.concatenate([np.nan_to_num(colours).clip(0, 1), opacity], axis=-1), label)


def _show_panel(axes: Axes, values: np.ndarray, label: str, **options: object) -> AxesImage:
    axes.set_title(label, fontsize="medium")
    return axes.imshow(values, interpolation="nearest", **options)  # type: ignore[arg-type]
