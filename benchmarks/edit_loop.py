"""Time a sweep after a one-line edit of examples/projected.py, in this checkout and in another.

Each checkout gets its own store, compilation cache and bytecode cache, which an untimed first sweep fills. The sweeps
after each edit alternate between the checkouts.
"""

import argparse
import csv
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

from benchmarks.common import print_header, print_row
from benchmarks.processes import ROOT, Usage, run_process

_EDITED_TEXT = "self.weight / step.sigma**2"
_FIELDS = {"Seconds to the score": "output_seconds", "To the exit": "seconds", "CPU seconds": "cpu_seconds"}
_SWEEP = "-m", "experiments.sweep", "--config-dir=examples/mine", "algorithm=projected", "denoiser=exact"


def run_edited_sweep(checkout: Path, directory: Path, edit_index: int, overrides: list[str]) -> tuple[Usage, float]:
    """Edit the sampler in `directory`, and return the resources that its sweep used, and the resulting gap."""
    source = (checkout / "examples/projected.py").read_text("utf-8")
    if _EDITED_TEXT not in source:
        raise ValueError(f"{checkout}/examples/projected.py does not contain {_EDITED_TEXT!r}.")
    edited_source = source.replace(_EDITED_TEXT, f"{1 + edit_index / 4} * {_EDITED_TEXT}")
    (directory / "examples/projected.py").write_text(edited_source, "utf-8")
    variables = {
        "PYTHONPATH": str(checkout),
        "JAX_COMPILATION_CACHE_DIR": str(directory / "compiled"),
        "PYTHONPYCACHEPREFIX": str(directory / "bytecode"),
        "PYTHONDONTWRITEBYTECODE": "",
    }
    usage = run_process([sys.executable, *_SWEEP, *overrides], directory, variables)
    with (directory / "results/results.csv").open(encoding="utf-8") as file:
        *_, row = csv.DictReader(file)
    return usage, float(row["mmse_gap_db"])


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.edit_loop", description=__doc__)
    parser.add_argument("other", type=Path, nargs="?", help="the checkout to compare with")
    parser.add_argument("--overrides", nargs="+", default=["increment=laplace"], help="arguments of the sweep")
    parser.add_argument("--edits", type=int, default=3, help="the number of timed edits")
    options = parser.parse_args()
    checkouts = [ROOT, *([options.other.resolve()] if options.other else [])]

    print_header("Edit", "Checkout", *_FIELDS, "Gap (dB)")
    usages: list[list[Usage]] = [[] for _ in checkouts]
    with tempfile.TemporaryDirectory() as root:
        for edit_index in range(options.edits + 1):
            for index, checkout in enumerate(checkouts):
                directory = Path(root, str(index))
                shutil.copytree(checkout / "examples", directory / "examples", dirs_exist_ok=True)
                usage, gap = run_edited_sweep(checkout, directory, edit_index, options.overrides)
                usages[index].append(usage)
                times = (f"{getattr(usage, field):.1f}" for field in _FIELDS.values())
                print_row(edit_index or "First run", checkout, *times, f"{gap:.3f}")

    print_header("Median after an edit", *map(str, checkouts), *["Speed-up"] * (len(checkouts) - 1))
    for label, field in _FIELDS.items():
        medians = [statistics.median(getattr(usage, field) for usage in runs[1:]) for runs in usages]
        print_row(label, *(f"{value:.1f}" for value in [*medians, *(other / medians[0] for other in medians[1:])]))


if __name__ == "__main__":
    main()
