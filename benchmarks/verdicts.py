"""Measure the verdict's false-positive rate on exact samples, and its detection rate on injected faults."""

import collections
from collections.abc import Iterator

import jax
import numpy as np
from jaxtyping import Float

from benchmarks.common import print_header, print_row
from benchmarks.references.injected_faults import (
    build_gaussian_truths,
    inject_dependence,
    inject_distribution_faults,
    inject_outliers,
    split_comparison,
)
from levyjax.evaluate import find_truth, simulate_signals
from levyjax.metrics import Comparison, Truth, compare_distributions, verdict
from levyjax.metrics.verdicts import CLEAN, DEPENDENT, OVERCONFIDENT
from levyjax.pipeline import compose_job

SIGNAL_COUNT, RUN_SIGNAL_COUNT, DRAW_COUNT, SIGMA_MIN = 1000, 100, 20, 0.01
GROUP_COUNT, RESAMPLED_RUN_COUNT, FAULT_RUN_COUNT = 4, 1000, 2
CELLS = [(law, operator) for law in ("student1", "bernoulli_laplace") for operator in ("denoising", "inpainting")]


def run_gold_standard_twice(increment: str, operator: str) -> tuple[Truth, ...]:
    problem = compose_job(f"increment={increment}", f"operator={operator}").problem
    x, y = simulate_signals(jax.random.key(0), problem, SIGNAL_COUNT)
    return tuple(find_truth(jax.random.key(seed), problem, x, y) for seed in (1, 2))


def collect_labels(comparisons: list[Comparison], signal_count: int = RUN_SIGNAL_COUNT) -> list[str]:
    return [verdict(run).label for comparison in comparisons for run in split_comparison(comparison, signal_count)]


def format_false_positives(labels: list[str]) -> str:
    return f"{len(labels) - labels.count(CLEAN):,}/{len(labels):,}"


def format_detections(labels: list[str], expected_label: str) -> str:
    """Format the detection count, with the number of mislabelled runs in brackets."""
    mislabelled_count = len(labels) - labels.count(expected_label) - labels.count(CLEAN)
    return f"{labels.count(expected_label)}/{len(labels)}" + (f" ({mislabelled_count})" if mislabelled_count else "")


def compare_exact_draws(runs: tuple[Truth, ...], sparse: bool) -> list[Comparison]:
    """Compare disjoint groups of the second run's draws with the first run, each with a separate control group."""
    truth, source = runs
    return [
        compare_distributions(
            truth._replace(samples=np.roll(truth.samples, -start, axis=1)),
            source.samples[:, start : start + DRAW_COUNT],
            sparse=sparse,
        )
        for start in range(0, GROUP_COUNT * DRAW_COUNT, DRAW_COUNT)
    ]


def collect_resampled_labels(comparisons: list[Comparison], rng: np.random.Generator) -> list[str]:
    """Each run takes distinct random signals, and a random group of draws for each, so runs overlap."""
    fields, labels = [np.stack(field) for field in zip(*comparisons, strict=True)], []
    for _ in range(RESAMPLED_RUN_COUNT):
        groups = rng.integers(len(comparisons), size=RUN_SIGNAL_COUNT)
        signals = rng.choice(SIGNAL_COUNT, RUN_SIGNAL_COUNT, replace=False)
        labels.append(verdict(Comparison(*(field[groups, signals] for field in fields))).label)
    return labels


def slice_signals(runs: tuple[Truth, ...], start: int, count: int) -> tuple[Truth, ...]:
    return tuple(Truth(*(array[start : start + count] for array in run)) for run in runs)


def measure_false_positives(runs: tuple[Truth, ...], sparse: bool, rng: np.random.Generator) -> dict[str, str]:
    groups = compare_exact_draws(runs, sparse)
    truth, source = slice_signals(runs, 0, FAULT_RUN_COUNT * RUN_SIGNAL_COUNT)
    labels = {
        "100 × 20, resampled": collect_resampled_labels(groups, rng),
        "100 × 20": collect_labels(groups),
        "20 × 20": collect_labels(groups, 20),
        "1,000 × 20": collect_labels(groups, SIGNAL_COUNT),
        "100 × 200": collect_labels([compare_distributions(truth, source.samples, sparse=sparse)]),
    }
    noisy = source.samples[:, :DRAW_COUNT] + rng.normal(0, SIGMA_MIN, source.samples[:, :DRAW_COUNT].shape)
    noisy_labels = collect_labels([compare_distributions(truth, noisy, sparse=True)]) if sparse else []
    row = {size: format_false_positives(run_labels) for size, run_labels in labels.items()}
    return row | {"100 × 20, plus noise of 0.01": format_false_positives(noisy_labels) if sparse else ""}


def generate_faults(source: Truth, rng: np.random.Generator) -> Iterator[tuple[str, str, Float[np.ndarray, "n k d"]]]:
    """Yield each fault's name, its expected label, and samples with the fault for the signals of one run."""
    for name, (label, samples) in inject_distribution_faults(rng, source, DRAW_COUNT).items():
        yield name, label, samples
    for signal_count, signals in {1: "1 signal", 2: "2 signals", 8: "8 signals"}.items():
        yield f"Zeros on {signals}", f"{signals} far off", inject_outliers(source, DRAW_COUNT, signal_count)
    zero_tail = np.concatenate([source.samples[:, :100], inject_outliers(source, 200, 2)[:, 100:]], axis=1)
    yield "The last 100 of 200 draws zeros, on 2 signals", "2 signals far off", zero_tail
    collapsed = source.samples[:, :DRAW_COUNT].copy()
    collapsed[:2] = source.mean[:2, None]
    yield "Mean repeated, on 2 signals", OVERCONFIDENT, collapsed
    dependent = inject_dependence(rng, source, DRAW_COUNT)
    for name, samples in dependent.items():
        yield name, DEPENDENT, samples
    for name in ("Antithetic", "Each draw twice"):
        yield f"{name}, on 2 signals", DEPENDENT, np.concatenate([dependent[name][:2], source.samples[2:, :DRAW_COUNT]])


def measure_detections(runs: tuple[Truth, ...], sparse: bool, rng: np.random.Generator) -> dict[tuple[str, str], str]:
    labels = collections.defaultdict(list)
    for start in range(0, FAULT_RUN_COUNT * RUN_SIGNAL_COUNT, RUN_SIGNAL_COUNT):
        truth, source = slice_signals(runs, start, RUN_SIGNAL_COUNT)
        for name, expected_label, samples in generate_faults(source, rng):
            labels[name, expected_label].append(verdict(compare_distributions(truth, samples, sparse=sparse)).label)
    return {fault: format_detections(run_labels, fault[1]) for fault, run_labels in labels.items()}


def main() -> None:
    rng, false_positives, detections = np.random.default_rng(0), {}, {}
    for cell in [("gauss", "closed form"), *CELLS]:
        runs = run_gold_standard_twice(*cell) if cell in CELLS else build_gaussian_truths(rng, SIGNAL_COUNT, 64)
        name, sparse = ", ".join(cell), cell[0] == "bernoulli_laplace"
        false_positives[name] = measure_false_positives(runs, sparse, rng)
        if len(false_positives) == 1:
            print_header("Posterior", *false_positives[name])
        print_row(name, *false_positives[name].values())
        detections[name] = measure_detections(runs, sparse, rng)
    print_header("Fault", "Expected label", *detections)
    for fault in detections[name]:
        print_row(*fault, *(column[fault] for column in detections.values()))


if __name__ == "__main__":
    main()
