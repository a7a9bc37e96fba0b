"""A finished job with the labels under which the report shows it, and the order of those labels."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import NamedTuple, Self

import numpy as np

from levyjax.metrics import Truth
from levyjax.pipeline.config.overrides import Override, format_overrides
from levyjax.pipeline.config.settings import Json
from levyjax.pipeline.jobs.record import JobRecord, JobSummary

# The benchmark's own options, with the increments ordered from light to heavy tails.
_NAME_ORDER = (
    *("gauss", "laplace", "student3", "student2", "student1", "bernoulli_laplace"),
    *("denoising", "deconvolution", "inpainting", "fourier"),
    *("cdps", "diffpir", "dpnp"),
)


class Protocol(NamedTuple):
    """The evaluation protocol: the settings that all records of one section have in common."""

    preset: str
    seed: int
    num_signals: int
    num_samples: int
    steps: int
    tolerance: float
    noise: str
    snr_db: float | None  # None if `noise_level` sets the scale of the noise, or there is no noise law.
    length: int
    dtype: str
    test_set: str | None
    budget: int | None = None


class Cell(NamedTuple):
    """The labels of a prior and an operator. The label of a Lévy process is that of its increment."""

    prior: str
    operator: str

    def __str__(self) -> str:
        return f"{self.prior} {self.operator}"


class Method(NamedTuple):
    """An algorithm with its denoiser.

    Attributes:
        algorithm: The name of the algorithm's option.
        denoiser: The name of the denoiser's option; empty if the algorithm uses none.
        denoiser_overrides: The overrides of the denoiser under test, and of the one for tuning.
        overrides: The overrides of the algorithm, its schedule and its tuning.
        tags: Distinguish methods whose other fields are equal.
        label: If not empty, the text that is shown in place of the other fields.
        is_highlighted: Whether tables and figures emphasize it.
        style_index: Selects its colour in all figures of a report.
    """

    algorithm: str
    denoiser: str = ""
    denoiser_overrides: tuple[Override, ...] = ()
    overrides: tuple[Override, ...] = ()
    tags: tuple[str, ...] = ()
    label: str = ""
    is_highlighted: bool = False
    style_index: int | None = None

    def __str__(self) -> str:
        if self.label:
            return self.label
        denoiser = format_label(self.denoiser, self.denoiser_overrides)
        details = ", ".join(filter(None, [denoiser, format_overrides(self.overrides), *self.tags]))
        return f"{self.algorithm} ({details})" if details else self.algorithm


class Example(NamedTuple):
    """One flat signal in float64, with its posterior mean, its reference draws and one method's finite samples."""

    x: np.ndarray
    mean: np.ndarray
    reference: np.ndarray
    samples: np.ndarray

    @classmethod
    def from_signal(cls, truth: Truth, samples: np.ndarray, index: int) -> Self:
        """Copy signal `index` from `truth` and from `samples`, which has shape (signals, draws, ...)."""
        x, mean = (array[index].astype(float).ravel() for array in (truth.x, truth.mean))
        reference, draws = (array[index].astype(float).reshape(-1, x.size) for array in (truth.samples, samples))
        return cls(x, mean, reference, draws[np.isfinite(draws).all(-1)])


@dataclasses.dataclass(frozen=True, eq=False)
class Record:
    """A job from a store or from the bundled leaderboard.

    Attributes:
        cell: The prior and the operator.
        method: The algorithm and the denoiser.
        job: The scores and costs.
        hyperparameters: The algorithm's arguments after tuning.
        tuning_objective: The objective of `job.tuned`; empty if the job was not tuned.
        example: The signal of median posterior variance, or None if the samples are not available.
        is_bundled: Whether the record is part of the package.
        warning: What distorted the run, such as a clamp; empty if nothing did.
    """

    cell: Cell
    method: Method
    job: JobSummary
    hyperparameters: Mapping[str, Json]
    tuning_objective: str = ""
    example: Example | None = None
    is_bundled: bool = False
    warning: str = ""

    @property
    def is_ranked(self) -> bool:
        """Whether the scores may be compared with those of other jobs."""
        return self.job.assessment.ranked

    @property
    def has_separate_modes(self) -> bool:
        """Whether the cell's posteriors may have separate modes. Those of the bundled cells do not."""
        return isinstance(self.job, JobRecord) and self.job.spec.settings.cell.has_separate_modes

    @property
    def image_shape(self) -> tuple[int, ...] | None:
        """The shape of a signal if it is an image."""
        shape = self.job.spec.settings.cell.image_shape if isinstance(self.job, JobRecord) else None
        return tuple(shape) if shape else None

    @property
    def image_scores(self) -> dict[str, float]:
        """The summary of the job's PSNR and SSIM, which is empty unless the signals are images."""
        return self.job.image_scores.summary() if isinstance(self.job, JobRecord) and self.job.image_scores else {}

    @property
    def is_reference(self) -> bool:
        """Whether the samples are draws of the gold standard, whose scores are the noise floor."""
        return (self.method.algorithm, self.method.denoiser) == ("reference", "")

    def with_method_tag(self, tag: str) -> Self:
        """Return a copy with `tag` appended to the label of its method."""
        return dataclasses.replace(self, method=self.method._replace(tags=(*self.method.tags, tag)))


def format_label(name: str, overrides: Iterable[Override]) -> str:
    """Return an option's `name` followed by its `overrides`."""
    return f"{name} {format_overrides(overrides)}".strip()


def select_samplers(records: Iterable[Record]) -> list[Record]:
    """Return the records that are not point estimates."""
    return [record for record in records if not record.job.point_estimate]


def sort_names(names: Iterable[str]) -> list[str]:
    """Return the distinct `names`: the benchmark's options first, and the others alphabetically."""
    return sorted(set(names), key=_get_sort_key)


def list_methods(records: Iterable[Record]) -> list[Method]:
    """Return the distinct methods: samplers, then point estimates, then the reference."""

    def get_key(record: Record) -> tuple[bool, bool, tuple[int, str], Method]:
        return record.is_reference, record.job.point_estimate, _get_sort_key(record.method.algorithm), record.method

    return list(dict.fromkeys(record.method for record in sorted(records, key=get_key)))


def list_cells(records: Iterable[Record]) -> list[Cell]:
    """Return the distinct cells, ordered by prior and then by operator."""
    return sorted({record.cell for record in records}, key=lambda cell: [*map(_get_sort_key, cell)])


def sort_records(records: list[Record]) -> list[Record]:
    """Return `records` ordered by cell and then by method."""
    cells, methods = list_cells(records), list_methods(records)
    return sorted(records, key=lambda record: (cells.index(record.cell), methods.index(record.method)))


def _get_sort_key(name: str) -> tuple[int, str]:
    return _NAME_ORDER.index(name) if name in _NAME_ORDER else len(_NAME_ORDER), name
