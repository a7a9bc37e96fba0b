"""Compare levyjax's samplers with azula's under the same network, through `levyjax export` and `levyjax score`.

It needs PyTorch, and `pip install --no-deps azula==0.11.1 einops tqdm`. Its argument is an output directory.
"""

import contextlib
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy.stats
import torch
from scipy.spatial.distance import cdist

from benchmarks.azula_samplers import (
    AzulaDenoiser,
    Measurements,
    sample_cdps,
    sample_diffpir,
    sample_mmps,
    sample_pigdm,
)
from benchmarks.common import print_header, print_row
from levyjax.metrics.scores import compute_mean_and_error
from levyjax.pipeline.cli.main import main as run_cli
from levyjax.pipeline.jobs import results_table
from levyjax.pipeline.jobs.record import JobRecord
from levyjax.pipeline.store import Store, read_entry

CELL = ("increment=laplace", "operator=inpainting", "preset=leaderboard", "preset.num_signals=50")
PERMUTATION_COUNT, SIGNIFICANCE_LEVEL = 9999, 0.05
SCORES: dict[str, Callable[[JobRecord], np.ndarray]] = {
    "Gap (dB)": lambda record: record.per_signal.mmse_gap_db,
    "Variance ratio": lambda record: record.comparison.variance_ratio,
    "Energy distance": lambda record: record.comparison.energy,
}


# (azula sampler, shared settings, controls). A control perturbs levyjax's settings, to measure the tests' power.
COMPARISONS = [
    (sample_mmps, {"products": 3}, [{"products": 2}, {"products": 1}]),
    (sample_diffpir, {"rho": 0.02, "zeta": 0.7}, [{"zeta": 0.6}]),
    (sample_pigdm, {"variance": 1e4, "eta": 1.0}, [{"eta": 0.8}]),
    (sample_cdps, {"zeta": 0.1}, [{"zeta": 0.12}]),
    (sample_cdps, {"zeta": 0.56}, []),
]


class ScoredSamples(NamedTuple):
    samples: np.ndarray
    record: JobRecord


def run_command(*arguments: str) -> None:
    with contextlib.redirect_stdout(sys.stderr):
        run_cli(list(arguments))


def get_algorithm_name(sampler: Callable) -> str:
    return sampler.__name__.removeprefix("sample_")


def read_last_result() -> ScoredSamples:
    store = Store("results")
    record = results_table.load_records(store)[0][-1]
    return ScoredSamples(read_entry(store.get_entry_path("jobs", record.entry))[1]["samples"], record)


def run_azula_sampler(sampler: Callable, settings: dict) -> ScoredSamples:
    cell = np.load("cells/laplace-inpainting.npz")
    (signal_count, _), draw_count, length = cell["y_test"].shape, int(cell["num_samples"]), cell["matrix"].shape[1]
    y = torch.tensor(cell["y_test"]).repeat_interleave(draw_count, dim=0)
    data = Measurements(y, torch.tensor(cell["matrix"]), float(cell["noise_level"]) ** 2)
    samples = sampler(AzulaDenoiser(cell["sigmas"]), data, torch.randn(len(y), length), **settings)
    name = f"azula-{get_algorithm_name(sampler)}"
    np.savez(name, samples=samples.reshape(signal_count, draw_count, length).numpy(), cell=cell["cell"])
    run_command("score", f"{name}.npz", f"name={name}", "denoiser=pretrained")
    return read_last_result()


def run_levyjax_sampler(name: str, settings: dict) -> ScoredSamples:
    fields = (f"algorithm.{field}={value}" for field, value in settings.items())
    run_command("sweep", *CELL, "denoiser=pretrained", "tuning.search=null", f"algorithm={name}", *fields)
    return read_last_result()


def run_energy_test(first: np.ndarray, second: np.ndarray) -> float:
    """Return the permutation p-value of the energy distance, normalized for each signal and summed over signals."""
    generator, totals = np.random.default_rng(0), np.zeros(1 + PERMUTATION_COUNT)
    labels = np.repeat([1.0, -1.0], first.shape[1])
    for pooled in np.concatenate([first, second], axis=1):
        signs = np.vstack([labels, generator.permuted(np.tile(labels, (PERMUTATION_COUNT, 1)), axis=1)])
        distances = cdist(pooled, pooled)
        totals -= (signs @ distances * signs).sum(1) / distances.mean()
    return float(np.mean(totals >= totals[0]))


def print_comparison(label: str, actual: ScoredSamples, reference: ScoredSamples) -> None:
    p_values, differences = [run_energy_test(actual.samples, reference.samples)], []
    for score in SCORES.values():
        p_values.append(scipy.stats.ttest_rel(score(actual.record), score(reference.record)).pvalue)
        differences.append(
            "{:+.4f} ± {:.4f}".format(*compute_mean_and_error(score(actual.record) - score(reference.record)))
        )
    overall_p_value = min(1.0, len(p_values) * np.min(p_values))
    print_row(
        label,
        f"{p_values[0]:.2g}",
        *differences,
        f"{overall_p_value:.2g}",
        "passes" if overall_p_value > SIGNIFICANCE_LEVEL else "differs",
    )


def format_settings(settings: dict) -> str:
    return " ".join(f"{field}={value:g}" for field, value in settings.items())


def main(output_directory: Path) -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    output_directory.mkdir(parents=True, exist_ok=True)
    with contextlib.chdir(output_directory):
        run_command("export", *CELL)
        print_header("Sampler", "Energy test, p", *SCORES, "Overall p", "Result")
        for sampler, settings, controls in COMPARISONS:
            name, reference = get_algorithm_name(sampler), run_azula_sampler(sampler, settings)
            print_comparison(f"{name} {format_settings(settings)}", run_levyjax_sampler(name, settings), reference)
            for control in controls:
                print_comparison(
                    f"Control: {format_settings(control)}", run_levyjax_sampler(name, settings | control), reference
                )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
