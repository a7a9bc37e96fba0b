"""`levyjax report`, from a store to the files that it writes."""

import errno
import html
import re
import shutil

import numpy as np
import pandas as pd
import pytest

from levyjax.pipeline.jobs.record import save_record
from levyjax.pipeline.store import Store
from levyjax.pipeline.store.backends import LocalBackend
from tests.pipeline.report.records import SPECIAL_CHARACTERS, STORE_0_1_0, STORE_0_3_0, build_record


def read_tree(directory):
    return {path.relative_to(directory): path.is_file() and path.read_bytes() for path in directory.rglob("*")}


def assert_gap_table_matches(directory, expected_gaps):
    """Check the CSV file against `expected_gaps`, and the page and the Markdown file against the CSV file."""
    gaps = pd.read_csv(directory / "gap.csv")
    np.testing.assert_allclose(sorted(gaps.gauss), sorted(expected_gaps))
    for file in (directory.parent / "index.html", directory / "gap.md"):
        for value, error in zip(gaps.gauss, gaps["gauss se"], strict=True):
            assert f"{value:.2f} ± {error:.2f}" in file.read_text("utf-8")


def test_report_shows_every_row_of_release_0_3_0_without_writing_to_the_store(levyjax, tmp_path):
    store = shutil.copytree(STORE_0_3_0, tmp_path / "store")
    levyjax("report", "store=store", "output_directory=2027_01_06")

    assert read_tree(store) == read_tree(STORE_0_3_0)
    page, directory = sorted((tmp_path / "2027_01_06").iterdir())
    assert_gap_table_matches(directory, pd.read_csv(STORE_0_3_0 / "results.csv").mmse_gap_db)
    assert set(pd.read_csv(directory / "gap.csv").method) == {
        "diffpir (gibbs)",
        "diffpir (gibbs denoiser.sweeps=3, algorithm.rho=0.1)",
        "diffpir (learned denoiser.batch_size=4 denoiser.channels=[4,4] denoiser.steps=8)",
        "mine (external)",
        "l2",
        "l2 (tuning.num_signals=4 tuning.search=halving)",
    }
    assert {file.suffix for file in directory.glob("coverage.*")} == {".csv", ".md", ".tex"}
    assert len(list(directory.glob("tuning-l2-*.png"))) == len(list(directory.glob("example-*.png"))) == 1
    assert {file.suffix for file in directory.glob("tarp.*")} == {".png", ".pdf", ".svg"}
    assert not re.search(r'(src|href)="(?!data:|#)', page.read_text("utf-8"))


def test_report_separates_protocols_and_escapes_names(levyjax, tmp_path, capsys):
    store = Store(shutil.copytree(STORE_0_1_0, tmp_path / "results"))
    record = build_record({"algorithm": SPECIAL_CHARACTERS}, settings={"seed": 1})
    save_record(store, record)  # Its gold standard is not in this store.
    levyjax("report")

    page = (store.root / "report/index.html").read_text("utf-8")
    assert "<script>" not in page and SPECIAL_CHARACTERS in html.unescape(page)
    warning = f"{record.truth_entry}.npz is missing or corrupt"
    assert warning in page and warning in capsys.readouterr().out
    (released_directory,), (new_directory,) = (store.root.glob(f"report/smoke-seed{seed}-*") for seed in (0, 1))
    assert_gap_table_matches(released_directory, pd.read_csv(STORE_0_1_0 / "results.csv").mmse_gap_db)
    assert_gap_table_matches(new_directory, [record.scores.mmse_gap_db])
    assert pd.read_csv(new_directory / "gap.csv").method[0] == f"'{SPECIAL_CHARACTERS} (gibbs)"


def test_report_suggests_output_directory_for_read_only_store(levyjax, tmp_path, monkeypatch):
    def raise_read_only_error(backend):
        raise OSError(errno.EROFS, "Read-only file system")

    shutil.copytree(STORE_0_1_0, tmp_path / "store")
    monkeypatch.setattr(LocalBackend, "check_writable", raise_read_only_error)  # Permissions do not apply to root.
    with pytest.raises(SystemExit, match=r"Read-only file system.*output_directory=PATH"):
        levyjax("report", "store=store")


def test_report_raises_on_missing_store_without_creating_it(levyjax, tmp_path):
    with pytest.raises(SystemExit, match="missing has no finished job"):
        levyjax("report", "store=missing")
    assert not (tmp_path / "missing").exists()


def test_report_reads_from_and_writes_to_bucket(levyjax, bucket):
    store = Store(bucket)
    save_record(store, build_record(point_estimate=True))  # A point estimate has no calibration figures to render.
    levyjax("report", f"store={bucket}")
    assert b"diffpir (gibbs)" in store.read_bytes("report/index.html")
