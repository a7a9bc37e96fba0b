"""The `levyjax` command, which dispatches to a subcommand. At import it needs only the standard library."""

import argparse
import atexit
import gc
import importlib
import sys
from collections.abc import Sequence

from levyjax.pipeline.cli.signals import exit_on_signal

_COMMAND_SUMMARIES = {
    "sweep": "score samplers over a grid of settings",
    "score-accuracy": "measure how the accuracy of the score function affects each sampler",
    "trace": "find the noise level at which a sampler leaves the true path",
    "train": "train a denoiser, and measure its error against the exact oracle",
    "report": "generate an HTML page and tables from a store",
    "export": "write cells as .npz files, for a sampler in another framework",
    "score": "score the samples that such a sampler drew",
}
# Imports and tracing allocate many long-lived objects, which the default threshold rescans often.
_GARBAGE_COLLECTION_THRESHOLD = 50_000


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the subcommand `arguments[0]` on the remaining arguments. The default is `sys.argv[1:]`."""
    arguments = sys.argv[1:] if arguments is None else list(arguments)
    gc.set_threshold(_GARBAGE_COLLECTION_THRESHOLD)
    atexit.register(gc.freeze)  # The interpreter's final collections would only delay the exit.
    with exit_on_signal():
        parser = argparse.ArgumentParser(
            "levyjax", description="Score diffusion posterior samplers against the true posterior."
        )
        subparsers = parser.add_subparsers(dest="command", required=True)
        for name, summary in _COMMAND_SUMMARIES.items():
            subparsers.add_parser(name, help=summary)
        command = parser.parse_args(arguments[:1]).command
        module = importlib.import_module(f"levyjax.pipeline.cli.{command.replace('-', '_')}")
    module.main(arguments[1:])
