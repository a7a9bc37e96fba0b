"""From arguments and primary configs to typed settings."""

import json

import pytest
from hydra.errors import ConfigCompositionException

from levyjax.pipeline.cli.grid import parse_grid
from levyjax.pipeline.config.limits import check_size_limits
from levyjax.pipeline.config.overrides import Override, format_overrides, parse_overrides
from levyjax.pipeline.config.settings import JobSpec
from tests.pipeline.config.composition import compose_spec, compose_specs, write_file


def test_parse_overrides_sorts_flattens_and_preserves_text():
    overrides = parse_overrides(["seed=1", "+algorithm.note='a b=c'", "denoiser={channels:[8, 8]}", "~noise.df"])
    assert overrides == (
        Override("algorithm.note", "'a b=c'", "+"),
        Override("denoiser.channels", "[8,8]"),
        Override("noise.df", "null", "~"),
        Override("seed", "1"),
    )
    assert format_overrides(overrides) == "+algorithm.note='a b=c' denoiser.channels=[8,8] ~noise.df seed=1"


def test_job_spec_survives_json_round_trip():
    spec = compose_spec("preset=standard", "operator=fourier", "denoiser@tuned_with=gibbs", "tuned_with.sweeps=4")
    assert JobSpec.from_json(json.loads(json.dumps(spec.to_json()))) == spec
    assert [override.group for override in spec.overrides] == ["tuned_with", "tuned_with"]


def test_prior_without_increment_ignores_increment():
    spec = compose_spec("prior=gaussian_mixture", "increment=laplace", "increment.scale=2")
    assert spec == compose_spec("prior=gaussian_mixture")
    assert (spec.names.increment, spec.names.prior_label) == ("none", "gaussian_mixture")


@pytest.mark.parametrize(
    ("arguments", "snr_db", "noise_level", "label"),
    [
        ([], 25, None, "gauss"),
        (["noise_level=0.1"], None, 0.1, "gauss"),
        (["likelihood=clipped", "noise=laplace"], None, 0.3, "clipped-laplace"),
        (["likelihood=clipped", "snr_db=10"], 10, None, "clipped-gauss"),
        (["likelihood=poisson", "noise=laplace"], None, None, "poisson"),
    ],
)
def test_likelihood_and_overrides_select_noise_scale(arguments, snr_db, noise_level, label):
    spec = compose_spec(*arguments)
    cell = spec.settings.cell
    assert (cell.snr_db, cell.noise_level, spec.names.noise_label) == (snr_db, noise_level, label)
    assert JobSpec.from_json(json.loads(json.dumps(spec.to_json()))) == spec


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["snr_db=10", "noise_level=0.1"], "Pass only one of them"),
        (["noise_level=0"], "noise_level must be positive"),
        (["prior=photo", "length=64"], r"prior.shape=\[32, 32\] gives 1024"),
    ],
)
def test_conflicting_cell_settings_raise(arguments, message):
    with pytest.raises(ValueError, match=message):
        compose_spec(*arguments)


def test_image_prior_selects_image_variants_before_overrides():
    cell = "prior=photo", "prior.shape=[3,8,8]", "operator=deconvolution", "likelihood=clipped"
    spec = compose_spec(*cell, "operator.std=2", "likelihood.low=-0.5")
    settings = spec.settings
    assert settings.cell.operator.arguments == {"shape": [3, 8, 8], "std": 2}
    assert settings.cell.likelihood.arguments == {"low": -0.5, "high": 0.3}
    assert (settings.cell.length, settings.cell.noise_level, spec.names.denoiser) == (192, 0.05, "exact")
    assert compose_spec(*cell, "denoiser=gibbs").settings.denoiser.target == "levyjax.GibbsOracle"
    with pytest.raises(ConfigCompositionException, match=r"Could not override 'operator\.width'"):
        compose_spec(*cell, "operator.width=2")


def test_grid_accepts_flags_between_overrides():
    specs = compose_specs("seed=range(2)", "-m", "algorithm=glob(l*,exclude=log)")
    assert [(spec.settings.seed, spec.names.algorithm) for spec in specs] == [
        (0, "l1"),
        (0, "l2"),
        (1, "l1"),
        (1, "l2"),
    ]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("defaults: [sweep, _self_]", ["cdps", "diffpir", "dpnp"]),
        ("defaults: [sweep, _self_, override algorithm: l2]", ["l2"]),
        ("defaults: [sweep, _self_, override algorithm: diffpir]", ["diffpir"]),
        ("defaults: [sweep, _self_]\nhydra: {sweeper: {params: {algorithm: 'l1,l2'}}}", ["l1", "l2"]),
    ],
)
def test_primary_config_takes_precedence_over_default_algorithms(tmp_path, content, expected):
    write_file(tmp_path / "custom.yaml", content)
    specs = compose_specs("--config-dir", tmp_path, "--config-name=custom")
    assert [spec.names.algorithm for spec in specs] == expected


def test_custom_option_takes_precedence_over_defaults_and_bundled_option_does_not(tmp_path):
    write_file(tmp_path / "experiment/baseline.yaml", "# @package _global_\ndefaults: [override /algorithm: l1]")
    (spec,) = compose_specs("--config-dir", tmp_path, "+experiment=baseline")
    assert spec.names.algorithm == "l1"
    (spec,) = compose_specs("preset=standard", defaults=["denoiser=learned"])
    assert spec.names.denoiser == "learned"


def test_primary_config_gives_same_spec_as_command_line(tmp_path):
    defaults = "defaults: [sweep, _self_, override schedule: published, override increment: laplace]"
    write_file(tmp_path / "custom.yaml", f"{defaults}\nsnr_db: 5\nseed: 1\nalgorithm: {{zeta: 0.3}}")
    expected = compose_spec("schedule=published", "increment=laplace", "snr_db=5", "seed=2", "algorithm.zeta=0.3")
    assert compose_spec("--config-dir", tmp_path, "--config-name=custom", "seed=2") == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("snr_db: 5", r"inherits all settings with `defaults: \[sweep, _self_\]`"),
        ("defaults: [sweep, _self_]\nsnr: 5", "There is no setting 'snr'"),
        ("defaults: [sweep, _self_]\nstore: 2027_01_06", "but got 20270106. In YAML, quote it"),
    ],
)
def test_invalid_primary_config_raises(tmp_path, content, message):
    write_file(tmp_path / "custom.yaml", content)
    with pytest.raises(ValueError, match=message):
        compose_spec("--config-dir", tmp_path, "--config-name=custom")


@pytest.mark.parametrize("path", ["2027_01_06", "résultats", "a,b (old)", "${seed}"])
def test_store_path_is_literal(path):
    ((spec, runtime),) = parse_grid([f"store={path}"]).settings
    assert (runtime.store, spec.overrides) == (path, ())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["length=1048577"], "length must be at most 1,048,576, but is 1,048,577"),
        (["preset.num_samples=1000000000"], "preset.num_samples must be at most"),
        (["preset.steps=1000000000"], "preset.steps must be at most"),
        (["preset.num_signals=1000000000"], "preset.num_signals × .* must be at most"),
        (["length=1000000"], "reference draws × length must be at most"),
        (["tuning.search=grid", "tuning.num_signals=1000000000"], "tuning.num_signals × .* must be at most"),
        (["seed=range(1000000000)"], "at most 10,000 jobs"),
    ],
)
def test_size_above_limit_raises(arguments, message):
    with pytest.raises(ValueError, match=message):
        check_size_limits(compose_spec(*arguments).settings)


@pytest.mark.parametrize("arguments", [["length=1000000", "preset.num_signals=1"], ["preset=paper", "length=4096"]])
def test_size_within_limit_is_accepted(arguments):
    assert check_size_limits(compose_spec(*arguments).settings) is None
