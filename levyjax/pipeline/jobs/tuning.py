"""The stage that selects an algorithm's hyperparameters."""

import dataclasses
from typing import cast

import jax
import numpy as np

import levyjax as lj
from levyjax.pipeline.config.settings import JobSettings, Json
from levyjax.pipeline.jobs.cell import Cell, build_schedule
from levyjax.pipeline.jobs.components import build_component, compute_data_digest
from levyjax.pipeline.jobs.networks import build_denoiser, resolve_denoiser
from levyjax.pipeline.jobs.record import TuningResult
from levyjax.pipeline.jobs.stage import ProgressCallback, Stage
from levyjax.pipeline.store import Arrays, Store
from levyjax.samplers import Algorithm
from levyjax.tuning import SCHEDULE_SPACE, Space, draw_references
from levyjax.tuning.objectives import DISTANCE
from levyjax.tuning.run import check_method, estimate_search_cost


class _References(Stage):
    """Stores `draw_references`, which the searches of all algorithms on a cell share."""

    directory = "references"
    whole_packages = False

    def __init__(self, settings: JobSettings, cell: Cell) -> None:
        self._cell, self._seed, self._signal_count = cell, settings.seed, settings.tuning.num_signals
        super().__init__({**cell.key_inputs, "seed": self._seed, "num_signals": self._signal_count})

    def fetch(self, store: Store) -> np.ndarray:
        def compute_arrays() -> Arrays:
            return {"samples": draw_references(jax.random.key(self._seed), self._cell.problem, self._signal_count)}

        return self._fetch_arrays(store, compute_arrays)["samples"]


class Tuning(Stage):
    """Stores `lj.tune`, which jobs that differ only in their test sizes or in the denoiser under test share.

    Attributes:
        space: The search space.
        central_candidate: The algorithm at the centre of the coarse grid, for checks and cost estimates.
        denoiser: The denoiser for tuning, or None if the algorithm uses none.
        draw_count: The estimated number of draws of the whole search.
    """

    directory = "tuning"

    def __init__(self, settings: JobSettings, cell: Cell) -> None:
        self._settings, self._cell = settings.drop_unused(), cell
        tuning, tuned_with = settings.tuning, self._settings.tuned_with
        assert tuning.search is not None
        check_method(tuning.objective, tuning.search, tuning.num_samples, tuning.num_candidates)
        self.space = Space(settings.search_space)
        algorithm_space = Space(
            {name: axis for name, axis in settings.search_space.items() if name not in SCHEDULE_SPACE}
        )
        coarse_grid = algorithm_space.build_grid(algorithm_space.coarse_strides)
        candidates = [self.build_algorithm(**algorithm_space.get_values(point)) for point in coarse_grid]
        assert settings.algorithm
        # A value that the file omits is None, which selects the default of the class.
        defaults = {name: settings.algorithm.arguments.get(name) for name in algorithm_space.axes}
        self._defaults = defaults if tuning.search == "random" or tuning.objective in ("energy", DISTANCE) else None
        self.central_candidate = candidates[len(candidates) // 2]
        self.denoiser = build_denoiser("tuned_with", tuned_with, self.central_candidate, cell)
        self.draw_count = (
            estimate_search_cost(self.space, tuning.search, tuning.num_candidates)
            * tuning.num_signals
            * tuning.num_samples
        )

        values = self._settings.to_json()
        data = [
            compute_data_digest(settings.algorithm, self.central_candidate),
            compute_data_digest(tuned_with, self.denoiser),
        ]
        names = "seed", "algorithm", "schedule", "tuning", "tuned_with", "budget"
        super().__init__(
            {**cell.key_inputs, **{name: values.get(name) for name in names}, "data": data, "defaults": self._defaults}
        )

    def build_algorithm(self, /, **values: object) -> Algorithm:
        """Build the algorithm with `values` for its searched arguments."""
        assert self._settings.algorithm
        return build_component("algorithm", self._settings.algorithm.with_arguments(**cast(dict[str, Json], values)))

    def fetch(self, store: Store, progress: ProgressCallback) -> TuningResult:
        """Return the result from `store`, after computing it if it is absent."""

        def compute_arrays() -> Arrays:
            denoiser = resolve_denoiser(self.denoiser, self._cell, store, progress)
            progress("tuning", 0)
            is_distance = self._settings.tuning.objective == DISTANCE
            references = _References(self._settings, self._cell).fetch(store) if is_distance else None
            tuned = lj.tune(
                jax.random.key(self._settings.seed),
                self.build_algorithm,
                self._settings.search_space,
                denoiser,
                self._cell.problem,
                schedule=build_schedule(self._settings, self._cell),
                budget=self._settings.budget,
                defaults=self._defaults,
                references=references,
                progress=lambda draw_count: progress("tuning", draw_count / self.draw_count),
                **dataclasses.asdict(self._settings.tuning),
            )
            result = TuningResult(cast(dict[str, Json], tuned.values), tuple(tuned.trials), tuned.cost, tuned.at_edge)
            return {"result": np.array(result.to_json())}

        return TuningResult.from_json(self._fetch_arrays(store, compute_arrays)["result"].item())
