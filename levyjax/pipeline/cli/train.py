"""Train a denoiser for each prior, and measure its error against the exact oracle.

It takes the arguments that `levyjax sweep --help` lists, such as increment=laplace denoiser.steps=2000.
"""

import contextlib
import functools
from collections.abc import Sequence

import pandas as pd

import levyjax as lj
from levyjax.pipeline.cli.arguments import CommandParser
from levyjax.pipeline.cli.grid import plan_jobs
from levyjax.pipeline.cli.progress import track_progress
from levyjax.pipeline.cli.running import save_table_and_figure
from levyjax.pipeline.cli.runtime import configure_command
from levyjax.pipeline.config.overrides import format_overrides
from levyjax.pipeline.formatting import format_with_error
from levyjax.pipeline.jobs.algorithm_job import AlgorithmJob
from levyjax.pipeline.jobs.cost_estimate import estimate_training_costs
from levyjax.pipeline.jobs.denoiser_error import measure_denoiser_error
from levyjax.pipeline.jobs.networks import resolve_denoiser
from levyjax.pipeline.report.denoiser_error_figure import plot_denoiser_error
from levyjax.pipeline.report.terminal import build_plain_table, print_renderable
from levyjax.pipeline.store import compute_digest

_NOTE = "The error that each adds, as a fraction of the exact oracle's. ± is one standard error."


@configure_command()
def main(arguments: Sequence[str] | None = None) -> None:
    """Run `levyjax train` with `arguments`, which default to `sys.argv[1:]`."""
    _, hydra_arguments = CommandParser("train", __doc__).parse_known_options(arguments)
    stores = plan_jobs(hydra_arguments, ["denoiser=learned"])
    distinct_jobs = {(store.root, _build_file_stem(job)): job for job, store in stores.items()}.values()
    oracles = {job: _build_oracle(job) for job in distinct_jobs}
    costs = estimate_training_costs({job: stores[job] for job in distinct_jobs})
    with contextlib.closing(track_progress(costs)) as jobs:
        for job, progress in jobs:
            denoiser = resolve_denoiser(job.denoiser, job.cell, stores[job], progress)
            assert denoiser is not None
            errors = measure_denoiser_error(denoiser, oracles[job], job.schedule)
            title = f"{job.names.prior_label} {job.names.denoiser} {format_overrides(job.overrides)}".strip()
            _print_errors(title, errors)
            plot = functools.partial(plot_denoiser_error, errors, title)
            save_table_and_figure(stores[job], f"networks/{_build_file_stem(job)}", errors, plot)


def _build_oracle(job: AlgorithmJob) -> lj.ExactOracle:
    try:
        return lj.ExactOracle(job.cell.unit_problem.prior)
    except NotImplementedError as error:
        raise ValueError(f"levyjax train needs the exact oracle of prior={job.names.prior}: {error}") from error


def _build_file_stem(job: AlgorithmJob) -> str:
    """Return the name of the job's table and figure, or raise a ValueError if there is no denoiser to measure."""
    if job.settings.denoiser is None:
        raise ValueError(f"algorithm={job.names.algorithm} uses no denoiser. Remove that argument.")
    digest = compute_digest([job.cell.prior_key_inputs, job.settings.denoiser.to_json()])
    return f"{job.names.prior_label}-{job.names.denoiser}-{digest[:6]}".replace("/", "_")


def _print_errors(title: str, errors: pd.DataFrame) -> None:
    columns = "network", "linear"
    table = build_plain_table("σ", *columns)
    for row in errors.to_dict("records"):
        fields = (format_with_error(row[column], row[f"{column}_se"], ".1e") for column in columns)
        table.add_row(f"{row['sigma']:.3g}", *fields)
    print_renderable(title, table, [_NOTE])
