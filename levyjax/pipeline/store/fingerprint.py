"""A digest of the source code that computes a result, so that an edit invalidates the cached entries."""

import ast
import functools
import importlib.util
import re
import site
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from levyjax._archive import compute_checksum
from levyjax.pipeline.config.settings import iterate_targets
from levyjax.pipeline.store.entries import DIGEST_LENGTH

_PACKAGE_NAME = "levyjax"
_PACKAGE_DIRECTORY = Path(__file__).resolve().parents[2]
# These only display results, so an edit to them does not invalidate the store.
_DISPLAY_DIRECTORIES = _PACKAGE_DIRECTORY / "pipeline/cli", _PACKAGE_DIRECTORY / "pipeline/report"
# A module with one of these words may import a name that is computed at run time.
_DYNAMIC_IMPORT = re.compile(rb"\b(importlib|__import__|modules|pkgutil|runpy|hydra|exec|eval|lazy_loader)\b")
_SITE_DIRECTORIES = [Path(directory).resolve() for directory in (*site.getsitepackages(), site.getusersitepackages())]


def compute_fingerprint(settings: object, *modules: str, whole_packages: bool = True) -> str:
    """Return a digest of levyjax's source and bundled priors, and of the user's source that `settings` refer to.

    The user's source is that of each `_target_`, and what it imports from outside site-packages.

    Args:
        settings: JSON in which any mapping may have a `_target_`.
        modules: Names relative to levyjax, such as `"denoisers.learned"`. If there are any, the digest covers only
            these modules of levyjax, and those that they import directly or indirectly.
        whole_packages: Whether a user's module stands for its top-level package. If False, the digest omits the
            modules that no target imports, such as a sampler in the package of a prior.

    Raises:
        ValueError: If a name in `modules`, or the package of a `_target_`, does not exist.
    """
    targets = {target for target in iterate_targets(settings) if _get_target_package(target) != _PACKAGE_NAME}
    prior_parameters = sorted(_PACKAGE_DIRECTORY.glob("priors/*/*.json"))
    files = [*list_library_files(*modules), *prior_parameters, *_list_user_files(targets, whole_packages)]
    return compute_checksum(b"\0".join(file.read_bytes() for file in files))[:DIGEST_LENGTH]


def list_library_files(*modules: str) -> list[Path]:
    """Return the source files of `modules` and of their transitive imports in levyjax; by default, of all modules."""
    if not modules:
        excluded = {file for directory in _DISPLAY_DIRECTORIES for file in directory.rglob("*.py")}
        return sorted(set(_PACKAGE_DIRECTORY.rglob("*.py")) - excluded)
    files: set[Path] = set()
    for module in modules:
        if (file := _find_library_file(f"{_PACKAGE_NAME}.{module}")) is None:
            raise ValueError(f"Cannot fingerprint {_PACKAGE_NAME}.{module}: there is no such module.")
        files.update(file.parent.rglob("*.py") if file.name == "__init__.py" else [file])
    pending = set(files)
    while pending:
        pending = {imported for file in pending for imported in _iterate_library_imports(file)} - files
        files |= pending
    return sorted(files)


def _iterate_library_imports(file: Path) -> Iterator[Path]:
    for name in _parse_imports(file.read_bytes()):
        if name.endswith(".*"):  # levyjax's modules use only the names that they import explicitly.
            continue
        # In `from a import b`, `b` is a submodule or an attribute of `a`.
        if imported := _find_library_file(name) or _find_library_file(name.rpartition(".")[0]):
            yield imported


def _find_library_file(module: str) -> Path | None:
    """Return the source file of a module of levyjax, given its absolute name. Any other name gives None."""
    package, *parts = module.split(".")
    if package != _PACKAGE_NAME:
        return None
    path = _PACKAGE_DIRECTORY.joinpath(*parts)
    candidates = path / "__init__.py", path.with_name(f"{path.name}.py")
    return next((file for file in candidates if file.is_file()), None)


def _list_user_files(targets: Iterable[str], whole_packages: bool) -> list[Path]:
    """Return the source files that define `targets`, and those outside site-packages that they import."""
    files: dict[Path, str] = {}  # With the dotted name of each, by which they are sorted on any machine.
    pending, visited = set(targets), set(targets)
    while pending:
        package, *parts = pending.pop().split(".")
        for root in _find_package_paths(package):
            for file in _resolve_name(root, [] if whole_packages else parts):
                if file not in files:
                    files[file] = ".".join([package, *file.relative_to(root).parts]).removesuffix(".py")
                    imported = _list_user_imports(file.read_bytes(), files[file]) - visited
                    pending |= imported
                    visited |= imported
    return sorted(files, key=lambda file: (files[file], file))


def _resolve_name(path: Path, parts: Sequence[str]) -> list[Path]:
    """Return the files that define the dotted name `parts` in the package or module at `path`.

    A name of a package gives all its files, since any of its modules can be reached as an attribute.
    """
    if not path.is_dir():
        return [path] if path.is_file() else []
    if not parts or parts[0] == "*":
        return list(path.rglob("*.py"))
    children = "__init__.py", f"{parts[0]}.py", parts[0]
    return [file for child in children for file in _resolve_name(path / child, parts[1:])]


def _list_user_imports(source: bytes, module: str) -> set[str]:
    """Return the absolute names that the user's `module` imports from outside site-packages."""
    package, names = module.partition(".")[0], set()
    for name in _parse_imports(source):
        level = len(name) - len(name.lstrip("."))
        names.add(".".join([*module.split(".")[:-level], name[level:]]) if level else name)
    if _DYNAMIC_IMPORT.search(source):
        names.add(package)
    return {name for name in names if (root := name.partition(".")[0]) == package or _is_user_package(root)}


def _get_target_package(target: str) -> str:
    package = target.partition(".")[0]
    if package not in sys.modules and importlib.util.find_spec(package) is None:
        raise ValueError(f"Cannot import _target_ {target!r}: there is no module {package!r} on sys.path.")
    return package


def _find_package_paths(package: str) -> list[Path]:
    """Return the directories of a top-level package, or the file of a top-level module or script."""
    spec = sys.modules[package].__spec__ if package in sys.modules else importlib.util.find_spec(package)
    if spec and (spec.submodule_search_locations or spec.has_location):
        return [Path(location).resolve() for location in spec.submodule_search_locations or [str(spec.origin)]]
    script = getattr(sys.modules.get(package), "__file__", None)
    return [Path(script).resolve()] if script else []


def _is_user_package(package: str) -> bool:
    if package == _PACKAGE_NAME or package in sys.stdlib_module_names:
        return False
    paths = _find_package_paths(package)
    return not any(path.is_relative_to(directory) for path in paths for directory in _SITE_DIRECTORIES)


@functools.cache
def _parse_imports(source: bytes) -> frozenset[str]:
    """Return the names that `source` imports: `a.b` for `from a import b`, and `a.b` and `a.*` for `import a.b`.

    The name of a relative import has its leading dots.
    """
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except SyntaxError:  # A file that does not parse cannot have been imported.
        return frozenset()
    names = set()
    for node in nodes:
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
            names |= {f"{alias.name.partition('.')[0]}.*" for alias in node.names if not alias.asname}
        elif isinstance(node, ast.ImportFrom):
            prefix = "." * node.level + (f"{node.module}." if node.module else "")
            names |= {prefix + alias.name for alias in node.names}
    return frozenset(names)
