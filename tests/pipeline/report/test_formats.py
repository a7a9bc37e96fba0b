"""The escaping of a user's text in Markdown, LaTeX and CSV."""

import csv
import io

import pytest

from levyjax.pipeline.formatting import format_csv_rows
from levyjax.pipeline.report.content import Number, Table
from levyjax.pipeline.report.formats import format_csv, format_markdown
from levyjax.pipeline.report.latex import escape_latex, format_latex
from tests.pipeline.report.records import SPECIAL_CHARACTERS

TABLE = Table("t", "T", "c", ["name", "x"], [[SPECIAL_CHARACTERS, Number(-1.0, 0.5, is_bold=True, marks="†")]])


def parse_csv(text):
    return list(csv.reader(io.StringIO(text, newline="")))


def test_format_markdown_escapes_special_characters():
    assert r"| =a_b\<script\>\|\*\$x^\$ 100% {\\ | **-1.00 ± 0.50**† |" in format_markdown(TABLE)


def test_format_csv_escapes_formulas_and_separates_errors_and_marks():
    header, row = parse_csv(format_csv(TABLE._replace(header=["name", "=1+1"])))
    assert header == ["name", "'=1+1", "'=1+1 se", "'=1+1 marks"]
    assert row == [f"'{SPECIAL_CHARACTERS}", "-1.0", "0.5", "bold †"]


@pytest.mark.parametrize("formula", ["=1+1", "+1", "-1+2", "@SUM(A1)", "\t=1+1", "\r=1+1", " =1+1", "＝1+1"])
def test_format_csv_rows_escapes_formulas_but_not_numbers(formula):
    assert parse_csv(format_csv_rows([[formula, -1.5, "a=1"]])) == [[f"'{formula}", "-1.5", "a=1"]]


def test_format_latex_escapes_special_characters():
    expected = r"=a\_b\textless{}script\textgreater{}\textbar{}{*}\$x\textasciicircum{}\$ 100\% \{\textbackslash{}"
    assert expected in format_latex(TABLE)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("ΠGDM λ", r"$\Pi$GDM $\lambda$"),
        ("Αέω", r"$\mathrm{A}$$\acute{\epsilon}$$\omega$"),
        ("ré e\u0301 č ß", r"r\'{e} \'{e} \v{c} \ss{}"),
        ("扩散", r"\levyjaxchar{6269}{扩}\levyjaxchar{6563}{散}"),
        ("ą", r"\levyjaxchar{0105}{ą}"),
        ("a--b\n\0c", "a-{}-b  c"),
    ],
)
def test_escape_latex_replaces_characters_outside_default_fonts(text, expected):
    assert escape_latex(text) == expected


def test_format_latex_defines_character_command_only_if_used():
    assert r"\levyjaxchar" not in format_latex(TABLE)
    source = format_latex(TABLE._replace(title="扩"))
    assert source.index(r"\providecommand\levyjaxchar") < source.index(r"\levyjaxchar{6269}")
