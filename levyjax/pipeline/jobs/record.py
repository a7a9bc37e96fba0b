"""The record of a finished job, from which results.csv and the report are derived."""

import dataclasses
import functools
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Self

import numpy as np
from upath import UPath

from levyjax.metrics import Comparison, Scores, SignalScores
from levyjax.pipeline.config.settings import JobSpec, Json
from levyjax.pipeline.jobs.assessment import Assessment, assess_samples
from levyjax.pipeline.jobs.image_scores import ImageScores
from levyjax.pipeline.store import Store, compute_digest, read_entry
from levyjax.tuning.run import Trial

RECORD_DIRECTORY = "records"
_ARRAY_FIELDS = {"per_signal": SignalScores, "comparison": Comparison, "image_scores": ImageScores}
_PREVIOUS_DIRECTORY = "previous"  # The last record that each current one replaced.


@dataclasses.dataclass(frozen=True)
class TuningResult:
    """The result of `lj.tune`, without the algorithm.

    Attributes:
        values: The selected hyperparameters.
        trials: Every candidate that the search evaluated.
        cost: The work done, as a fraction of that of the full grid.
        at_edge: Whether no candidate lies beyond the selected one on some side.
    """

    values: Mapping[str, Json]
    trials: tuple[Trial, ...]
    cost: float
    at_edge: bool

    @classmethod
    def from_json(cls, text: str) -> Self:
        """Read the `result` of a tuning entry."""
        fields = json.loads(text)
        return cls(**fields | {"trials": tuple(Trial(**trial) for trial in fields["trials"])})

    def to_json(self) -> str:
        """Return the `result` of a tuning entry."""
        return json.dumps(vars(self) | {"trials": [trial._asdict() for trial in self.trials]})


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class JobSummary:
    """The scores and costs of a finished job. The bundled leaderboard stores only this part of a `JobRecord`.

    Attributes:
        code: A digest of the source code that computed the result.
        tuned: The result of the hyperparameter search, or None if the job was not tuned.
        point_estimate: Whether the algorithm returns one signal for each measurement.
        draw_count: The number of draws for each signal.
        seconds: The wall time of sampling, with compilation; NaN if unknown.
        denoiser_calls: The number of denoiser calls for one draw; NaN if unknown.
        per_signal: The scores of each signal.
        comparison: The distances between each signal's draws and its gold standard.
        uses_exact_draws: Whether the algorithm took an oracle's own denoising draws, or None if that is unknown.
        budget: The most denoiser calls for one draw, or None.
    """

    code: str
    tuned: TuningResult | None
    point_estimate: bool
    draw_count: int
    seconds: float
    denoiser_calls: float
    per_signal: SignalScores
    comparison: Comparison
    uses_exact_draws: bool | None = None
    budget: int | None = None

    @property
    def energy(self) -> np.ndarray:
        """The energy distance of each signal that ranks the job. Under a budget it is the unbiased one."""
        return self.comparison.energy if self.budget is None else self.comparison.unbiased_energy

    @property
    def energy_floor(self) -> np.ndarray:
        """The `energy` of as many exact draws."""
        return self.comparison.energy_floor if self.budget is None else self.comparison.unbiased_energy_floor

    @property
    def num_signals(self) -> int:
        """The number of test signals."""
        return len(self.per_signal.converged)

    @functools.cached_property
    def scores(self) -> Scores:
        """The means of `per_signal`, with their standard errors."""
        return Scores.from_signal_scores(self.per_signal, self.draw_count)

    @functools.cached_property
    def assessment(self) -> Assessment:
        """The verdict, and whether the job is ranked."""
        return assess_samples(self.scores, self.comparison, self.draw_count)


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class JobRecord(JobSummary):
    """A `JobSummary` with the job's settings and its entries in the store.

    Attributes:
        spec: The job's option names, overrides and settings.
        dtype: The name of the float type.
        entry: The key of the samples, under `jobs/`.
        truth_entry: The key of the test signals and their gold standard, under `truth/`.
        tuning_entry: The key of the search under `tuning/`, or None if the job was not tuned.
        gaussian_stand_in: Whether the algorithm approximated non-Gaussian noise by Gaussian noise.
        noise_level: The standard deviation of the noise's Gaussian approximation; NaN if there is no noise law.
        finished_at: The Unix time at which the result was first recorded. It orders the rows of a table.
        image_scores: The PSNR and SSIM of each image, or None if the signals are not images.
    """

    spec: JobSpec
    dtype: str
    entry: str
    truth_entry: str
    tuning_entry: str | None
    gaussian_stand_in: bool
    noise_level: float
    finished_at: float
    image_scores: ImageScores | None = None

    @property
    def identifier(self) -> str:
        """A digest of the option names, settings and float type. A rerun after a change of code has the same one."""
        names, settings = self.spec.names.to_json(), self.spec.settings.drop_unused().to_json()
        return compute_digest([names, settings, self.dtype])

    @property
    def hyperparameters(self) -> dict[str, Json]:
        """The algorithm's arguments after tuning."""
        algorithm = self.spec.settings.algorithm
        return {**(algorithm.arguments if algorithm else {}), **(self.tuned.values if self.tuned else {})}


def save_record(store: Store, record: JobRecord) -> None:
    """Write `record` in place of any with the same identifier. If that has the same entry, it keeps its time."""
    name = f"{RECORD_DIRECTORY}/{record.identifier}.npz"
    with store.hold_lock(name):
        # `Store.read_arrays` quarantines a corrupt file.
        previous = load_record(store.root / name) if store.read_arrays(name) else None
        if previous and previous.entry == record.entry:
            record = dataclasses.replace(record, finished_at=previous.finished_at)
        elif previous and (content := store.read_bytes(name)):
            with store.open_for_writing(f"{_PREVIOUS_DIRECTORY}/{record.identifier}.npz") as file:
                file.write(content)
        fields = {
            field.name: getattr(record, field.name)
            for field in dataclasses.fields(record)
            if field.name not in _ARRAY_FIELDS
        }
        fields |= {"spec": record.spec.to_json(), "tuned": record.tuned and record.tuned.to_json()}
        arrays = {
            f"{field}/{column}": array
            for field in _ARRAY_FIELDS
            if getattr(record, field)
            for column, array in getattr(record, field)._asdict().items()
        }
        store.save_entry(name, {"record": fields}, arrays)


def load_previous_record(store: Store, record: JobRecord) -> JobRecord | None:
    """Return the record that `record` replaced after an edit, if both have the same gold standard."""
    name = f"{_PREVIOUS_DIRECTORY}/{record.identifier}.npz"
    previous = load_record(store.root / name) if store.read_arrays(name) else None
    return previous if previous and previous.truth_entry == record.truth_entry else None


def load_record(path: Path | UPath) -> JobRecord:
    """Read a file that `save_record` wrote.

    Raises:
        CorruptFileError: If the file fails its checksum.
    """
    metadata, arrays = read_entry(path)
    fields = metadata["record"]
    fields["spec"] = JobSpec.from_json(fields["spec"])
    fields["tuned"] = fields["tuned"] and TuningResult.from_json(fields["tuned"])
    for field, table in _ARRAY_FIELDS.items():
        names = [f"{field}/{column}" for column in table._fields]  # type: ignore[attr-defined]
        if names[0] in arrays:
            fields[field] = table(*(arrays[name] for name in names))
    return JobRecord(**fields)
