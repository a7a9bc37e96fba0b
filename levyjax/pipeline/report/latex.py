"""A table as LaTeX source that compiles under pdfLaTeX, XeLaTeX and LuaLaTeX, whatever characters it contains."""

import re
import unicodedata
from collections.abc import Sequence

from levyjax.pipeline.report.content import Entry, HighlightedText, Table

_MAX_ROWS_PER_PAGE = 40
_GREEK_MACROS = r"""
    \alpha \beta \gamma \delta \epsilon \zeta \eta \theta \iota \kappa \lambda \mu
    \nu \xi o \pi \rho \varsigma \sigma \tau \upsilon \phi \chi \psi \omega
    \mathrm{A} \mathrm{B} \Gamma \Delta \mathrm{E} \mathrm{Z} \mathrm{H} \Theta \mathrm{I} \mathrm{K} \Lambda \mathrm{M}
    \mathrm{N} \Xi \mathrm{O} \Pi \mathrm{P} \Sigma \mathrm{T} \Upsilon \Phi \mathrm{X} \Psi \Omega
"""
_MATH_SYMBOLS = {
    **dict(zip("αβγδεζηθικλμνξοπρςστυφχψωΑΒΓΔΕΖΗΘΙΚΛΜΝΞΟΠΡΣΤΥΦΧΨΩ", _GREEK_MACROS.split(), strict=True)),
    **{"±": r"\pm", "†": r"^\dagger", "‡": r"^\ddagger", "§": r"^\S", "¶": r"^\P", "×": r"\times", "−": "-"},
}
_TEXT_SYMBOLS = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[]*"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "`": r"\textasciigrave{}", '"': r'\texttt{"}'},
    **{"ß": r"\ss{}", "æ": r"\ae{}", "Æ": r"\AE{}", "ø": r"\o{}", "Ø": r"\O{}", "ł": r"\l{}", "Ł": r"\L{}"},
}
# The combining marks that LaTeX's default font encoding has an accent command for.
_ACCENT_COMMANDS = dict(
    zip("\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327", "`'^~=u.\"rHvc", strict=True)
)
_CHARACTER_COMMAND = r"\levyjaxchar"
# The command is expandable, so that it is not written to a list of tables that precedes its definition.
_CHARACTER_DEFINITION = (
    r"% Typesets a character under XeLaTeX or LuaLaTeX if a font has it, and otherwise its code point.",
    rf"\providecommand{_CHARACTER_COMMAND}[2]{{\ifdefined\Umathcode\ifdefined\CJKfamily#2\else",
    r'  \iffontchar\font"#1 #2\else[U+#1]\fi\fi\else[U+#1]\fi}',
)


def format_latex(table: Table) -> str:
    """Return a `table` environment scaled to the line width, or a `longtable` for more than 40 rows.

    Its label is `tab:` followed by the table's name.
    """
    column_spec = "{" + "".join("r" if is_numeric else "l" for is_numeric in table.numeric_columns) + "}"
    caption = rf"\caption{{{escape_latex(table.title)}. {escape_latex(table.caption)}}}\label{{tab:{table.name}}}"
    head, body = [r"\toprule", _format_row(table.header), r"\midrule"], [*map(_format_row, table.rows), r"\bottomrule"]
    if len(table.rows) <= _MAX_ROWS_PER_PAGE:
        tabular = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{\begin{tabular}" + column_spec
        lines = [r"\begin{table}\centering\small", caption, tabular, *head, *body, r"\end{tabular}}\end{table}"]
    else:
        lines = [r"{\scriptsize\begin{longtable}" + column_spec, caption + r" \\", *head, r"\endfirsthead"]
        lines += [*head, r"\endhead", *body, r"\end{longtable}}"]
    definitions = _CHARACTER_DEFINITION if any(_CHARACTER_COMMAND in line for line in lines) else ()
    return "\n".join([r"% Needs \usepackage{booktabs,graphicx,longtable}", *definitions, *lines, ""])


def escape_latex(text: str) -> str:
    """Return source that typesets `text` literally. A character outside LaTeX's default fonts uses `\\levyjaxchar`."""
    escaped = "".join(map(_escape_character, unicodedata.normalize("NFC", text)))
    return re.sub("-(?=-)", "-{}", escaped)  # TeX would join two hyphens into a dash.


def _escape_character(character: str) -> str:
    if character in _MATH_SYMBOLS:
        return f"${_MATH_SYMBOLS[character]}$"
    if character in _TEXT_SYMBOLS:
        return _TEXT_SYMBOLS[character]
    if character.isspace() or unicodedata.category(character) == "Cc":
        return " "
    if character.isascii():
        return character
    decomposed = unicodedata.normalize("NFD", character)
    base, marks = decomposed[0], decomposed[1:]
    if base.isascii() and base.isalpha() and marks in _ACCENT_COMMANDS:
        return f"\\{_ACCENT_COMMANDS[marks]}{{{base}}}"
    if base in _MATH_SYMBOLS and marks == "\u0301":
        return rf"$\acute{{{_MATH_SYMBOLS[base]}}}$"
    return f"{_CHARACTER_COMMAND}{{{ord(character):04X}}}{{{character}}}"


def _format_entry(entry: Entry) -> str:
    if isinstance(entry, str):
        return rf"\textbf{{{escape_latex(entry)}}}" if isinstance(entry, HighlightedText) else escape_latex(entry)
    text = escape_latex(re.sub(r"^-(?=\d)", "−", entry.text))
    return (rf"\textbf{{{text}}}" if entry.is_bold else text) + escape_latex(entry.marks)


def _format_row(row: Sequence[Entry]) -> str:
    return " & ".join(map(_format_entry, row)) + r" \\"
