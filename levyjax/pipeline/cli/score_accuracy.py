"""Measure what the exact oracle changes in each algorithm's scores, with the hyperparameters held and retuned.

It takes the arguments that `levyjax sweep --help` lists.
The weak denoiser is the one that is selected, or else four short Gibbs oracles.
"""

import functools
from collections.abc import Sequence

import pandas as pd

from levyjax.pipeline.cli.arguments import CommandParser
from levyjax.pipeline.cli.grid import DEFAULT_ALGORITHMS, plan_jobs
from levyjax.pipeline.cli.running import run_jobs, save_table_and_figure
from levyjax.pipeline.cli.runtime import configure_command
from levyjax.pipeline.jobs.score_accuracy import build_job_pairs, build_study_rows
from levyjax.pipeline.report.study_figure import draw_study
from levyjax.pipeline.report.study_table import print_study
from levyjax.pipeline.store import compute_entry_key


@configure_command()
def main(arguments: Sequence[str] | None = None) -> None:
    """Run `levyjax score-accuracy` with `arguments`, which default to `sys.argv[1:]`."""
    _, hydra_arguments = CommandParser("score-accuracy", __doc__).parse_known_options(arguments)
    stores = plan_jobs(hydra_arguments, [DEFAULT_ALGORITHMS])
    pairs = {job: build_job_pairs(job) for job in stores}
    study_stores = {member: stores[job] for job in stores for pair in pairs[job].values() for member in pair}
    records = {job: result.record for job, result in run_jobs(study_stores)}
    for store in dict.fromkeys(stores.values()):
        jobs = [job for job in stores if stores[job] is store]
        study = pd.DataFrame(row for job in jobs for row in build_study_rows(pairs[job], records))
        print_study(study)
        name = f"studies/score-accuracy-{compute_entry_key({'jobs': list(study.entry)})[:8]}"
        save_table_and_figure(store, name, study, functools.partial(draw_study, study))
