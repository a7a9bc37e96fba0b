"""The file formats of a table, each of which escapes a user's text."""

import math
import re

from levyjax.pipeline.formatting import format_csv_rows
from levyjax.pipeline.report.content import Entry, HighlightedText, Number, Table
from levyjax.pipeline.report.latex import format_latex


def format_markdown(table: Table) -> str:
    """Return a GitHub-flavoured Markdown table, followed by its caption."""

    def format_entry(entry: Entry) -> str:
        if isinstance(entry, str):
            return f"**{_escape_markdown(entry)}**" if isinstance(entry, HighlightedText) else _escape_markdown(entry)
        return (f"**{entry.text}**" if entry.is_bold else entry.text) + _escape_markdown(entry.marks)

    alignments = ["---:" if is_numeric else "---" for is_numeric in table.numeric_columns]
    rows = [[*map(format_entry, table.header)], alignments, *([*map(format_entry, row)] for row in table.rows)]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows) + f"\n{_escape_markdown(table.caption)}\n"


def format_csv(table: Table) -> str:
    """Return CSV with unrounded numbers, whose standard errors and marks are in separate columns. NaN is empty."""
    columns: list[list[str | float | None]] = []
    for heading, entries in zip(table.header, zip(*table.rows, strict=True), strict=True):
        numbers = [entry if isinstance(entry, Number) else Number(math.nan) for entry in entries]
        columns.append([heading, *(entry if isinstance(entry, str) else _drop_nan(entry.value) for entry in entries)])
        if any(number.error is not None for number in numbers):
            columns.append([f"{heading} se", *(_drop_nan(number.error) for number in numbers)])
        if any(marks := [("bold " * number.is_bold + number.marks).strip() for number in numbers]):
            columns.append([f"{heading} marks", *marks])
    return format_csv_rows(zip(*columns, strict=True))


def _escape_markdown(text: str) -> str:
    return re.sub(r"([\\`*\[\]<>|&$~]|(?<!\w)_|_(?!\w))", r"\\\1", " ".join(text.split()))


def _drop_nan(value: float | None) -> float | None:
    return None if value is None or math.isnan(value) else value


FORMATTERS = {"md": format_markdown, "tex": format_latex, "csv": format_csv}
