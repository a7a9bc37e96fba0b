"""A job: samples for one cell, scored against its gold standard and recorded in a store."""

import abc
import functools
import time
from collections.abc import Mapping
from typing import NamedTuple

import jax
import numpy as np

import levyjax as lj
from levyjax.metrics import Scores, SignalScores, Truth
from levyjax.parallel.segments import enable_segmentation
from levyjax.pipeline.config.limits import check_size_limits
from levyjax.pipeline.config.settings import JobSpec, Json
from levyjax.pipeline.jobs.cell import Cell, build_schedule, check_schedule
from levyjax.pipeline.jobs.comparison import fetch_comparison
from levyjax.pipeline.jobs.gold_standard import GoldStandard
from levyjax.pipeline.jobs.image_scores import ImageScores, compute_image_scores
from levyjax.pipeline.jobs.record import JobRecord, save_record
from levyjax.pipeline.jobs.stage import ProgressCallback, Stage, ignore_progress
from levyjax.pipeline.jobs.tuning import Tuning
from levyjax.pipeline.store import Arrays, Store, get_float_name


class Draws(NamedTuple):
    """The samples of a job, and their cost.

    Attributes:
        samples: An array of shape (signals, draws, d).
        seconds: The wall time of sampling; NaN if unknown.
        denoiser_calls: The number of denoiser calls for one draw; NaN if unknown.
    """

    samples: np.ndarray
    seconds: float
    denoiser_calls: float


class JobResult(NamedTuple):
    """What `Job.run` returns.

    Attributes:
        record: The record that was saved in the store.
        truth: The test signals and their gold standard.
        samples: An array of shape (signals, draws, d).
    """

    record: JobRecord
    truth: Truth
    samples: np.ndarray

    @property
    def scores(self) -> Scores:
        """What `lj.evaluate` returns for the same settings."""
        return self.record.scores


class Job(Stage, abc.ABC):
    """Scores the samples that a subclass provides.

    Args:
        spec: The job's names and settings.
        key_inputs: What determines the samples besides the settings, such as a digest of their values.
        cell: The cell of `spec`, if it is already built.

    Attributes:
        spec: The job's names and settings. `names`, `overrides`, `settings` and `label` are those of `spec`.
        cell: The job's cell.
        gold_standard: The stage that gives the test signals and their posteriors.
        tuning: The stage that selects the hyperparameters, or None.
        point_estimate: Whether there is one draw for each signal, which estimates its posterior mean.
        assumes_gaussian_noise: Whether the algorithm approximates any noise by Gaussian noise.
        uses_exact_draws: Whether the algorithm takes an oracle's own denoising draws, or None if that is unknown.
    """

    directory = "jobs"
    tuning: Tuning | None = None
    point_estimate = False
    assumes_gaussian_noise = False
    uses_exact_draws: bool | None = None

    def __init__(self, spec: JobSpec, key_inputs: Mapping[str, Json] | None = None, cell: Cell | None = None) -> None:
        check_size_limits(spec.settings)
        self.spec, self.cell = spec, cell or Cell(spec.settings.cell)
        self.names, self.overrides, self.settings, self.label = spec.names, spec.overrides, spec.settings, spec.label
        check_schedule(self.settings, self.cell)
        self.gold_standard = GoldStandard(self.settings, self.cell)
        super().__init__({**self.settings.drop_unused().to_json(), **self.cell.key_inputs, **(key_inputs or {})})

    @property
    def key(self) -> jax.Array:
        """The key that `lj.evaluate` and `lj.tune` receive."""
        return jax.random.key(self.settings.seed)

    @property
    def problem(self) -> lj.Problem:
        """The prior, operator and likelihood of the job's cell."""
        return self.cell.problem

    @functools.cached_property
    def schedule(self) -> lj.Schedule:
        """The diffusion schedule."""
        return build_schedule(self.settings, self.cell)

    @property
    def truth_entry(self) -> str:
        """The key of the gold standard."""
        return self.gold_standard.entry

    @abc.abstractmethod
    def draw_samples(self, truth: Truth, store: Store, progress: ProgressCallback) -> Draws:
        """Return the samples for the measurements `truth.y`."""

    def run(self, store: Store, progress: ProgressCallback = ignore_progress) -> JobResult:
        """Compute the stages that `store` lacks, and save the job's record there.

        Args:
            store: The store that holds the results.
            progress: Called with the name of a stage and the fraction of it that has just finished.
        """
        truth = self.gold_standard.fetch(store, progress)
        # A user's algorithm changes between runs, and its denoiser should then come from the compilation cache.
        with enable_segmentation(bool(self.settings.algorithm and self.settings.algorithm.list_user_packages())):
            tuned = self.tuning.fetch(store, progress) if self.tuning else None
            arrays = self._fetch_arrays(store, lambda: self._score_draws(truth, store, progress))
        samples, likelihood = arrays["samples"], self.cell.unit_problem.likelihood
        record = JobRecord(
            spec=self.spec,
            dtype=get_float_name(),
            code=self.code,
            entry=self.entry,
            truth_entry=self.truth_entry,
            tuning_entry=self.tuning.entry if self.tuning else None,
            tuned=tuned,
            point_estimate=self.point_estimate,
            gaussian_stand_in=self.assumes_gaussian_noise
            and likelihood.has_gaussian_approximation
            and not likelihood.is_gaussian,
            uses_exact_draws=self.uses_exact_draws,
            budget=self.settings.budget,
            draw_count=samples.shape[1],
            seconds=float(arrays["seconds"]),
            denoiser_calls=float(arrays["denoiser_calls"]),
            noise_level=float(arrays["noise_level"]),
            per_signal=SignalScores(*(arrays[name] for name in SignalScores._fields)),
            comparison=fetch_comparison(store, self.entry, self.settings, truth, samples, self.cell),
            finished_at=time.time(),
            image_scores=ImageScores(*(arrays[name] for name in ImageScores._fields)) if "psnr" in arrays else None,
        )
        save_record(store, record)
        return JobResult(record, truth, samples)

    def _score_draws(self, truth: Truth, store: Store, progress: ProgressCallback) -> Arrays:
        draws = self.draw_samples(truth, store, progress)
        shape = self.settings.cell.image_shape
        return {
            **(compute_image_scores(truth, draws.samples, shape, self.point_estimate)._asdict() if shape else {}),
            **{name: np.asarray(value) for name, value in draws._asdict().items()},
            "noise_level": np.asarray(self.cell.noise_level),
            **self.gold_standard.evaluation.score_samples(truth, draws.samples).per_signal._asdict(),
        }
