"""A sweep's results do not depend on devices, hosts, launchers, storage backends or interruptions."""

import collections
import random
import re
import shutil
import signal
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from levyjax.pipeline.jobs.results_table import load_records
from levyjax.pipeline.store import Store, read_entry
from tests.marks import mark_exhaustive
from tests.processes import (
    TIMEOUT_SECONDS,
    find_free_port,
    format_distributed_override,
    log_store_events,
    raise_sigterm_in_garbage_collection,
    set_cpu_device_count,
    start_command,
    wait_for_exit_codes,
)

# No count of signals or samples is divisible by 2 or 4, so every sharded batch is padded.
SIZES = [
    *("length=8", "preset=smoke", "preset.num_signals=5", "preset.num_samples=3", "preset.steps=5"),
    *("tuning.num_signals=3", "tuning.num_samples=5", "save_every=0"),
]
# It runs every stage: Markov chains, tuning with the Gibbs oracle, training, and sampling.
# It runs in float64: in float32, rounding changes a discrete choice in some chain for about one seed in four.
FULL_SWEEP = [
    *("sweep", *SIZES, "increment=laplace", "operator=denoising", "algorithm=diffpir", "tuning.search=halving"),
    *("denoiser=learned", "denoiser.steps=8", "denoiser.batch_size=6", "denoiser.channels=[4]"),
    "denoiser@tuned_with=gibbs",
]
# Two jobs with one gold standard, in float32.
MINIMAL_SWEEP = ["sweep", *SIZES, "increment=gauss", "operator=denoising", "algorithm=l2", "algorithm.weight=0.1,1.0"]
STAGES = ("truth", "tuning", "networks", "jobs")


class LoggedSweep(NamedTuple):
    store_directory: Path
    events: list[str]  # The distinct modifications of the store, in order.


def run_logged_sweep(directory, *arguments, float64=False):
    store, log = directory / "store", directory / "log"
    process = start_command(*arguments, f"store={store}", setup=partial(log_store_events, store, log), float64=float64)
    assert wait_for_exit_codes(process) == [0]
    return LoggedSweep(store, list(dict.fromkeys(log.read_text().splitlines())))


@pytest.fixture(scope="module")
def full_sweep(tmp_path_factory):
    return run_logged_sweep(tmp_path_factory.mktemp("full"), *FULL_SWEEP, float64=True)


@pytest.fixture(scope="module")
def minimal_sweep(tmp_path_factory):
    return run_logged_sweep(tmp_path_factory.mktemp("minimal"), *MINIMAL_SWEEP)


def list_records(root):
    records, warnings = load_records(Store(root, read_only=True))
    assert not warnings
    return records


def load_result_arrays(root):
    """Return the arrays of each job's entries by name, except for the wall times."""
    store, arrays = Store(root, read_only=True), {}
    for record in list_records(root):
        label = f"{record.spec.names.algorithm} {record.hyperparameters}"
        for kind, entry in [("truth", record.truth_entry), ("jobs", record.entry)]:
            entry_arrays = read_entry(store.get_entry_path(kind, entry))[1]
            arrays |= {(kind, name, label): array for name, array in entry_arrays.items() if name != "seconds"}
        if record.tuned:
            trials = [[*trial.values.values(), trial.excess] for trial in record.tuned.trials]
            arrays["tuning", "trials", label] = np.array(trials)
    return arrays


def assert_same_results(root, expected_root, allow_rounding=False):
    actual, expected = load_result_arrays(root), load_result_arrays(expected_root)
    assert actual.keys() == expected.keys() and len(expected) > 15
    for name, array in expected.items():
        scale = np.abs(array[np.isfinite(array)]).max(initial=1)
        tolerance = 1e-4 if name[0] == "jobs" and "diffpir" in name[2] else 1e-10  # Training is always in float32.
        atol = tolerance * scale if allow_rounding else 0
        np.testing.assert_allclose(actual[name], array, rtol=0, atol=atol, err_msg=str(name))


def run_on_four_devices(store, *arguments):
    process = start_command(*arguments, f"store={store}", setup=partial(set_cpu_device_count, 4), float64=True)
    assert wait_for_exit_codes(process) == [0]


@pytest.mark.exhaustive
def test_sweep_on_four_devices_matches_one_device(full_sweep, tmp_path):
    run_on_four_devices(tmp_path, *FULL_SWEEP)
    assert_same_results(tmp_path, full_sweep.store_directory, allow_rounding=True)


@pytest.mark.exhaustive
def test_dense_chains_and_estimator_on_four_devices_match_one_device(tmp_path):
    arguments = "sweep", *SIZES, "increment=laplace", "operator=fourier", "algorithm=l2", "tuning.search=halving"
    expected = run_logged_sweep(tmp_path, *arguments, float64=True)
    run_on_four_devices(tmp_path / "sharded", *arguments)
    assert_same_results(tmp_path / "sharded", expected.store_directory, allow_rounding=True)


@pytest.mark.exhaustive
def test_sweep_on_two_hosts_matches_one_host_and_only_first_host_writes(full_sweep, tmp_path):
    stores = tmp_path / "first", tmp_path / "second"

    def run_on_two_hosts(first_host_setup=None):
        port = find_free_port()
        first, second = (
            start_command(
                *FULL_SWEEP,
                f"store={stores[index]}",
                format_distributed_override(port, index),
                setup=setup,
                float64=True,
            )
            for index, setup in enumerate([first_host_setup, None])
        )
        if first_host_setup:
            first.join(TIMEOUT_SECONDS)
            second.kill()
        return wait_for_exit_codes(first, second)

    # The second host has no store, so on resuming it must receive the finished chunks and steps from the first.
    for pattern in ("open truth/", "checkpoints/6"):
        fatal_events = [event for event in full_sweep.events if pattern in event]
        setup = partial(log_store_events, stores[0], tmp_path / "log", fatal_events)
        assert run_on_two_hosts(setup)[0] == -signal.SIGKILL
    # The first host alone migrates the rows of an earlier release.
    legacy_store = shutil.copytree(Path(__file__).parents[1] / "data/store-1", stores[0], dirs_exist_ok=True)
    assert run_on_two_hosts() == [0, 0]
    *legacy_records, record = list_records(legacy_store)
    assert len(legacy_records) == 3 and not stores[1].exists()
    assert all(override.group != "distributed" for override in record.spec.overrides)
    for legacy_record in legacy_records:
        (stores[0] / f"records/{legacy_record.identifier}.npz").unlink()
    assert_same_results(stores[0], full_sweep.store_directory, allow_rounding=True)


def test_hosts_with_different_settings_fail_before_computing(tmp_path):
    port = find_free_port()
    hosts = [
        start_command(*MINIMAL_SWEEP, f"store={tmp_path}", f"seed={index}", format_distributed_override(port, index))
        for index in (0, 1)
    ]
    assert 0 not in wait_for_exit_codes(*hosts)
    assert not (tmp_path / "truth").exists()


@pytest.mark.parametrize("kills_per_stage", [1, *mark_exhaustive(2, 4)])
def test_kills_in_every_stage_change_no_result_and_repeat_no_chunk(full_sweep, tmp_path, kills_per_stage):
    """The store changes only at the logged events, so a kill at any other time is equivalent to one of these."""
    events, rng, indices_by_stage = full_sweep.events, random.Random(0), collections.defaultdict(list)
    for index, event in enumerate(events):
        indices_by_stage[next((stage for stage in STAGES if stage in event), "other")].append(index)
    signals = [(signal.SIGKILL, -signal.SIGKILL), (signal.SIGTERM, 128 + signal.SIGTERM)]  # With their exit codes.
    indices = [index for stage in (*STAGES, "other") for index in rng.sample(indices_by_stage[stage], kills_per_stage)]
    kills = sorted((index, *signals[kill_index % 2]) for kill_index, index in enumerate(indices))
    store, log = tmp_path / "store", tmp_path / "log"

    def run_until_event(*kill_arguments):
        setup = partial(log_store_events, store, log, *kill_arguments)
        return wait_for_exit_codes(start_command(*FULL_SWEEP, f"store={store}", setup=setup, float64=True))

    for index, signal_number, exit_code in kills:
        assert run_until_event(events[index:], signal_number) == [exit_code], events[index]
    assert run_until_event() == [0]
    assert_same_results(store, full_sweep.store_directory)
    # An entry, chunk or checkpoint is complete when it is renamed. Each run rewrites the job's record.
    pattern = r"^os.rename ((?!records/).*\.npz\.partial|.*/\d+\.orbax-checkpoint-tmp)$"
    completed = re.findall(pattern, log.read_text(), re.MULTILINE)
    assert len(completed) == len(set(completed)) == sum(bool(re.match(pattern, event)) for event in events) > 15
    assert not list((store / "unfinished").iterdir()) and not list(store.glob("results-backup-*"))


def test_sigterm_during_garbage_collection_terminates_sweep(tmp_path):
    process = start_command(*MINIMAL_SWEEP, f"store={tmp_path}", setup=raise_sigterm_in_garbage_collection)
    assert wait_for_exit_codes(process) == [128 + signal.SIGTERM]


def test_concurrent_sweeps_share_entries_and_lose_no_row(minimal_sweep, tmp_path):
    store, log = tmp_path / "store", tmp_path / "log"
    grids = ["algorithm.weight=0.1,1.0"], ["algorithm.weight=1.0", "snr_db=25.0,20"]
    setup = partial(log_store_events, store, log)
    sweeps = [start_command(*MINIMAL_SWEEP[:-1], *grid, f"store={store}", setup=setup) for grid in grids]
    assert wait_for_exit_codes(*sweeps) == [0, 0]
    jobs = [(record.hyperparameters["weight"], record.spec.settings.cell.snr_db) for record in list_records(store)]
    assert sorted(jobs) == [(0.1, 25), (1, 20), (1, 25)]
    assert len((store / "results.csv").read_text().splitlines()) == 1 + len(jobs)
    assert log.read_text().count("os.rename truth/") == 2


@pytest.mark.exhaustive
def test_sweep_quarantines_and_recomputes_corrupt_entries_and_checkpoint(full_sweep, tmp_path):
    store = shutil.copytree(full_sweep.store_directory, tmp_path / "store")
    entries = list(store.glob("[!l]*/*.npz"))
    for file in [*entries, *store.rglob("manifest.ocdbt")]:
        file.write_bytes(file.read_bytes()[:-20])
    assert wait_for_exit_codes(start_command(*FULL_SWEEP, f"store={store}", float64=True)) == [0]
    assert_same_results(store, full_sweep.store_directory)
    assert len(list((store / "damaged").iterdir())) == len(entries) + 1


@pytest.mark.exhaustive
def test_sweep_and_report_in_bucket_match_directory(full_sweep, bucket):
    assert wait_for_exit_codes(start_command(*FULL_SWEEP, f"store={bucket}", float64=True)) == [0]
    assert_same_results(bucket, full_sweep.store_directory)
    assert wait_for_exit_codes(start_command("report", f"store={bucket}")) == [0]
    assert b"diffpir" in Store(bucket).read_bytes("report/index.html")


@pytest.mark.exhaustive
def test_submitit_launcher_runs_each_job_in_its_own_process(minimal_sweep, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    launcher = "hydra/launcher=submitit_local", "hydra.launcher.timeout_min=5"
    sweep = run_logged_sweep(tmp_path, *MINIMAL_SWEEP, *launcher)
    assert_same_results(sweep.store_directory, minimal_sweep.store_directory)
    assert not any(".npz" in event for event in sweep.events)
    logs = [file.read_text() for file in tmp_path.glob("multirun/*/*/.submitit/*/*_log.err")]
    assert [log.count("[1/1]") for log in logs] == [1, 1]
