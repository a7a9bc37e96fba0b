"""Write the files of a bundled test set, and the tables of docs/results/."""

import json
from pathlib import Path

import numpy as np

from levyjax._archive import compute_checksum
from levyjax.pipeline.datasets import bundled
from levyjax.pipeline.report.content import Table
from levyjax.pipeline.report.formats import format_markdown
from levyjax.pipeline.store import Arrays

RESULTS_DIRECTORY = Path(__file__).parents[1] / "docs/results"


def write_table(table: Table) -> None:
    """Write `table` to its own page in `RESULTS_DIRECTORY`."""
    (RESULTS_DIRECTORY / f"{table.name}.md").write_text(f"# {table.title}\n\n{format_markdown(table)}", "utf-8")


def write_archive(test_set: str, name: str, metadata: dict, arrays: Arrays) -> None:
    """Write the file `name` of `test_set`, and update the checksums."""
    (bundled.DATA / test_set).mkdir(exist_ok=True)
    np.savez_compressed(bundled.DATA / test_set / name, allow_pickle=False, about=json.dumps(metadata), **arrays)
    write_checksums(test_set)


def write_checksums(test_set: str) -> None:
    """Record the checksum of each archive of `test_set`."""
    directory = bundled.DATA / test_set
    checksums = {file.name: compute_checksum(file.read_bytes()) for file in sorted(directory.glob("*.npz"))}
    (directory / bundled.CHECKSUM_FILE).write_text(json.dumps(checksums, indent=2) + "\n")
    bundled.load_contents.cache_clear()
