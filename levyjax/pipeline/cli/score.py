"""Score samples that another program drew for the cells that `levyjax export` wrote."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from levyjax.pipeline.cli.arguments import CommandParser
from levyjax.pipeline.cli.running import run_and_print
from levyjax.pipeline.cli.runtime import configure_command
from levyjax.pipeline.exchange.exports import SPLITS, load_exports
from levyjax.pipeline.exchange.identification import identify_export
from levyjax.pipeline.exchange.sample_files import COST_NAMES, check_cost, list_sample_files, read_sample_file
from levyjax.pipeline.exchange.submission import Submission
from levyjax.pipeline.exchange.validation import score_validation
from levyjax.pipeline.paths import parse_path
from levyjax.pipeline.store import Store


@configure_command()
def main(arguments: Sequence[str] | None = None) -> None:
    """Run `levyjax score` with `arguments`, or with `sys.argv[1:]` if that is None."""
    options = _parse_options(arguments)
    store = Store(options.store)
    submissions = _load_submissions(store, options)
    if options.split == "validation":
        score_validation(store, submissions)
    else:
        _score_test_split(store, submissions)


def _parse_options(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = CommandParser("score", __doc__)
    parser.add_argument("samples", nargs="+", help=".npy or .npz files, or directories of them")
    parser.add_option("name", "external", "the sampler's name in the tables")
    parser.add_option("denoiser", "external", "the denoiser's name in the tables")
    parser.add_option("split", "test", "the measurements that the samples were drawn for", choices=SPLITS)
    parser.add_path_option("cell", None, "the exported file, if neither the cell array nor the file name specifies it")
    parser.add_path_option("cells", "cells", "the directory of the exported files")
    parser.add_option("denoiser_calls", None, "the number of denoiser calls for one draw", type=float)
    parser.add_option("seconds", None, "the wall time for all draws of a file", type=float)
    parser.add_path_option("store", "results", "the store that the export used")
    options = parser.parse_options(arguments)
    for option in ("name", "denoiser"):
        value = getattr(options, option)
        if not value[:1].isalnum() or not value.isprintable():
            raise ValueError(f"{option} must be one line that starts with a letter or digit, but got {value!r}.")
    return options


def _load_submissions(store: Store, options: argparse.Namespace) -> list[Submission]:
    """Read each file of samples, and check that it fits the measurements of its export."""
    exports = load_exports(store)
    costs = {name: check_cost(name, value) for name in COST_NAMES if (value := getattr(options, name)) is not None}
    submissions = []
    for path in list_sample_files(Path(parse_path("samples", text)) for text in options.samples):
        file = read_sample_file(path)
        export = identify_export(file, exports, options.cell and Path(options.cell), Path(options.cells))
        file = file._replace(costs=file.costs | costs)
        submission = Submission(file, export, options.split, options.name, options.denoiser)
        submission.check_measurements(exports.values())
        submissions.append(submission)
    return submissions


def _score_test_split(store: Store, submissions: Sequence[Submission]) -> None:
    """Add `submissions` to the results. None is added unless all pass their checks."""
    first_submissions: dict[str, Submission] = {}
    for submission in submissions:
        if (first := first_submissions.setdefault(submission.export.identifier, submission)) is not submission:
            raise ValueError(
                f"{first.path} and {submission.path} are both for {first.export.label}. "
                "Score them separately, each with its own name=NAME."
            )
    for submission in submissions:
        submission.check_against_truth(submission.gold_standard.fetch(store))
    run_and_print(dict.fromkeys(submissions, store))
    for submission in submissions:
        draw_count, expected_count = submission.samples.shape[1], submission.export.spec.settings.preset.num_samples
        if draw_count != expected_count:
            print(
                f"{submission.path} has {draw_count} draws per signal and the export has num_samples={expected_count}, "
                "so the report lists it in separate tables."
            )
