"""The jobs of the score-accuracy study, and the paired changes between their scores."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from levyjax.metrics.paired import compute_gap_and_coverage_changes
from levyjax.pipeline.config.overrides import Override, format_overrides
from levyjax.pipeline.config.settings import Component, JobSpec
from levyjax.pipeline.jobs.algorithm_job import AlgorithmJob
from levyjax.pipeline.jobs.record import JobRecord
from levyjax.pipeline.jobs.results_table import Row, build_result_row

EXACT = "exact"
_EXACT_ORACLE = Component("levyjax.ExactOracle")
_GIBBS_SWEEP_COUNTS = (1, 4, 16, 64)


class JobPair(NamedTuple):
    """Two jobs with the same hyperparameters.

    Attributes:
        weak: The job with the less accurate denoiser.
        exact: The job with the exact oracle.
    """

    weak: AlgorithmJob
    exact: AlgorithmJob


def build_job_pairs(job: AlgorithmJob) -> dict[str, JobPair]:
    """Return a pair for each weak denoiser by its label, and last, under `EXACT`, the exact oracle's job twice.

    The weak denoiser is that of `job`. If that is an oracle with default settings, there are four short Gibbs oracles.

    Raises:
        ValueError: If the algorithm uses no denoiser, or `tuned_with` is set.
    """
    if job.settings.denoiser is None:
        raise ValueError(f"algorithm={job.names.algorithm} uses no denoiser, so it has no score to vary.")
    if job.settings.tuned_with:
        raise ValueError("score-accuracy tunes with each denoiser in turn. Remove denoiser@tuned_with.")
    exact_job = _replace_denoiser(job.spec, EXACT, _EXACT_ORACLE, [])

    def build_pair(name: str, denoiser: Component, overrides: Sequence[Override]) -> JobPair:
        weak_job = _replace_denoiser(job.spec, name, denoiser, overrides)
        if not job.tuning:
            return JobPair(weak_job, exact_job)
        tuning_overrides = [
            Override("denoiser@tuned_with", name),
            *(dataclasses.replace(item, key=item.key.replace("denoiser", "tuned_with", 1)) for item in overrides),
        ]
        return JobPair(weak_job, _replace_denoiser(job.spec, EXACT, _EXACT_ORACLE, tuning_overrides, denoiser))

    def build_gibbs_pair(sweep_count: int) -> JobPair:
        arguments = {"burn_in": sweep_count, "sweeps": sweep_count}
        overrides = [Override(f"denoiser.{name}", str(value)) for name, value in arguments.items()]
        return build_pair("gibbs", Component("levyjax.GibbsOracle", arguments), overrides)

    name, overrides = job.names.denoiser, [override for override in job.overrides if override.group == "denoiser"]
    if overrides or name not in ("gibbs", EXACT):
        pairs = {f"{name} {format_overrides(overrides)}".strip(): build_pair(name, job.settings.denoiser, overrides)}
    else:
        pairs = {str(sweep_count): build_gibbs_pair(sweep_count) for sweep_count in _GIBBS_SWEEP_COUNTS}
    return pairs | {EXACT: JobPair(exact_job, exact_job)}


def build_study_rows(pairs: Mapping[str, JobPair], records: Mapping[AlgorithmJob, JobRecord]) -> list[Row]:
    """Return a row for each pair: the weak job's row of results.csv, and the changes under the exact oracle.

    The columns with the prefix `retuned_` compare with the exact oracle under its own hyperparameters.
    """
    retuned_job, rows = pairs[EXACT].exact, []
    names = retuned_job.names
    case = [names.prior_label, names.operator, names.noise_label, names.preset, format_overrides(retuned_job.overrides)]
    for oracle, pair in pairs.items():
        weak = records[pair.weak]
        row = {"case": " ".join(case).strip(), "oracle": oracle, **build_result_row(weak)}
        exact_jobs = {"": pair.exact, "retuned_": retuned_job} if pair.weak.tuning else {"": pair.exact}
        for prefix, exact_job in exact_jobs.items():
            exact = records[exact_job]
            row[f"{prefix}exact_failed_samples"] = exact.scores.failed_samples
            for name, change in compute_gap_and_coverage_changes(weak.per_signal, exact.per_signal).items():
                columns = (f"{prefix}{name}_change{suffix}" for suffix in ("", "_se", "_p"))
                row |= dict(zip(columns, change, strict=True))
        rows.append(row)
    return rows


def _replace_denoiser(
    spec: JobSpec, name: str, denoiser: Component, overrides: Sequence[Override], tuned_with: Component | None = None
) -> AlgorithmJob:
    retained = [override for override in spec.overrides if override.group != "denoiser"]
    return AlgorithmJob(
        JobSpec(
            dataclasses.replace(spec.names, denoiser=name),
            tuple(sorted([*retained, *overrides])),
            dataclasses.replace(spec.settings, denoiser=denoiser, tuned_with=tuned_with),
        )
    )
