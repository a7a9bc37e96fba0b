"""`levyjax sweep` and `levyjax train`. The tests use the same sizes where they can, to share compilations."""

import functools
import json
import sys

import jax
import pandas as pd
import pytest

import levyjax as lj
from levyjax.pipeline import Store, compose_job
from levyjax.pipeline.jobs.cost_estimate import describe_costs, estimate_costs
from tests.pipeline.config.composition import write_file

SMALL = ["preset=smoke", "increment=gauss", "length=8"]
CUSTOM_SAMPLER = """
import jax
import levyjax as lj

class Noisy(lj.Sampler):
    note: str
    failure_rate: jax.Array

    def __init__(self, note, failure_rate):
        self.note, self.failure_rate = note, jax.numpy.asarray(failure_rate)

    def __call__(self, key, denoiser, problem, y, schedule):
        return y + jax.numpy.log(jax.random.uniform(key) - self.failure_rate)
"""


@pytest.fixture
def sweep(levyjax):
    return functools.partial(levyjax, "sweep")


@pytest.fixture
def sweep_without_figures(sweep, monkeypatch):
    """A figure takes longer than a small job."""
    monkeypatch.setattr("levyjax.pipeline.cli.running.save_figure", lambda *arguments: None)
    return sweep


def get_modification_times(directory):
    return {file: file.stat().st_mtime_ns for file in directory.iterdir()}


def test_sweep_scores_default_algorithms_and_rerun_reuses_entries(sweep, tmp_path, capsys):
    rows = sweep(*SMALL)
    assert [row["algorithm"] for row in rows] == ["cdps", "diffpir", "dpnp"]
    assert {tuple(row[group] for group in ("prior", "increment", "denoiser", "noise", "preset")) for row in rows} == {
        ("levy", "gauss", "gibbs", "gauss", "smoke")
    }
    table = capsys.readouterr().out
    assert all(f"{float(row['mmse_gap_db']):.2f} ± {float(row['mmse_gap_se']):.2f}" in table for row in rows)
    assert [directory.name for directory in tmp_path.iterdir()] == ["results"]

    directories = [tmp_path / "results" / name for name in ["truth", "jobs", "figures"]]
    modification_times = [*map(get_modification_times, directories)]
    assert [*map(len, modification_times)] == [1, 3, 3]
    assert sweep(*SMALL[::-1]) == rows
    assert [*map(get_modification_times, directories)] == modification_times


def test_jobs_with_different_overrides_have_separate_rows(sweep_without_figures):
    rows = sweep_without_figures("-m", *SMALL, "algorithm=diffpir", "algorithm.zeta=0.3,0.5")
    assert [row["overrides"] for row in rows] == ["algorithm.zeta=0.3 length=8", "algorithm.zeta=0.5 length=8"]


@pytest.mark.exhaustive
def test_jobs_from_different_config_files_have_separate_rows(sweep_without_figures, tmp_path):
    for name, snr_db in [("first", 5), ("second", 15)]:
        write_file(tmp_path / f"custom/{name}.yaml", f"defaults: [sweep, _self_]\nsnr_db: {snr_db}")
        rows = sweep_without_figures("--config-dir=custom", f"--config-name={name}", *SMALL, "algorithm=diffpir")
    assert [row["overrides"] for row in rows] == ["length=8 snr_db=5", "length=8 snr_db=15"]

    for zeta in [0.3, 0.5]:
        write_file(tmp_path / "custom/algorithm/edited.yaml", f"{{_target_: levyjax.samplers.DiffPIR, zeta: {zeta}}}")
        rows = sweep_without_figures("--config-dir=custom", *SMALL, "algorithm=edited")
    assert [json.loads(row["hyperparameters"])["zeta"] for row in rows[2:]] == [0.3, 0.5]


def test_job_scores_equal_those_of_evaluate(tmp_path):
    job = compose_job(*SMALL, "algorithm=diffpir", "seed=5")
    components, schedule = (job.sampler, job.denoiser, job.problem), lj.Schedule.fit(job.problem, 10)
    expected = lj.evaluate(jax.random.key(5), *components, 4, 4, schedule=schedule, tolerance=0.05)
    assert job.run(Store(tmp_path)).scores == expected


def test_custom_sampler_is_scored_and_rescored_after_edit(sweep, tmp_path, monkeypatch, capsys):
    write_file(tmp_path / "custom/algorithm/noisy.yaml", "{_target_: noisy_sampler.Noisy, note: a, failure_rate: 0.0}")
    write_file(tmp_path / "custom/noisy_sampler.py", CUSTOM_SAMPLER)
    monkeypatch.syspath_prepend(tmp_path / "custom")
    note = "[/bold] $x^^$ :smile:"
    arguments = ["--config-dir=custom", *SMALL, "algorithm=noisy", f"algorithm.note='{note}'"]

    finite, failed = sweep(*arguments, "algorithm.failure_rate=0.0,1.0")
    assert (finite["failed_samples"], finite["ranked"]) == ("0", "True")
    assert (failed["failed_samples"], failed["ranked"], failed["mmse_gap_db"]) == ("16", "False", "nan")
    table = capsys.readouterr().out
    assert note in table and note in finite["hyperparameters"] and "Not ranked" in table

    write_file(tmp_path / "custom/noisy_sampler.py", CUSTOM_SAMPLER.replace("y +", "2 * y +"))
    sys.modules.pop("noisy_sampler", None)
    _, edited = sweep(*arguments, "algorithm.failure_rate=0.0")
    assert edited["mmse_gap_db"] != finite["mmse_gap_db"]
    assert edited["truth_entry"] == finite["truth_entry"]


@pytest.mark.exhaustive
def test_tuning_is_shared_and_excludes_overridden_arguments(sweep_without_figures, tmp_path):
    tuning = ["tuning.search=halving", "tuning.num_signals=8", "tuning.num_samples=16"]
    arguments = [*SMALL, "algorithm=diffpir", "algorithm.zeta=0.5", *tuning]
    first, second = sweep_without_figures(*arguments, "preset.tolerance=0.05,0.04")
    assert first["hyperparameters"] == second["hyperparameters"]
    assert len(list((tmp_path / "results/tuning").iterdir())) == 1
    assert compose_job(*arguments, "preset.num_samples=8").tuning.entry == first["tuning_entry"]

    job, space = compose_job(*arguments), {"rho": {"low": 1e-4, "high": 10, "points": 20}}
    build_sampler = functools.partial(lj.samplers.DiffPIR, zeta=0.5)
    expected = lj.tune(job.key, build_sampler, space, job.denoiser, job.problem, 8, 16, schedule=job.schedule)
    assert json.loads(first["hyperparameters"]) == {"zeta": 0.5, **expected.values}


BASELINE_CELL = ["preset.num_signals=64", "tuning.num_signals=64", "increment=gauss", "length=8"]


def assert_zero_gap(row):
    """For Gaussian increments, L2 with the optimal weight is the posterior mean."""
    assert abs(float(row["mmse_gap_db"])) < 4 * float(row["mmse_gap_se"]) + 0.01


@pytest.mark.exhaustive
def test_baselines_train_no_network(sweep_without_figures, tmp_path):
    l2, reference = sweep_without_figures("preset=paper", *BASELINE_CELL, "algorithm=l2,reference", "denoiser=learned")
    assert not (tmp_path / "results/networks").exists() and l2["denoiser"] == reference["denoiser"] == "none"
    assert_zero_gap(l2)
    assert l2["coverage_90"] == "nan"
    assert abs(float(reference["mean_error"]) - 1 / 50) < 4 * float(reference["mean_error_se"])
    assert reference["verdict"] == "not distinguishable from the posterior"


@pytest.mark.exhaustive
def test_default_preset_tunes_on_problem_without_bundled_values(sweep_without_figures):
    (row,) = sweep_without_figures(*BASELINE_CELL, "algorithm=l2", "snr_db=5")
    assert row["tuning_objective"] == "gap"
    assert_zero_gap(row)


@pytest.mark.exhaustive
def test_train_and_sweep_share_one_network(levyjax, sweep_without_figures, tmp_path):
    arguments = [*SMALL, "denoiser=learned", "denoiser.steps=4", "denoiser.batch_size=2", "denoiser.channels=[2]"]
    networks = tmp_path / "results/networks"
    levyjax("train", *arguments)
    (directory,) = (path for path in networks.iterdir() if path.is_dir())
    modification_times = get_modification_times(directory / "checkpoints")
    errors = pd.read_csv(next(networks.glob("*.csv")))
    assert (errors.linear < 1e-3).all() and errors.network.notna().all()  # The Gaussian oracle is linear.
    (row,) = sweep_without_figures(*arguments, "algorithm=diffpir")
    assert row["failed_samples"] == "0" and get_modification_times(directory / "checkpoints") == modification_times
    assert [path for path in networks.iterdir() if path.is_dir()] == [directory]


def test_cost_estimate_matches_stored_size_and_excludes_finished_stages(tmp_path):
    job, store = compose_job(*SMALL, "algorithm=diffpir"), Store(tmp_path)
    cost = estimate_costs({job: store})[job]
    job.run(store)
    stored_bytes = sum(file.stat().st_size for kind in ("truth", "jobs") for file in (tmp_path / kind).iterdir())
    assert 0.7 < cost.bytes / stored_bytes <= 1 and estimate_costs({job: store})[job] == ({}, 0)
    costs = estimate_costs({compose_job("increment=gauss", "preset=paper"): store})
    assert "add 66 MB" in describe_costs(costs.values())  # 1,000 × (204 + 50) signals of 256 bytes.


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("increment.scale=1,-1", "Cannot build the increment: Gauss scale must be positive, but got -1"),
        ("operator=blur", "deconvolution"),
        ("noise=3", "must be a string"),
        ("lenght=3", "Could not override 'lenght'"),
        ("+lenght=3", "There is no setting 'lenght'"),
        ("+algorithm.step=3", "unexpected keyword argument 'step'"),
        ("algorithm._target_=nowhere.Sampler", "nowhere"),
        ("operator.length=9", "The prior has length 8, but the operator takes 9"),
        ("preset.num_samples=2.5", "preset.num_samples must be"),
        ("preset.num_samples=1000000000", "preset.num_samples must be at most"),
        ("snr_db=loud", "snr_db must be a finite real number, but got 'loud'"),
        ("seed=4294967296", "seed must be"),
        ("+noise.scale=1", "set snr_db"),
        ("tuning.objective=energy", "Add tuning.search=halving"),
        ("tuned_with=exact", "as denoiser@tuned_with=exact"),
        ("tuning.search=bayes", "one of halving, grid"),
        ("test_set=leaderboard-1", "only the 24 cells"),
        ("test_set=other", "test_set must be null or one of leaderboard-1"),
        ("denoiser=pretrained", "Use denoiser=learned"),
        ("store=file/directory", "Cannot write to the store file/directory"),
    ],
)
def test_invalid_argument_exits_before_any_job_runs(sweep, tmp_path, capsys, argument, message):
    (tmp_path / "file").touch()
    with pytest.raises(SystemExit) as error:
        sweep(*SMALL, "algorithm=diffpir", argument)
    output = f"{error.value.code} {capsys.readouterr().err}"
    assert error.value.code and message in output and "Traceback" not in output
    assert not list(tmp_path.rglob("*.npz"))


@pytest.mark.skipif(sys.platform != "linux", reason="the limit on memory mappings is specific to Linux")
def test_sweep_clears_compilations_near_mapping_limit(sweep_without_figures, monkeypatch):
    calls = []
    monkeypatch.setattr("jax.clear_caches", lambda: calls.append(True))
    for limit, expected in [(10**9, []), (10, [True])]:
        monkeypatch.setattr("levyjax.pipeline.cli.compilation_cache._MAX_MEMORY_MAPPINGS", limit)
        sweep_without_figures(*SMALL, "algorithm=diffpir")
        assert calls == expected


def test_cfg_flag_prints_settings_and_runs_no_job(sweep, tmp_path, capsys):
    sweep("--cfg", "job", "--resolve", "increment=gauss", "algorithm=l2", "store=2027_01_06")
    output = capsys.readouterr().out
    assert "weight: 0.06015" in output and "store: '2027_01_06'" in output
    sweep("--cfg", "hydra", "hydra/launcher=submitit_slurm")
    assert "max_num_timeout: 0" in capsys.readouterr().out and not list(tmp_path.iterdir())


def test_sweep_help_lists_options(sweep, capsys):
    with pytest.raises(SystemExit, match="0"):
        sweep("--help")
    assert "noise: gauss, laplace, mixture, student" in capsys.readouterr().out


@pytest.mark.parametrize("command", ["train", "score-accuracy", "report", "export", "score"])
def test_command_help_names_command(levyjax, capsys, command):
    with pytest.raises(SystemExit, match="0"):
        levyjax(command, "--help")
    assert f"usage: levyjax {command} " in capsys.readouterr().out
