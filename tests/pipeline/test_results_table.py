"""results.csv is derived from the records, and the stores of earlier releases are migrated without losing a row."""

import contextlib
import csv
import dataclasses
import errno
import io
import json
import os
import shutil
from pathlib import Path

import pandas as pd
import pytest

from levyjax.pipeline.jobs import results_table
from levyjax.pipeline.jobs.record import save_record
from levyjax.pipeline.jobs.results_table import load_records, update_results
from levyjax.pipeline.store import Store

DATA = Path(__file__).parents[1] / "data"
STORE_0_1, STORE_0_3 = DATA / "store-1", DATA / "release-0.3.0/store"


def read_rows(directory):
    return list(csv.DictReader(io.StringIO((directory / "results.csv").read_text("utf-8"))))


def read_frame(content):
    return pd.read_csv(io.BytesIO(content), dtype=str, keep_default_na=False)


def rename_algorithm(record, name):
    names = dataclasses.replace(record.spec.names, algorithm=name)
    return dataclasses.replace(record, spec=dataclasses.replace(record.spec, names=names), finished_at=1e9)


def resave_with(**options):
    return lambda content: read_frame(content).to_csv(index=False, **options).encode()


# The edits after which the file still identifies every job.
PARSEABLE_EDITS = {
    "notes column": lambda content: read_frame(content).assign(notes="vérifié").to_csv(index=False).encode(),
    "deleted column": lambda content: read_frame(content).drop(columns="test_set").to_csv(index=False).encode(),
    "changed score": lambda content: read_frame(content).assign(mmse_gap_db="0,5").to_csv(index=False).encode(),
    "capitalized header": lambda content: read_frame(content).rename(columns=str.title).to_csv(index=False).encode(),
    "semicolons": resave_with(sep=";"),
    "tabs": resave_with(sep="\t"),
    "quoted": resave_with(quoting=csv.QUOTE_ALL),
    "spreadsheet": lambda content: b"\xef\xbb\xbf" + content.replace(b"True", b"TRUE").replace(b"\n", b"\r\n,,\r\n"),
}
DESTRUCTIVE_EDITS = {
    "utf-16": lambda content: content.decode().encode("utf-16"),
    "title": lambda content: b"Results, final\n" + content,
    "truncated": lambda content: content[:-200],
}


@pytest.fixture
def legacy_store(tmp_path):
    return Store(shutil.copytree(STORE_0_3, tmp_path / "store"))


@pytest.fixture(scope="module")
def migrated_directory(tmp_path_factory):
    directory = shutil.copytree(STORE_0_3, tmp_path_factory.mktemp("migrated") / "store")
    update_results(Store(directory))
    return directory


@pytest.fixture
def store(migrated_directory, tmp_path):
    return Store(shutil.copytree(migrated_directory, tmp_path / "migrated"))


@pytest.mark.parametrize("source", [STORE_0_1, STORE_0_3], ids=["0.1.0", "0.3.0"])
def test_update_results_preserves_every_value_of_released_store(source, tmp_path):
    directory = shutil.copytree(source, tmp_path / "store")
    update_results(Store(directory))
    # The verdict, and the columns of its tests, are recomputed by the current metrics.
    recomputed_columns = {"verdict", *load_records(Store(directory))[0][0].comparison.summary()}
    for row, expected_row in zip(read_rows(directory), read_rows(source), strict=True):
        assert row["prior"] == "levy"
        assert json.loads(row["hyperparameters"]) == json.loads(expected_row.pop("hyperparameters"))
        for column in expected_row.keys() - recomputed_columns:
            if row[column] != expected_row[column]:
                assert float(row[column]) == pytest.approx(float(expected_row[column]), rel=1e-9), column
    (backup,) = directory.glob("results-backup-*.csv")
    assert backup.read_bytes() == (source / "results.csv").read_bytes()


@pytest.mark.parametrize("source", [STORE_0_1, STORE_0_3], ids=["0.1.0", "0.3.0"])
def test_load_records_reads_released_store_without_writing(source, tmp_path):
    directory = shutil.copytree(source, tmp_path / "store")
    expected_paths = set(directory.rglob("*"))
    records, warnings = load_records(Store(directory, read_only=True))
    assert [record.entry for record in records] == [row["entry"] for row in read_rows(source)]
    assert not warnings and set(directory.rglob("*")) == expected_paths


@pytest.mark.parametrize("edit", PARSEABLE_EDITS.values(), ids=PARSEABLE_EDITS)
def test_migration_of_edited_file_equals_that_of_unedited_file(legacy_store, migrated_directory, edit):
    (legacy_store.root / "results.csv").write_bytes(edit((STORE_0_3 / "results.csv").read_bytes()))
    update_results(legacy_store)
    assert read_rows(legacy_store.root) == read_rows(migrated_directory)


@pytest.mark.parametrize("edit", DESTRUCTIVE_EDITS.values(), ids=DESTRUCTIVE_EDITS)
def test_migration_of_unreadable_rows_warns_and_can_be_repeated(legacy_store, migrated_directory, edit, capsys):
    path, content = legacy_store.root / "results.csv", (STORE_0_3 / "results.csv").read_bytes()
    path.write_bytes(edit(content))
    (warning,) = load_records(legacy_store)[1]
    update_results(legacy_store)
    assert "omitted" in warning and warning in capsys.readouterr().err
    assert [backup.read_bytes() for backup in legacy_store.root.glob("results-backup-*")] == [edit(content)]
    path.write_bytes(content)
    update_results(legacy_store)
    assert {row["entry"] for row in read_rows(legacy_store.root)} == {row["entry"] for row in read_rows(STORE_0_3)}


def test_load_records_warns_of_legacy_rows_with_missing_or_corrupt_entry(legacy_store):
    missing, corrupt = (legacy_store.get_entry_path("jobs", row["entry"]) for row in read_rows(STORE_0_3)[:2])
    missing.unlink()
    corrupt.write_bytes(b"truncated")
    records, warnings = load_records(legacy_store)
    assert len(records) == 4
    assert f"{missing} does not exist" in warnings[0] and f"{corrupt} is corrupt" in warnings[1]


def test_legacy_row_without_tuning_entry_keeps_its_hyperparameters(legacy_store):
    shutil.rmtree(legacy_store.root / "tuning")
    hyperparameters = [record.hyperparameters for record in load_records(legacy_store)[0]]
    assert hyperparameters == [json.loads(row["hyperparameters"]) for row in read_rows(STORE_0_3)]


def test_last_legacy_row_of_a_job_is_used(legacy_store):
    frame = read_frame((STORE_0_3 / "results.csv").read_bytes())
    pd.concat([frame, frame[:1].assign(overrides="denoiser.channels=[8, 8] seed=0")]).to_csv(
        legacy_store.root / "results.csv", index=False
    )
    records, _ = load_records(legacy_store)
    assert [record.entry for record in records] == [*frame.entry[1:], frame.entry[0]]
    assert [override.key for override in records[-1].spec.overrides] == ["denoiser.channels", "seed"]


def test_migration_does_not_replace_newer_record(legacy_store):
    newer = dataclasses.replace(load_records(legacy_store)[0][0], entry="newer", finished_at=1e9)
    save_record(legacy_store, newer)
    update_results(legacy_store)
    expected_entries = [*(row["entry"] for row in read_rows(STORE_0_3)[1:]), "newer"]
    assert [row["entry"] for row in read_rows(legacy_store.root)] == expected_entries


@pytest.mark.parametrize(
    "edit",
    [
        *PARSEABLE_EDITS.values(),
        *DESTRUCTIVE_EDITS.values(),
        lambda content: b"",
        lambda content: read_frame(content).drop(columns="prior").assign(algorithm="x").to_csv(index=False).encode(),
    ],
)
def test_edit_is_backed_up_and_does_not_affect_results(store, edit, capsys):
    path, previous_backups = store.root / "results.csv", set(store.root.glob("results-backup-*"))
    expected = path.read_bytes()
    path.write_bytes(edit(expected))
    records, warnings = load_records(store)
    assert len(records) == 6 and not warnings
    update_results(store)
    (backup,) = set(store.root.glob("results-backup-*")) - previous_backups
    assert (path.read_bytes(), backup.read_bytes()) == (expected, edit(expected))
    assert str(backup) in capsys.readouterr().err


@pytest.mark.parametrize("failing_name", [".results.csv.sha256", "results.csv"])
def test_interrupted_update_is_not_taken_for_edit(store, monkeypatch, capsys, failing_name):
    def interrupt_replace(path, target, replace=Path.replace):
        if target.name == failing_name:
            raise KeyboardInterrupt
        return replace(path, target)

    save_record(store, rename_algorithm(load_records(store)[0][0], "new"))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", interrupt_replace)
        update_results(store)
    update_results(store)
    assert len(read_rows(store.root)) == 7 and not capsys.readouterr().err


def test_update_results_rereads_only_changed_records(store, monkeypatch):
    update_results(store)
    save_record(store, dataclasses.replace(load_records(store)[0][0], seconds=123.0))
    loaded_paths, load_record = [], results_table.load_record
    monkeypatch.setattr(results_table, "load_record", lambda path: loaded_paths.append(path) or load_record(path))
    update_results(store)
    assert len(loaded_paths) == 1 and read_rows(store.root)[0]["seconds"] == "123.0"


def test_writer_with_expired_lease_loses_no_row(store, bucket, monkeypatch):
    first, second = load_records(store)[0][:2]
    bucket_store = Store(bucket)
    save_record(bucket_store, first)
    pipe_file = bucket_store.root.fs.pipe_file

    def stall_while_other_process_updates(path, content, **options):
        if path == (bucket_store.root / "results.csv").path and len(bucket_store.list_files("records")) == 1:
            (bucket_store.root / "locks/results.csv").unlink()
            save_record(bucket_store, second)
            update_results(bucket_store)
        pipe_file(path, content, **options)

    monkeypatch.setattr(bucket_store.root.fs, "pipe_file", stall_while_other_process_updates)
    update_results(bucket_store)
    assert [row["entry"] for row in read_rows(bucket_store.root)] == [first.entry, second.entry]


def test_corrupt_record_is_omitted_with_warning(store, capsys):
    (path := next((store.root / "records").iterdir())).write_bytes(b"truncated")
    update_results(store)
    records, (warning,) = load_records(store)
    assert len(records) == len(read_rows(store.root)) == 5
    assert f"{path} is corrupt" in warning and warning in capsys.readouterr().err


@pytest.mark.parametrize("name", ["results.csv", ".results.csv.sha256", "records"])
def test_update_results_raises_on_io_error_and_preserves_file(store, monkeypatch, name):
    def open_with_stale_handle(path, *arguments, open_file=Path.open, **options):
        if name in path.parts:
            raise OSError(errno.ESTALE, os.strerror(errno.ESTALE))
        return open_file(path, *arguments, **options)

    expected = (store.root / "results.csv").read_bytes()
    with monkeypatch.context() as patch, pytest.raises(OSError, match=os.strerror(errno.ESTALE)):
        patch.setattr(Path, "open", open_with_stale_handle)
        update_results(store)
    assert (store.root / "results.csv").read_bytes() == expected


def test_update_results_raises_on_stat_error_of_edited_file(store, monkeypatch):
    def stat_with_stale_handle(path, *arguments, stat=os.stat, **options):
        if str(path).endswith("/results.csv"):
            raise OSError(errno.ESTALE, os.strerror(errno.ESTALE))
        return stat(path, *arguments, **options)

    (store.root / "results.csv").write_bytes(b"edited")
    with monkeypatch.context() as patch, contextlib.suppress(OSError):
        patch.setattr(os, "stat", stat_with_stale_handle)
        update_results(store)
    assert b"edited" in [path.read_bytes() for path in store.root.glob("results*.csv")]


def test_results_csv_escapes_formula_and_keeps_negative_numbers(store):
    record = load_records(store)[0][0]
    save_record(store, rename_algorithm(record, "=1+1"))
    update_results(store)
    row = read_rows(store.root)[-1]
    assert row["algorithm"] == "'=1+1" and load_records(store)[0][-1].spec.names.algorithm == "=1+1"
    assert float(row["mmse_gap_db"]) == record.scores.mmse_gap_db < 0
