"""The files of a report: one self-contained HTML page, and each section's tables and figures."""

import base64
import itertools

import jinja2

from levyjax._files import list_directory
from levyjax.pipeline.report.content import HighlightedText, Number, RenderedFigure, Table
from levyjax.pipeline.report.formats import FORMATTERS
from levyjax.pipeline.report.sections import Section
from levyjax.pipeline.report.trace_files import load_traces
from levyjax.pipeline.store import Store

PAGE_FILE = "index.html"
_NETWORK_CAPTION = (
    "The squared distance from the exact oracle, divided by the oracle's squared error, beside a linear denoiser's."
)


def render_files(store: Store, sections: list[Section], notes: list[str]) -> dict[str, bytes]:
    """Return the content of each file by relative path. The page includes the traces and networks in `store`."""
    files = {PAGE_FILE: _render_page(store, sections, notes).encode()}
    for section in sections:
        for item in itertools.chain.from_iterable(section.subsections.values()):
            stem = f"{section.name}/{item.name}"
            if isinstance(item, Table):
                # The name is the LaTeX label, which must be distinct in a document with tables of several sections.
                table = item._replace(name=f"{section.name}-{item.name}") if len(sections) > 1 else item
                files |= {f"{stem}.{suffix}": formatter(table).encode() for suffix, formatter in FORMATTERS.items()}
            else:
                files |= {f"{stem}.{suffix}": content for suffix, content in item.files.items()}
    return files


def _render_page(store: Store, sections: list[Section], notes: list[str]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("levyjax.pipeline.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    environment.tests["table"] = lambda item: isinstance(item, Table)
    environment.tests["highlighted"] = lambda entry: isinstance(entry, HighlightedText)
    environment.tests["numeric"] = lambda entry: isinstance(entry, Number)
    networks = [
        RenderedFigure(file.stem, f"Network {file.stem}", _NETWORK_CAPTION, {"png": file.read_bytes()})
        for file in list_directory(store.root / "networks", ".png")
    ]
    traces = [
        RenderedFigure(title, title, caption, {"png": png}, is_collapsed=index > 0)
        for index, (title, caption, png) in enumerate(load_traces(store))
    ]
    appendices = {"traces": ("Traces", traces), "networks": ("Trained networks", networks)}
    return environment.get_template("page.html").render(sections=sections, appendices=appendices, notes=notes)
