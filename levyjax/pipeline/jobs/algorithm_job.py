"""The job of a sweep: one algorithm and denoiser, tuned and scored on one cell."""

import dataclasses
import math

import numpy as np

from levyjax.diffusion import Denoiser, Schedule
from levyjax.diffusion.denoiser import has_direct_draw
from levyjax.metrics import Truth
from levyjax.parallel import chunk_cache
from levyjax.pipeline.config.compose import compose_settings
from levyjax.pipeline.config.grid import ConfigTree
from levyjax.pipeline.config.limits import check_size_limits
from levyjax.pipeline.config.loader import create_hydra
from levyjax.pipeline.config.settings import UNUSED, JobSpec
from levyjax.pipeline.jobs.cell import Cell
from levyjax.pipeline.jobs.components import build_component, compute_data_digest
from levyjax.pipeline.jobs.job import Draws, Job
from levyjax.pipeline.jobs.networks import build_denoiser, resolve_denoiser
from levyjax.pipeline.jobs.stage import ProgressCallback
from levyjax.pipeline.jobs.tuning import Tuning
from levyjax.pipeline.paths import quote_path_overrides
from levyjax.pipeline.store import Store
from levyjax.samplers import Algorithm
from levyjax.samplers.budget import check_budget
from levyjax.tuning.candidates import SCHEDULE_SPACE, apply_schedule_values, build_algorithm

# The setting of the schedule that fixes each axis of `SCHEDULE_SPACE`.
_FIXING_ARGUMENTS = dict(zip(SCHEDULE_SPACE, ("spacing", "sigma_min", "sigma_max"), strict=True))


class AlgorithmJob(Job):
    """Gives what `lj.tune` and `lj.evaluate` give for `jax.random.key(seed)`, and stores each stage.

    Args:
        spec: The job's names and settings. The job's own `spec` omits a denoiser or search that it does not use.

    Attributes:
        sampler: The algorithm as configured, before tuning.
        denoiser: The denoiser, or the `NetworkSpec` of one that needs training, or None if the algorithm uses none.
    """

    def __init__(self, spec: JobSpec) -> None:
        check_size_limits(spec.settings)
        assert spec.settings.algorithm
        cell = Cell(spec.settings.cell)
        self.sampler: Algorithm = build_component("algorithm", spec.settings.algorithm)
        self.denoiser = build_denoiser("denoiser", spec.settings.denoiser, self.sampler, cell)
        self.point_estimate = self.sampler.point_estimate
        self.assumes_gaussian_noise = self.sampler.assumes_gaussian_noise
        budget = spec.settings.budget
        budgeted = self.sampler if budget is None else self.sampler.apply_budget(check_budget(self.sampler, budget))
        self.uses_exact_draws = (
            budgeted.uses_exact_draws and isinstance(self.denoiser, Denoiser) and has_direct_draw(self.denoiser)
        )

        if spec.settings.tuning.search == "random" and self.sampler.uses_schedule and self.sampler.uses_denoiser:
            spec = _add_schedule_axes(spec)
        spec = _drop_unused_groups(spec, self.sampler.uses_denoiser)
        self.tuning = Tuning(spec.settings, cell) if spec.settings.is_tuned else None
        # The entry of the tuning covers the algorithm's data, and does not depend on the searched arguments.
        algorithm_data = (
            self.tuning.entry if self.tuning else compute_data_digest(spec.settings.algorithm, self.sampler)
        )
        data = [algorithm_data, compute_data_digest(spec.settings.denoiser, self.denoiser)]
        super().__init__(spec, {"data": data}, cell)

    def fetch_tuned(self, store: Store, progress: ProgressCallback) -> tuple[Algorithm, Schedule | None]:
        """Return the algorithm and the schedule with their tuned values, after tuning them if that is necessary."""
        if not self.tuning:
            return self.sampler, self.schedule
        values = self.tuning.fetch(store, progress).values
        schedule = apply_schedule_values(self.schedule, self.problem, values)
        return build_algorithm(self.tuning.build_algorithm, values), schedule

    def draw_samples(self, truth: Truth, store: Store, progress: ProgressCallback) -> Draws:
        """Run the algorithm with its tuned hyperparameters, after training its denoiser if that is necessary."""
        sampler, schedule = self.fetch_tuned(store, progress)
        denoiser = resolve_denoiser(self.denoiser, self.cell, store, progress)
        progress("sampling", 0)
        preset, evaluation = self.settings.preset, self.gold_standard.evaluation
        start_time = chunk_cache.read_clock()
        samples, info = evaluation.draw_samples(
            sampler,
            denoiser,
            truth.y,
            preset.num_samples,
            schedule=schedule,
            budget=self.settings.budget,
            progress=lambda draw_count: progress("sampling", draw_count / (preset.num_signals * preset.num_samples)),
        )
        denoiser_calls = math.nan if info.denoiser_calls is None else float(info.denoiser_calls)
        return Draws(
            self.problem.prior.flatten_signals(np.asarray(samples)),
            chunk_cache.read_clock() - start_time,
            denoiser_calls,
        )


def compose_job(*arguments: str) -> AlgorithmJob:
    """Return the job that `arguments` select on the command line of `levyjax sweep`.

    Args:
        *arguments: Overrides without sweeps, as in `compose_job("increment=laplace", "length=128")`. The default
            algorithm is `diffpir`.

    Raises:
        ValueError: If a setting is invalid.
        hydra.errors.HydraException: If an override cannot be parsed or applied.
    """
    spec, _ = compose_settings(ConfigTree(create_hydra()), quote_path_overrides(arguments))
    return AlgorithmJob(spec)


def _add_schedule_axes(spec: JobSpec) -> JobSpec:
    """Add the axes of `SCHEDULE_SPACE` that the search lacks, except those whose setting the job fixes."""
    arguments = spec.settings.schedule.arguments
    axes = {name: axis for name, axis in SCHEDULE_SPACE.items() if arguments.get(_FIXING_ARGUMENTS[name]) is None}
    settings = dataclasses.replace(spec.settings, search_space={**axes, **spec.settings.search_space})
    return dataclasses.replace(spec, settings=settings)


def _drop_unused_groups(spec: JobSpec, uses_denoiser: bool) -> JobSpec:
    """Remove an unused denoiser and the overrides of an empty search, so that equivalent jobs have one label."""
    names, settings = spec.names, spec.settings
    unused_groups = set() if settings.search_space else {"tuning", "tuned_with"}
    if not uses_denoiser:
        unused_groups |= {"denoiser", "tuned_with"}
        names = dataclasses.replace(names, denoiser=UNUSED)
        settings = dataclasses.replace(settings, denoiser=None, tuned_with=None)
    overrides = tuple(override for override in spec.overrides if override.group not in unused_groups)
    return JobSpec(names, overrides, settings)
