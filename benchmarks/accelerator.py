"""Time the gold standard and the oracles against the baseline on the default device, and scan the chunk sizes."""

import argparse
import os

# Set before the imports, which start JAX: by default it takes most of a GPU's memory, and PyTorch needs some.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import jax
import torch

from benchmarks import baseline_adapter, chunks, gold_standard, oracle_speed

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--signals", type=int, default=1000, help="in each cell of the gold standard")
    parser.add_argument("--increments", nargs="+", default=gold_standard.INCREMENTS, help="of the gold standard")
    parser.add_argument("--operators", nargs="+", default=gold_standard.OPERATORS, help="of the gold standard")
    parser.add_argument("--oracle-signals", type=int, default=50_000, help="the study's 1,000 signals × 50 draws")
    parser.add_argument("--oracle-laws", nargs="+", default=baseline_adapter.LAWS, choices=baseline_adapter.LAWS)
    parser.add_argument("--powers", nargs="+", type=int, default=range(16, 26, 2), help="of 2, the chunk sizes to try")
    options = parser.parse_args()
    if baseline_adapter.DEVICE == "cuda" and not torch.cuda.is_available():
        parser.error("JAX has a GPU, but PyTorch does not see it. Install a build of PyTorch for this GPU.")

    devices = jax.local_devices()
    print(f"JAX {jax.__version__} runs on {len(devices)} × {devices[0].device_kind}.")
    print(f"The baseline, in PyTorch {torch.__version__}, runs on one {baseline_adapter.DEVICE} device.")
    print("The targets, with both on one GPU, are 30× for the gold standard and 200× for an oracle.")
    gold_standard.benchmark_cells(options.increments, options.operators, options.signals)
    oracle_speed.compare_oracles(
        {name: baseline_adapter.LAWS[name] for name in options.oracle_laws}, options.oracle_signals
    )
    chunks.scan_chunk_sizes("student1", options.powers)
