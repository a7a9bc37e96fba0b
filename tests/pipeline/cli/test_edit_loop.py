"""After an edit of a user's sampler, a sweep computes and compiles only what the edit changes."""

import csv
from pathlib import Path

import numpy as np
import pytest

import levyjax as lj
from levyjax.pipeline import compose_job
from tests.pipeline.config.composition import write_file
from tests.processes import start_command, wait_for_exit_codes

SOURCE = (Path(__file__).parents[3] / "examples/projected.py").read_text("utf-8")
CELL = ("preset=smoke", "increment=laplace", "length=8", "schedule=published")


@pytest.mark.exhaustive
def test_sweep_after_edit_reuses_gold_standard_and_compiled_denoiser(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    write_file(tmp_path / "research/laws.py", "from levyjax import Laplace")
    write_file(tmp_path / "custom/algorithm/edited.yaml", "{_target_: research.sampler.Projected, weight: 0.3}")

    def run_sweep(source):
        write_file(tmp_path / "research/sampler.py", source)
        arguments = "--config-dir=custom", "algorithm=edited", *CELL, "increment._target_=research.laws.Laplace"
        assert wait_for_exit_codes(start_command("sweep", *arguments)) == [0]
        (row,) = csv.DictReader((tmp_path / "results/results.csv").read_text("utf-8").splitlines())
        return row, {path: path.stat().st_size for path in (tmp_path / "cache").rglob("*-cache")}

    edited_source = SOURCE.replace("self.weight /", "30 * self.weight /")
    (first_row, first_programs), (row, programs) = run_sweep(SOURCE), run_sweep(edited_source)
    assert row["truth_entry"] == first_row["truth_entry"]
    assert row["mmse_gap_db"] != first_row["mmse_gap_db"]
    (new_program,) = programs.keys() - first_programs.keys()
    assert programs[new_program] < max(size for path, size in programs.items() if "segment" in path.name) / 4

    # The stored draws are those of the edited sampler, compiled whole.
    namespace, job = {"__name__": __name__}, compose_job(*CELL)
    exec(edited_source, namespace)
    y = np.load(tmp_path / f"results/truth/{row['truth_entry']}.npz")["y"]
    sampler, denoiser = namespace["Projected"](0.3), lj.GibbsOracle(job.problem.prior)
    expected, _ = job.gold_standard.evaluation.draw_samples(sampler, denoiser, y, 4, schedule=job.schedule)
    np.testing.assert_allclose(np.load(tmp_path / f"results/jobs/{row['entry']}.npz")["samples"], expected, atol=1e-3)
