"""The source files that a cache key covers."""

import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import levyjax as lj
from levyjax.denoisers.learned import updates
from levyjax.denoisers.learned.weights import build_abstract_denoiser
from levyjax.pipeline.store.fingerprint import compute_fingerprint, list_library_files

PACKAGE_DIRECTORY = Path(lj.__file__).resolve().parent


def test_fingerprint_covers_user_package_and_its_imports(tmp_path, monkeypatch):
    (tmp_path / "custom_package").mkdir()
    sources = {
        "custom_sampler.py": "import jax\nfrom custom_package.steps import step\n",
        "custom_package/__init__.py": "",
        "custom_package/steps.py": "import custom_constants\n",
        "custom_constants.py": "",
        "unrelated.py": "",
    }
    for name, source in sources.items():
        (tmp_path / name).write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    settings = {"algorithm": {"components": [{"_target_": "custom_sampler.Sampler"}]}}
    for name, source in sources.items():
        previous = compute_fingerprint(settings)
        (tmp_path / name).write_text(source + "edited = True\n")
        assert (compute_fingerprint(settings) == previous) == (name == "unrelated.py")


@pytest.mark.parametrize(
    ("statement", "expected_names"),
    [
        ("pass", []),
        ("from .steps import step", ["steps", "constants"]),
        ("from . import steps", ["steps", "constants"]),
        ("import research.steps as steps", ["steps", "constants"]),
        ("from research.nested import sampler", ["nested/sampler", "steps", "constants"]),
        ("from research import nested", ["nested/sampler", "steps", "constants"]),
        ("import research.constants", ["nested/sampler", "steps", "constants"]),
        ("from research import *", ["nested/sampler", "steps", "constants"]),
        ("from importlib import import_module", ["nested/sampler", "steps", "constants"]),
    ],
)
def test_fingerprint_of_modules_covers_exactly_reachable_files(tmp_path, monkeypatch, statement, expected_names):
    sources = {
        "__init__": "from .defaults import scale",
        "defaults": "",
        "prior": statement,
        "steps": "from research.constants import rate",
        "constants": "",
        "nested/sampler": "from ..steps import step",
    }
    (tmp_path / "research/nested").mkdir(parents=True)
    for name, source in sources.items():
        (tmp_path / f"research/{name}.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    settings, covered_names = {"_target_": "research.prior.Prior"}, set()
    for name, source in sources.items():
        previous = compute_fingerprint(settings, whole_packages=False)
        (tmp_path / f"research/{name}.py").write_text(source + "\nedited = True")
        if compute_fingerprint(settings, whole_packages=False) != previous:
            covered_names.add(name)
    assert covered_names == {"__init__", "defaults", "prior", *expected_names}


def test_fingerprint_covers_function_that_hydra_imports_by_path(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    settings, fingerprints = {"function": {"_target_": "hydra.utils.get_method", "path": "sensor.respond"}}, set()
    for source in ("respond = abs", "respond = round"):
        (tmp_path / "sensor.py").write_text(source)
        fingerprints.add(compute_fingerprint(settings))
    assert len(fingerprints) == 2


def test_fingerprint_covers_parameters_of_bundled_prior(monkeypatch):
    previous, read_bytes = compute_fingerprint({}), Path.read_bytes
    monkeypatch.setattr(Path, "read_bytes", lambda path: read_bytes(path) + b" " * (path.name == "photo.json"))
    assert compute_fingerprint({}) != previous


def test_fingerprint_raises_on_unknown_module():
    with pytest.raises(ValueError, match=r"levyjax\.denoisers\.missing: there is no such module"):
        compute_fingerprint({}, "laws", "denoisers.missing")
    with pytest.raises(ValueError, match=r"_target_ 'missing_package\.Sampler'"):
        compute_fingerprint({"algorithm": {"_target_": "missing_package.Sampler"}})


def test_default_fingerprint_omits_display_code_only():
    omitted = set(PACKAGE_DIRECTORY.rglob("*.py")) - set(list_library_files())
    assert {file.relative_to(PACKAGE_DIRECTORY).parts[:2] for file in omitted} == {
        ("pipeline", "cli"),
        ("pipeline", "report"),
    }


def test_network_fingerprint_covers_every_file_that_training_executes(key):
    prior, executed_files = lj.LevyProcess(lj.Laplace(), 3), set()
    state = jax.eval_shape(lambda denoiser: updates.create_train_state(denoiser, 2), build_abstract_denoiser(3, (2,)))
    sys.setprofile(lambda frame, event, argument: executed_files.add(frame.f_code.co_filename))
    try:
        jax.eval_shape(updates.run_train_steps, key, prior, state, np.arange(3), np.float32(0.1))
    finally:
        sys.setprofile(None)
    library_files = {
        file for name in executed_files if (file := Path(name).resolve()).is_relative_to(PACKAGE_DIRECTORY)
    }
    covered_files = set(list_library_files("denoisers.learned", "laws"))
    assert PACKAGE_DIRECTORY / "ops/tridiagonal.py" in library_files
    assert library_files <= covered_files
    assert not any(file.is_relative_to(PACKAGE_DIRECTORY / "samplers") for file in covered_files)
