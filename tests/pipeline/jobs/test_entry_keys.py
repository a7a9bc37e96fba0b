"""Jobs share an entry exactly if they would compute the same result."""

import functools
import sys

import equinox as eqx
import jax
import numpy as np
import pytest

from levyjax.pipeline import compose_job
from levyjax.pipeline.config.overrides import format_overrides
from levyjax.pipeline.config.settings import Component
from levyjax.pipeline.jobs.components import compute_data_digest

SMALL = ["preset=smoke", "increment=gauss", "length=8"]
FILE_BACKED_COMPONENTS = """
import numpy as np
import levyjax as lj

GLOBAL_WEIGHTS = {"gain": np.load("global.npy")}

class Shrinkage(lj.Denoiser):
    weights: np.ndarray
    length: int

    def __init__(self, prior):
        self.weights, self.length = np.load("denoiser.npy"), prior.length

    def __call__(self, key, noisy, sigma):
        return self.weights * noisy

def load_operator():
    return lj.Matrix(np.diag(np.load("operator.npy")))

def load_increment(scale):
    return lj.Gauss(np.load("increment.npy")[0])

def load_sampler(rho, zeta):
    return lj.samplers.DiffPIR(rho, zeta * np.load("algorithm.npy")[0])
"""


@pytest.fixture(scope="module")
def default_job():
    return compose_job(*SMALL)


@pytest.mark.parametrize(
    ("override", "shares_truth"),
    [
        ("seed=1", False),
        ("snr_db=20", False),
        ("increment.scale=2", False),
        ("noise=laplace", False),
        ("preset.num_signals=5", False),
        ("preset.tolerance=0.01", False),
        ("preset.num_samples=5", True),
        ("preset.steps=11", True),
        ("schedule.sigma_max=1000", True),
        ("algorithm.zeta=0.3", True),
    ],
)
def test_override_changes_only_dependent_entries(default_job, override, shares_truth):
    job = compose_job(*SMALL, override)
    assert job.entry != default_job.entry
    assert (job.truth_entry == default_job.truth_entry) == shares_truth


def test_equivalent_jobs_have_same_entry():
    @functools.cache
    def compute_entry(*overrides):
        return compose_job("increment=gauss", *overrides).entry

    assert compute_entry("algorithm=l2", "denoiser=learned") == compute_entry("algorithm=l2", "denoiser.sweeps=2")
    assert compute_entry("tuning.num_signals=3") == compute_entry()
    assert compute_entry("preset=standard") == compute_entry("preset=standard", "denoiser@tuned_with=exact")
    assert compute_entry("preset=standard") != compute_entry("preset=standard", "denoiser@tuned_with=gibbs")
    assert compute_entry("preset=standard") != compute_entry("preset=standard", "tuning.objective=mse")


def test_overrides_omit_unused_groups_and_fix_searched_arguments():
    arguments = ["increment={scale:2}", "tuning.search=grid", "denoiser=learned", "denoiser.channels=[8, 8]"]
    assert format_overrides(compose_job(*arguments, "algorithm=reference").overrides) == "increment.scale=2"
    assert list(compose_job(*arguments, "algorithm={rho:1.0}").tuning.space.axes) == ["zeta"]


def test_changed_data_file_changes_dependent_entries(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "file_backed.py").write_text(FILE_BACKED_COMPONENTS)
    targets = {
        "denoiser": "Shrinkage",
        "algorithm": "load_sampler",
        "operator": "load_operator",
        "increment": "load_increment",
    }

    def compute_entries(*arguments):
        sys.modules.pop("file_backed", None)
        overrides = [f"{group}._target_=file_backed.{name}" for group, name in targets.items()]
        job = compose_job(*SMALL, "operator.length=null", "algorithm.rho=1", *overrides, *arguments)
        return job.entry, job.truth_entry

    for name in [*targets, "global"]:
        np.save(f"{name}.npy", np.ones(8))
    previous = compute_entries()
    assert compute_entries() == previous
    for name in [*targets, "global"]:
        np.save(f"{name}.npy", np.full(8, 0.5))
        current = compute_entries()
        assert current[0] != previous[0], name
        assert (current[1] == previous[1]) == (name in ("denoiser", "algorithm")), name
        previous = current


class StaticHolder(eqx.Module):
    weights: tuple = eqx.field(static=True)


class PlainHolder:
    def __init__(self, weights):
        self.layers, self.cycle = {0: weights, "key": jax.random.key(0)}, self

    def apply_weights(self, x):
        return self.layers[0] * x


@pytest.mark.parametrize(
    "wrap_weights",
    [
        lambda weights: StaticHolder(tuple(weights.tolist())),
        lambda weights: PlainHolder(weights).apply_weights,
        lambda weights: lambda x: weights * x,
        lambda weights: jax.jit(lambda x: weights * x),
        lambda weights: functools.partial(np.multiply, weights),
    ],
    ids=["static field", "bound method", "closure", "jit", "partial"],
)
def test_data_digest_covers_arrays_that_are_not_pytree_leaves(wrap_weights):
    first, repeated, changed = (
        compute_data_digest(Component("custom.Denoiser"), wrap_weights(np.full(3, value))) for value in (1.0, 1.0, 2.0)
    )
    assert first == repeated != changed
