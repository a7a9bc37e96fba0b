"""The API reference is current and complete, the manual's links resolve, and its examples run."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from docs import generate_api
from levyjax.pipeline.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
CODE_BLOCK = re.compile(r"^```(?P<language>\w*)\n(?P<code>.*?)^```", re.MULTILINE | re.DOTALL)
# A block that starts with this comment is the content of a file, and not a step of the page's program.
FILE_COMMENT = re.compile(r"# ([\w/]+\.(?:py|yaml))\n")
# `jax.distributed.initialize` needs a cluster.
CLUSTER_CALL = "jax.distributed.initialize()\n"


def read_prose(page):
    return CODE_BLOCK.sub("", page.read_text("utf-8"))


def find_anchors(page):
    """Return the anchors that GitHub generates for the headings of `page`."""
    headings = re.findall(r"^#+ (.+)", read_prose(page), re.MULTILINE)
    return {generate_api.format_anchor(heading) for heading in headings}


def find_undocumented_parameters(definition):
    """Return the parameters that the docstring neither lists in a section nor names in backticks."""
    documented = set()
    for section in definition.docstring:
        if section.kind == "text":
            documented |= set(re.findall(r"`(\w+)", section.value))
        elif section.kind in ("parameters", "attributes"):
            documented |= {item.name.lstrip("*") for item in section.value}
    return [name for name in definition.signature.parameters if name not in documented]


@pytest.fixture(scope="module")
def definitions():
    """Every public definition by name, except overrides, which their base class documents."""
    parents = [definition for section in generate_api.build_sections().values() for definition in section]
    members = {f"{parent.name}.{member.name}": member for parent in parents for member in parent.members}
    return {parent.name: parent for parent in parents} | members


def test_api_reference_equals_generator_output():
    is_current = generate_api.OUTPUT_PATH.read_text("utf-8") == generate_api.render_reference()
    assert is_current, "docs/api.md is out of date. Run `python -m docs.generate_api`."


def test_public_definitions_have_docstrings(definitions):
    assert [name for name, definition in definitions.items() if not definition.docstring] == []


def test_public_definitions_document_each_parameter(definitions):
    undocumented = {
        name: parameters
        for name, definition in definitions.items()
        if definition.signature is not None and (parameters := find_undocumented_parameters(definition))
    }
    assert undocumented == {}


def test_docstrings_list_no_unknown_parameter(definitions):
    unknown = [
        f"{name}({item.name})"
        for name, definition in definitions.items()
        for section in definition.docstring
        if section.kind == "parameters" and definition.signature is not None
        for item in section.value
        if item.name.lstrip("*") not in definition.signature.parameters
    ]
    assert unknown == []


def test_command_line_page_lists_every_command():
    text = (ROOT / "docs/command-line.md").read_text("utf-8")
    assert set(re.findall(r"^\| `levyjax ([\w-]+)", text, re.MULTILINE)) == set(main._COMMAND_SUMMARIES)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    broken_links = []
    for link in re.findall(r"\]\((?!\w+://)([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", read_prose(page))):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in find_anchors(target)):
            broken_links.append(link)
    assert broken_links == []


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if "```python" in page.read_text("utf-8") and page != generate_api.OUTPUT_PATH],
    ids=lambda page: page.name,
)
def test_python_examples_run(page, tmp_path):
    """The blocks of a page run in order, as one program, in a directory that holds the files that the page shows."""
    program = ""
    for block in CODE_BLOCK.finditer(page.read_text("utf-8")):
        if comment := FILE_COMMENT.match(block["code"]):
            (tmp_path / comment[1]).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / comment[1]).write_text(block["code"], "utf-8")
        elif block["language"] == "python":
            program += block["code"].replace(CLUSTER_CALL, "")
    if "import torch" in program:
        pytest.importorskip("torch")
    (tmp_path / "example.py").write_text(program, "utf-8")
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    result = subprocess.run(
        [sys.executable, "example.py"], cwd=tmp_path, env=environment, capture_output=True, text=True, check=False
    )
    assert result.returncode == 0, result.stderr
