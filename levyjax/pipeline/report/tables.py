"""The tables of a section: scores by cell and method."""

import functools
import json
from collections.abc import Callable

import numpy as np

from levyjax.metrics.accuracy import compute_ideal_gap_db
from levyjax.metrics.comparison import INTERVAL_LEVEL
from levyjax.metrics.coverage import compute_ideal_coverage, is_covered
from levyjax.metrics.paired import is_difference_significant
from levyjax.metrics.scores import compute_mean_and_error
from levyjax.metrics.verdicts import BIASED, FAR_OFF, OVERCONFIDENT
from levyjax.pipeline.jobs.assessment import DENSITY_COVERAGE_NOTE, UNRANKED_NOTE
from levyjax.pipeline.report.captions import (
    IMAGE_COLUMNS,
    IMAGE_SCORES_NOTE,
    SEPARATE_MODES_NOTE,
    compute_energy_floor,
    describe_omitted_checks,
)
from levyjax.pipeline.report.content import BOLD, Entry, Number, Table, build_count, build_label, build_table
from levyjax.pipeline.report.leaderboard import ENERGY, GAP, LOSS_FORMATS, LOSSES
from levyjax.pipeline.report.records import Protocol, Record, list_methods, select_samplers, sort_names, sort_records
from levyjax.pipeline.report.run_warnings import WARNING_NOTE

type _HeaderAndRows = tuple[list[str], list[list[Entry]]]

_MARK_NOTES = {
    BOLD: "A bold number is the best of its cell.",
    "†": "† No worse than the best by a paired t-test at 5%.",
    "§": "§ High, but the samples are biased or too narrow: see the verdict.",
    "*": UNRANKED_NOTE,
    "‡": "‡ On fewer signals.",
    "¶": WARNING_NOTE,
}
_build_table = functools.partial(build_table, mark_notes=_MARK_NOTES)
_COVERAGE_LEVELS = np.arange(1, 10) / 10
_DISTRIBUTION_METRICS = (
    *("energy", "jump_energy", "wasserstein", "jump_wasserstein"),
    *("variance_ratio", "rank_error", "tarp_error", "jump_position_error"),
)


def build_gap_table(protocol: Protocol, records: list[Record]) -> Table:
    """Return the MMSE gap of each method in each cell."""
    caption = (
        f"The squared error of the mean of {protocol.num_samples} samples over that of the posterior mean, in dB. "
        f"A perfect sampler scores about {compute_ideal_gap_db(protocol.num_samples):.2f}, and a perfect point "
        "estimate 0, so the two kinds are compared separately."
    ) + f" {SEPARATE_MODES_NOTE}" * any(record.has_separate_modes for record in records)
    return _build_table("gap", "MMSE gap", caption, *_tabulate_loss(protocol, records, GAP))


def build_energy_table(protocol: Protocol, records: list[Record]) -> Table:
    """Return the energy distance of each sampler in each cell."""
    caption = f"From the true posterior, at most 1. Exact draws score {compute_energy_floor(records):.3f}."
    return _build_table(
        "energy", "Energy distance", caption, *_tabulate_loss(protocol, select_samplers(records), ENERGY)
    )


def build_coverage_tables(protocol: Protocol, records: list[Record]) -> list[Table]:
    """Return the interval, density and ball coverage of each sampler in each cell."""
    ideal, samplers = compute_ideal_coverage(0.9, protocol.num_samples), select_samplers(records)

    def build_interval_entry(record: Record) -> Number:
        return Number(*record.job.comparison.compute_interval_coverage(), marks=_format_marks(protocol, record))

    def build_region_table(name: str, title: str, definition: str, score: str) -> Table:
        def build_entry(record: Record) -> Number:
            summary = record.job.scores.summary()
            has_fault = any(map(record.job.assessment.verdict.has_fault, (BIASED, OVERCONFIDENT, FAR_OFF)))
            marks = _format_marks(protocol, record) + "§" * (summary[score] >= ideal and has_fault)
            return Number(summary[score], summary[f"{score}_se"], marks=marks)

        caption = f"{definition} A perfect sampler scores {ideal:.3f}."
        return _build_table(name, title, caption, *_pivot_by_prior(samplers, build_entry))

    interval_caption = (
        f"How often a true value lies in the central {INTERVAL_LEVEL:.0%} interval of its samples. A perfect sampler "
        f"scores {INTERVAL_LEVEL:.2f}. Less means samples that are too narrow or biased, and more too wide."
    )
    density_definition = (
        "How often the true signal is as probable as the densest 90% of the samples. Less than the ideal means samples "
        f"that are too narrow. {DENSITY_COVERAGE_NOTE} It is uninformative if the prior has an atom."
    )
    ball_definition = "How often the true signal is as close to the posterior mean as the closest 90% of the samples."
    interval_rows = _pivot_by_prior(samplers, build_interval_entry)
    return [
        _build_table(
            "interval-coverage", f"Interval coverage at {INTERVAL_LEVEL:.0%}", interval_caption, *interval_rows
        ),
        build_region_table("coverage", "Density coverage at 90%", density_definition, "coverage_90"),
        build_region_table("ball-coverage", "Ball coverage at 90%", ball_definition, "ball_coverage_90"),
    ]


def build_calibration_table(protocol: Protocol, records: list[Record]) -> Table:
    """Return the density coverage of each sampler at levels 10% to 90%."""

    def build_entries(record: Record) -> list[Entry]:
        ranks = record.job.per_signal.density_rank
        return [Number(*compute_mean_and_error(is_covered(ranks, level))) for level in _COVERAGE_LEVELS]

    headings = [f"{level:.0%}" for level in _COVERAGE_LEVELS]
    header, rows = _tabulate_records(select_samplers(records), headings, build_entries)
    if rows:
        ideal = [Number(compute_ideal_coverage(level, protocol.num_samples)) for level in _COVERAGE_LEVELS]
        rows.insert(0, ["any", "a perfect sampler", *ideal])
    caption = f"Coverage by posterior density. {DENSITY_COVERAGE_NOTE}"
    return _build_table("calibration", "Coverage at each level", caption, header, rows, is_collapsed=True)


def build_verdict_table(records: list[Record]) -> Table:
    """Return the verdict of each sampler, with the tests that determine it."""

    def build_entries(record: Record) -> list[Entry]:
        _, label, verdict = record.job.assessment
        checks = verdict.reasons or [min(verdict.checks, key=lambda check: check.p_value)]
        return [label, "; ".join(map(str, checks)), build_count(verdict.num_signals)]

    header, rows = _tabulate_records(select_samplers(records), ["verdict", "test", "signals"], build_entries)
    caption = (
        "One-sided tests against the gold standard's draws, at a family-wise level of 5%. If none rejects, the one "
        f"with the smallest p-value is shown.{describe_omitted_checks(records)}"
    )
    return _build_table("verdicts", "Verdicts", caption, header, rows, is_collapsed=True)


def build_distribution_table(records: list[Record]) -> Table:
    """Return the distribution metrics of each sampler, with their floors."""

    def build_entries(record: Record) -> list[Entry]:
        summary = record.job.comparison.summary()
        entries: list[Entry] = []
        for name in _DISTRIBUTION_METRICS:
            entries.append(Number(summary[name], summary[f"{name}_se"], ".3f"))
            entries.append(Number(summary[f"{name}_floor"], format_spec=".3f"))
        return entries

    headings = [heading for name in _DISTRIBUTION_METRICS for heading in (name, f"{name} floor")]
    header, rows = _tabulate_records(select_samplers(records), headings, build_entries)
    caption = (
        "A floor is the score of equally many draws from the gold standard. The jump metrics use the prior's features: "
        "the jumps of a Lévy process, and by default the signal itself."
    )
    return _build_table("distributions", "Distances between distributions", caption, header, rows, is_collapsed=True)


def build_image_table(records: list[Record]) -> Table:
    """Return the PSNR and SSIM of each job on images, beside those of exact draws."""

    def build_entries(record: Record) -> list[Entry]:
        scores = record.image_scores
        return [
            Number(scores[name], scores[f"{name}_se"], format_spec) for name, (_, format_spec) in IMAGE_COLUMNS.items()
        ]

    headings = [heading for heading, _ in IMAGE_COLUMNS.values()]
    header, rows = _tabulate_records([record for record in records if record.image_scores], headings, build_entries)
    return _build_table("images", "PSNR and SSIM", IMAGE_SCORES_NOTE, header, rows)


def build_cost_table(records: list[Record]) -> Table:
    """Return the hyperparameters, costs and failure counts of each job."""

    def build_entries(record: Record) -> list[Entry]:
        job, hyperparameters = record.job, record.hyperparameters.items()
        return [
            ", ".join(f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in hyperparameters),
            record.tuning_objective + ", at the edge" * bool(job.tuned and job.tuned.at_edge),
            build_count(job.num_signals),
            Number(job.seconds, format_spec=".1f"),
            *map(build_count, (job.denoiser_calls, job.scores.failed_samples, job.scores.unconverged_references)),
        ]

    headings = ["hyperparameters", "tuned on", "signals", "seconds", "calls", "failed", "unconverged"]
    header, rows = _tabulate_records(records, headings, build_entries)
    caption = (
        "Seconds of sampling, with any compilation, on the machine that ran the job; denoiser calls for one draw; "
        "samples that are not finite; and signals whose gold standard missed its tolerance, which stay in the scores."
    )
    return _build_table("costs", "Settings, costs and failures", caption, header, rows, is_collapsed=True)


def _tabulate_loss(protocol: Protocol, records: list[Record], loss: str) -> _HeaderAndRows:
    """Tabulate the mean of `LOSSES[loss]`, with each cell's minimum in bold and † on those tied with it."""
    get_losses = LOSSES[loss]

    def build_entry(record: Record) -> Number:
        comparable = [
            other
            for other in records
            if (other.cell, other.job.point_estimate) == (record.cell, record.job.point_estimate)
            and other.is_ranked
            and not other.is_reference
        ]
        losses, marks, is_best = get_losses(record), _format_marks(protocol, record), False
        if record in comparable and len(comparable) > 1:
            # Means over different signals are not comparable, so the best is one of those with the most signals.
            best = min(
                comparable, key=lambda other: (-other.job.num_signals, compute_mean_and_error(get_losses(other))[0])
            )
            is_best, best_losses = record is best, get_losses(best)[: len(losses)]
            is_worse = is_difference_significant(losses, best_losses) and np.nanmean(losses - best_losses) > 0
            marks += "†" * (not is_best and not is_worse)
        return Number(*compute_mean_and_error(losses), LOSS_FORMATS[loss], is_best, marks)

    return _pivot_by_prior(records, build_entry)


def _pivot_by_prior(records: list[Record], build_entry: Callable[[Record], Number]) -> _HeaderAndRows:
    """Tabulate in the paper's layout: a column for each prior, and a row for each operator and method."""
    priors, rows = sort_names(record.cell.prior for record in records), []
    for operator in sort_names(record.cell.operator for record in records):
        operator_records = [record for record in records if record.cell.operator == operator]
        for method in list_methods(operator_records):
            entries: dict[str, Entry] = {
                record.cell.prior: build_entry(record) for record in operator_records if record.method == method
            }
            rows.append([operator, build_label(method), *(entries.get(prior, "") for prior in priors)])
    return ["operator", "method", *priors], rows


def _tabulate_records(
    records: list[Record], headings: list[str], build_entries: Callable[[Record], list[Entry]]
) -> _HeaderAndRows:
    """Tabulate with a row for each record, which starts with its cell and its method."""
    rows = [[str(record.cell), build_label(record.method), *build_entries(record)] for record in sort_records(records)]
    return ["cell", "method", *headings], rows


def _format_marks(protocol: Protocol, record: Record) -> str:
    return (
        "*" * (not record.is_ranked)
        + "‡" * (record.job.num_signals < protocol.num_signals)
        + "¶" * bool(record.warning)
    )
