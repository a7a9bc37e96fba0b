"""Every command. Each entry writes the command's input files to a directory, and returns its arguments."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.interfaces.problems import LAWS, LONG, MIXTURE, OPERATORS, ROOT, SINGLE, SIZES, STEPS, Size
from benchmarks.processes import Usage, run_process


class Command(NamedTuple):
    prepare: Callable[[Path, list[str]], list[str]]
    laws: tuple[str, ...] = LAWS
    operators: tuple[str, ...] = tuple(name for name in OPERATORS if name != "matrix")
    sizes: tuple[Size, ...] = SIZES
    max_signals: int | None = 300


def build_overrides(law: str, operator: str, size: Size) -> list[str]:
    increment = [f"increment={law}"]
    if law == "mixture":
        fields = [f"+increment.{name}={value}".replace(" ", "") for name, value in MIXTURE.items()]
        increment = ["increment=gauss", "increment._target_=levyjax.GaussianMixture", "~increment.scale", *fields]
    preset = [f"preset.num_signals={size.signals}", "preset.num_samples=1", f"preset.steps={STEPS}"]
    return [*increment, f"operator={operator}", f"length={size.length}", "preset=quick", *preset, "tuning.search=null"]


def run_command(arguments: list[str], directory: Path, cache_directory: Path) -> Usage:
    """Run `levyjax` with `arguments` in `directory`, with its compilation cache in `cache_directory`."""
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    command = [sys.executable, "-c", "from levyjax.pipeline.cli.main import main; main()", *arguments]
    return run_process(command, directory, {"PYTHONPATH": path, "JAX_COMPILATION_CACHE_DIR": str(cache_directory)})


def _prepare_score(directory: Path, cell: list[str]) -> list[str]:
    run_command(["export", *cell, "training_signals=1"], directory, directory.parent / "preparation-cache")
    with np.load(next(directory.glob("cells/*.npz"))) as export:
        np.savez(directory / "samples.npz", samples=(export["y_test"] @ export["matrix"])[:, None], cell=export["cell"])
    return ["score", "samples.npz"]


def _prepare_report(directory: Path, cell: list[str]) -> list[str]:
    run_command(
        ["sweep", *cell, "algorithm=diffpir", "preset.tolerance=0.05"],
        directory,
        directory.parent / "preparation-cache",
    )
    return ["report"]


COMMANDS = {
    "levyjax sweep": Command(lambda _, cell: ["sweep", *cell, "algorithm=diffpir"]),
    "levyjax train": Command(
        lambda _, cell: ["train", *cell, f"denoiser.steps={STEPS}"], operators=(), sizes=(SINGLE, LONG)
    ),
    "levyjax score-accuracy": Command(
        lambda _, cell: ["score-accuracy", *cell, "algorithm=diffpir", "denoiser.sweeps=4"]
    ),
    "levyjax trace": Command(lambda _, cell: ["trace", *cell, "algorithm=diffpir"], sizes=(SINGLE, LONG)),
    "levyjax export": Command(lambda _, cell: ["export", *cell], max_signals=None),
    "levyjax score": Command(_prepare_score),
    "levyjax report": Command(_prepare_report),
}
