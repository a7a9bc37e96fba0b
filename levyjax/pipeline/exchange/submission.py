"""A job that scores samples which another program drew."""

import dataclasses
import math
from collections.abc import Collection

import jax
import numpy as np

from levyjax._archive import compute_checksum
from levyjax._keys import Stream, derive_key
from levyjax.evaluate import simulate_signals
from levyjax.metrics import Truth
from levyjax.pipeline.config.overrides import Override
from levyjax.pipeline.config.settings import JobSpec
from levyjax.pipeline.exchange.checks.leaks import check_no_leak
from levyjax.pipeline.exchange.checks.measurements import check_fit
from levyjax.pipeline.exchange.checks.signal_order import check_signal_order
from levyjax.pipeline.exchange.checks.values import check_range, check_rounding
from levyjax.pipeline.exchange.exports import SPLITS, Export
from levyjax.pipeline.exchange.sample_files import SampleFile, flatten_samples
from levyjax.pipeline.jobs.cell import Cell
from levyjax.pipeline.jobs.job import Draws, Job
from levyjax.pipeline.jobs.stage import ProgressCallback
from levyjax.pipeline.store import Store


class Submission(Job):
    """The samples of one file. It has no algorithm, so its record never replaces that of a sweep with equal names.

    Args:
        file: The samples and their costs.
        export: The cell that they were drawn for.
        split: Which of its measurements they were drawn for. Only `"test"` can be run as a job.
        algorithm_name: The sampler's name in the tables.
        denoiser_name: The denoiser's name in the tables.

    Attributes:
        path: The file of the samples.
        export: The cell that they were drawn for.
        samples: An array of shape (signals, draws, d), in float64.

    Raises:
        ValueError: If the samples have the wrong shape.
    """

    def __init__(self, file: SampleFile, export: Export, split: str, algorithm_name: str, denoiser_name: str) -> None:
        cell = Cell(export.spec.settings.cell)
        self.path, self.export = file.path, export
        self._costs, self._split, self._y = file.costs, split, export.arrays[f"y_{split}"].astype(float)
        self.samples = flatten_samples(file, len(self._y), cell.unit_problem.prior.event_shape)
        names = dataclasses.replace(export.spec.names, algorithm=algorithm_name, denoiser=denoiser_name)
        spec = _set_draw_count(dataclasses.replace(export.spec, names=names), self.samples.shape[1])
        super().__init__(spec, {"samples": {"sha256": compute_checksum(self.samples.tobytes()), **file.costs}}, cell)

    def draw_samples(self, truth: Truth, store: Store, progress: ProgressCallback) -> Draws:
        """Return the submitted samples in the dtype of `truth`."""
        with np.errstate(over="ignore"):
            samples = self.samples.astype(truth.x.dtype)
        return Draws(samples, self._costs.get("seconds", math.nan), self._costs.get("denoiser_calls", math.nan))

    def check_measurements(self, other_exports: Collection[Export]) -> None:
        """Raise ValueError if the samples fit other measurements, or their own in another order."""

        def simulate_measurements(batch_index: int, count: int) -> np.ndarray:
            key = jax.random.fold_in(derive_key(self.key, Stream.EXPORTED_TRAINING), batch_index)
            return np.asarray(simulate_signals(key, self.problem, count)[1])

        likelihood = self.problem.likelihood if self.settings.cell.likelihood else None
        if (measurements := self.export.get_measurements(self._split, likelihood)) is None:
            return
        # Samples for one operator can also fit another's measurements of the same signals, so this export is first.
        sources = [(self.export, likelihood), *((export, None) for export in other_exports)]
        alternatives = (export.get_measurements(split, model) for export, model in sources for split in SPLITS)
        check_fit(self.path, self.samples, measurements, filter(None, alternatives))
        check_signal_order(self.path, self.samples, measurements, simulate_measurements)

    def check_against_truth(self, truth: Truth) -> None:
        """Raise ValueError if the test signals have changed, or the samples are clamped, rounded or leaked."""
        tolerance = 1e-3 * float(self.export.arrays.get("noise_level", np.median(np.abs(self._y))))
        if not np.allclose(truth.y, self._y, rtol=1e-5, atol=tolerance):
            raise ValueError(
                f"The test signals of {self.export.label} have changed since the export, as they can with the version "
                "of JAX or the float type. Score in the environment of the export, or export again."
            )
        check_range(self.path, self.samples, truth.mean, truth.variance.sum(-1))
        check_rounding(self.path, self.samples, truth, self.problem.prior.compute_features)
        check_no_leak(self.path, self.samples, truth, self.settings.preset.tolerance)


def _set_draw_count(spec: JobSpec, draw_count: int) -> JobSpec:
    """Return `spec` as if the command line had set `preset.num_samples` to `draw_count`."""
    if draw_count == spec.settings.preset.num_samples:
        return spec
    override = Override("preset.num_samples", str(draw_count))
    overrides = sorted([override, *(other for other in spec.overrides if other.key != override.key)])
    preset = dataclasses.replace(spec.settings.preset, num_samples=draw_count)
    return JobSpec(spec.names, tuple(overrides), dataclasses.replace(spec.settings, preset=preset))
