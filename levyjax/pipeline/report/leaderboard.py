"""Mean ranks over all cells, and paired tests of each new method against the bundled ones."""

import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from levyjax.metrics.paired import (
    SIGNIFICANCE_LEVEL,
    apply_holm_correction,
    compute_mean_change,
    is_difference_significant,
)
from levyjax.metrics.ranking import compute_mean_ranks
from levyjax.metrics.scores import compute_mean_and_error
from levyjax.metrics.verdicts import BIASED, CLEAN, DEPENDENT, FAR_OFF, OVERCONFIDENT, UNDERCONFIDENT, WRONG_SHAPE
from levyjax.pipeline.jobs.assessment import TOO_MANY_FAILED
from levyjax.pipeline.report.captions import compute_energy_floor, describe_omitted_checks
from levyjax.pipeline.report.content import (
    BOLD,
    Entry,
    Number,
    Table,
    build_count,
    build_label,
    build_slug,
    build_table,
)
from levyjax.pipeline.report.records import Method, Record, list_cells, list_methods, select_samplers
from levyjax.pipeline.report.run_warnings import WARNING_NOTE

ENERGY, GAP = "energy distance", "gap"
LOSSES: dict[str, Callable[[Record], np.ndarray]] = {
    ENERGY: lambda record: record.job.energy,
    GAP: lambda record: record.job.per_signal.mmse_gap_db,
}
LOSS_FORMATS = {ENERGY: ".3f", GAP: ".2f"}
_FAULT_HEADINGS = {
    BIASED: "biased",
    OVERCONFIDENT: "too narrow",
    UNDERCONFIDENT: "too wide",
    WRONG_SHAPE: "wrong shape",
    FAR_OFF: "far off",
    DEPENDENT: "dependent",
}


class LeaderboardRow(NamedTuple):
    """One method's results over the cells in which there is another method."""

    method: Method
    records: list[Record]
    ranks: dict[str, tuple[float, float, float]]  # By loss: the mean rank, and the bounds of its interval.
    energy: tuple[float, float]  # The mean over cells, and its standard error.
    denoiser_calls: float
    is_partial: bool  # Whether another method ran on more cells.


class LossTable:
    """The samplers of a section, with each of their `LOSSES` as an array of shape (methods, cells, signals)."""

    def __init__(self, records: list[Record]) -> None:
        self.records = [record for record in select_samplers(records) if not record.is_reference]
        self.methods, self.cells = list_methods(self.records), list_cells(self.records)
        self.signal_count = max((record.job.num_signals for record in self.records), default=0)
        self.has_result, self.is_ranked = np.zeros((2, len(self.methods), len(self.cells)), bool)
        self.losses = {name: np.full((*self.has_result.shape, self.signal_count), np.nan) for name in LOSSES}
        for record in self.records:
            index = self.methods.index(record.method), self.cells.index(record.cell)
            self.has_result[index], self.is_ranked[index] = True, record.is_ranked
            for name, get_losses in LOSSES.items():
                self.losses[name][index][: record.job.num_signals] = get_losses(record)

    def rank_methods(self) -> list[LeaderboardRow]:
        """Return a row for each method that shares a cell with another, by mean rank in energy distance.

        Those that take an oracle's exact draws follow the others, and last are those that ran on fewer cells, since
        their means are not comparable.
        """
        ranks = {
            name: np.array(compute_mean_ranks(losses, self.has_result, self.is_ranked)).T
            for name, losses in self.losses.items()
        }
        rows, is_shared = [], self.has_result.sum(0) > 1
        shared_records = [record for record in self.records if is_shared[self.cells.index(record.cell)]]
        max_cell_count = self.has_result[:, is_shared].sum(1).max(initial=0)
        for index, method in enumerate(self.methods):
            if records := [record for record in shared_records if record.method == method]:
                method_ranks = {name: tuple(ranks[name][index]) for name in ranks}
                energy = compute_mean_and_error(_average_over_cells(self.losses[ENERGY][index, is_shared]))
                denoiser_calls = float(np.mean([record.job.denoiser_calls for record in records]))
                is_partial = bool(len(records) < max_cell_count)
                rows.append(LeaderboardRow(method, records, method_ranks, energy, denoiser_calls, is_partial))
        return sorted(rows, key=lambda row: (row.is_partial, _uses_exact_draws(row.records), row.ranks[ENERGY]))


def build_leaderboard_table(loss_table: LossTable, ranking: list[LeaderboardRow]) -> Table:
    """Return each method's mean ranks, cost, and number of cells with each verdict."""
    rows: list[list[Entry]] = []
    for method, records, ranks, energy, denoiser_calls, is_partial in ranking:
        marks = "*" * any(not record.is_ranked for record in records)
        marks += "†" * _uses_exact_draws(records)
        marks += "‡" * any(record.job.num_signals < loss_table.signal_count for record in records)
        marks += "§" * is_partial + "¶" * any(record.warning for record in records)
        row: list[Entry] = [build_label(method)]
        for mean, low, high in ranks.values():
            row += [Number(mean, format_spec=".1f", marks=marks), f"{low:.1f} to {high:.1f}"]
        clean_count = sum(record.job.assessment.label == CLEAN for record in records)
        row += [Number(*energy, ".3f", marks=marks), *map(build_count, (denoiser_calls, len(records), clean_count))]
        rows.append([*row, *(_count_cells_with_fault(records, fault) for fault in _FAULT_HEADINGS)])
    header = ["method", "rank by energy distance", "95% interval", "rank by gap", "95% interval of that"]
    header += ["energy distance", "calls", "cells", "clean", *_FAULT_HEADINGS.values()]
    caption = (
        "Means over the cells with at least two methods, which are compared on the signals that both ran. Intervals "
        "are bootstrapped over signals. The last columns count cells by verdict, where clean is not distinguishable "
        f"from the posterior. Exact draws have an energy distance of {compute_energy_floor(loss_table.records):.3f}."
        f"{describe_omitted_checks(loss_table.records)}"
    )
    mark_notes = {
        "*": "* Last in a cell where too many samples failed or the draws are dependent.",
        "†": "† Takes an oracle's exact denoising draws, which a network does not have, and so is listed apart.",
        "¶": WARNING_NOTE,
        "‡": "‡ On fewer signals, which makes a clean verdict more likely.",
        "§": "§ On fewer cells, so its means are not comparable with the others. It affects ranks only in those cells.",
    }
    return build_table("leaderboard", "Leaderboard", caption, header, rows, mark_notes)


def build_cell_rank_table(loss_table: LossTable, ranking: list[LeaderboardRow]) -> Table:
    """Return each method's rank by energy distance in each cell. It has no rows unless several cells are ranked."""
    cells = list_cells(record for row in ranking for record in row.records)
    rows: list[list[Entry]] = [[build_label(row.method)] for row in ranking if len(cells) > 1]
    for cell in cells if rows else ():
        arrays = loss_table.losses[ENERGY], loss_table.has_result, loss_table.is_ranked
        ranks = compute_mean_ranks(*(array[:, [loss_table.cells.index(cell)]] for array in arrays)).mean
        for entries, row in zip(rows, ranking, strict=True):
            entries.append(Number(ranks[loss_table.methods.index(row.method)], format_spec="g"))
    caption = "By energy distance, among the methods that ran on the cell."
    return Table("cell-ranks", "Ranks in each cell", caption, ["method", *map(str, cells)], rows, is_collapsed=True)


def build_versus_tables(loss_table: LossTable, ranking: list[LeaderboardRow]) -> list[Table]:
    """Return a table of paired tests against the bundled methods, if there are any, for each other method."""
    baselines = [row.method for row in ranking if row.records[0].is_bundled]
    new_methods = [row.method for row in ranking if not row.records[0].is_bundled]
    return [_build_versus_table(loss_table, method, baselines) for method in new_methods if baselines]


def _uses_exact_draws(records: list[Record]) -> bool:
    return any(record.job.uses_exact_draws for record in records)


def _count_cells_with_fault(records: list[Record], fault: str) -> Number:
    """The count is NaN if no verdict in `records` has a check for `fault`."""
    verdicts = [record.job.assessment.verdict for record in records if record.job.assessment.label != TOO_MANY_FAILED]
    is_checked = any(check.fault == fault for verdict in verdicts for check in verdict.checks)
    return build_count(sum(verdict.has_fault(fault) for verdict in verdicts) if is_checked else np.nan)


def _build_versus_table(loss_table: LossTable, method: Method, baselines: list[Method]) -> Table:
    pairs = [[loss_table.methods.index(method), loss_table.methods.index(baseline)] for baseline in baselines]
    rows: list[list[Entry]] = [[build_label(baseline)] for baseline in baselines]
    header = ["against"]
    for name, losses in loss_table.losses.items():
        differences = [np.subtract(*losses[pair])[loss_table.is_ranked[pair].all(0)] for pair in pairs]
        changes = [compute_mean_change(_average_over_cells(difference)) for difference in differences]
        p_values = apply_holm_correction(np.array([change.p_value for change in changes]))
        for row, pair, change, p_value in zip(rows, pairs, changes, p_values, strict=True):
            has_result, is_ranked = loss_table.has_result[pair].all(0), loss_table.is_ranked[pair]
            marks, is_bold = "*" * (not is_ranked[:, has_result].all()), bool(p_value < SIGNIFICANCE_LEVEL)
            row += [
                Number(change.mean, change.standard_error, LOSS_FORMATS[name], is_bold, marks),
                Number(p_value, format_spec=".2g"),
                _count_outcomes(losses[pair][:, has_result], is_ranked[:, has_result]),
            ]
        header += [name, f"{name} p", f"{name} won/tied/lost"]
    caption = (
        "Its score minus each bundled sampler's on the same signals, averaged over the cells that both ran: below "
        "zero, it is better. p is from a paired t-test with Holm's correction. A cell is won or lost by the same test, "
        "uncorrected."
    )
    mark_notes = {
        BOLD: "Bold is p below 5%.",
        "*": "* Without the cells in which one of them is not ranked, which that one loses.",
    }
    name, title = f"versus-{build_slug(method)}", f"{method} against the bundled samplers"
    return build_table(name, title, caption, header, rows, mark_notes)


def _count_outcomes(losses: np.ndarray, is_ranked: np.ndarray) -> str:
    """Return "won/tied/lost" for the first of two methods, from `losses` of shape (2, cells, signals)."""

    def compare_in_cell(cell: int) -> int:
        if not is_ranked[:, cell].all():
            return int(is_ranked[1, cell]) - int(is_ranked[0, cell])
        first, second = losses[:, cell]
        return int(np.sign(np.nanmean(first - second))) if is_difference_significant(first, second) else 0

    outcomes = [compare_in_cell(cell) for cell in range(losses.shape[1])]
    return "/".join(str(outcomes.count(sign)) for sign in (-1, 0, 1))


def _average_over_cells(losses: np.ndarray) -> np.ndarray:
    """Return one mean per signal. Cells use common random numbers, so only the signals are independent."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        return np.nanmean(losses, axis=0)
