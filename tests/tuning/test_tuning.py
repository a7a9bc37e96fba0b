"""The searches, the objectives and `tune`."""

import hypothesis
import hypothesis.strategies as st
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import levyjax as lj
from levyjax.evaluate import simulate_signals, stage_keys
from levyjax.tuning import SCHEDULE_SPACE, Space
from levyjax.tuning.objectives import compute_energy_score
from levyjax.tuning.search import RankKey, Search
from levyjax.tuning.validation import simulate_validation_signals

PUBLISHED_SPACES = [
    {"a": {"low": 1e-3, "high": 10, "points": 40}},
    {"a": {"low": 1e-4, "high": 10, "points": 20}, "b": [0.3, 0.7]},
    {"a": {"low": 1e-5, "high": 1e5, "points": 300}},
]
# A signal of length 1: the posterior is N(y / 2, 1 / 2).
PROBLEM = lj.Problem(lj.LevyProcess(lj.Gauss(1.0), 1), lj.Identity(1), lj.Gauss(1.0))


class Shrinkage(lj.samplers.Algorithm):
    """Draws from N(gain · y, spread²), and fails if gain · |y| exceeds `limit`."""

    gain: float = 0.5
    std: float = 0.0
    limit: float = np.inf
    uses_denoiser = False

    def __check_init__(self):
        if self.gain > 8:
            raise ValueError("gain must be at most 8")

    def draw_many(self, key, denoiser, problem, y, num_samples, schedule, progress=None):
        noise = np.random.default_rng(np.asarray(jax.random.key_data(key))).normal(size=(len(y), num_samples, 1))
        mean = self.gain * np.asarray(y)[:, None]
        return jnp.asarray(np.where(abs(mean) > self.limit, np.nan, mean + self.std * noise))


def search_convex_loss(space, best):
    """Return the result for a convex loss with its minimum at `best`, and the cost in evaluations on all signals."""
    stages = {}

    def evaluate_point(point, stage):
        stages[point] = max(stage, stages.get(point, 0))
        return RankKey(0, abs(point[0] - best) + sum(point[1:]))

    point = Search(space, evaluate_point).run_halving()
    return point, sum(2.0 ** (stage - 3) for stage in stages.values())


def test_halving_ignores_rounding_errors_on_a_flat_loss():
    def run_search(seed):
        rounding = np.random.default_rng(seed)
        return Search(
            Space(PUBLISHED_SPACES[0]), lambda point, _: RankKey(0, max(point[0], 12) + 1e-6 * rounding.normal())
        ).run_halving()

    assert len({run_search(seed) for seed in range(10)}) == 1 and 0 <= run_search(0)[0] <= 12


@pytest.mark.parametrize(
    "description", [*PUBLISHED_SPACES[:2], pytest.param(PUBLISHED_SPACES[2], marks=pytest.mark.exhaustive)]
)
def test_halving_finds_a_convex_minimum_at_a_tenth_of_the_grid_cost(description):
    space = Space(description)
    results, costs = zip(*(search_convex_loss(space, best) for best in range(space.axes["a"].size)), strict=True)
    assert all(abs(point[0] - best) <= 1 and not any(point[1:]) for best, point in enumerate(results))
    assert costs[len(costs) // 2] <= space.size / 10 and max(costs) < space.size / 9  # A minimum at an edge costs more.


@hypothesis.given(st.integers(-35, 75))
def test_halving_extends_to_an_optimum_outside_the_range(best):
    assert abs(search_convex_loss(Space(PUBLISHED_SPACES[0]), best)[0][0] - best) <= 1


@pytest.mark.parametrize("search", ["halving", "grid"])
def test_mse_objective_selects_the_posterior_mean(key, search):
    space = {"gain": {"low": 0.01, "high": 0.2, "points": 40}}  # The optimum is outside the range.
    tuned = lj.tune(key, Shrinkage, space, None, PROBLEM, 4000, 1, objective="mse", search=search)
    # The least-squares gain has a standard error of 0.5 / √n, where halving's last refinement has n = 2000.
    assert abs(tuned.values["gain"] - 0.5) < 4 * 0.5 / 2000**0.5 + 0.04  # The grid's spacing there is 0.04.
    assert tuned.algorithm.gain == tuned.values["gain"] and not tuned.at_edge
    assert tuned.cost > 1 if search == "grid" else tuned.cost < 0.15
    assert all(trial.excess >= 0 for trial in tuned.trials if trial.num_signals == 4000)


def test_distance_objective_selects_the_posterior_from_two_draws(key):
    space = {"gain": [0.0, 0.5, 1.0], "std": [0.01, 0.5**0.5, 3.0]}
    arguments, options = (key, Shrinkage, space, None, PROBLEM, 200, 2), {"objective": "distance", "search": "grid"}
    tuned, references = lj.tune(*arguments, **options), lj.tuning.draw_references(key, PROBLEM, 200)
    assert tuned.values == {"gain": 0.5, "std": 0.5**0.5}
    assert lj.tune(*arguments, **options, references=references).trials == tuned.trials
    with pytest.raises(ValueError, match="references must come from draw_references for 200 signals"):
        lj.tune(*arguments, **options, references=references[:100])


def test_energy_objective_selects_the_posterior_std_and_mse_the_smallest(key):
    def run_tuning(objective):
        space = {"std": [0.01, 0.5**1.5, 0.5**0.5, 2**0.5]}
        return lj.tune(key, Shrinkage, space, None, PROBLEM, 1000, 4, objective=objective, search="grid")

    by_energy = run_tuning("energy")
    assert by_energy.values == {"std": 0.5**0.5} and run_tuning("mse").values == {"std": 0.01}
    # In posterior standard deviations, N(0, s²) scores (√(2 (1 + s²)) − s) / √π against a standard normal.
    for trial in by_energy.trials:
        s = trial.values["std"] / 0.5**0.5
        assert abs(trial.excess - (np.sqrt(2 + 2 * s**2) - s - 1) / np.pi**0.5) <= 4 * trial.excess_se + 1e-9


@pytest.mark.parametrize("extra_axes", [{}, {"std": [0.0, 0.1], "limit": {"low": 10, "high": 100, "points": 30}}])
def test_random_search_evaluates_the_same_number_of_candidates_in_any_space(key, extra_axes):
    space = {"gain": {"low": 0.01, "high": 8, "points": 40}, **extra_axes}
    tuned = lj.tune(
        key, Shrinkage, space, None, PROBLEM, 4000, 1, objective="mse", search="random", defaults={"gain": 2}
    )
    assert len(tuned.trials) == 32 and {"gain": 2} in [trial.values for trial in tuned.trials]
    assert 0.35 < tuned.values["gain"] < 0.7  # Within two points of the optimum.


@pytest.mark.parametrize("options", [{"search": "random"}, {"search": "halving", "defaults": {}}])
def test_defaults_win_if_the_space_has_nothing_better(key, options):
    tuned = lj.tune(key, Shrinkage, {"gain": [0.1, 2.0]}, None, PROBLEM, 4000, 1, **options)
    assert tuned.values == {} and tuned.algorithm.gain == 0.5 and len(tuned.trials) == 3


def test_tune_searches_the_schedule_under_a_budget(key):
    class ScheduleGain(Shrinkage):
        """Its gain is the middle one of three noise levels."""

        uses_schedule = True

        def draw_many(self, key, denoiser, problem, y, *arguments):
            return Shrinkage(float(arguments[1].sigmas[1])).draw_many(key, denoiser, problem, y, *arguments)

    space, schedule = {**SCHEDULE_SPACE, "schedule_min_factor": [1.0]}, lj.Schedule(100, 0.04, 25)
    tuned = lj.tune(key, ScheduleGain, space, None, PROBLEM, 4000, 1, schedule=schedule, budget=3, search="grid")
    # √(0.04 · 25 / 4) is the optimal gain. The nearest other candidate has 0.38.
    assert tuned.values == {"schedule_spacing": "geometric", "schedule_min_factor": 1.0, "schedule_max_factor": 0.25}
    assert float(tuned.schedule.sigma(0.5)) == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("spacing", "transform"),
    [
        ("geometric", np.log),
        ("polynomial", lambda sigma: sigma ** (1 / 7)),
        ("flow", lambda sigma: sigma / (2 + sigma)),
    ],
)
def test_spacing_makes_its_transform_of_the_levels_linear(spacing, transform):
    sigmas = np.asarray(lj.Schedule(3, 0.04, 25, unit=2, spacing=spacing).sigmas, float)
    np.testing.assert_allclose(transform(sigmas), np.linspace(transform(0.04), transform(25), 3), atol=1e-5)


def test_energy_score_matches_its_definition_for_two_draws():
    assert compute_energy_score([np.array([[3.0, 4], [-3, 4]])], np.zeros((1, 2))).item() == 5 - 6 / 2


def test_tune_rejects_a_candidate_with_failed_samples(key):
    def build_algorithm(gain):
        return Shrinkage(gain, limit=1.0)

    # The larger gains fail on large y, and their losses on the remaining samples are biased downwards.
    tuned = lj.tune(key, build_algorithm, {"gain": {"low": 0.01, "high": 1, "points": 40}}, None, PROBLEM, 4000, 1)
    (chosen,) = (trial for trial in tuned.trials if trial.values == tuned.values)
    assert chosen.failed <= 0.01 and 0.1 < tuned.values["gain"] < 0.3


def test_tune_rejects_a_candidate_that_fails_on_the_hardest_signal(key):
    largest = np.sort(abs(simulate_validation_signals(key, PROBLEM, 200)[1]).ravel())[-2:].mean()
    space = {"limit": [3.0 * largest, np.inf]}  # The first fails on the one signal with the largest error.
    tuned = lj.tune(key, lambda limit: Shrinkage(3.0, limit=limit), space, None, PROBLEM, 200, 1, search="grid")
    assert tuned.values == {"limit": np.inf}


def test_range_extension_stops_at_an_invalid_value_or_at_its_limit(key):
    def run_tuning(build, **options):
        return lj.tune(key, build, {"gain": {"low": 1, "high": 4, "points": 3, **options}}, None, PROBLEM, 64, 1)

    invalid = run_tuning(lambda gain: Shrinkage(gain) and Shrinkage(gain / 64), integer=True)
    assert (invalid.values, invalid.at_edge) == ({"gain": 8}, True)
    at_limit = run_tuning(lambda gain: Shrinkage(gain / 128))
    assert (at_limit.values, at_limit.at_edge) == ({"gain": 16.0}, True)


def test_validation_signals_are_disjoint_from_the_test_signals(key):
    test, validation = (
        simulate_signals(stage_keys(key)[0], PROBLEM, 64)[0],
        simulate_validation_signals(key, PROBLEM, 64)[0],
    )
    assert not np.intersect1d(test, validation).size


@pytest.mark.parametrize(
    ("space", "options", "message"),
    [
        ({"gain": {"low": 0, "high": 1, "points": 3}}, {}, "gain.low must be positive"),
        ({"gain": {"low": 2, "high": 1, "points": 3}}, {}, "gain.high must be above 2"),
        ({"gain": {"low": 1, "high": 2}}, {}, "have low, high and points"),
        ({"gain": []}, {}, "choices of gain"),
        ({"gain": [9.0]}, {}, "at most 8"),
        ({"gain": [1.0]}, {"num_candidates": 8}, "applies only to the search random"),
        ({"schedule_spacing": ["linear"]}, {}, "spacing must be one of published, geometric"),
        ({"gain": [1.0]}, {"objective": "psnr"}, "one of mse, gap, energy"),
        ({"gain": [1.0]}, {"objective": "energy", "num_samples": 1}, "at least 2"),
    ],
)
def test_tune_raises_on_an_invalid_argument(key, space, options, message):
    with pytest.raises(ValueError, match=message):
        lj.tune(key, Shrinkage, space, None, PROBLEM, 64, **options)


def test_every_stage_samples_batches_of_one_shape_with_distinct_keys(key):
    shapes, keys = set(), []

    class Recorded(Shrinkage):
        def draw_many(self, key, denoiser, problem, y, *arguments):
            shapes.add(y.shape)
            keys.append(jax.random.key_data(key).tobytes())
            return super().draw_many(key, denoiser, problem, y, *arguments)

    tuned = lj.tune(key, Recorded, {"gain": [0.5]}, None, PROBLEM, 100, 2, search="grid")
    assert shapes == {(12, 1)} and len(set(keys)) == len(keys) == 9 and tuned.trials[0].num_signals == 100
