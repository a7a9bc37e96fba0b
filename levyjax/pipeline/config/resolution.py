"""Resolve the nodes of a composed config to plain values."""

from typing import cast

from omegaconf import DictConfig, OmegaConf

from levyjax.pipeline.config.settings import ADDITIVE_TARGET, TARGET_KEY, CellSettings, Component, Json


def read_cell(config: DictConfig, use_snr_db: bool = False) -> CellSettings:
    """Return the cell of a composed config.

    A prior takes the increment if its file has the argument `increment`, and a likelihood takes the noise likewise.

    Args:
        config: The composed config.
        use_snr_db: Whether `snr_db` sets the scale of the noise even if there is a `noise_level`.
    """
    values = resolve_settings(config, "prior", "operator", "likelihood", "length", "snr_db", "noise_level", "test_set")
    for group, argument in [("prior", "increment"), ("likelihood", "noise")]:
        component = Component.from_json(group, values[group])
        values |= {group: component.omit_arguments(argument).to_json(), argument: component.arguments.get(argument)}
    if values["likelihood"] == {TARGET_KEY: ADDITIVE_TARGET}:
        values["likelihood"] = None
        Component.from_json("noise", values["noise"])
    if values["noise"] is None or use_snr_db:
        values["noise_level"] = None
    if values["noise"] is None or values["noise_level"] is not None:
        values["snr_db"] = None
    return CellSettings.from_json(values)


def resolve_settings(config: DictConfig, *names: str) -> dict[str, Json]:
    """Return the top-level settings in `names` as plain values, with interpolations resolved; None if absent."""
    return {name: _resolve_value(config.get(name)) for name in names}


def _resolve_value(value: object) -> Json:
    is_container = OmegaConf.is_config(value)
    return cast(Json, OmegaConf.to_container(value, resolve=True, throw_on_missing=True) if is_container else value)
