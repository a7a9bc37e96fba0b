"""Grid search, successive halving and random search over integer points, independent of what a point represents."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from levyjax.tuning.space import Choices, Point, Space

STAGE_COUNT = 4  # Each stage has twice the signals of the previous one.
_CANDIDATE_COUNTS = (4, 3, 2)  # For each stage after the first: new neighbours of the best point, plus retained points.
_RANDOM_FINALIST_COUNTS = (4, 2)  # The points that a random search retains for each of its last two stages.
# Among losses within this difference, the earlier point ranks first, so that device-dependent rounding has no effect.
_TIE_TOLERANCE = 1e-4


class RankKey(NamedTuple):
    """The sort key of a candidate. Lower is better."""

    failed_fraction: float  # 0 if the failures are within the tolerated fraction.
    loss: float  # In dB, or a distance.


# Returns the key of a point on the signals of a stage, or None if the algorithm rejects its values.
type Evaluator = Callable[[Point, int], RankKey | None]


class Search:
    """The state of one search. `results` holds each evaluated point's key, from its last stage."""

    def __init__(self, space: Space, evaluate_point: Evaluator) -> None:
        self.space, self.evaluate_point = space, evaluate_point
        self.results: dict[Point, RankKey] = {}

    def run_grid(self) -> Point:
        """Evaluate every point on all signals, and return the best."""
        strides = (1,) * len(self.space.axes)
        return self._run_stage(self.space.build_grid(strides), strides, STAGE_COUNT - 1)[0]

    def run_halving(self) -> Point:
        """Return the best point by successive halving. Each stage doubles the signals and refines the grid."""
        strides = self.space.coarse_strides
        ranked = self._run_stage(self.space.build_grid(strides), strides, 0)
        for stage, candidate_count in enumerate(_CANDIDATE_COUNTS, start=1):
            ranked, strides = self._refine_grid(ranked, candidate_count, strides, stage)
        while max(strides, default=1) > 1:
            ranked, strides = self._refine_grid(ranked, 1, strides, STAGE_COUNT - 1)
        return self._select_tolerated(ranked)

    def run_random(self, start: Point, candidate_count: int) -> Point:
        """Return the best of `candidate_count` distinct points, or of all points if the space has no more.

        Half are `start` and a Latin hypercube, on the first stage. Each other one changes the best point so far along
        one axis, on the second stage. The last two stages rank the best few. The random numbers are fixed.
        """
        generator, sizes = np.random.default_rng(0), [axis.size for axis in self.space.axes.values()]
        candidate_count = min(candidate_count, self.space.size)
        count = candidate_count // 2
        columns = [(generator.permutation(count) + generator.random(count)) * size // max(count, 1) for size in sizes]
        points = [start, *(tuple(map(int, row)) for row in zip(*columns, strict=True))][: max(count, 1)]
        ranked = self._rank_points(self._rank_points([*dict.fromkeys(points)], 0)[: _RANDOM_FINALIST_COUNTS[0]], 1)
        while len(self.results) < candidate_count:
            ranked = self._rank_points([*ranked, self._draw_new_point(generator, ranked[0])], 1)
        for stage, finalist_count in enumerate(_RANDOM_FINALIST_COUNTS, start=2):
            ranked = self._rank_points(ranked[:finalist_count], stage)
        return self._select_tolerated(ranked)

    def _draw_new_point(self, generator: np.random.Generator, origin: Point) -> Point:
        """Walk from `origin`, along one random axis at a time, to a point that has not been evaluated.

        An axis is selected in proportion to its number of other values.
        """
        axes, point = list(self.space.axes.values()), list(origin)
        weights = np.array([axis.size - 1 for axis in axes])
        while tuple(point) in self.results:
            axis_index = int(generator.choice(len(axes), p=weights / weights.sum()))
            size = axes[axis_index].size
            radius = size if isinstance(axes[axis_index], Choices) else max(size // 6, 1)
            nearby = range(max(point[axis_index] - radius, 0), min(point[axis_index] + radius + 1, size))
            point[axis_index] = int(generator.choice(nearby))
        return tuple(point)

    def _select_tolerated(self, ranked: list[Point]) -> Point:
        """Return the best point. If it fails only on the last signals, fall back to the points that have not failed."""
        fallbacks = sorted((result, point) for point, result in self.results.items() if not result.failed_fraction)
        while self.results[ranked[0]].failed_fraction and fallbacks:
            ranked = self._rank_points([ranked[0], fallbacks.pop(0)[1]], STAGE_COUNT - 1)
        return ranked[0]

    def _refine_grid(
        self, ranked: list[Point], candidate_count: int, strides: Point, stage: int
    ) -> tuple[list[Point], Point]:
        """Halve the strides, and rank the best point's new neighbours together with the best of `ranked`."""
        halved = tuple(max(stride // 2, 1) for stride in strides)
        neighbours = [
            point for axis, point in self.space.find_neighbours(ranked[0], halved) if halved[axis] < strides[axis]
        ]
        retained = ranked[: max(candidate_count - len(neighbours), 1)]
        return self._run_stage([*retained, *neighbours], halved, stage), halved

    def _run_stage(self, points: list[Point], strides: Point, stage: int) -> list[Point]:
        """Rank `points`, and extend the search outwards while the best point is on its boundary."""
        ranked = self._rank_points(points, stage)
        if not ranked:
            raise ValueError(f"The algorithm raised ValueError for all {len(points)} evaluated points of space.")
        while outer_points := self._find_outer_neighbours(ranked[0], strides):
            previous_best, ranked = ranked[0], self._rank_points([*ranked, *outer_points], stage)
            if ranked[0] == previous_best:
                break
        return ranked

    def _find_outer_neighbours(self, best: Point, strides: Point) -> list[Point]:
        """Return the neighbours of `best` on each side where no point has been evaluated."""

        def is_outward(axis: int, point: Point) -> bool:
            return all((other[axis] - best[axis]) * (point[axis] - best[axis]) <= 0 for other in self.results)

        return [point for axis, point in self.space.find_neighbours(best, strides) if is_outward(axis, point)]

    def _rank_points(self, points: list[Point], stage: int) -> list[Point]:
        """Evaluate `points`, and sort the accepted ones from best to worst."""
        results = {point: result for point in points if (result := self.evaluate_point(point, stage)) is not None}
        self.results |= results
        ranked = []
        while results:
            minimum = min(results.values())
            threshold = RankKey(minimum.failed_fraction, minimum.loss + _TIE_TOLERANCE)
            ranked.append(next(point for point, result in results.items() if result <= threshold))
            del results[ranked[-1]]
        return ranked
