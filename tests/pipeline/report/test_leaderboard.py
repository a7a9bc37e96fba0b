"""The bundled leaderboard, and the comparison of a new method with it."""

import dataclasses
import json
import re
import shutil

import numpy as np
import pytest

from levyjax.pipeline.config.settings import Preset
from levyjax.pipeline.datasets import bundled
from levyjax.pipeline.report import bundled_scores
from levyjax.pipeline.report.leaderboard import ENERGY, LossTable, build_leaderboard_table, build_versus_tables
from levyjax.pipeline.report.records import Method, Protocol
from levyjax.pipeline.report.terminal import print_table
from tests.pipeline.report.records import build_record

TEST_SET = "leaderboard-1"


@pytest.fixture(scope="module")
def protocol():
    return Protocol(**bundled.load_contents(TEST_SET, "scores.npz")[0]["protocol"])


@pytest.fixture(scope="module")
def records(protocol):
    return bundled_scores.load_bundled_records(protocol)


def test_versus_table_compares_new_sampler_with_all_13_bundled_ones(records):
    copies = [
        dataclasses.replace(record, method=Method("mine"), is_bundled=False)
        for record in records
        if record.method.algorithm == "diffpir"
    ]
    loss_table = LossTable([*records, *copies])
    (table,) = build_versus_tables(loss_table, loss_table.rank_methods())
    rows = {row[0]: row for row in table.rows}
    assert len(rows) == 13 and rows["diffpir (exact)"][1].value == 0 and rows["diffpir (exact)"][3] == "0/12/0"


def test_load_bundled_records_returns_nothing_for_other_sizes(protocol):
    assert bundled_scores.load_bundled_records(protocol._replace(num_samples=10)) == []


def test_pack_records_reproduces_bundled_file(protocol, records):
    expected_metadata, expected_arrays = bundled.load_contents(TEST_SET, "scores.npz")
    metadata, arrays = bundled_scores.pack_records(protocol, records)
    expected_records = [fields | {"budget": None} for fields in expected_metadata["records"]]
    assert json.dumps(metadata["records"], sort_keys=True) == json.dumps(expected_records, sort_keys=True)
    for name, expected in expected_arrays.items():
        np.testing.assert_allclose(arrays[name], expected, rtol=0, atol=2e-7, err_msg=name)


def test_leaderboard_table_reports_checks_that_bundled_results_lack(records):
    loss_table = LossTable([record for record in records if record.cell == ("laplace", "denoising")])
    table = build_leaderboard_table(loss_table, loss_table.rank_methods())
    assert "not tested for far-off signals or dependent draws" in table.caption
    assert table.header[-2:] == ["far off", "dependent"] and len(table.rows) == 13
    assert {entry.text for row in table.rows for entry in row[-2:]} == {"-"}
    assert all(record.is_ranked and len(record.job.assessment.verdict.checks) == 5 for record in loss_table.records)


def test_bundled_files_are_small_and_match_their_checksums(tmp_path, monkeypatch):
    files = list((bundled.DATA / TEST_SET).glob("*.npz"))
    assert sum(bundled.get_verified_file(TEST_SET, file.name).stat().st_size for file in files) < 20e6
    shutil.copytree(bundled.DATA, tmp_path / "data")
    (tmp_path / "data" / TEST_SET / "signals.npz").write_bytes(b"changed")
    monkeypatch.setattr(bundled, "DATA", tmp_path / "data")
    with pytest.raises(OSError, match="does not match its checksum"):
        bundled.get_verified_file(TEST_SET, "signals.npz")


def test_method_on_one_cell_does_not_move_ranks_in_the_others(records):
    first_cell, second_cell = ("laplace", "denoising"), ("laplace", "inpainting")
    baselines = [record for record in records if record.cell in (first_cell, second_cell)]
    template = next(record for record in baselines if record.cell == first_cell and record.method.algorithm == "cdps")
    comparison = template.job.comparison._replace(energy=template.job.comparison.energy * 0)
    job = dataclasses.replace(template.job, comparison=comparison)
    before, after = (
        {row.method: row for row in LossTable(section).rank_methods()}
        for section in (baselines, [*baselines, dataclasses.replace(template, method=Method("mine"), job=job)])
    )
    # The new method is first in one of the two cells.
    assert {after[method].ranks[ENERGY][0] - row.ranks[ENERGY][0] for method, row in before.items()} == {0.5}
    assert list(after)[-1] == Method("mine") and after[Method("mine")].is_partial


def test_terminal_table_shows_rank_among_bundled_samplers_and_tuned_values(protocol, records, capsys):
    cell_records = [record for record in records if record.cell == ("laplace", "inpainting")]
    job = next(record.job for record in cell_records if record.method.algorithm == "diffpir")
    template = build_record()
    settings = {
        "cell": dataclasses.replace(template.spec.settings.cell, length=64, test_set=TEST_SET),
        "preset": Preset(protocol.num_signals, protocol.num_samples, protocol.steps, protocol.tolerance),
    }
    worst = job.comparison._replace(energy=job.comparison.energy + 1)
    fields = {"per_signal": job.per_signal, "comparison": worst, "tuned": job.tuned, "draw_count": job.draw_count}
    print_table([build_record({"increment": "laplace"}, settings=settings, **fields)])
    output = capsys.readouterr().out
    assert re.search(r"diffpir +- +14 of 14 +\d+\.5 of 14", output) and f"rho={job.tuned.values['rho']:.3g}" in output
