"""Print the results as Markdown: the ranges for each call, and the outliers."""

from pathlib import Path

import pandas as pd

from benchmarks.common import print_header, print_row
from benchmarks.interfaces.problems import SINGLE, SIZES

_MAX_ROWS, _MIN_SECONDS = 8, 0.1  # Rows per table, and the minimum warm time of a listed ratio.
_RELATIVE_WORK = {str(size): size.signals * size.length / SINGLE.length for size in SIZES}


def print_summary(file: Path) -> None:
    rows = pd.read_csv(file).fillna(dict.fromkeys(("law", "operator", "part", "note"), ""))
    print(f"\n{len(rows)} cases in {rows.spent.sum() / 60:.0f} minutes. Cold seconds / warm seconds / peak host MB.")
    print("* Times are extrapolated from a subset, and memory is that of the subset.")
    print_header("Call", *(f"{size.signals:,} × {size.length:,}" for size in SIZES))
    for call, call_rows in rows.groupby("call", sort=False):
        print_row(f"`{call}`", *(_format_ranges(call_rows[call_rows["size"] == str(size)]) for size in SIZES))

    ok = rows[rows.status == "ok"]
    slow = ok[ok.warm > _MIN_SECONDS]
    _print_largest("Slowest cold, in seconds", ok, ok.cold)
    _print_largest("Slowest cold at one short signal, in seconds", ok, ok.cold[ok["size"] == str(SINGLE)])
    _print_largest(
        "Warm, over the call's fastest at that size", slow, ok.warm / ok.groupby(["call", "size"]).warm.transform("min")
    )
    _print_largest("Warm, over that of one short signal times the work", slow, _compute_scaling_ratio(ok))
    _print_largest("Most host memory, in MB", ok, ok.host_mb)
    _print_largest("Most device memory, in MB", ok, ok.device_mb)
    if len(rows_with_notes := rows[rows.note != ""]):
        print_header("Case", "Status", "Cold", "Note")
        for row in rows_with_notes.itertuples():
            print_row(_format_case(row), row.status, _format_number(row.cold), row.note.replace("|", "\\|"))


def _format_ranges(rows: pd.DataFrame) -> str:
    ok = rows[rows.status == "ok"]
    parts = [f"{count} {status}" for status, count in rows.status.value_counts().items() if status != "ok"]
    if len(ok):
        bounds = [
            dict.fromkeys(map(_format_number, ok[name].agg(["min", "max"]))) for name in ("cold", "warm", "host_mb")
        ]
        parts.insert(0, " / ".join(map("–".join, bounds)) + ("*" if ok.part.any() else ""))
    return ", ".join(parts)


def _compute_scaling_ratio(ok: pd.DataFrame) -> pd.Series:
    """Return the superlinear factor of warm time, relative to the call's slowest case on one short signal."""
    single_seconds = ok[ok["size"] == str(SINGLE)].groupby("call").warm.max()
    ratio = ok.warm / (ok.call.map(single_seconds) * ok["size"].map(_RELATIVE_WORK))
    return ratio[ratio > 1]


def _print_largest(title: str, rows: pd.DataFrame, statistic: pd.Series) -> None:
    largest = (
        rows.assign(statistic=statistic.reindex(rows.index)).dropna(subset="statistic").nlargest(_MAX_ROWS, "statistic")
    )
    if len(largest):
        print_header(title, "Case", "Cold", "Warm")
        for row in largest.itertuples():
            print_row(
                _format_number(row.statistic), _format_case(row), _format_number(row.cold), _format_number(row.warm)
            )


def _format_case(row: tuple) -> str:
    return " ".join(filter(None, (f"`{row.call}`", row.law, row.operator, row.size))) + ("*" if row.part else "")


def _format_number(value: float) -> str:
    return "" if pd.isna(value) else f"{value:,.0f}" if value >= 10 else f"{value:.2g}"
