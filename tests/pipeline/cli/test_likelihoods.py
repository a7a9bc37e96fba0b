"""Sweeps, exports and scores under likelihoods other than additive noise."""

import json

import numpy as np
import pytest
import scipy.stats

from levyjax.pipeline.cli.grid import plan_jobs
from levyjax.samplers import UnsupportedProblemError

CELL = ["increment=gauss", "increment.scale=2", "length=2", "preset=smoke", "schedule=published"]
NODES = np.linspace(-16, 16, 321)


def compute_log_likelihood(description, y, x):
    """Return log p(y | x) for each entry, from an export's `about` alone."""
    name, noise = description["_target_"].rpartition(".")[2], description.get("noise")
    if name == "Poisson":
        return scipy.stats.poisson.logpmf(y, description["gain"] * np.logaddexp(0, x))
    assert name == "Magnitude"
    return scipy.stats.norm.logpdf(y, np.abs(x - description["center"]), noise["scale"])


def draw_exact_samples(cell, draw_count):
    """Sample the posterior of a Gaussian random walk of length 2 on a grid, with uniform jitter inside its cells."""
    about, generator, samples = json.loads(cell["about"].item()), np.random.default_rng(0), []
    points = np.stack(np.meshgrid(NODES, NODES), -1).reshape(-1, 2)
    log_prior = scipy.stats.norm.logpdf(np.diff(points, prepend=0), scale=about["increment"]["scale"]).sum(-1)
    for y in cell["y_test"]:
        first, second = compute_log_likelihood(about["likelihood"], y[:, None], NODES)
        log_weights = log_prior + (first + second[:, None]).ravel()
        samples.append(generator.choice(points, draw_count, p=scipy.special.softmax(log_weights)))
    return samples + generator.uniform(-0.5, 0.5, np.shape(samples)) * (NODES[1] - NODES[0])


def test_grid_skips_and_lists_unsupported_jobs(tmp_path, capsys):
    grid = ["likelihood=additive,poisson", "algorithm=ddrm,diffpir", "operator=denoising,super_resolution"]
    jobs = plan_jobs([*CELL, *grid, f"store={tmp_path}"])
    assert [(job.names.likelihood, job.names.algorithm, job.names.operator) for job in jobs] == [
        ("additive", "ddrm", "denoising"),
        ("additive", "diffpir", "denoising"),
        ("poisson", "diffpir", "denoising"),
    ]
    listing = capsys.readouterr().err
    assert listing.count("Skipped: ") == 5
    assert "Skipped: gauss denoising poisson ddrm" in listing and "needs an image prior" in listing


def test_unsupported_algorithm_is_refused_before_store_is_created(tmp_path):
    with pytest.raises(UnsupportedProblemError, match=r"DDRM.*These samplers support it: .*DiffPIR"):
        plan_jobs([*CELL, "likelihood=clipped", "algorithm=ddrm", f"store={tmp_path / 'store'}"])
    assert not (tmp_path / "store").exists()


@pytest.mark.exhaustive
@pytest.mark.parametrize("likelihood", ["magnitude", "poisson"])
def test_export_describes_likelihood_and_exact_samples_score_the_floor(levyjax, tmp_path, likelihood):
    sizes = "preset.num_signals=64", "preset.num_samples=16", "preset.tolerance=0.002", "training_signals=1"
    levyjax("export", *CELL, f"likelihood={likelihood}", *sizes)
    name = f"gauss-denoising-{likelihood}"
    samples = draw_exact_samples(np.load(f"cells/{name}.npz"), 16)
    np.save(f"{name}.npy", samples)
    (row,) = levyjax("score", f"{name}.npy")
    assert (row["likelihood"], row["snr_db"], row["shape"]) == (likelihood, "", "2")
    assert row["verdict"] == "not distinguishable from the posterior"
    assert abs(float(row["mean_error"]) - 1 / 16) < 4 * float(row["mean_error_se"])

    np.save(f"{name}.npy", samples.swapaxes(0, 1).reshape(samples.shape))
    # Counts are too noisy to identify the layout, but the order of the signals is still seen to be wrong.
    with pytest.raises(SystemExit, match="another order" if likelihood == "poisson" else "if read draw by draw"):
        levyjax("score", f"{name}.npy")

    if likelihood == "magnitude":
        np.save(f"{name}.npy", 1 + np.abs(samples - 1))
        (row,) = levyjax("score", f"{name}.npy")
        assert "biased" in row["verdict"]
        levyjax("report")
        assert "magnitude-gauss" in (tmp_path / "results/report/index.html").read_text("utf-8")
