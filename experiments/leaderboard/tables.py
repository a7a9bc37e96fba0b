"""The leaderboard's tables. Every entry is an unbiased energy distance, averaged over the cells of a part."""

import math

import numpy as np

from experiments.leaderboard.entries import PARTS
from experiments.leaderboard.scores import Results, collect_energies
from levyjax.metrics.paired import SIGNIFICANCE_LEVEL, apply_holm_correction, compute_mean_change
from levyjax.metrics.scores import compute_mean_and_error
from levyjax.metrics.verdicts import CLEAN
from levyjax.pipeline.report.content import BOLD, Entry, Number, Table, build_count, build_table
from levyjax.pipeline.report.records import Record

MAIN_PART = "levy-100"
_UNRANKED = {"*": "* In some cell, over 1% of the draws failed or the draws are dependent."}


def sort_algorithms(results: Results) -> list[str]:
    """Return the algorithms by increasing energy distance, with those that use exact draws of any kind last."""

    def get_key(name: str) -> tuple[bool, float]:
        records = results.tuned[name]
        return records[0].is_reference or bool(records[0].job.uses_exact_draws), collect_energies(records).mean()

    return sorted(results.tuned, key=get_key)


def build_summary_table(results: dict[str, Results]) -> Table:
    """Return the tuned score of each algorithm in each part."""
    names = [name for name in results if name != "control"]
    rows: list[list[Entry]] = [
        [algorithm, *(_summarize_records(results[name].tuned.get(algorithm)) for name in names)]
        for algorithm in sort_algorithms(results[MAIN_PART])
    ]
    caption = "The unbiased energy distance after tuning. Exact draws score about 0."
    return build_table("leaderboard-summary", "Leaderboard", caption, ["algorithm", *names], rows, _UNRANKED)


def build_cell_table(name: str, results: Results) -> Table:
    """Return the tuned score of each algorithm in each cell of the part `name`."""
    rows: list[list[Entry]] = []
    for algorithm in sort_algorithms(results):
        records = results.tuned[algorithm]
        clean_count = sum(record.job.assessment.label == CLEAN for record in records)
        calls = max(record.job.denoiser_calls for record in records)
        scores = [_summarize_records([record]) for record in records]
        rows.append([algorithm, build_count(calls), build_count(clean_count), *scores])
    header = ["algorithm", "calls", "clean", *map(_shorten_cell, PARTS[name].cells)]
    caption = (
        "The unbiased energy distance after tuning. calls is the largest measured number for one draw, and clean is "
        "the number of cells that are not distinguishable from the posterior."
    )
    return build_table(f"leaderboard-{name}", f"Leaderboard: {name}", caption, header, rows, _UNRANKED)


def build_defaults_table(results: dict[str, Results]) -> Table:
    """Return each sampler's score at its defaults, and the paired change from tuning, in each part."""
    algorithms = [name for name in sort_algorithms(results[MAIN_PART]) if name in results[MAIN_PART].defaults]
    rows: list[list[Entry]] = [[algorithm] for algorithm in algorithms]
    header = ["algorithm"]
    for name, (tuned, defaults) in results.items():
        changes = {
            algorithm: compute_mean_change((collect_energies(tuned[algorithm]) - collect_energies(records)).mean(0))
            for algorithm, records in defaults.items()
        }
        p_values = apply_holm_correction(np.array([change.p_value for change in changes.values()]))
        entries = {
            algorithm: Number(
                change.mean, change.standard_error, ".3f", bool(p_value < SIGNIFICANCE_LEVEL and change.mean > 0)
            )
            for (algorithm, change), p_value in zip(changes.items(), p_values, strict=True)
        }
        for algorithm, row in zip(algorithms, rows, strict=True):
            row += [_summarize_records(defaults.get(algorithm)), entries.get(algorithm, Number(math.nan))] * bool(
                defaults
            )
        header += [name, "change"] * bool(defaults)
    caption = "The unbiased energy distance at the defaults, and its change from tuning, paired by signal."
    notes = {
        **_UNRANKED,
        BOLD: "Bold is significantly worse than the defaults, at 5% with Holm's correction in a part.",
    }
    return build_table("leaderboard-defaults", "Leaderboard: defaults", caption, header, rows, notes)


def _summarize_records(records: list[Record] | None) -> Number:
    """The cells use common random numbers, so only the signals are independent."""
    if not records:
        return Number(math.nan)
    marks = "*" * any(not record.is_ranked for record in records)
    return Number(*compute_mean_and_error(collect_energies(records).mean(0)), ".3f", marks=marks)


def _shorten_cell(cell: str) -> str:
    return " ".join(override.partition("=")[2] for override in cell.split() if not override.startswith("seed="))
