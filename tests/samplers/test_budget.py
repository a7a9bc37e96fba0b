"""Budgets: the measured number of denoiser calls, and what a sampler sees of the denoiser."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import levyjax as lj
from levyjax.samplers import MGPS, TDS, DiffPIR, DPnP, Flower, PnPDM
from levyjax.samplers.budget import plan_budget
from tests.gaussian_denoiser import WalkDenoiser, WalkOracle
from tests.samplers.small_problem import LENGTH, PRIOR, SAMPLER_TYPES, SCALE, SCHEDULE, Y

BUDGETS = 30, 100, 300
ORACLE, PROBLEM = WalkOracle(SCALE, LENGTH), lj.Problem(PRIOR, lj.Identity(LENGTH), lj.Gauss(0.4))
# (steps, calls) at each of BUDGETS, derived from the update rules. Rounds and not steps fill a split Gibbs sampler's.
ONE_CALL, ALL_BUT_LAST = [(30, 30), (100, 100), (300, 300)], [(31, 30), (101, 100), (301, 300)]
PARTICLES, NO_CALLS = [(15, 30), (25, 100), (50, 300)], [(30, 0), (100, 0), (300, 0)]
EXPECTED_PLANS = {
    **dict.fromkeys(("DDRM", "REDDiff", "Flower", "AugmentedGibbs", "PnPFlow"), ONE_CALL),
    **dict.fromkeys(("DiffPIR", "DPnP", "PnPDM"), ALL_BUT_LAST),
    **dict.fromkeys(("MCGDiff", "DDSMC"), PARTICLES),
    **dict.fromkeys(("Conditional", "Wiener"), NO_CALLS),
    "CDPS": [(16, 30), (51, 100), (151, 300)],
    "PiGDM": [(15, 30), (50, 100), (150, 300)],
    "FPS": [(15, 30), (25, 100), (60, 300)],
    "MMPS": [(15, 30), (33, 99), (75, 300)],
    "DAPS": [(30, 30), (50, 100), (100, 300)],
    "TDS": [(15, 30), (25, 100), (37, 296)],
    "MGPS": [(5, 26), (17, 98), (25, 290)],  # 6n − 4, and 36 more for each level above the 21 lowest.
    "MGDM": [(6, 25), (18, 97), (24, 299)],  # 1 + 6(n − 2), and at budget 300, 1 + 12(n − 2) + 34.
}


class FunctionSampler(lj.Sampler):
    """Applies `update(denoise, x, step)` at each level."""

    update: object = eqx.field(static=True)

    def __call__(self, key, denoiser, problem, y, schedule):
        def update_signal(x, step):
            return self.update(lambda x, sigma=step.sigma: denoiser(step.key, x, sigma), x, step)

        return lj.diffusion.scan_noise_levels(key, update_signal, denoiser.length, schedule)


def plan_steps_and_calls(sampler, budget, denoiser=ORACLE):
    plan = plan_budget(sampler, denoiser, PROBLEM, SCHEDULE, budget)
    return plan.schedule.steps, plan.denoiser_calls


@pytest.mark.parametrize("sampler_type", SAMPLER_TYPES)
def test_sampler_fills_each_budget_without_exceeding_it(sampler_type):
    plans = [plan_steps_and_calls(sampler_type(), budget) for budget in BUDGETS]
    assert all(calls <= budget for (_, calls), budget in zip(plans, BUDGETS, strict=True))
    assert plans == EXPECTED_PLANS[sampler_type.__name__]


@pytest.mark.parametrize(
    ("update", "expected"),
    [
        (lambda denoise, x, step: jax.jit(denoise)(denoise(x)), (30, 60)),
        (lambda denoise, x, step: jax.vmap(lambda sigma: denoise(x, sigma))(jnp.ones(3)).sum(0), (20, 60)),
        (lambda denoise, x, step: jax.jacfwd(denoise)(x) @ x, (12, 60)),
        (lambda denoise, x, step: jax.vjp(denoise, x)[0], (60, 60)),
        (lambda denoise, x, step: jax.lax.cond(x[0] > 0, denoise, lambda x: denoise(denoise(x)), x), (30, 60)),
        (lambda denoise, x, step: jax.lax.fori_loop(0, step.level_index, lambda _, x: denoise(x), x), (11, 55)),
    ],
    ids=["nested", "batched", "full Jacobian", "unused product", "branches", "growing loop"],
)
def test_custom_sampler_gets_the_most_steps_within_its_budget(update, expected):
    assert plan_steps_and_calls(FunctionSampler(update), 60) == expected


def test_declared_calls_do_not_affect_the_measured_count():
    class UnderstatedSampler(Flower):
        def denoiser_calls(self, denoiser, schedule):
            return 1

    assert plan_steps_and_calls(UnderstatedSampler(), 30) == (30, 30)


@pytest.mark.parametrize(
    ("sampler", "budget", "message"),
    [
        (TDS(particles=16), 30, "takes 64 denoiser calls .* exceeds budget=30"),
        (MGPS(), 7, "takes 8 denoiser calls .* exceeds budget=7"),
        (
            FunctionSampler(lambda denoise, x, step: jax.lax.while_loop(lambda x: x[0] > 1, denoise, x)),
            30,
            "depends on array values",
        ),
        (DiffPIR(), 0, "budget must be at least 1"),
        (DiffPIR(), 10**6, "budget must be at most"),
    ],
)
def test_sample_raises_unless_a_draw_is_within_the_budget(key, sampler, budget, message):
    with pytest.raises(ValueError, match=message):
        lj.sample(key, sampler, ORACLE, PROBLEM, Y, schedule=SCHEDULE, budget=budget)


def test_sample_under_a_budget_hides_the_exact_draws_of_an_oracle(key):
    class DrawingSampler(lj.Sampler):
        def __call__(self, key, denoiser, problem, y, schedule):
            return denoiser.draw(key, y, jnp.asarray(1.0), schedule)

    class FailingOracle(WalkDenoiser):
        def draw(self, key, noisy, sigma, schedule):
            pytest.fail("The sampler reached the oracle's draw.")

    options = {"schedule": SCHEDULE, "budget": 30, "return_info": True}
    draws, info = lj.sample(key, DrawingSampler(), FailingOracle(SCALE, LENGTH), PROBLEM, Y, 4, **options)
    assert info.denoiser_calls == 30 and np.isfinite(draws).all()


@pytest.mark.parametrize("sampler_type", [DPnP, PnPDM])
def test_only_the_marked_variant_takes_exact_draws_under_a_budget(sampler_type):
    fair, exact = (
        plan_budget(sampler, ORACLE, PROBLEM, SCHEDULE, 30)
        for sampler in (sampler_type(), sampler_type(exact_draws=True))
    )
    assert (fair.sampler.uses_exact_draws, fair.denoiser.allows_direct_draws, fair.sampler.rounds) == (False, False, 15)
    assert (exact.sampler.uses_exact_draws, exact.sampler.rounds, exact.denoiser_calls) == (True, 30, 30)


def test_budget_rescales_the_decay_of_pnpdm():
    assert float(PnPDM().apply_budget(100).decay) == pytest.approx(0.9**4)
