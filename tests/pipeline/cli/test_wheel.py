"""The built wheel, used in a project that has its own `experiments/` and `conf/`."""

import os
import subprocess
import sys
import zipfile
from importlib.metadata import PathDistribution
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder

REPOSITORY = Path(__file__).parents[3]

# Hydra builds the algorithm while it plans the jobs, so the command ends before it compiles a sampler.
USER_SAMPLER = """
import levyjax as lj
from levyjax.evaluate import noise_level

def build_sampler(weight):
    raise ValueError(f"weight={weight}; {lj.evaluate.__name__} is a {type(lj.evaluate).__name__}; {lj.__file__}")
"""
PROJECT_FILES = {
    "experiments/__init__.py": "",
    "experiments/train.py": "print('the project trains')",
    "experiments/samplers.py": USER_SAMPLER,
    "conf/config.yaml": "learning_rate: 0.1",
    "conf/algorithm/mine.yaml": "_target_: experiments.samplers.build_sampler\nweight: 0.3",
    **{f"{name}.py": "raise SystemExit('shadowed')" for name in ("random", "numpy", "scipy", "optax", "orbax")},
}


@pytest.fixture(scope="module")
def site_directory(tmp_path_factory):
    """The contents of the wheel."""
    directory = tmp_path_factory.mktemp("site")
    (wheel,) = WheelBuilder(str(REPOSITORY)).build(
        directory=str(tmp_path_factory.mktemp("dist")), versions=["standard"]
    )
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(directory)
    return directory


def test_wheel_contains_one_top_level_package_with_its_data(site_directory):
    assert [path.name for path in site_directory.iterdir() if path.suffix != ".dist-info"] == ["levyjax"]
    for directory, installed in [("conf", "levyjax/conf"), ("levyjax", "levyjax")]:
        sources = [path for path in (REPOSITORY / directory).rglob("*.*") if "__pycache__" not in path.parts]
        expected = [site_directory / installed / path.relative_to(REPOSITORY / directory) for path in sources]
        assert expected and [path for path in expected if not path.exists()] == []


def test_installed_command_coexists_with_project_packages(site_directory, tmp_path):
    project = tmp_path / "project"
    for name, text in PROJECT_FILES.items():
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text(text)
    (entry_point,) = PathDistribution(next(site_directory.glob("*.dist-info"))).entry_points
    script = tmp_path / entry_point.name
    script.write_text(f"from {entry_point.module} import {entry_point.attr} as main\nmain()")
    # `-S` skips the .pth file of an editable install, which would expose the repository's own `experiments`.
    dependencies = [entry for entry in sys.path if Path(entry).name in ("site-packages", "dist-packages")]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(site_directory), *dependencies])}

    def run_python(*arguments):
        command = [sys.executable, "-S", *arguments]
        return subprocess.run(command, cwd=project, env=environment, capture_output=True, text=True, timeout=300)

    assert run_python("-m", "experiments.train").stdout == "the project trains\n"
    sweep = run_python(script, "sweep", "--config-dir", "conf", "algorithm=mine", "preset=smoke", "length=8")
    assert f"weight=0.3; evaluate is a function; {site_directory}" in sweep.stderr
