"""The tables and figures of a report, independent of the output format."""

__lazy_modules__ = ["matplotlib", "matplotlib.figure"]

import io
import math
import re
from collections.abc import Mapping
from typing import NamedTuple, Self

import matplotlib
from matplotlib.figure import Figure

from levyjax.pipeline.formatting import format_with_error
from levyjax.pipeline.report.captions import STANDARD_ERROR_NOTE
from levyjax.pipeline.report.records import Method
from levyjax.pipeline.store import compute_digest

BOLD = "bold"  # The key of the note that explains bold numbers.
# Without their dates and random identifiers, the files of equal figures are equal.
_FORMAT_METADATA: dict[str, dict] = {"png": {}, "pdf": {"CreationDate": None}, "svg": {"Date": None}}
_VECTOR_STYLE: dict = {"pdf.fonttype": 42, "svg.hashsalt": "levyjax"}  # Publishers reject Type 3 fonts.


class Number(NamedTuple):
    """A numeric table entry, with its standard error and its footnote marks."""

    value: float
    error: float | None = None
    format_spec: str = ".2f"
    is_bold: bool = False
    marks: str = ""

    @property
    def text(self) -> str:
        """The formatted value and standard error."""
        return format_with_error(self.value, math.nan if self.error is None else self.error, self.format_spec)


class HighlightedText(str):
    """The label of a method that tables emphasize."""


type Entry = str | Number


class Table(NamedTuple):
    """A table. `name` is the stem of its files, and `is_collapsed` its initial state on the page."""

    name: str
    title: str
    caption: str
    header: list[str]
    rows: list[list[Entry]]
    is_collapsed: bool = False

    @property
    def numeric_columns(self) -> list[bool]:
        """Whether each column has a `Number`."""
        return [any(isinstance(row[column], Number) for row in self.rows) for column in range(len(self.header))]


class RenderedFigure(NamedTuple):
    """A figure in each format, by suffix. `name` is the stem of its files, and `is_collapsed` its state on the page."""

    name: str
    title: str
    caption: str
    files: Mapping[str, bytes]
    is_collapsed: bool = False

    @classmethod
    def from_figure(cls, name: str, title: str, caption: str, figure: "Figure", is_collapsed: bool = False) -> Self:
        """Render `figure` in each format."""
        return cls(name, title, caption, render_formats(figure), is_collapsed)

    @property
    def png(self) -> bytes:
        """The image on the page."""
        return self.files["png"]


def build_table(
    name: str,
    title: str,
    caption: str,
    header: list[str],
    rows: list[list[Entry]],
    mark_notes: Mapping[str, str] | None = None,
    is_collapsed: bool = False,
) -> Table:
    """Return a table whose caption ends with the notes of those marks, `BOLD` and "±" that its numbers have."""
    numbers = [entry for row in rows for entry in row if isinstance(entry, Number)]
    marks = {mark for number in numbers for mark in (*number.marks, BOLD * number.is_bold, *number.text)}
    notes = [note for mark, note in {**(mark_notes or {}), "±": STANDARD_ERROR_NOTE}.items() if mark in marks]
    return Table(name, title, " ".join([caption, *notes]), header, rows, is_collapsed)


def build_label(method: Method) -> str:
    """Return the table entry that names `method`."""
    return HighlightedText(method) if method.is_highlighted else str(method)


def build_count(value: float) -> Number:
    """Return an entry without decimal places."""
    return Number(value, format_spec=".0f")


def render_formats(figure: "Figure") -> dict[str, bytes]:
    """Return `figure` as PNG, PDF and SVG, by suffix. Its layout is fixed after the first."""
    files = {}
    with matplotlib.rc_context(_VECTOR_STYLE):
        for suffix, metadata in _FORMAT_METADATA.items():
            figure.savefig(file := io.BytesIO(), format=suffix, dpi=100, metadata=metadata)
            figure.set_layout_engine(None)
            files[suffix] = file.getvalue()
    return files


def build_slug(label: object) -> str:
    """Return a portable file name for `label`. It ends in a digest unless the label is a simple one."""
    text = str(label)
    words = "-".join(re.findall(r"[a-z0-9_]+", text.lower()))
    if re.fullmatch(r"[a-z0-9_]{1,30}( [a-z0-9_]{1,30}| \([a-z]+\))?", text):
        return words
    return f"{words[:40]}-{compute_digest(text)[:6]}".lstrip("-")
