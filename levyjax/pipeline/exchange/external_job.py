"""A job that scores the draws of a sampler which ran in this process, but is not a configured algorithm."""

import dataclasses

from levyjax._archive import compute_checksum
from levyjax.metrics import Truth
from levyjax.pipeline.config.settings import JobSettings, JobSpec, TuningSettings
from levyjax.pipeline.jobs.job import Draws, Job
from levyjax.pipeline.jobs.stage import ProgressCallback
from levyjax.pipeline.store import Store


def check_no_budget(settings: JobSettings) -> None:
    """Raise ValueError if `settings` have a budget, which cannot be enforced for a sampler outside JAX."""
    if settings.budget is not None:
        raise ValueError(f"budget={settings.budget} cannot be measured for a sampler outside JAX. Remove it.")


class ExternalJob(Job):
    """Records `draws` under the cell, preset and denoiser of `template`, with the given names in the tables."""

    def __init__(self, template: Job, draws: Draws, algorithm_name: str, denoiser_name: str) -> None:
        check_no_budget(template.settings)
        self._draws = draws
        spec = JobSpec(
            dataclasses.replace(template.names, algorithm=algorithm_name, denoiser=denoiser_name),
            template.overrides,
            dataclasses.replace(
                template.settings, algorithm=None, search_space={}, tuning=TuningSettings(), tuned_with=None
            ),
        )
        samples = {"sha256": compute_checksum(draws.samples.tobytes()), "denoiser_calls": str(draws.denoiser_calls)}
        super().__init__(spec, {"samples": samples}, template.cell)

    def draw_samples(self, truth: Truth, store: Store, progress: ProgressCallback) -> Draws:
        """Return the draws of the constructor."""
        return self._draws
