"""The magnitudes of a Lévy process, from which `Schedule.fit` derives its range."""

import jax.numpy as jnp

from levyjax._arrays import build_fixed_noise
from levyjax.diffusion.problem_scales import (
    ENTRY_COUNT,
    LAW_DRAW_COUNT,
    MAX_MAGNITUDE,
    PROBE_COUNT,
    PriorScales,
    compute_peak_quantiles,
    measure_law_scale,
)
from levyjax.diffusion.schedule import PUBLISHED_SIGMA_MAX
from levyjax.ops.random_streams import create_fixed_stream
from levyjax.ops.scan import compute_running_sum
from levyjax.priors.levy.model import LevyModel

_MIN_SIGNAL_COUNT = 4
_PUBLISHED_LENGTH = 64
_SIGMA_MAX_PER_OFFSET_NORM = 3.0  # The start of the diffusion then loses under 0.2% of a Gaussian offset's variance.


def measure_levy_scales(prior: LevyModel) -> PriorScales:
    """Return the scales in units of the jump law's scale, so that unit jumps get the published schedule."""
    key, unit = create_fixed_stream(), measure_law_scale(prior.increment)
    jumps = prior.sample_jumps(key, (max(ENTRY_COUNT // prior.length, _MIN_SIGNAL_COUNT),))
    signals = compute_running_sum(jnp.clip(jumps, -MAX_MAGNITUDE, MAX_MAGNITUDE))
    median_peak, extreme_peak = compute_peak_quantiles(signals)
    median_excursion = jnp.median(jnp.abs(signals - signals[:, :1]).max(-1))
    # The std of a random walk along its first principal component is proportional to its length.
    min_sigma_max = PUBLISHED_SIGMA_MAX * max(prior.length / _PUBLISHED_LENGTH, 1) * unit
    if prior.initial is not None:
        offset_norm = jnp.quantile(jnp.abs(prior.initial.sample(key, (LAW_DRAW_COUNT,))), 0.9) * prior.length**0.5
        min_sigma_max = jnp.maximum(min_sigma_max, _SIGMA_MAX_PER_OFFSET_NORM * jnp.minimum(offset_norm, MAX_MAGNITUDE))
    return PriorScales(
        unit=unit,
        effective_unit=jnp.maximum(median_excursion / prior.length**0.5, unit),
        resolution=unit,
        median_peak=median_peak,
        extreme_peak=extreme_peak,
        min_sigma_max=min_sigma_max,
        probe_signals=compute_running_sum(build_fixed_noise((PROBE_COUNT, prior.length), float)),
    )
