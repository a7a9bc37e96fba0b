"""The stage that compares a job's draws with those of the gold standard."""

from typing import cast

import numpy as np

import levyjax as lj
from levyjax._validation import ScalarInput
from levyjax.metrics import Comparison, Truth, compare_distributions
from levyjax.metrics.features import build_feature_map
from levyjax.pipeline.config.settings import JobSettings
from levyjax.pipeline.jobs.cell import Cell, build_schedule
from levyjax.pipeline.store import Arrays, Store
from levyjax.pipeline.store.fingerprint import compute_fingerprint

_MIN_ZERO_FRACTION = 0.01  # Features that are exactly zero more often than this have an atom at zero.


def fetch_comparison(
    store: Store, job_entry: str, settings: JobSettings, truth: Truth, samples: np.ndarray, cell: Cell | None = None
) -> Comparison:
    """Return the result of `compare_distributions` from `store`, after computing it if it is absent.

    Args:
        store: The store that holds the job.
        job_entry: The key of the job's samples.
        settings: The job's settings.
        truth: The job's gold standard.
        samples: The job's draws, of shape (signals, draws, d).
        cell: The job's cell. It is None for a job of an earlier release, whose prior is a Lévy process and whose
            classes may not be importable.
    """

    def compute_arrays() -> Arrays:
        prior = cell.unit_problem.prior if cell else None
        features = build_feature_map(prior).apply(truth.x)
        is_sparse = bool(np.mean(features == 0) > _MIN_ZERO_FRACTION)
        sigma_min = cast(ScalarInput, settings.schedule.arguments.get("sigma_min") or lj.Schedule().sigma_min)
        if is_sparse and settings.has_fitted_schedule:
            sigma_min = build_schedule(settings, cell or Cell(settings.cell)).sigma_min
        return compare_distributions(truth, samples, prior=prior, sparse=is_sparse, sigma_min=sigma_min)._asdict()

    key_inputs = {"job": job_entry, "code": compute_fingerprint({})}
    return Comparison(**store.fetch_entry("comparisons", key_inputs, compute_arrays))
