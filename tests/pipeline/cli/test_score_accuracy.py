"""`levyjax score-accuracy`."""

import numpy as np
import pandas as pd
import pytest

import levyjax as lj
from levyjax.pipeline import Store, compose_job
from levyjax.pipeline.jobs.score_accuracy import build_job_pairs
from levyjax.pipeline.report.reading import read_records
from levyjax.pipeline.report.score_effects import build_score_accuracy_table


@pytest.mark.parametrize("tuning", [[], ["tuning.search=halving"]])
def test_job_pairs_equal_jobs_of_sweep(tuning):
    def assert_equals_composed_job(job, *overrides):
        expected = compose_job("increment=gauss", *tuning, *overrides)
        assert (job.entry, job.label) == (expected.entry, expected.label)

    pairs = build_job_pairs(compose_job("increment=gauss", *tuning))
    tuned_with = ["denoiser@tuned_with=gibbs", "tuned_with.burn_in=4", "tuned_with.sweeps=4"] if tuning else []
    assert_equals_composed_job(pairs["4"].weak, "denoiser.burn_in=4", "denoiser.sweeps=4")
    assert_equals_composed_job(pairs["4"].exact, "denoiser=exact", *tuned_with)
    assert_equals_composed_job(pairs["exact"].weak, "denoiser=exact")
    assert list(build_job_pairs(compose_job("increment=gauss", *tuning, "denoiser=learned"))) == ["learned", "exact"]


def test_build_job_pairs_raises_without_denoiser():
    with pytest.raises(ValueError, match="uses no denoiser"):
        build_job_pairs(compose_job("algorithm=l2"))


class MiscalibratedOracle(lj.Denoiser):
    """Evaluates the exact oracle at a tenth of the noise level, for which tuning can partly compensate."""

    oracle: lj.Denoiser
    length: int

    def __init__(self, prior):
        self.oracle, self.length = lj.ExactOracle(prior), prior.length

    def __call__(self, key, noisy, sigma):
        return self.oracle(key, noisy, sigma / 10)


@pytest.mark.exhaustive
def test_study_and_report_agree_on_held_and_retuned_changes(levyjax, tmp_path, capsys):
    cell = ["preset=smoke", "increment=gauss", "operator=deconvolution", "length=8", "preset.num_signals=32"]
    tuning = ["algorithm=diffpir", "tuning.search=halving", "tuning.num_signals=16", "tuning.num_samples=16"]
    denoiser = f"denoiser._target_={__name__}.MiscalibratedOracle"
    weak, held, retuned = levyjax("score-accuracy", *cell, *tuning, denoiser)
    assert weak["hyperparameters"] == held["hyperparameters"] != retuned["hyperparameters"]
    gaps = [float(row["mmse_gap_db"]) for row in (weak, held, retuned)]
    (table,) = tmp_path.glob("results/studies/*.csv")
    study = pd.read_csv(table).iloc[0]
    np.testing.assert_allclose([study.gap_change, study.retuned_gap_change], np.subtract(gaps[1:], gaps[0]))
    assert study.retuned_gap_change < -3 * study.retuned_gap_change_se
    assert table.with_suffix(".png").stat().st_size > 10_000 and "Wilcoxon" in capsys.readouterr().out

    ((protocol, records),) = read_records(Store("results"))[0].items()
    (row,) = build_score_accuracy_table(protocol, records).rows
    np.testing.assert_allclose([row[3].value, row[5].value], [study.gap_change, study.retuned_gap_change])
