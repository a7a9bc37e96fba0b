"""`levyjax export` and `levyjax score`, for a user who samples Gaussian cells in closed form with NumPy alone."""

import contextlib
import json
import re
import shutil
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

from levyjax.pipeline.cli import compilation_cache, main
from tests.pipeline.exchange.gaussian_cell import compute_posterior, draw_gaussian_samples
from tests.user_prior import SHAPE, compute_pixel_posterior

CELL = ["preset=smoke", "increment=gauss", "length=16", "preset.num_signals=64", "preset.num_samples=16"]
CELL += ["preset.tolerance=0.002", "tuning.num_signals=64", "schedule=published"]
EXPORT = ["export", *CELL, "training_signals=64"]
FILE = "gauss-denoising.npy"
RELEASE_FILES = Path(__file__).parents[2] / "data/release-0.3.0"


def draw_exact_samples(name="gauss-denoising", split="test", draw_count=16):
    cell = np.load(f"cells/{name}.npz")
    increment_scale = json.loads(cell["about"].item())["increment"]["scale"]
    arguments = cell["matrix"].astype(float), cell[f"y_{split}"], float(cell["noise_level"]), increment_scale
    return draw_gaussian_samples(np.random.default_rng(0), *compute_posterior(*arguments), draw_count)


@pytest.fixture(scope="module")
def export_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("export")
    with contextlib.chdir(directory), pytest.MonkeyPatch.context() as patch:
        patch.setattr(compilation_cache, "enable_compilation_cache", contextlib.nullcontext)
        main.main([*EXPORT, "operator=denoising,deconvolution"])
    return directory


@pytest.fixture
def exported_cells(export_directory, tmp_path):
    """A copy of the exported cells and their store, in the directory of the test."""
    shutil.copytree(export_directory, tmp_path, dirs_exist_ok=True)


@pytest.fixture
def no_figures(monkeypatch):
    """Skips the figure of each job, which takes most of the time of `levyjax score`."""
    monkeypatch.setattr("levyjax.pipeline.cli.running.save_figure", lambda *arguments: None)


def test_exact_samples_score_the_floor_and_export_omits_test_signals(levyjax, exported_cells):
    cell = np.load("cells/gauss-denoising.npz")
    np.savez("mine.npz", samples=draw_exact_samples(), cell=cell["cell"], denoiser_calls=7, seconds=1.5, notes={})
    (row,) = levyjax("score", "mine.npz", "name=closed form")
    assert (row["algorithm"], row["denoiser_calls"], row["seconds"]) == ("closed form", "7", "1.5")
    assert abs(float(row["mean_error"]) - 1 / 16) < 4 * float(row["mean_error_se"])
    assert row["verdict"] == "not distinguishable from the posterior"
    x_test = np.load(f"results/truth/{row['truth_entry']}.npz")["x"]
    assert not any(np.isin(x_test, cell[name]).mean() > 0.01 for name in cell if cell[name].dtype.kind == "f")
    assert cell["x_train"].shape == (64, 16)


def test_score_keeps_sweep_row_with_equal_names_and_replaces_its_own(levyjax, exported_cells, no_figures):
    (swept,) = levyjax("sweep", *CELL, "algorithm=l2")
    np.save(FILE, draw_exact_samples())
    for seconds in ("1.5", "2.5"):
        retained, submitted = levyjax("score", FILE, "name=l2", f"denoiser={swept['denoiser']}", f"seconds={seconds}")
        assert retained.items() >= swept.items()
        assert (submitted["seconds"], submitted["truth_entry"]) == (seconds, swept["truth_entry"])


def test_score_gives_one_entry_for_equal_values_in_two_dtypes(levyjax, exported_cells, no_figures):
    samples = draw_exact_samples().astype(jnp.bfloat16)
    samples[0, 0, 3], samples[1] = np.nan, np.inf
    np.save(FILE, samples.astype(np.float32))
    np.save(f"other-{FILE}", samples[:, :, None])
    levyjax("score", FILE, "name=clean")
    clean, other = levyjax("score", f"other-{FILE}", "--name", "other")
    assert (clean["entry"], clean["failed_samples"], clean["ranked"]) == (other["entry"], "17", "False")
    assert clean["verdict"] == "too many samples failed"


@pytest.mark.exhaustive
def test_tables_flag_dependent_draws_and_returned_measurements(levyjax, exported_cells, no_figures, tmp_path, capsys):
    exact = draw_exact_samples()
    np.save(FILE, exact)
    levyjax("score", FILE, "name=exact")
    mean = draw_exact_samples(draw_count=2000).mean(1, keepdims=True)
    np.save(FILE, np.concatenate([exact[:, :8], 2 * mean - exact[:, :8]], axis=1))
    independent, antithetic = levyjax("score", FILE, "name=antithetic")
    assert float(antithetic["energy"]) < float(independent["energy"])
    assert (antithetic["verdict"], antithetic["ranked"], independent["ranked"]) == ("dependent draws", "False", "True")
    assert re.search(r"antithetic +\* .* dependent draws", capsys.readouterr().out)

    levyjax(*EXPORT, "operator=denoising", "snr_db=5", "cells=noisy")
    y = np.load("noisy/gauss-denoising.npz")["y_test"][:, None]
    np.save(FILE, y + 1e-3 * np.random.default_rng(0).standard_normal((len(y), 16, 16)))
    *_, row = levyjax("score", FILE, "cells=noisy")
    assert float(row["coverage_90"]) > float(row["ideal_coverage_90"]) and "overconfident" in row["verdict"]
    assert re.search(r" 0\.00 +0\.00 ± 0\.00 .* overconfident", capsys.readouterr().out)  # Spread and coverage.

    levyjax("report")
    (directory,) = [path.parent for path in tmp_path.glob("results/report/*/leaderboard.csv")]
    (noisy,) = set(tmp_path.glob("results/report/smoke-*")) - {directory}
    leaderboard = pd.read_csv(directory / "leaderboard.csv")
    assert [method.split()[0] for method in leaderboard.method] == ["exact", "antithetic"]
    assert list(leaderboard.dependent) == [0, 1]
    assert list(pd.read_csv(directory / "energy.csv")["gauss marks"].fillna("")) == ["*", ""]
    assert pd.read_csv(noisy / "interval-coverage.csv").gauss.item() < 0.01
    assert pd.read_csv(noisy / "coverage.csv")["gauss marks"].item() == "§"


def test_validation_split_writes_objectives_and_no_results(levyjax, exported_cells):
    samples = draw_exact_samples(split="validation")
    np.save(f"=a-{FILE}", samples)
    np.save(f"b-{FILE}", samples.mean(1))
    assert levyjax("score", ".", "split=validation") == []
    exact, collapsed = pd.read_csv("results/validation.csv").itertuples()
    x = np.load("cells/gauss-denoising.npz")["x_validation"]
    np.testing.assert_allclose([exact.mse, collapsed.mse], np.mean((samples.mean(1) - x) ** 2))
    assert exact.energy < 0.8 * collapsed.energy  # The ratio is 1 / √2 for a Gaussian.
    assert exact.file == f"'=a-{FILE}"
    np.save(FILE, samples.clip(0, 1))
    with pytest.raises(SystemExit, match=r"range \[0, 1\]"):
        levyjax("score", FILE, "split=validation")


def draw_samples_with_leak():
    samples = draw_exact_samples()
    samples[:3] = np.load(next(Path("results/truth").glob("*.npz")))["x"][:3, None]
    return samples


def test_score_names_the_cause_of_invalid_samples_and_records_nothing(levyjax, exported_cells, tmp_path):
    for draw_samples, message in [
        (lambda: draw_exact_samples()[:60], r"shape \(64, draws, 16\).*\(60, 16, 16\)"),
        (lambda: draw_exact_samples().astype(int), "floating-point"),
        (lambda: draw_exact_samples().transpose(0, 2, 1), r"after transpose\(0, 2, 1\)"),
        (lambda: draw_exact_samples().swapaxes(0, 1).reshape(64, 16, 16), "draw by draw"),
        (lambda: draw_exact_samples(split="validation"), "fit the validation measurements of gauss-denoising"),
        (lambda: draw_exact_samples("gauss-deconvolution"), "fit the test measurements of gauss-deconvolution"),
        (lambda: draw_exact_samples()[::-1], r"another order .* samples\[\d+\] fits y\[\d+\]"),
        (lambda: draw_exact_samples().clip(0, 1), r"range \[0, 1\]"),
        (lambda: draw_exact_samples().round(1), r"rounded to multiples of 0\.1"),
        (draw_samples_with_leak, "leaked into 3 of 64 signals"),
    ]:
        np.save(FILE, draw_samples())
        with pytest.raises(SystemExit, match=message):
            levyjax("score", FILE)
        assert not (tmp_path / "results/results.csv").exists()


def test_commands_raise_on_unknown_or_conflicting_cell(levyjax, exported_cells, no_figures):
    samples = draw_exact_samples()
    for name in ("mine.npy", FILE, f"other-{FILE}"):
        np.save(name, samples)
    np.savez("gauss-deconvolution.npz", samples=samples, cell=np.load("cells/gauss-denoising.npz")["cell"])
    for arguments, message in [
        (["score", "mine.npy"], "Cannot determine the cell of mine.npy"),
        (["score", "gauss-deconvolution.npz"], "for gauss-denoising .* by its cell array and for gauss-deconvolution"),
        (["score", "mine.npy", "cell=cells/gauss-denoising.npz", "store=other"], "has no export"),
        (["score", "mine.npy", f"cell={FILE}"], "not a file that `levyjax export` wrote"),
        (["score", FILE, f"other-{FILE}"], "are both for gauss-denoising"),
        (["score", FILE, "name==1+1"], "name must be one line"),
        ([*EXPORT, "preset.num_samples=8"], "but the current settings give"),
        ([*EXPORT, "seed=0,1", "cells=other"], "would both be written to"),
        ([*EXPORT, "training_signals=100000000"], "training_signals must be at most 16,777,216 for length=16"),
    ]:
        with pytest.raises(SystemExit, match=message):
            levyjax(*arguments)
    assert len(levyjax("score", "mine.npy", "cell=cells/gauss-denoising.npz")) == 1


def test_export_and_score_take_paths_as_typed(levyjax, no_figures, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    paths = ["store=~/résultats, 2027_01_06", "cells=~/1_0"]
    levyjax(*EXPORT, *paths)
    shutil.copytree("home/1_0", "cells")
    np.save(f"home/{FILE}", draw_exact_samples())
    shutil.rmtree("cells")
    levyjax("score", f"~/{FILE}", *paths)
    assert (tmp_path / "home/résultats, 2027_01_06/results.csv").exists()
    assert [path.name for path in tmp_path.iterdir()] == ["home"]


def test_export_of_release_0_3_0_is_scored_and_keeps_its_identifier(levyjax, no_figures, tmp_path):
    shutil.copytree(RELEASE_FILES / "cells", "cells")
    shutil.copytree(RELEASE_FILES / "store", "results")
    samples = RELEASE_FILES / "samples.npz"
    *released_rows, row = levyjax("score", samples, "name=diffpir", "denoiser=gibbs")
    assert len(released_rows) == 6
    assert ("diffpir", "gibbs") in [(old["algorithm"], old["denoiser"]) for old in released_rows]
    (released,) = [old for old in released_rows if old["algorithm"] == "mine"]
    assert (row["overrides"], row["denoiser_calls"]) == ("length=8", "7")
    assert float(row["mmse_gap_db"]) == pytest.approx(float(released["mmse_gap_db"]), abs=1e-3)

    shutil.rmtree("results")
    cell = ["preset=smoke", "increment=gauss", "operator=inpainting", "length=8", "schedule=published"]
    for _ in range(2):
        levyjax("export", *cell, "tuning.num_signals=4", "training_signals=4")
    assert levyjax("score", samples)[0]["mmse_gap_db"] == row["mmse_gap_db"]


@pytest.mark.exhaustive
def test_export_and_score_accept_a_user_prior_with_an_event_shape(levyjax, no_figures, tmp_path):
    (tmp_path / "mine/prior").mkdir(parents=True)
    (tmp_path / "mine/prior/pixels.yaml").write_text("_target_: tests.user_prior.IndependentPixels")
    sizes = ["preset.num_signals=64", "training_signals=64"]
    levyjax("export", "--config-dir", "mine", "prior=pixels", "length=6", *sizes)
    cell = np.load("cells/pixels-denoising.npz")
    assert cell["x_train"].shape == cell["x_validation"].shape == (64, 6)
    assert tuple(json.loads(cell["about"].item())["event_shape"]) == SHAPE
    posterior = compute_pixel_posterior(cell["matrix"], cell["y_test"], cell["noise_level"])
    samples = draw_gaussian_samples(np.random.default_rng(0), *posterior, 20)
    np.save("pixels-denoising.npy", samples.reshape(64, 20, *SHAPE))
    (row,) = levyjax("score", "pixels-denoising.npy")
    assert (row["prior"], row["verdict"]) == ("pixels", "not distinguishable from the posterior")
    assert abs(float(row["mean_error"]) - 1 / 20) < 4 * float(row["mean_error_se"])


@pytest.mark.exhaustive
def test_export_and_score_accept_the_gaussian_mixture_prior(levyjax, no_figures):
    levyjax("export", "prior=gaussian_mixture", "length=4", "snr_db=10", "training_signals=100")
    cell = np.load("cells/gaussian_mixture-denoising.npz")
    y, noise_variance = cell["y_test"].astype(float), float(cell["noise_level"]) ** 2
    modes = 8.0 * np.array([[i, j, i, j] for i in range(-2, 3) for j in range(-2, 3)])
    log_weights = -np.sum((y[:, None] - modes) ** 2, axis=-1) / (2 * (1 + noise_variance))
    generator = np.random.default_rng(0)
    indices = np.argmax(log_weights[:, None] + generator.gumbel(size=(len(y), 20, len(modes))), axis=-1)
    means = (y[:, None] + noise_variance * modes[indices]) / (1 + noise_variance)
    samples = means + np.sqrt(noise_variance / (1 + noise_variance)) * generator.standard_normal(means.shape)
    np.save("gaussian_mixture-denoising.npy", samples)
    (row,) = levyjax("score", "gaussian_mixture-denoising.npy")
    assert (row["prior"], row["verdict"]) == ("gaussian_mixture", "not distinguishable from the posterior")
    assert abs(float(row["mean_error"]) - 1 / 20) < 4 * float(row["mean_error_se"])
