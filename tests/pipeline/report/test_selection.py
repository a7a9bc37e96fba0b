"""Selected, renamed and highlighted methods, and the tables and figures that show them."""

import dataclasses

import matplotlib.colors
import pytest

from levyjax.pipeline.report import figures
from levyjax.pipeline.report.content import BOLD, Number, RenderedFigure, build_table
from levyjax.pipeline.report.figures.panels import get_method_style
from levyjax.pipeline.report.formats import FORMATTERS
from levyjax.pipeline.report.reading import build_cell, build_protocol
from levyjax.pipeline.report.records import Method, Record
from levyjax.pipeline.report.selection import Selection, split_items
from levyjax.pipeline.report.tables import build_gap_table
from tests.pipeline.report.records import load_template_record

METHODS = [Method("diffpir", "exact"), Method("diffpir", "gibbs", tags=("bundled",)), Method("mine")]


def select_records(stored_methods=METHODS, **options):
    job = load_template_record()
    protocol, records = (
        build_protocol(job.spec, job.dtype),
        [Record(build_cell(job.spec), method, job, {}) for method in stored_methods],
    )
    selection = Selection(**{name: split_items(text) for name, text in options.items()})
    return protocol, selection.apply({protocol: records})[protocol]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"methods": "diffpir (gibbs, bundled),m*"}, ["diffpir (gibbs, bundled)", "mine"]),
        ({"exclude": "diffpir"}, ["mine"]),
        ({"rename": "diffpir:DiffPIR,mine:Ours: v2"}, ["DiffPIR (exact)", "DiffPIR (gibbs, bundled)", "Ours: v2"]),
        ({"methods": "*(exact)", "rename": "diffpir (exact):DiffPIR"}, ["DiffPIR"]),
    ],
)
def test_selection_selects_and_renames(options, expected):
    assert [str(record.method) for record in select_records(**options)[1]] == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"highlight": "ours"}, r"highlight=ours matches no method. The methods are: diffpir \(exact\);"),
        ({"rename": "mine"}, "rename takes OLD:NEW"),
        ({"rename": "diffpir (*):mine"}, "several methods the label 'mine'"),
        ({"exclude": "*"}, "removes every method"),
    ],
)
def test_selection_raises_on_invalid_option(options, message):
    with pytest.raises(ValueError, match=message):
        select_records(**options)


def test_colour_does_not_depend_on_selection():
    all_methods = [record.method for record in select_records()[1]]
    selected = [record.method for record in select_records(exclude="diffpir")[1]]
    assert get_method_style(selected[0], selected) == get_method_style(all_methods[-1], all_methods)


def test_method_has_one_colour_in_all_sections_and_shares_it_with_no_neighbour():
    protocol, records = select_records()
    records = [dataclasses.replace(record, method=method) for record, method in zip(records, METHODS, strict=True)]
    first, second = Selection().apply({protocol: records[:2], protocol._replace(seed=1): records[1:]}).values()
    assert [[record.method.style_index for record in section] for section in (first, second)] == [[0, 1], [1, 0]]


def test_tables_highlight_method_and_have_label():
    table = build_gap_table(*select_records(highlight="mine"))
    latex, markdown = FORMATTERS["tex"](table), FORMATTERS["md"](table)
    assert r"\textbf{mine}" in latex and r"\label{tab:gap}" in latex and "**mine**" in markdown
    assert "**diffpir" not in markdown


def test_caption_explains_only_marks_in_use():
    notes = {BOLD: "B.", "*": "Star.", "†": "Dagger."}
    assert build_table("t", "T", "C.", ["x"], [[Number(1.0, marks="†")]], notes).caption == "C. Dagger."
    assert build_table("t", "T", "C.", ["x"], [[Number(1.0, 0.1, is_bold=True)]], notes).caption.startswith("C. B. ±")


def test_calibration_figure_has_large_labelled_panels_in_distinct_colours_for_20_methods(monkeypatch):
    rendered = []
    monkeypatch.setattr(RenderedFigure, "from_figure", lambda *arguments, **_: rendered.append(arguments[3]))
    methods = [Method(f"a sampler with a long name, number {index}", "exact") for index in range(20)]
    figures.plot_calibration(*select_records(methods))
    figure = rendered[0]
    figure.get_layout_engine().execute(figure)
    assert all(min(axes.bbox.size) > 120 and axes.get_xlabel() and axes.get_ylabel() for axes in figure.axes)
    assert len({matplotlib.colors.to_hex(axes.lines[0].get_color()) for axes in figure.axes}) == 20
