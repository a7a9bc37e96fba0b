"""Simulate the test signals of the leaderboard. A cell that has signals keeps them."""

import copy
from typing import cast

import numpy as np

from experiments.files import write_archive
from experiments.leaderboard.entries import PARTS, TEST_SET
from levyjax.pipeline import compose_job
from levyjax.pipeline.datasets import bundled


def publish_signals() -> None:
    """Add the cells that it lacks to signals.npz."""
    metadata, arrays = copy.deepcopy(bundled.load_contents(TEST_SET, "signals.npz"))
    cells = cast(dict, metadata["cells"])
    names = dict.fromkeys(cell.partition(" denoiser=")[0] for part in PARTS.values() for cell in part.cells)
    for name in [name for name in names if name not in cells]:
        job = compose_job(f"preset={TEST_SET}", "test_set=null", "algorithm=reference", *name.split())
        cells[name] = job.settings.cell.to_json() | {"seed": job.settings.seed}
        values = zip(bundled.Signals._fields, (*job.gold_standard.load_signals(), job.cell.noise_scale), strict=True)
        arrays |= {f"{name}/{field}": np.asarray(value) for field, value in values}
    write_archive(TEST_SET, "signals.npz", {"cells": cells}, arrays)


if __name__ == "__main__":
    publish_signals()
