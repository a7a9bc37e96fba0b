"""Records for the jobs of a store without `records/`, whose option names and overrides exist only in results.csv."""

import csv
import dataclasses
import functools
import io
import json
import re
from collections.abc import Callable, Mapping, Sequence

from hydra.errors import OverrideParseException

from levyjax.metrics import SignalScores, Truth
from levyjax.pipeline.config.overrides import parse_overrides
from levyjax.pipeline.config.settings import LEVY_PRIOR_NAME, JobSettings, JobSpec, Json, OptionNames
from levyjax.pipeline.jobs.comparison import fetch_comparison
from levyjax.pipeline.jobs.record import JobRecord, TuningResult
from levyjax.pipeline.store import Store, read_entry

type LegacyRow = Mapping[str, str]

_NAME_COLUMNS = "increment", "operator", "noise", "algorithm", "denoiser", "preset"
_REQUIRED_COLUMNS = (*_NAME_COLUMNS, "truth_entry", "entry")
# The algorithms whose rule changed after 0.3.0, with the option and the argument that now select their earlier rule.
_EARLIER_RULES: dict[str, tuple[str, dict[str, Json]]] = {
    "conditional": ("conditional_mean", {"variant": "mean"}),
    "daps": ("daps_exact", {"variant": "exact"}),
    "mcgdiff": ("mcgdiff_frozen", {"variant": "frozen"}),
    "mgps": ("mgps_relative", {"variant": "relative"}),
    "pigdm": ("pigdm_tweedie", {"variant": "tweedie"}),
    "pnpdm": ("pnpdm_exact", {"exact_draws": True}),
}
# A space followed by a key. A value may contain other spaces, as in `denoiser.channels=[8, 8]`.
_OVERRIDE_SEPARATOR = re.compile(r" (?=[+~]*[\w.@/]+=|~)")


def parse_legacy_rows(content: bytes) -> list[LegacyRow]:
    """Return the rows of a results.csv that have no `prior`, which every row derived from a record has.

    Raises:
        ValueError: If `content` is not CSV in UTF-8, or its header lacks a column that identifies a job.
    """
    try:
        text = content.decode("utf-8-sig")
        delimiter = csv.Sniffer().sniff(text.partition("\n")[0], ",;\t").delimiter
        reader = csv.DictReader(io.StringIO(text, newline=""), delimiter=delimiter, restval="")
        # The key None collects the fields beyond the last column.
        rows = [{name.strip().lower(): value.strip() for name, value in row.items() if name} for row in reader]
        header = [name.strip().lower() for name in reader.fieldnames or ()]
    except (UnicodeDecodeError, csv.Error) as error:
        raise ValueError(f"it is not a CSV file in UTF-8 with a header in its first line ({error})") from error
    if missing_columns := [column for column in _REQUIRED_COLUMNS if column not in header]:
        raise ValueError(f"its first line lacks the columns {', '.join(missing_columns)}")
    return [row for row in rows if any(row.values()) and not row.get("prior")]


def build_legacy_records(store: Store, rows: Sequence[LegacyRow]) -> tuple[list[JobRecord], list[str]]:
    """Return the records of `rows` in their order, and a warning for each row that cannot be converted.

    Of several rows for one job, the last is used. All scores come from the entries.
    """
    load_truth = functools.lru_cache(1)(lambda entry: Truth(**read_entry(store.get_entry_path("truth", entry))[1]))
    records, warnings = [], []
    # Grouped by gold standard, so that only one is in memory.
    for index, row in sorted(enumerate(rows), key=lambda indexed_row: indexed_row[1]["truth_entry"]):
        label = " ".join(row[column] for column in _NAME_COLUMNS)
        try:
            records.append(_build_record(store, row, index, load_truth))
        except FileNotFoundError as error:
            warnings.append(f"The job {label} is omitted: {error.filename or error} does not exist.")
        except (ValueError, OverrideParseException) as error:
            warnings.append(f"The job {label} is omitted: {error}")
    latest_records = {record.identifier: record for record in sorted(records, key=lambda record: record.finished_at)}
    return list(latest_records.values()), warnings


def migrate_spec(names: Mapping[str, str], overrides: str, settings: JobSettings) -> JobSpec:
    """Return the spec of a job or export of an earlier release, which has no prior's name and one line of overrides."""
    option_names = OptionNames(prior=LEVY_PRIOR_NAME, **{group: names[group] for group in _NAME_COLUMNS})
    if settings.algorithm and option_names.algorithm in _EARLIER_RULES:
        name, arguments = _EARLIER_RULES[option_names.algorithm]
        option_names = dataclasses.replace(option_names, algorithm=name)
        settings = dataclasses.replace(settings, algorithm=settings.algorithm.with_arguments(**arguments))
    return JobSpec(option_names, parse_overrides(filter(None, _OVERRIDE_SEPARATOR.split(overrides))), settings)


def _build_record(store: Store, row: LegacyRow, index: int, load_truth: Callable[[str], Truth]) -> JobRecord:
    if empty_columns := [column for column in _REQUIRED_COLUMNS if not row[column]]:
        raise ValueError(f"its row has no value for {', '.join(empty_columns)}.")
    metadata, arrays = read_entry(store.get_entry_path("jobs", row["entry"]))
    truth_entry, tuning_entry = row["truth_entry"], row.get("tuning_entry", "")
    settings, tuned = JobSettings.from_json(metadata["settings"]), None
    if store.contains(f"tuning/{tuning_entry}.npz"):
        tuned = TuningResult.from_json(read_entry(store.get_entry_path("tuning", tuning_entry))[1]["result"].item())
    elif settings.algorithm and settings.is_tuned:  # Without the tuning entry, only the row has the selected values.
        algorithm = settings.algorithm.with_arguments(**json.loads(row.get("hyperparameters") or "{}"))
        settings = dataclasses.replace(settings, algorithm=algorithm)
    return JobRecord(
        spec=migrate_spec(row, row.get("overrides", ""), settings),
        dtype=metadata["dtype"],
        code=metadata["code"],
        entry=row["entry"],
        truth_entry=truth_entry,
        tuning_entry=tuning_entry or None,
        tuned=tuned,
        point_estimate=_parse_boolean(row, "point_estimate"),
        gaussian_stand_in=_parse_boolean(row, "gaussian_stand_in"),
        draw_count=arrays["samples"].shape[1],
        seconds=float(arrays["seconds"]),
        denoiser_calls=float(arrays["denoiser_calls"]),
        noise_level=float(arrays["noise_level"]),
        per_signal=SignalScores(*(arrays[name] for name in SignalScores._fields)),
        comparison=fetch_comparison(store, row["entry"], settings, load_truth(truth_entry), arrays["samples"]),
        finished_at=float(index),  # The time is unknown. This preserves the order, before any later record.
    )


def _parse_boolean(row: LegacyRow, column: str) -> bool:
    """Return the value of `column`, which is False if it is empty or absent. Spreadsheets save it in upper case."""
    text = row.get(column, "").lower()
    if text not in ("true", "false", ""):
        raise ValueError(f"{column} must be True or False, but its row has {row[column]!r}.")
    return text == "true"
