"""The default sweep counts of the Gibbs oracle for a Lévy process, by noise level."""

import equinox as eqx
import jax.numpy as jnp

from levyjax.interfaces import SweepCounts
from levyjax.ops.random_streams import create_fixed_stream
from levyjax.priors.levy.kernels.state import compute_gaussians
from levyjax.priors.levy.model import LevyModel

# Rows are the burn-in of a mean, its sweeps, and the burn-in of a draw. Columns are σ over the 2% quantile of the
# standard deviations of the law's Gaussians. At large σ, the counts are set by signals that are atypical of the prior.
# fmt: off
_LEVELS =        (0.03, 0.1, 0.3,   1,   3,  10,  30, 100, 300)
_GAUSSIAN =     ((   0,   0,   0,   0,   0,   0,   0,   0,   0),
                 (   1,   1,   1,   1,   1,   1,   1,   1,   1),
                 (   0,   0,   0,   0,   0,   0,   0,   0,   0))
_LOG_CONCAVE =  ((   0,   0,   1,   1,   2,   4,   4,   6,   6),
                 (   2,   4,  10,  24,  52,  72,  96, 136, 112),
                 (   4,   4,  10,  20,  40,  60, 100, 100, 100))
_MULTIMODAL =   ((   2,   2,   2,   4,   4,   8,   8,   8,   8),
                 ( 112, 140, 170, 240, 290, 320, 290, 200, 140),
                 (  30,  30,  50, 100, 100, 100, 100, 100, 100))
_HEAVY_TAILED = ((   0,   0,   1,   1,   2,   4,   6,  10,  12),
                 (   2,   4,  10,  48,  96, 100,  92,  88,  88),
                 (   4,   4,  10,  30,  60, 100, 100, 100, 100))
# fmt: on


@eqx.filter_jit
def get_default_sweep_counts(prior: LevyModel) -> SweepCounts:
    if prior.is_gaussian:
        table = _GAUSSIAN
    elif any(law.has_separate_modes for law in prior.laws):
        table = _MULTIMODAL
    else:
        table = _LOG_CONCAVE if all(law.log_concave for law in prior.laws) else _HEAVY_TAILED
    variances = compute_gaussians(prior.increment, prior.increment.draw_latent(create_fixed_stream(), (1000,))).variance
    return SweepCounts(jnp.sqrt(jnp.quantile(variances, 0.02)) * jnp.array(_LEVELS), *map(jnp.array, table))
