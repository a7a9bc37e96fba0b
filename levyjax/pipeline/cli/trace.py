"""Find the noise level at which each sampler leaves the true path: the posterior plus the noise of that level.

It takes the arguments that `levyjax sweep --help` lists, and uses the same test signals and tuned values.
"""

from collections.abc import Sequence

from levyjax.pipeline.cli.arguments import CommandParser
from levyjax.pipeline.cli.compilation_cache import release_compiled_programs
from levyjax.pipeline.cli.grid import DEFAULT_ALGORITHMS, plan_jobs
from levyjax.pipeline.cli.runtime import configure_command
from levyjax.pipeline.jobs.algorithm_job import AlgorithmJob
from levyjax.pipeline.jobs.networks import resolve_denoiser
from levyjax.pipeline.jobs.stage import ignore_progress
from levyjax.pipeline.report.trace_files import save_trace
from levyjax.pipeline.store import Store
from levyjax.tracing import Trace
from levyjax.tracing.run import MAX_DRAW_COUNT, record_paths, select_signal_count
from levyjax.tracing.trace import build_trace


@configure_command()
def main(arguments: Sequence[str] | None = None) -> None:
    """Run `levyjax trace` with `arguments`, which default to `sys.argv[1:]`."""
    _, hydra_arguments = CommandParser("trace", __doc__).parse_known_options(arguments)
    for job, store in plan_jobs(hydra_arguments, [DEFAULT_ALGORITHMS]).items():
        release_compiled_programs()
        print(f"\n{job.label}", flush=True)
        print(trace := _trace_job(job, store))
        if len(trace.sigmas):
            print(save_trace(store, job.spec, trace))


def _trace_job(job: AlgorithmJob, store: Store) -> Trace:
    """Trace the first test signals of `job`. The gold standard, the tuning and the network are those in `store`."""
    truth, (sampler, schedule) = job.gold_standard.fetch(store), job.fetch_tuned(store, ignore_progress)
    denoiser = resolve_denoiser(job.denoiser, job.cell, store, ignore_progress)
    draw_count = min(max(job.settings.preset.num_samples, 2), MAX_DRAW_COUNT)
    y = truth.y[: select_signal_count(job.problem.prior.length, draw_count)]
    recorder = record_paths(
        job.key, sampler, denoiser, job.problem, y, draw_count, schedule=schedule, budget=job.settings.budget
    )
    return build_trace(recorder, truth.samples, truth.converged)
