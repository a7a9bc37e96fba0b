"""JAX's compilation caches in a command: the persistent one on disk, and the one in memory."""

import contextlib
import os
import re
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

import jax
import platformdirs

from levyjax._files import list_directory

_CACHE_WARNING = re.compile(
    r"Error (?P<operation>reading|writing) persistent compilation cache entry for '(?P<program>.*?)': (?P<cause>.*)"
)
_MEMORY_MAP_PATH = Path("/proc/self/maps")
_MAX_MEMORY_MAPPINGS = 40_000  # Linux's default limit is 65,530, and one sampler needs about 2,000.


@contextlib.contextmanager
def enable_compilation_cache() -> Iterator[None]:
    """Cache every compiled program in the user's cache directory, unless JAX's environment variables differ."""
    defaults = {
        "jax_compilation_cache_dir": str(platformdirs.user_cache_path("levyjax") / "compiled"),
        "jax_persistent_cache_min_compile_time_secs": 0.0,
    }
    for option, value in defaults.items():
        if option.upper() not in os.environ:
            jax.config.update(option, value)
    with _handle_cache_warnings(jax.config.values["jax_compilation_cache_dir"]):
        yield


def release_compiled_programs() -> None:
    """Clear JAX's in-memory caches before Linux's limit on memory mappings, at which XLA crashes, is reached."""
    if _MEMORY_MAP_PATH.exists() and _MEMORY_MAP_PATH.read_bytes().count(b"\n") > _MAX_MEMORY_MAPPINGS:
        jax.clear_caches()


@contextlib.contextmanager
def _handle_cache_warnings(directory: str) -> Iterator[None]:
    """Delete the entries that JAX cannot read, and report all other cache failures in one line.

    JAX warns once per program and never overwrites an entry, so a truncated one would warn on every run. The warning
    precedes the compilation, so JAX rewrites a deleted entry in the same run.
    """
    show_other_warning, is_reported = warnings.showwarning, False

    def show_warning(
        message: Warning | str,
        category: type[Warning],
        filename: str,
        lineno: int,
        file: TextIO | None = None,
        line: str | None = None,
    ) -> None:
        nonlocal is_reported
        if not (failure := _CACHE_WARNING.match(str(message))):
            show_other_warning(message, category, filename, lineno, file, line)
            return
        is_repaired = failure["operation"] == "reading" and _delete_entries(Path(directory), failure["program"])
        if not (is_repaired or is_reported):
            is_reported = True
            print(
                f"Cannot update the compilation cache {directory} ({failure['cause']}). Results are unaffected. "
                "Set JAX_COMPILATION_CACHE_DIR to a writable directory to avoid recompilation.",
                file=sys.stderr,
            )

    with warnings.catch_warnings():
        warnings.filterwarnings("always", _CACHE_WARNING.pattern)
        warnings.showwarning = show_warning
        yield


def _delete_entries(directory: Path, program: str) -> bool:
    """Delete every entry of `program`, since JAX's warning omits the hash. Return whether any was deleted."""
    try:
        paths = [path for path in list_directory(directory, "-cache") if path.name.startswith(f"{program}-")]
        for path in paths:
            path.unlink(missing_ok=True)
    except OSError:
        return False
    return bool(paths)
