"""Text formats that several commands write: CSV, and a value with its standard error."""

import csv
import io
import math
from collections.abc import Iterable

# Spreadsheets in East Asian locales also evaluate the full-width forms.
_FORMULA_PREFIXES = tuple("=+-@＝＋－＠")


def escape_csv_field[Value](value: Value) -> Value | str:
    """Prefix an apostrophe to a string that a spreadsheet would evaluate as a formula. Other values are unchanged."""
    if isinstance(value, str) and value.lstrip().startswith(_FORMULA_PREFIXES):
        return f"'{value}"
    return value


def format_csv_rows(rows: Iterable[Iterable[object]]) -> str:
    """Return `rows` as CSV, with `escape_csv_field` applied to each field. Pass numbers as numbers, not strings."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(escape_csv_field, row) for row in rows)
    return text.getvalue()


def format_with_error(value: float, error: float = math.nan, format_spec: str = ".2f") -> str:
    """Return "value ± error". A NaN `error` is omitted, and a NaN `value` gives "-"."""
    if math.isnan(value):
        return "-"
    return f"{value:{format_spec}}" if math.isnan(error) else f"{value:{format_spec}} ± {error:{format_spec}}"
