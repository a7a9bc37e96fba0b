"""The setting `budget`, and the separation of each sampler's rule from its variants."""

import json

import pytest

from levyjax.pipeline import compose_job
from levyjax.pipeline.config.settings import JobSettings
from levyjax.pipeline.datasets import bundled
from levyjax.pipeline.exchange.exports import build_export
from levyjax.pipeline.jobs.legacy_records import migrate_spec
from levyjax.pipeline.report import bundled_scores
from levyjax.pipeline.report.leaderboard import LossTable
from levyjax.pipeline.report.records import Protocol
from levyjax.tuning import SCHEDULE_SPACE
from tests.pipeline.config.composition import compose_spec

VARIANTS = {
    "pigdm": "pigdm_tweedie",
    "daps": "daps_exact",
    "mgps": "mgps_relative",
    "mcgdiff": "mcgdiff_frozen",
    "pnpdm": "pnpdm_exact",
}


def test_sweep_under_a_budget_tunes_the_schedule_and_reports_the_measured_calls(levyjax):
    cell = "increment=gauss", "length=4", "denoiser=exact", "algorithm=pigdm", "preset=smoke", "budget=9"
    (row,) = levyjax(
        "sweep",
        *cell,
        "tuning.search=random",
        "tuning.num_candidates=4",
        "tuning.num_signals=4",
        "tuning.num_samples=4",
    )
    assert [row[name] for name in ("budget", "denoiser_calls", "steps", "exact_draws")] == ["9", "8", "", "False"]
    assert row["tuning_objective"] == "distance" and json.loads(row["hyperparameters"]).keys() >= SCHEDULE_SPACE.keys()


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["algorithm=dpnp"], True),
        (["algorithm=dpnp", "budget=30"], False),
        (["algorithm=pnpdm_exact", "budget=30"], True),
    ],
)
def test_job_is_marked_if_it_takes_exact_draws(arguments, expected):
    assert compose_job("increment=gauss", *arguments).uses_exact_draws is expected


def test_budget_selects_one_protocol_and_no_bundled_values():
    settings = compose_job("algorithm=diffpir", "budget=100", "schedule.spacing=geometric").settings
    assert (settings.tuning.search, settings.tuning.objective) == ("random", "distance")
    assert settings.algorithm.arguments == {"rho": None, "zeta": 0.7}
    assert set(settings.search_space) == {"rho", "zeta", "schedule_min_factor", "schedule_max_factor"}
    assert JobSettings.from_json(settings.to_json()) == settings


def test_budget_search_replaces_and_adds_axes_only_under_a_budget():
    plain, budgeted = (
        compose_spec("algorithm=dpnp", "tuning.search=halving", budget).settings
        for budget in ("budget=null", "budget=30")
    )
    assert plain.search_space == {"eta": {"low": 0.1, "high": 1e4, "points": 40}}
    assert budgeted.search_space.keys() == {"eta", "eta_min"} and budgeted.search_space["eta"]["points"] == 17
    assert "_budget_search_" not in {*plain.algorithm.arguments, *budgeted.algorithm.arguments}


def test_budget_raises_with_a_step_count_or_an_export():
    with pytest.raises(ValueError, match="budget sets the number of steps"):
        compose_job("budget=100", "preset.steps=10")
    with pytest.raises(ValueError, match="cannot be measured for a sampler outside JAX"):
        build_export(compose_job("budget=100"))


@pytest.mark.parametrize(("name", "variant"), VARIANTS.items())
def test_values_and_rows_of_an_earlier_rule_belong_to_its_variant(name, variant):
    current, earlier = (compose_spec("increment=laplace", f"algorithm={option}") for option in (name, variant))
    assert current.settings.is_tuned and current.settings.tuning.objective == "energy"
    assert not earlier.settings.is_tuned
    stored = earlier.settings.algorithm.omit_arguments("variant", "exact_draws")
    settings = JobSettings.from_json(earlier.settings.to_json() | {"algorithm": stored.to_json()})
    migrated = migrate_spec(current.names.to_json(), "", settings)
    assert (migrated.names, migrated.settings.algorithm) == (earlier.names, earlier.settings.algorithm)


def test_bundled_scores_name_the_variants_and_list_exact_draws_apart():
    protocol = Protocol(**bundled.load_contents("leaderboard-1", "scores.npz")[0]["protocol"])
    records = [
        record for record in bundled_scores.load_bundled_records(protocol) if record.cell == ("laplace", "fourier")
    ]
    names = [row.method.algorithm for row in LossTable(records).rank_methods()]
    assert set(VARIANTS.values()) <= set(names) and not {*VARIANTS, "conditional"} & set(names)
    assert set(names[-2:]) == {"dpnp", "pnpdm_exact"}
    assert not bundled_scores.load_bundled_records(protocol._replace(budget=100))
