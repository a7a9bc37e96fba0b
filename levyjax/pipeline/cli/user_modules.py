"""Import the user's classes from the current directory, as `python -m` does, but with the lowest priority."""

import contextlib
import os
import sys
from collections.abc import Iterator, Sequence
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType


class _DirectoryFinder(MetaPathFinder):
    """Finds top-level modules in one directory, unless they are installed or have a standard-library name."""

    def __init__(self, directory: str) -> None:
        self.directory = directory

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if path is not None or fullname in sys.stdlib_module_names:
            return None
        spec = PathFinder.find_spec(fullname, [self.directory], target)
        other_finders = [finder for finder in sys.meta_path if not isinstance(finder, _DirectoryFinder)]
        if spec is None or any(_has_code(finder.find_spec(fullname, None, target)) for finder in other_finders):
            return None
        if spec.submodule_search_locations:  # A namespace package would otherwise recompute them from `sys.path`.
            spec.submodule_search_locations = list(spec.submodule_search_locations)
        return spec


def _has_code(spec: ModuleSpec | None) -> bool:
    """Return False for no module, and for a directory without Python files, which an uninstall can leave behind."""
    if spec is None:
        return False
    directories = spec.submodule_search_locations or ()
    return spec.loader is not None or any(any(Path(directory).rglob("*.py")) for directory in directories)


@contextlib.contextmanager
def enable_user_modules() -> Iterator[None]:
    """Search the current directory for the modules that are not installed.

    Appending to `sys.path` is insufficient: a `google.py` anywhere on it shadows the namespace package `google`.
    """
    finder = _DirectoryFinder(os.getcwd())
    sys.meta_path.insert(0, finder)
    try:
        yield
    finally:
        sys.meta_path.remove(finder)
