"""The grid of hyperparameters. A point has one index per axis, which may lie outside the bounds of a range."""

import itertools
import math
from collections.abc import Iterator, Mapping

from levyjax._validation import (
    IntegerInput,
    ScalarInput,
    as_scalar,
    check_instance,
    check_integer,
    check_positive,
    check_values,
)

type Point = tuple[int, ...]
_COARSE_POINT_COUNT = 8


class Range:
    """An axis of `points` values from `low` to `high`, evenly spaced in the logarithm."""

    def __init__(
        self, name: str, low: ScalarInput, high: ScalarInput, points: IntegerInput, integer: object = False
    ) -> None:
        check_positive(f"The lower bound {name}.low", low)
        upper_name = f"The upper bound {name}.high"
        lower = float(low)  # type: ignore[arg-type]
        check_values(upper_name, as_scalar(upper_name, high), lambda high: high > lower, f"above {low}")
        self.size = check_integer(f"{name}.points", points, minimum=2)
        self.low, self.ratio = lower, (float(high) / lower) ** (1 / (self.size - 1))  # type: ignore[arg-type]
        self.integer = check_instance(f"{name}.integer", integer, bool)

    def is_searchable(self, index: int) -> bool:
        """Return whether `index` is within the range, extended by its own width at each end."""
        return -self.size < index < 2 * self.size - 1

    def get_value(self, index: int) -> float | int:
        """Return the value at `index`, rounded to an integer or to four significant digits."""
        value = self.low * self.ratio**index
        return round(value) if self.integer else float(f"{value:.4g}")

    def find_index(self, value: object) -> int:
        """Return the index of the nearest value in the range, or its centre if `value` is not a positive number."""
        if not isinstance(value, int | float) or not 0 < value < math.inf:
            return self.size // 2
        return min(max(round(math.log(value / self.low, self.ratio)), 0), self.size - 1)


class Choices:
    """An axis with a fixed list of values."""

    def __init__(self, name: str, values: list | tuple) -> None:
        self.values, self.size = values, check_integer(f"The number of choices of {name}", len(values))

    def get_value(self, index: int) -> object:
        """Return the value at `index`."""
        return self.values[index]

    def find_index(self, value: object) -> int:
        """Return the index of `value`, or the centre of the list if it is absent."""
        return self.values.index(value) if value in self.values else self.size // 2


class Space:
    """A grid of hyperparameters.

    Args:
        description: Maps each name to a list of values, or to `{"low": ..., "high": ..., "points": ...}` with an
            optional `"integer": True`.

    Raises:
        TypeError: If `description` is not a mapping, or a field of a range has the wrong type.
        ValueError: If an axis is empty or malformed.
    """

    def __init__(self, description: object) -> None:
        axes = check_instance("The search space", description, Mapping)
        self.axes = {name: _parse_axis(name, axis) for name, axis in axes.items()}

    @property
    def size(self) -> int:
        """The number of points in the grid."""
        return math.prod(axis.size for axis in self.axes.values())

    @property
    def coarse_strides(self) -> Point:
        """Strides that leave about eight points in total: every choice, and at least three on each range."""
        sizes = [axis.size for axis in self.axes.values() if isinstance(axis, Range)]
        count = max((_COARSE_POINT_COUNT * math.prod(sizes) / self.size) ** (1 / max(len(sizes), 1)), 3)
        return tuple(math.ceil(axis.size / count) if isinstance(axis, Range) else 1 for axis in self.axes.values())

    def contains_point(self, point: Point) -> bool:
        """Return whether `point` is within the bounds of every axis."""
        return all(0 <= index < axis.size for index, axis in zip(point, self.axes.values(), strict=True))

    def get_values(self, point: Point) -> dict[str, object]:
        """Return the hyperparameters at `point`, by name."""
        return {name: axis.get_value(index) for (name, axis), index in zip(self.axes.items(), point, strict=True)}

    def find_nearest_point(self, values: Mapping[str, object]) -> Point:
        """Return the point nearest to `values`. It is at the centre of each axis for which they have no number."""
        return tuple(axis.find_index(values.get(name)) for name, axis in self.axes.items())

    def build_grid(self, strides: Point) -> list[Point]:
        """Return the points of the centred subgrid with these `strides`."""
        sizes = (axis.size for axis in self.axes.values())
        indices = (range((size - 1) % stride // 2, size, stride) for size, stride in zip(sizes, strides, strict=True))
        return list(itertools.product(*indices))

    def find_neighbours(self, point: Point, strides: Point) -> Iterator[tuple[int, Point]]:
        """Yield `(axis_index, neighbour)` for each searchable point one stride below or above `point` on a range."""
        for axis_index, axis in enumerate(self.axes.values()):
            for index in (point[axis_index] - strides[axis_index], point[axis_index] + strides[axis_index]):
                if isinstance(axis, Range) and axis.is_searchable(index):
                    yield axis_index, (*point[:axis_index], index, *point[axis_index + 1 :])


def _parse_axis(name: str, description: object) -> Range | Choices:
    if isinstance(description, list | tuple):
        return Choices(name, description)
    if not isinstance(description, Mapping) or set(description) - {"integer"} != {"low", "high", "points"}:
        raise ValueError(
            f"The search space of {name} must be a list of values, or have low, high and points, and optionally "
            f"integer, but got {description!r:.80}."
        )
    return Range(name, **description)
