"""The labels of cells and methods, in the report's tables and in the terminal."""

import dataclasses
import shutil

import numpy as np
import pytest

from levyjax.pipeline.config.settings import UNUSED, Component
from levyjax.pipeline.jobs.record import save_record
from levyjax.pipeline.report.reading import read_records
from levyjax.pipeline.report.tables import build_gap_table
from levyjax.pipeline.report.terminal import print_table
from levyjax.pipeline.store import Store
from tests.pipeline.report.records import STORE_0_3_0, build_record, load_template_record

MIXTURE_NAMES = {"prior": "gaussian_mixture", "increment": UNUSED}


@pytest.fixture
def store(tmp_path):
    """A store with the entries that `build_record` refers to, and no finished job."""
    for kind in ("truth", "jobs"):
        shutil.copytree(STORE_0_3_0 / kind, tmp_path / kind)
    return Store(tmp_path)


def tabulate_gaps(store, jobs):
    for job in jobs:
        save_record(store, job)
    ((protocol, records),) = read_records(store)[0].items()
    return build_gap_table(protocol, records)


def test_gap_table_labels_columns_by_increment_or_prior(store):
    jobs = [
        build_record(),
        build_record(MIXTURE_NAMES),
        build_record({"prior": "custom", "increment": UNUSED}, ["prior.scale=2", "length=8"]),
    ]
    table = tabulate_gaps(store, jobs)
    assert table.header == ["operator", "method", "gauss", "custom prior.scale=2", "gaussian_mixture"]
    assert [row[:2] for row in table.rows] == [["inpainting", "diffpir (gibbs)"]]


def test_read_records_does_not_split_override_values(store):
    table = tabulate_gaps(store, [build_record(overrides=["algorithm.name='a operator.b=1'"])])
    assert [row[:2] for row in table.rows] == [["inpainting", "diffpir (gibbs, algorithm.name='a operator.b=1')"]]


def test_read_records_distinguishes_jobs_with_equal_names(store):
    jobs = [
        build_record(settings={"algorithm": Component("custom.Sampler")}, finished_at=1.0),
        build_record(finished_at=2.0),
        build_record(settings={"algorithm": None}, finished_at=3.0),
    ]
    assert [row[1] for row in tabulate_gaps(store, jobs).rows] == [
        "diffpir (gibbs)",
        f"diffpir (gibbs, earlier settings {jobs[0].identifier[:6]})",
        "diffpir (gibbs, submitted)",
    ]


@pytest.mark.parametrize(("offset", "column_count"), [(0, 1), (1, 2)])
def test_read_records_separates_cells_only_if_signals_differ(store, offset, column_count):
    truth = store.read_arrays(f"truth/{load_template_record().truth_entry}.npz")
    store.save_entry("truth/other.npz", {}, truth | {"y": truth["y"] + offset})
    table = tabulate_gaps(store, [build_record(), build_record({"algorithm": "other"}, truth_entry="other")])
    assert len(table.header[2:]) == column_count


def test_gap_table_marks_ties_by_paired_test(store):
    baseline = np.array([0.0, 10, 20, 30])  # In an unpaired test, this variation would make all three tie.
    jobs = [
        build_record({"algorithm": name}, per_signal=load_template_record().per_signal._replace(mmse_gap_db=gaps))
        for name, gaps in zip(
            "abc", baseline + np.array([[0, 0, 0, 0], [1, -1, 1, 0], [1, 1.1, 0.9, 1.05]]), strict=True
        )
    ]
    marks = [(row[2].is_bold, row[2].marks) for row in tabulate_gaps(store, jobs).rows]
    assert marks == [(True, ""), (False, "†"), (False, "")]


@pytest.mark.parametrize(
    ("names", "expected_title", "expected_column"),
    [
        ([{}], "increment=gauss operator=inpainting", ["algorithm", "diffpir"]),
        ([MIXTURE_NAMES], "prior=gaussian_mixture operator=inpainting", ["algorithm", "diffpir"]),
        ([{}, MIXTURE_NAMES], "operator=inpainting", ["prior", "gauss", "gaussian_mixture"]),
    ],
)
def test_print_table_shows_increment_only_for_levy_priors(capsys, names, expected_title, expected_column):
    print_table([build_record(name) for name in names])
    title, header, _, *rows = filter(str.strip, capsys.readouterr().out.splitlines())
    assert title.startswith(expected_title)
    assert [line.split()[0] for line in (header, *rows[: len(names)])] == expected_column


@pytest.mark.parametrize(("names", "expected"), [({}, False), (MIXTURE_NAMES, True)])
def test_print_table_qualifies_ideal_gap_for_other_priors(capsys, names, expected):
    print_table([build_record(names)])
    assert ("separate modes" in capsys.readouterr().out) == expected


@pytest.mark.parametrize(("names", "expected_ranks"), [({}, ["2", "1"]), (MIXTURE_NAMES, ["1", "2"])])
def test_print_table_ranks_other_priors_by_energy_distance(capsys, names, expected_ranks):
    complete = build_record(names)
    # A sampler that omits a mode has a lower gap and a higher energy distance.
    collapsed = dataclasses.replace(
        complete,
        per_signal=complete.per_signal._replace(mmse_gap_db=complete.per_signal.mmse_gap_db - 2),
        comparison=complete.comparison._replace(energy=complete.comparison.energy + 1),
    )
    print_table([complete, collapsed])
    rows = [line.split() for line in capsys.readouterr().out.splitlines() if line.lstrip().startswith("diffpir")]
    assert [row[1] for row in rows] == expected_ranks
