"""Determine which export a file of samples belongs to."""

from collections.abc import Mapping
from pathlib import Path

from levyjax._files import list_directory
from levyjax.pipeline.exchange.cell_files import read_identifier
from levyjax.pipeline.exchange.exports import Export
from levyjax.pipeline.exchange.sample_files import SampleFile


def identify_export(
    file: SampleFile, exports: Mapping[str, Export], cell_path: Path | None, cell_directory: Path
) -> Export:
    """Return the export that the `cell` array of `file`, `cell_path` or the name of `file` specifies.

    Args:
        file: The file of samples.
        exports: The exports in the store, by identifier.
        cell_path: The option `cell`, an exported file.
        cell_directory: The option `cells`. A name specifies the longest stem in this directory that it contains.

    Raises:
        ValueError: If no export is specified, the store lacks it, or the three sources disagree.
    """
    name_matches = [path for path in list_directory(cell_directory, ".npz") if path.stem in file.path.stem]
    name_match = max(name_matches, key=lambda path: len(path.stem), default=None)
    sources = {"its cell array": file.export_identifier, "cell=": cell_path and read_identifier(cell_path)}
    identifiers = {source: identifier for source, identifier in sources.items() if identifier}
    if not identifiers and name_match:
        identifiers = {"its name": read_identifier(name_match)}
    if not identifiers:
        raise ValueError(
            f"Cannot determine the cell of {file.path}. Name it after a file in {cell_directory}, copy that file's "
            "cell array into it, or pass cell=FILE."
        )
    for source, identifier in identifiers.items():
        if identifier not in exports:
            raise ValueError(
                f"The store has no export with the identifier {identifier!r}, which {source} gives for {file.path}. "
                "Set store=PATH to the store of the export, or run the same export with this store."
            )

    export = exports[next(iter(identifiers.values()))]
    labels = {source: exports[identifier].label for source, identifier in identifiers.items()}
    if name_match and name_match.stem != export.name:
        labels["its name"] = name_match.stem
    if len(set(identifiers.values())) > 1 or len(set(labels.values())) > 1:
        claims = " and for ".join(f"{label} by {source}" for source, label in labels.items())
        raise ValueError(f"{file.path} is for {claims}.")
    return export
