"""The part of `evaluate` that uses the pipeline: a job's settings, and the store."""

import os
import re
import tempfile
from collections.abc import Mapping, Sequence

from levyjax._validation import check_integer
from levyjax.diffusion import Denoiser
from levyjax.metrics import Truth
from levyjax.pipeline.exchange.external_job import ExternalJob
from levyjax.pipeline.jobs import networks, results_table
from levyjax.pipeline.jobs.algorithm_job import compose_job
from levyjax.pipeline.jobs.job import Draws
from levyjax.pipeline.jobs.record import JobRecord, load_previous_record
from levyjax.pipeline.jobs.stage import ignore_progress
from levyjax.pipeline.report.run_warnings import save_warnings
from levyjax.pipeline.report.terminal import print_table
from levyjax.pipeline.report.trace_files import save_trace
from levyjax.pipeline.store import Store
from levyjax.tracing import Trace

# An override extends to the next space outside quotes and brackets.
_OVERRIDE = re.compile(r"""(?:"[^"]*"|'[^']*'|\[[^\]]*\]|\{[^}]*\}|\S)+""")
_UNSUPPORTED_GROUPS = ("algorithm", "tuning", "budget", "store")


class StoredRun:
    """A context for one evaluation of the job that `settings` select. Without `store`, a temporary one is used.

    Attributes:
        template: The job of the default algorithm, which supplies the cell, the preset and the schedule.
    """

    def __init__(
        self,
        settings: str,
        counts: Mapping[str, object],
        store: str | os.PathLike | None,
        name: str,
        denoiser: Denoiser | None,
    ) -> None:
        if not name[:1].isalnum() or not name.isprintable():
            raise ValueError(f"name must be one line that starts with a letter or digit, but got {name!r}.")
        overrides = _OVERRIDE.findall(settings)
        keys = [override.lstrip("+~").partition("=")[0] for override in overrides]
        for key in keys:
            if (group := key.partition(".")[0]) in _UNSUPPORTED_GROUPS or (group == "denoiser" and denoiser):
                raise ValueError(f"problem cannot set {key}: the function and the arguments of evaluate determine it.")
        overrides += ["denoiser=exact"] * ("denoiser" not in keys and denoiser is None)
        for key, count in counts.items():
            if count is not None:
                overrides.append(f"{key}={check_integer(key, count, minimum=0)}")  # type: ignore[arg-type]
        self.template, self._name, self._denoiser = compose_job(*overrides), name, denoiser
        self._temporary_directory = tempfile.TemporaryDirectory() if store is None else None
        self._store = Store(self._temporary_directory.name if self._temporary_directory else store or "")

    def __enter__(self) -> "StoredRun":
        return self

    def __exit__(self, *_: object) -> None:
        if self._temporary_directory:
            self._temporary_directory.cleanup()

    def fetch_truth(self) -> Truth:
        """Return the test signals and their gold standard."""
        return self.template.gold_standard.fetch(self._store)

    def resolve_denoiser(self) -> Denoiser:
        """Return the denoiser of the constructor, or else that of the settings, after any training."""
        job = self.template
        denoiser = self._denoiser or networks.resolve_denoiser(job.denoiser, job.cell, self._store, ignore_progress)
        assert denoiser is not None
        return denoiser

    def record_result(self, draws: Draws, trace: Trace, warnings: Sequence[str]) -> JobRecord:
        """Score `draws`. Unless the store is temporary, also save `trace` and `warnings`, and print the table."""
        denoiser_name = "custom" if self._denoiser else self.template.names.denoiser
        record = ExternalJob(self.template, draws, self._name, denoiser_name).run(self._store).record
        if not self._temporary_directory:
            save_warnings(self._store, record.entry, warnings)
            results_table.update_results(self._store)
            print_table([record], {record: load_previous_record(self._store, record)})
            if len(trace.sigmas):
                print(save_trace(self._store, record.spec, trace))
        return record
