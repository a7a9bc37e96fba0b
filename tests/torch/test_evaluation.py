"""`levyjax.torch.evaluate` and `Sampler`, with samplers whose results are known."""

import csv
import functools

import jax
import numpy as np
import pytest
import torch

import levyjax as lj
import levyjax.torch as ljt
from levyjax.metrics.verdicts import CLEAN
from levyjax.pipeline.report.reading import read_records
from levyjax.pipeline.report.tables import build_gap_table
from levyjax.pipeline.store import Store
from tests.torch.gaussian_problem import COVARIANCE, LENGTH, MATRIX, build_denoiser, build_problem

SETTINGS = "increment=gauss operator=inpainting length=8"
ANNEALED_SOURCE = """
import torch

import levyjax.torch as ljt


def sample(task):
    x = torch.zeros(task.shape)
    for sigma in task.sigmas:
        x = task.denoiser(x + sigma * torch.randn(task.shape), sigma)
    return x


def build_sampler():
    return ljt.Sampler(sample)
"""


def sample_exactly(task, spread=1.0, min_sigma=0.0):
    """Draw from the posterior in the task's units, and pass the denoiser the true path down to `min_sigma`."""
    scale, offset = task.value_map.scale, task.value_map.offset
    matrix, y = torch.tensor(MATRIX), task.y.flatten(1).double()
    prior_precision = torch.tensor(np.linalg.inv(scale**2 * COVARIANCE))
    covariance = torch.linalg.inv(prior_precision + matrix.T @ matrix / task.noise_std**2)
    mean = (y @ matrix / task.noise_std**2 + offset * prior_precision.sum(0)) @ covariance
    x = mean + spread * torch.randn_like(mean) @ torch.linalg.cholesky(covariance).T
    for sigma in task.sigmas[task.sigmas > scale * min_sigma][::4]:
        task.denoiser(x + sigma * torch.randn_like(x), sigma)
    return x


def evaluate(function, **options):
    return ljt.evaluate(function, build_problem(), build_denoiser(), **options)


@pytest.mark.filterwarnings("error::levyjax.torch.SamplerWarning")
def test_evaluate_finds_no_fault_in_exact_sampler():
    result = evaluate(sample_exactly, batch_size=250)
    assert result.verdict.label == CLEAN and result.trace.departure is None and len(result.trace.sigmas) > 15
    assert abs(result.scores.mean_error - 1 / 10) < 4 * result.scores.mean_error_se
    assert result.denoiser_calls == 25 and "stays on the true path" in str(result)


def test_evaluate_warns_of_early_stop_that_affects_only_measured_entries():
    # The posterior's standard deviation is below 0.5 in the measured entries, and 0.73 in the root mean square.
    def sample(task):
        task.denoiser(torch.zeros(task.shape), 0.3 * task.value_map.scale)
        return sample_exactly(task, min_sigma=1.0)

    with pytest.warns(ljt.SamplerWarning, match=r"stops at σ = 0\.3 "):
        evaluate(sample, batch_size=250)


def test_evaluate_detects_narrow_sampler_and_early_stop():
    with pytest.warns(ljt.SamplerWarning, match=r"stops at σ = 0\.[6-9]"):
        result = evaluate(functools.partial(sample_exactly, spread=0.5, min_sigma=0.6), batch_size=250)
    assert result.verdict.has_fault("overconfident") and result.trace.departure.fault == "too narrow"


@pytest.mark.parametrize(
    "clamp", [lambda x: x.clamp(0, 1), lambda x: torch.clip(x, min=0.0, max=1.0), lambda x: x.clamp_(0, 1)]
)
def test_sampler_warns_only_if_clamp_changes_a_draw(key, clamp):
    def sample(task):
        return clamp(task.operator.adjoint(task.y))

    y = np.array([[0.1, 0.2, 0.3, 0.4], [0.1, 0.2, 0.3, 2.9]], np.float32)
    with pytest.warns(ljt.SamplerWarning, match=r"to \[0, 1\] changed 3 of 6 draws.*range=\(-1, 1\)") as caught:
        for radius in (1, 3):
            lj.sample(key, ljt.Sampler(sample, signal_range=(-radius, radius)), build_denoiser(), build_problem(), y, 3)
    assert len(caught) == 1


@pytest.mark.parametrize(
    ("peak", "options", "expected"), [(1e5, {"value_range": None}, 1e5), (0, {"signal_range": (-500, 500)}, 1e4)]
)
@pytest.mark.exhaustive
def test_task_sigmas_cover_large_measurement_and_offset(key, peak, options, expected):
    def sample(task):
        return task.value_map.apply(torch.full(task.shape, float(task.sigmas[0]) / task.value_map.scale))

    problem = lj.Problem(lj.LevyProcess(lj.StudentT(1.0), LENGTH), lj.Matrix(MATRIX), lj.Gauss(0.5))
    y = np.array([[0, 0, 0, 0], [0, 0, 0, peak]], np.float32)
    assert lj.sample(key, ljt.Sampler(sample, **options), build_denoiser(), problem, y, 1).min() > 0.999 * expected


def test_sampler_is_reproducible_and_restores_global_generator(key):
    state, sampler = torch.get_rng_state(), ljt.Sampler(lambda task: torch.randn(task.shape))
    first, second, third = (
        lj.sample(sample_key, sampler, build_denoiser(), build_problem(), np.zeros(4), 3)
        for sample_key in (key, key, jax.random.key(1))
    )
    assert np.array_equal(first, second) and not np.array_equal(first, third)
    assert torch.equal(state, torch.get_rng_state())


def test_task_gives_likelihood_gradient_and_rejects_physics_without_additive_noise(key):
    def sample(task):
        with pytest.raises(TypeError, match=r"task\.log_likelihood"):
            _ = task.physics
        x = task.value_map.apply(torch.full(task.shape, 2.0)).requires_grad_()
        return task.value_map.apply(task.value_map.scale * torch.autograd.grad(task.log_likelihood(x).sum(), x)[0])

    likelihood = lj.likelihoods.Magnitude(noise=lj.Gauss(0.5), center=3.0)
    problem, y = lj.Problem(build_problem().prior, lj.Matrix(MATRIX), likelihood=likelihood), np.arange(4.0)
    gradient = lj.sample(key, ljt.Sampler(sample), build_denoiser(), problem, y, 1)
    np.testing.assert_allclose(gradient[0], -(y - 1) / 0.25 @ MATRIX, atol=1e-4)


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda task: None, TypeError, "must be a floating-point torch.Tensor, but got NoneType"),
        (lambda task: torch.zeros(1, LENGTH), ValueError, "one draw for each row"),
    ],
)
def test_sampler_raises_on_invalid_result(key, function, error, message):
    with pytest.raises(error, match=message):
        lj.sample(key, ljt.Sampler(function), build_denoiser(), build_problem(), np.zeros(4), 3)


@pytest.mark.parametrize(
    ("problem", "options", "message"),
    [
        (None, {"store": "results"}, "need problem as text"),
        (f"{SETTINGS} algorithm=cdps", {}, "cannot set algorithm"),
        (SETTINGS, {"name": "a\nb"}, "name must be one line"),
    ],
)
def test_evaluate_raises_on_invalid_settings(problem, options, message):
    with pytest.raises(ValueError, match=message):
        ljt.evaluate(sample_exactly, problem or build_problem(), **options)


@pytest.mark.exhaustive
def test_evaluate_writes_store_and_prints_change_after_edit(tmp_path, capsys):
    def sample(task, gain):
        for sigma in task.sigmas[::10]:
            task.denoiser(sigma * torch.randn(task.shape), sigma)
        return gain * task.operator.adjoint(task.y) + 0.1 * torch.randn(task.shape)

    options = {"store": tmp_path, "name": "mine", "value_range": None}
    before, after = (
        ljt.evaluate(functools.partial(sample, gain=gain), SETTINGS, build_denoiser(), **options) for gain in (0.5, 1)
    )
    (row,) = csv.DictReader((tmp_path / "results.csv").read_text("utf-8").splitlines())
    assert (row["algorithm"], row["denoiser_calls"]) == ("mine", "10")
    assert float(row["mmse_gap_db"]) == pytest.approx(after.scores.mmse_gap_db)
    output = capsys.readouterr().out
    assert output.count("the change from") == 1
    assert f"gap {after.scores.mmse_gap_db - before.scores.mmse_gap_db:+.2f} ±" in output
    assert {file.suffix for file in tmp_path.glob("traces/*mine*")} >= {".csv", ".png", ".pdf", ".svg"}
    ((protocol, records),) = read_records(Store(tmp_path))[0].items()
    table = build_gap_table(protocol, records)
    assert records[0].warning == after.warnings[0] and table.rows[0][2].marks == "¶" and "¶ Its run" in table.caption


@pytest.mark.exhaustive
def test_sampler_runs_under_sweep_and_trace_commands(levyjax, tmp_path, capsys):
    (tmp_path / "mine/algorithm").mkdir(parents=True)
    (tmp_path / "mine/algorithm/annealed.yaml").write_text("_target_: torch_annealed.build_sampler\n")
    (tmp_path / "torch_annealed.py").write_text(ANNEALED_SOURCE)
    arguments = "--config-dir", "mine", "algorithm=annealed", "preset=smoke", *SETTINGS.split()
    (row,) = levyjax("sweep", *arguments)
    assert (row["algorithm"], row["denoiser_calls"]) == ("annealed", "10")
    levyjax("trace", *arguments)
    assert "the true path" in capsys.readouterr().out
