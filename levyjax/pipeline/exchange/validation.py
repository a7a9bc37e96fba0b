"""Score samples of the validation split by the tuning objectives. The scores are not added to the results."""

from collections.abc import Sequence
from typing import NamedTuple

from rich.text import Text

from levyjax.metrics.scores import compute_mean_and_error
from levyjax.pipeline.exchange.checks.values import check_range
from levyjax.pipeline.exchange.submission import Submission
from levyjax.pipeline.formatting import format_csv_rows, format_with_error
from levyjax.pipeline.report.terminal import build_plain_table, print_renderable
from levyjax.pipeline.store import Store
from levyjax.tuning.objectives import OBJECTIVES, compute_losses
from levyjax.tuning.validation import compute_posterior_stds

_FILE_NAME = "validation.csv"
_TABLE_NOTE = "Lower is better. The gap, in dB, omits a constant that is the same for every sampler."


class _ValidationScores(NamedTuple):
    file: str
    cell: str
    losses: dict[str, tuple[float, float]]  # The mean and its standard error, by objective.
    failed_sample_count: int


def score_validation(store: Store, submissions: Sequence[Submission]) -> None:
    """Print the objectives of each submission, and write them to validation.csv in `store`."""
    all_scores = [_compute_scores(store, submission) for submission in submissions]
    table = build_plain_table("file", "cell", *OBJECTIVES, "failed")
    rows: list[Sequence[object]] = [
        ["file", "cell", *(column for name in OBJECTIVES for column in (name, f"{name}_se")), "failed_samples"]
    ]
    for file, cell, losses, failed_sample_count in all_scores:
        formatted_losses = (format_with_error(*loss, ".4g") for loss in losses.values())
        table.add_row(*map(Text, [file, cell, *formatted_losses, str(failed_sample_count)]))
        rows.append([file, cell, *(value for loss in losses.values() for value in loss), failed_sample_count])
    print_renderable("validation", table, [_TABLE_NOTE])
    with store.hold_lock(_FILE_NAME), store.open_for_writing(_FILE_NAME) as stream:
        stream.write(format_csv_rows(rows).encode())
    print(f"The scores are in {store.root / _FILE_NAME}. The next run with split=validation replaces that file.")


def _compute_scores(store: Store, submission: Submission) -> _ValidationScores:
    export, samples = submission.export, submission.samples
    x, y = export.arrays["x_validation"], export.arrays["y_validation"]
    posterior_stds = store.fetch_entry(
        "deviations",
        {"export": export.identifier, "code": submission.code},
        lambda: {"value": compute_posterior_stds(submission.key, submission.problem, y)},
    )["value"]
    check_range(submission.path, samples, x, posterior_stds**2)
    means_and_errors = {}
    for name in OBJECTIVES:
        losses, failed_fractions = compute_losses(name, samples, x)
        means_and_errors[name] = compute_mean_and_error(losses / (posterior_stds if name == "energy" else 1))
    failed_sample_count = round(failed_fractions.sum() * samples.shape[1])
    return _ValidationScores(str(submission.path), export.name, means_and_errors, failed_sample_count)
