"""The rank of one job among the bundled samplers of its cell, as the report's leaderboard gives it."""

import functools

from levyjax.pipeline.jobs.record import JobRecord
from levyjax.pipeline.report.bundled_scores import load_bundled_records
from levyjax.pipeline.report.leaderboard import LossTable
from levyjax.pipeline.report.reading import build_cell, build_protocol
from levyjax.pipeline.report.records import Method, Record

_load_bundled_records = functools.cache(load_bundled_records)  # The records cache their verdicts.


def rank_among_bundled(job: JobRecord) -> dict[str, str]:
    """Return "rank of count" for each of `LOSSES`, where `job` is counted too. It is empty if none are comparable."""
    cell, method = build_cell(job.spec), Method("", tags=("new",))
    baselines = [record for record in _load_bundled_records(build_protocol(job.spec, job.dtype)) if record.cell == cell]
    if job.point_estimate or not baselines:
        return {}
    rows = LossTable([Record(cell, method, job, {}), *baselines]).rank_methods()
    ranks = next(row.ranks for row in rows if row.method == method)
    return {loss: f"{rank:g} of {len(rows)}" for loss, (rank, _, _) in ranks.items()}
