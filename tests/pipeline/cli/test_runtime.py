"""The state of a command's process: signals during start-up, the user's modules, and the compilation cache."""

import importlib
import signal
import subprocess
import sys
import warnings
from pathlib import Path

import jax
import numpy as np
import pytest
from jax.experimental.compilation_cache.compilation_cache import reset_cache

from levyjax.pipeline.cli.compilation_cache import enable_compilation_cache
from levyjax.pipeline.cli.user_modules import enable_user_modules

REPOSITORY = Path(__file__).parents[3]
requires_lazy_imports = pytest.mark.skipif(sys.version_info < (3, 15), reason="__lazy_modules__ needs Python 3.15")

# Runs `python -m experiments.COMMAND`, and sends a signal when it first imports a third-party package. Like an optional
# import, it suppresses the exception of a signal handler.
SIGNAL_DURING_IMPORT = """
import runpy, signal, sys

is_sent = False

def send_signal(event, arguments):
    global is_sent
    if not is_sent and event == "import" and arguments[0].partition(".")[0] in ("jax", "numpy", "hydra", "upath"):
        is_sent = True
        try:
            signal.raise_signal({signal_number})
        except BaseException:
            pass

signal.signal(signal.SIGINT, signal.default_int_handler)
sys.addaudithook(send_signal)
runpy.run_module("experiments.{command}", run_name="__main__")
"""


def run_python(*arguments):
    return subprocess.run([sys.executable, *arguments], cwd=REPOSITORY, capture_output=True, text=True, timeout=120)


@requires_lazy_imports
@pytest.mark.parametrize(
    ("command", "signal_number", "expected_status"),
    [
        ("sweep", signal.SIGINT, 130),
        ("score", signal.SIGTERM, 143),
        *(
            pytest.param(command, signal.SIGINT, 130, marks=pytest.mark.exhaustive)
            for command in ("score_accuracy", "train", "report", "export")
        ),
    ],
)
def test_command_exits_with_signal_status_during_imports(command, signal_number, expected_status):
    process = run_python("-c", SIGNAL_DURING_IMPORT.format(signal_number=signal_number, command=command), "--help")
    assert (process.returncode, process.stderr) == (expected_status, "Interrupted.\n")


@requires_lazy_imports
def test_top_level_help_imports_no_dependency():
    process = run_python(
        "-S", "-c", "from levyjax.pipeline.cli.main import main; main()", "--help"
    )  # No site-packages.
    assert process.returncode == 0, process.stderr
    assert "score-accuracy" in process.stdout


def test_user_modules_are_importable_and_shadow_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry not in ("", ".")])
    (tmp_path / "site/lab_package/__pycache__").mkdir(parents=True)  # As an uninstall can leave it.
    monkeypatch.syspath_prepend(tmp_path / "site")
    (tmp_path / "lab_package").mkdir()
    (tmp_path / "lab_package/sampler.py").write_text("from lab_constants import WEIGHT")
    (tmp_path / "lab_constants.py").write_text("WEIGHT = 3")
    # A regular package, a namespace package, a standard module, and one that only Windows has.
    reserved_names = ["optax", "orbax", "wave", "winreg"]
    for name in reserved_names:
        (tmp_path / f"{name}.py").touch()
        monkeypatch.delitem(sys.modules, name, raising=False)
    with enable_user_modules():
        assert importlib.import_module("lab_package.sampler").WEIGHT == 3
        specs = [importlib.util.find_spec(name) for name in reserved_names]
    assert not [spec for spec in specs if spec and str(tmp_path) in str(spec.origin)]
    for name in ("lab_package", "lab_package.sampler", "lab_constants"):
        del sys.modules[name]
    assert importlib.util.find_spec("lab_constants") is None


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    """The directory that `enable_compilation_cache` selects. JAX's options are restored afterwards."""
    options = ["jax_compilation_cache_dir", "jax_persistent_cache_min_compile_time_secs"]
    previous_values = {option: jax.config.values[option] for option in options}
    for option in options:
        monkeypatch.delenv(option.upper(), raising=False)
    monkeypatch.setattr("platformdirs.user_cache_path", lambda name: tmp_path / name)
    yield tmp_path / "levyjax/compiled"
    for option, value in previous_values.items():
        jax.config.update(option, value)
    reset_cache()


def run_two_programs():
    """Compile two programs as a new process would. Any warning is an error."""
    reset_cache()
    with warnings.catch_warnings(action="error"), enable_compilation_cache():
        assert jax.jit(lambda x: x + 1)(np.float32(3)).item() == 4
        assert jax.jit(lambda x: x * 2)(np.float32(3)).item() == 6


@pytest.mark.parametrize("retained_bytes", [0, 100])
def test_compilation_cache_rewrites_truncated_entries(cache_directory, capsys, retained_bytes):
    run_two_programs()
    entries = sorted(cache_directory.iterdir())
    assert len(entries) == 2
    for entry in entries:
        entry.write_bytes(entry.read_bytes()[:retained_bytes])
    run_two_programs()
    assert all(entry.stat().st_size > retained_bytes for entry in entries)
    modification_times = [entry.stat().st_mtime_ns for entry in entries]
    run_two_programs()
    assert [entry.stat().st_mtime_ns for entry in entries] == modification_times
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize("failure", ["create directory", "write entry"])
def test_compilation_cache_reports_unwritable_directory_in_one_line(cache_directory, capsys, failure):
    # Permission bits do not restrict root, so the paths are made invalid.
    if failure == "create directory":
        cache_directory.parent.touch()
    else:
        run_two_programs()
        for entry in cache_directory.iterdir():
            entry.unlink()
            entry.symlink_to(cache_directory / "absent/entry")
    run_two_programs()
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith(f"Cannot update the compilation cache {cache_directory} ")


def test_compilation_cache_passes_other_warnings_through(cache_directory):
    with pytest.warns(UserWarning, match="unrelated"), enable_compilation_cache():
        warnings.warn("unrelated", stacklevel=1)
