"""File system queries that raise I/O errors. `Path.exists` and `Path.glob` report such an error as absence."""

from pathlib import Path
from typing import cast

from upath import UPath


def path_exists(path: Path | UPath) -> bool:
    """Return whether `path` exists. Any other failure to look it up raises `OSError`."""
    try:
        path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return False
    return True


def list_directory[AnyPath: Path | UPath](directory: AnyPath, suffix: str = "") -> list[AnyPath]:
    """Return the sorted entries of `directory` whose names end with `suffix`; none if it does not exist."""
    try:
        return sorted((cast(AnyPath, path) for path in directory.iterdir() if path.name.endswith(suffix)), key=str)
    except (FileNotFoundError, NotADirectoryError):
        return []
