"""A job uses bundled hyperparameters only on the problem that they were tuned for, and otherwise tunes."""

import pytest

from levyjax.pipeline.config.loader import CONFIG_DIRECTORY, load_yaml
from tests.pipeline.config.composition import compose_spec, write_file

TUNED = load_yaml(CONFIG_DIRECTORY / "tuned.yaml")


def list_options(group):
    return sorted(file.stem for file in (CONFIG_DIRECTORY / group).glob("*.yaml"))


def test_every_benchmark_cell_has_bundled_values():
    operators = set(list_options("operator")) - {"box_inpainting", "super_resolution"}
    assert {(increment, operator) for increment in TUNED for operator in TUNED[increment]} == {
        (increment, operator) for increment in list_options("increment") for operator in operators
    }


@pytest.mark.parametrize("override", ["seed=3", "snr_db=25", "test_set=leaderboard-1", "preset.num_signals=7"])
def test_matching_problem_uses_bundled_values(override):
    settings = compose_spec("increment=gauss", "operator=fourier", "algorithm=dpnp", override).settings
    assert not settings.is_tuned and settings.algorithm.arguments["eta"] == TUNED.gauss.fourier.dpnp.eta


@pytest.mark.parametrize(
    "override",
    ["snr_db=5", "length=16", "increment.scale=1000", "noise=laplace", "operator.width=1", "prior=gaussian_mixture"],
)
def test_other_problem_is_tuned_and_ignores_bundled_values(override):
    settings = compose_spec("operator=deconvolution", "algorithm=l2", override).settings
    assert settings.is_tuned and settings.algorithm.arguments["weight"] == 1.0


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["algorithm=cdps", "preset.steps=1000"], True),
        (["algorithm=cdps", "schedule.sigma_max=10"], True),
        (["algorithm=l2", "preset.steps=1000"], False),
        (["algorithm=daps", "increment=gauss"], True),  # conf/tuned.yaml has no values for it.
        (["algorithm=l2", "snr_db=5", "algorithm.weight=2"], False),
        (["algorithm=l2", "snr_db=5", "tuning.search=null"], False),
        (["algorithm=l2", "snr_db=5", "preset=smoke"], False),
    ],
)
def test_auto_search_tunes_only_if_values_are_missing(arguments, expected):
    assert compose_spec(*arguments).settings.is_tuned == expected


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [(["length=128"], 100), (["length=1000000"], 1), (["length=1000000", "tuning.num_signals=3"], 3)],
)
def test_auto_search_uses_fewer_long_signals(arguments, expected):
    assert compose_spec(*arguments).settings.tuning.num_signals == expected


def test_auto_search_retains_explicit_value_of_custom_option(tmp_path):
    content = "{_target_: levyjax.estimators.L2, weight: 0.3, _search_: {weight: [1, 2]}}"
    write_file(tmp_path / "algorithm/custom.yaml", content)
    settings = compose_spec("--config-dir", tmp_path, "algorithm=custom", "snr_db=5").settings
    assert not settings.is_tuned and settings.algorithm.arguments == {"weight": 0.3}


@pytest.mark.parametrize("preset", ["quick", "standard"])
@pytest.mark.parametrize(("prior", "expected"), [("levy", "gap"), ("gaussian_mixture", "energy")])
def test_default_objective_depends_on_prior(preset, prior, expected):
    assert compose_spec(f"prior={prior}", f"preset={preset}", "snr_db=5").settings.tuning.objective == expected
