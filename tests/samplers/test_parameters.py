"""The samplers' hyperparameters: their checks, and their YAML files."""

import equinox as eqx
import hydra
import numpy as np
import pytest

from levyjax.samplers import (
    CDPS,
    DAPS,
    DDRM,
    DDSMC,
    FPS,
    MGDM,
    MGPS,
    MMPS,
    TDS,
    AugmentedGibbs,
    Conditional,
    DiffPIR,
    DPnP,
    Flower,
    MCGDiff,
    PiGDM,
    PnPDM,
    PnPFlow,
    REDDiff,
    Wiener,
)
from tests.pipeline.config.composition import compose_spec
from tests.samplers.small_problem import SAMPLER_TYPES

# The values of the defaults that are None, at a unit of 1.
UNIT_DEFAULTS = {
    CDPS: {"zeta": 0.1},
    DiffPIR: {"rho": 0.02},
    DPnP: {"eta": 2},
    Flower: {"variance": 1},
    MCGDiff: {"kappa": 1e-4},
    MMPS: {"variance": 10},
    PnPDM: {"rho": 10, "rho_min": 0.3},
    TDS: {"variance": 1e4},
}


@pytest.mark.parametrize("sampler_type", SAMPLER_TYPES)
def test_yaml_has_the_defaults_and_a_valid_search_space_that_contains_them(sampler_type):
    name = {PnPFlow: "pnp_flow", AugmentedGibbs: "augmented_gibbs"}.get(sampler_type, sampler_type.__name__.lower())
    settings = compose_spec(f"algorithm={name}", "length=8", "tuning.search=null").settings  # No bundled values apply.
    arguments = dict(settings.algorithm.arguments)
    assert hydra.utils.get_class(settings.algorithm.target) is sampler_type
    assert eqx.tree_equal(sampler_type(**arguments), sampler_type())
    for field, axis in settings.search_space.items():
        default = (arguments | UNIT_DEFAULTS.get(sampler_type, {}))[field]
        assert default in axis if isinstance(axis, list) else axis["low"] <= default <= axis["high"]
        for value in axis if isinstance(axis, list) else (axis["low"], axis["high"]):
            assert float(getattr(sampler_type(**arguments | {field: value}), field)) == pytest.approx(value)


@pytest.mark.parametrize(
    ("sampler_type", "parameters", "message"),
    [
        (CDPS, {"zeta": -1}, "CDPS zeta must be at least 0"),
        (DiffPIR, {"zeta": 1.5}, "DiffPIR zeta must be between 0 and 1"),
        (DPnP, {"eta": 0}, "DPnP eta must be positive"),
        (MMPS, {"products": 0}, "MMPS products must be at least 1"),
        (PiGDM, {"eta": 2}, "PiGDM eta must be between 0 and 1"),
        (DAPS, {"spread": 0}, "DAPS spread must be positive"),
        (DDRM, {"eta_b": -1}, "DDRM eta_b must be between 0 and 1"),
        (PnPDM, {"decay": 1.1}, "PnPDM decay must be between 0 and 1"),
        (REDDiff, {"weight": np.nan}, "REDDiff weight must be finite"),
        (TDS, {"particles": 2.5}, "TDS particles must be an integer"),
        (MCGDiff, {"kappa": 0}, "MCGDiff kappa must be positive"),
        (MGPS, {"midpoint": 2}, "MGPS midpoint must be between 0 and 1"),
        (PiGDM, {"variance": 1, "variant": "released"}, "PiGDM variance has no effect"),
        (MGPS, {"variant": "other"}, "MGPS variant must be one of released, relative"),
        (PnPDM, {"draw_steps": 2, "exact_draws": True}, "PnPDM draw_steps=2 has no effect"),
        (DDSMC, {"eta": 2}, "DDSMC eta must be between 0 and 1"),
        (FPS, {"particles": 0}, "FPS particles must be at least 1"),
        (MGDM, {"learning_rate": 0}, "MGDM learning_rate must be positive"),
        (PnPFlow, {"noise_draws": 0}, "PnPFlow noise_draws must be at least 1"),
        (AugmentedGibbs, {"step_size": 2}, "AugmentedGibbs step_size must be below 2"),
        (Wiener, {"training_signals": 1}, "Wiener training_signals must be at least 2"),
        (Conditional, {"sweeps": 0}, "Conditional sweeps must be at least 1"),
    ],
)
def test_sampler_raises_on_an_invalid_parameter(sampler_type, parameters, message):
    with pytest.raises((ValueError, TypeError), match=message):
        sampler_type(**parameters)
