"""Run a sweep's jobs through a Hydra launcher, such as submitit's for Slurm."""

__lazy_modules__ = ["submitit", "submitit.core.job_environment", "submitit.core.utils"]

import dataclasses
import signal
import sys
import time
import traceback

import jax
from hydra._internal.callbacks import Callbacks
from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.types import HydraContext
from omegaconf import DictConfig
from submitit import JobEnvironment
from submitit.core.job_environment import SignalHandler
from submitit.core.utils import FailedSubmissionError, UncompletedJobError

from levyjax.pipeline.cli.grid import Grid, check_jobs
from levyjax.pipeline.cli.hosts import join_hosts
from levyjax.pipeline.cli.running import run_and_plot
from levyjax.pipeline.cli.runtime import configure_worker
from levyjax.pipeline.config.settings import JobSpec, RuntimeSettings
from levyjax.pipeline.jobs.algorithm_job import AlgorithmJob
from levyjax.pipeline.jobs.record import JobRecord
from levyjax.pipeline.store import Store, compute_entry_key

# Slurm can send the warning of a time limit 60 s early, and Python starts later than the job.
_TIMEOUT_MARGIN_SECONDS = 120


def launch_jobs(grid: Grid) -> list[tuple[JobRecord, Store]]:
    """Check every job, submit them all, and wait for their records.

    Raises:
        ChildProcessError: If the submission or a job fails.
    """
    jax.config.update("jax_platforms", "cpu")  # This process computes nothing, and must not reserve an accelerator.
    jobs = check_jobs(grid)
    stores = dict(jobs.values())
    config = grid.launcher_config
    task = _Task([grid.settings[index] for index in jobs], [_compute_environment_key(job) for job in stores])
    context = HydraContext(config_loader=grid.tree.hydra.config_loader, callbacks=Callbacks(config))
    launcher = Plugins.instance().instantiate_launcher(hydra_context=context, task_function=task, config=config)

    print(f"Submitting {len(stores)} job(s). Their logs are under {config.hydra.sweep.dir}.", file=sys.stderr)
    for index, job in enumerate(stores):
        print(f"#{index}: {job.label}", file=sys.stderr)
    try:
        returns = launcher.launch([grid.points[index] for index in jobs], initial_job_idx=0)
    except (FailedSubmissionError, UncompletedJobError) as error:
        raise ChildProcessError(str(error).strip()) from error
    return [(result.return_value, store) for result, store in zip(returns, stores.values(), strict=True)]


@dataclasses.dataclass(frozen=True)
class _Task:
    """The function that a launcher pickles, and calls for each job in a process whose signals it handles."""

    settings: list[tuple[JobSpec, RuntimeSettings]]
    environment_keys: list[str]

    def __call__(self, config: DictConfig) -> JobRecord:
        hydra_config = HydraConfig.get()
        try:
            if "timeout_min" in hydra_config.launcher:
                requeue_late_preemption(hydra_config.launcher.timeout_min, hydra_config.launcher.get("signal_delay_s"))
            return self._run_job(hydra_config.job.num)
        except Exception as error:
            traceback.print_exc()  # Hydra returns the exception without its traceback, and logs a success.
            raise ChildProcessError(
                f"Job {hydra_config.job.id} failed: {type(error).__name__}: {error}\n"
                f"Its log is under {hydra_config.sweep.dir}. The jobs that finished are in the store."
            ) from error

    def _run_job(self, index: int) -> JobRecord:
        spec, runtime = self.settings[index]
        with configure_worker():
            join_hosts(runtime.distributed)
            job = AlgorithmJob(spec)
            if _compute_environment_key(job) != self.environment_keys[index]:
                raise ValueError("The source code, or JAX's version or float type, differs from that at submission.")
            ((record, _),) = run_and_plot({job: Store(runtime.store, runtime.save_every)})
        return record


def requeue_late_preemption(timeout_minutes: int, signal_delay_seconds: int | None) -> None:
    """Make submitit count its signal as a timeout only near the time at which Slurm warns of the time limit.

    submitit receives one signal for both events, and counts it as a timeout in the last 20% or 10 minutes of the limit.
    A job that is preempted then would not be requeued under `max_num_timeout=0`.
    """
    handler = getattr(signal.getsignal(JobEnvironment._usr_sig()), "__self__", None)
    if isinstance(handler, SignalHandler):
        seconds_to_warning = 60 * timeout_minutes - (signal_delay_seconds or 0) - _TIMEOUT_MARGIN_SECONDS
        deadline = handler._start_time + seconds_to_warning
        handler.has_timed_out = lambda: time.time() >= deadline  # type: ignore[method-assign]


def _compute_environment_key(job: AlgorithmJob) -> str:
    """Return a digest of the source code and of JAX's settings. Unlike `job.entry`, it is the same on every device."""
    return compute_entry_key({"code": job.code})
