"""Write one HTML page from a store, with its tables as Markdown, LaTeX and CSV, and its figures as PNG, PDF and SVG."""

from collections.abc import Sequence
from pathlib import Path

from upath import UPath

from levyjax._archive import replace_atomically
from levyjax.pipeline.cli.arguments import CommandParser
from levyjax.pipeline.cli.runtime import configure_command
from levyjax.pipeline.jobs.record import RECORD_DIRECTORY
from levyjax.pipeline.report.page import PAGE_FILE, render_files
from levyjax.pipeline.report.reading import read_records
from levyjax.pipeline.report.sections import build_sections
from levyjax.pipeline.report.selection import Selection, split_items
from levyjax.pipeline.store import Store
from levyjax.pipeline.store.backends import open_backend

_SELECTION_OPTIONS = {
    "methods": "the methods to show, separated by commas: names of algorithms or whole labels, with any wildcards",
    "exclude": "the methods to omit",
    "rename": "pairs OLD:NEW, separated by commas",
    "highlight": "the methods to emphasize",
}


@configure_command()
def main(arguments: Sequence[str] | None = None) -> None:
    """Run `levyjax report` with `arguments`, where None means `sys.argv[1:]`."""
    parser = CommandParser("report", __doc__)
    parser.add_path_option("store", "results", "the directory or bucket that the sweeps wrote to")
    parser.add_path_option(
        "output_directory", None, "where to write the report, without writing to the store (default: STORE/report)"
    )
    for name, description in _SELECTION_OPTIONS.items():
        parser.add_option(name, None, description, split_items)
    options = parser.parse_options(arguments)
    selection = Selection(**{name: getattr(options, name) or () for name in _SELECTION_OPTIONS})
    store = _open_store(options.store, read_only=options.output_directory is not None)
    output_directory = open_backend(options.output_directory or store.root / "report").root

    records, warnings = read_records(store)
    if not records:
        raise ValueError(" ".join([f"The store {store.root} has no finished job that can be read.", *warnings]))
    for name, content in render_files(store, build_sections(records, selection), warnings).items():
        _write_file(output_directory / name, content)
    print(*warnings, f"The report is {output_directory / PAGE_FILE}, with its tables and figures beside it.", sep="\n")


def _open_store(root: str, read_only: bool) -> Store:
    """Open a store that has jobs. A writable one caches the metrics that an earlier release did not record."""
    store = Store(root, read_only=True)
    if not (store.list_files(RECORD_DIRECTORY) or store.list_files("jobs")):
        raise ValueError(f"The store {store.root} has no finished job. Run a sweep, or select another with store=PATH.")
    try:
        return store if read_only else Store(root)
    except OSError as error:
        raise OSError(
            f"Cannot write the report to the store {root}: {error.__cause__ or error}. "
            "Select another destination with output_directory=PATH."
        ) from error


def _write_file(path: Path | UPath, content: bytes) -> None:
    if isinstance(path, Path):
        with replace_atomically(path) as file:
            file.write(content)
    else:
        path.write_bytes(content)  # An upload to a bucket is atomic.
