"""An exported cell, and its entry in the store, from which `levyjax score` rebuilds the problem."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from levyjax.likelihoods import Likelihood
from levyjax.pipeline.config.overrides import format_overrides
from levyjax.pipeline.config.settings import JobSettings, JobSpec
from levyjax.pipeline.exchange.checks.measurements import Measurements
from levyjax.pipeline.exchange.external_job import check_no_budget
from levyjax.pipeline.jobs.job import Job
from levyjax.pipeline.jobs.legacy_records import migrate_spec
from levyjax.pipeline.store import Arrays, CorruptFileError, Store, compute_digest, read_entry
from levyjax.tuning.validation import simulate_validation_signals

SPLITS = ("test", "validation")
_DIRECTORY = "exports"


@dataclasses.dataclass(frozen=True, eq=False)
class Export:
    """A cell with its test and validation measurements.

    Attributes:
        identifier: A digest of the settings and the test measurements. The exported file holds it as `cell`.
        spec: The names and settings of the cell, without an algorithm or a denoiser.
        arrays: `matrix`, `noise_level`, `sigmas`, `y_test`, `x_validation` and `y_validation`. Signals are flat.
            There is no `noise_level` if the likelihood has no noise law.
    """

    identifier: str
    spec: JobSpec
    arrays: Arrays

    @property
    def name(self) -> str:
        """The stem of the exported file, such as `laplace-inpainting` or `laplace-inpainting-poisson`."""
        names = self.spec.names
        suffix = f"-{names.likelihood}" if self.spec.settings.cell.likelihood else ""
        return f"{names.prior_label}-{names.operator}{suffix}".replace("/", "_")

    @property
    def label(self) -> str:
        """`name`, with the preset and the overrides."""
        details = f"preset={self.spec.names.preset} {format_overrides(self.spec.overrides)}"
        return f"{self.name} ({details.strip()})"

    def get_measurements(self, split: str, likelihood: Likelihood | None = None) -> Measurements | None:
        """Return the measurements of `split` in float64, or None if the forward model is unknown.

        Args:
            split: One of `SPLITS`.
            likelihood: The cell's likelihood. It is needed unless the noise is additive.
        """
        matrix, y = (self.arrays[name].astype(float) for name in ("matrix", f"y_{split}"))
        description = f"the {split} measurements of {self.label}"
        if self.spec.settings.cell.likelihood is None:
            return Measurements(description, matrix, y, float(self.arrays["noise_level"]))
        if likelihood is None or type(likelihood).compute_residual is Likelihood.compute_residual:
            return None

        def compute_residuals(y: np.ndarray, outputs: np.ndarray) -> np.ndarray:
            compute = jnp.vectorize(likelihood.compute_residual, signature="(m),(m)->(m)")
            return np.asarray(compute(*np.broadcast_arrays(y, outputs)), float)

        # The checks compare measurements with predictions, so the residual is split into a term for each.
        zeros = np.zeros(len(matrix))

        def distort_outputs(outputs: np.ndarray) -> np.ndarray:
            return compute_residuals(zeros, zeros) - compute_residuals(zeros, outputs)

        residuals = compute_residuals(self.arrays["y_validation"], self.arrays["x_validation"] @ matrix.T)
        level = float(np.sqrt(np.mean(residuals**2)))
        return Measurements(description, matrix, compute_residuals(y, zeros), level, distort_outputs) if level else None


def build_export(job: Job) -> Export:
    """Return the export of the cell of `job`, with the measurements that `job` is scored and tuned on."""
    check_no_budget(job.settings)
    problem = job.problem
    x_validation, y_validation = simulate_validation_signals(job.key, problem, job.settings.tuning.num_signals)
    arrays = jax.tree.map(
        np.asarray,
        {
            "matrix": problem.operator.as_matrix(),
            **({"noise_level": jnp.asarray(job.cell.noise_level)} if job.settings.cell.noise else {}),
            "sigmas": job.schedule.sigmas,
            "y_test": job.gold_standard.load_signals()[1],
            "x_validation": problem.prior.flatten_signals(x_validation),
            "y_validation": y_validation,
        },
    )
    settings = JobSettings(job.settings.cell, job.settings.seed, job.settings.preset, job.settings.schedule)
    identifier = compute_digest([job.names.preset, settings.to_json(), arrays["y_test"].tolist(), len(x_validation)])
    return Export(identifier, dataclasses.replace(job.spec, settings=settings), arrays)


def save_export(store: Store, export: Export) -> None:
    """Write `export` to `store`, replacing any entry with the same identifier."""
    name = f"{_DIRECTORY}/{export.identifier}.npz"
    with store.hold_lock(name):
        store.save_entry(name, export.spec.to_json(), export.arrays)


def load_exports(store: Store) -> dict[str, Export]:
    """Return the exports in `store` by identifier. Raise CorruptFileError if an entry is corrupt."""
    exports = {}
    for name in store.list_files(_DIRECTORY):
        path = store.root / name
        try:
            metadata, arrays = read_entry(path)
        except CorruptFileError as error:
            raise CorruptFileError(f"{error} Run its export again, or delete it.") from error
        if isinstance(metadata["overrides"], str):  # The format of 0.3.0.
            spec = migrate_spec(metadata["names"], metadata["overrides"], JobSettings.from_json(metadata["settings"]))
        else:
            spec = JobSpec.from_json(metadata)
        exports[path.stem] = Export(path.stem, spec, arrays)
    return exports
