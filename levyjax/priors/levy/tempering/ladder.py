"""The temperature ladder: the levels of β, and the weights that make a chain visit all of them."""

import numpy as np
from jaxtyping import Float

LEVEL_COUNT = 64
# From the posterior, at 1, to the prior, at 0. The spacing in log β grows, since a sweep can skip any number of levels.
BETAS = np.append(np.exp(-28 * np.linspace(0, 1, LEVEL_COUNT - 1) ** 1.8), 0)
_POSTERIOR_FRACTION = 0.2  # The number of sweeps at β = 1, relative to that at all other levels.
_MIN_VISITS = 0.05


def compute_level_log_weights(
    visits: Float[np.ndarray, "signals paths levels"], energy_sums: Float[np.ndarray, "signals paths levels"]
) -> Float[np.ndarray, "signals paths levels"]:
    """Return log weights that make each level's fraction of the sweeps proportional to its thermodynamic length.

    `energy_sums / visits` estimates the mean energy at each level. Its integral over β is minus the log normalizing
    constant. The posterior is exact under any weights; inaccurate ones only prevent round trips.
    """
    # A level with a wrong estimate might never be visited again, so an unvisited level copies the nearest visited one.
    levels = np.arange(LEVEL_COUNT)
    distances = np.abs(levels[:, None] - levels).astype(np.uint8)
    nearest = np.where(visits[..., None, :] > _MIN_VISITS, distances, LEVEL_COUNT).argmin(-1)
    mean_energy = np.take_along_axis(energy_sums / visits, nearest, axis=-1)
    widths = -np.diff(BETAS)
    # The energy is about a + b/β between two levels, which this weighted mean integrates exactly.
    with np.errstate(all="ignore"):
        fraction = (BETAS[:-1] * BETAS[1:] * np.log(BETAS[:-1] / BETAS[1:]) / widths - BETAS[1:]) / widths
    fraction[-1] = 0
    differences = np.diff(mean_energy)
    log_normalizers = np.cumsum(widths * (mean_energy[..., :-1] + fraction * differences), axis=-1)
    # Rare modes appear at moderate β, even where the energy of the main mode does not vary.
    min_lengths = np.where(BETAS[1:] > 0.02, widths / BETAS[:-1] / 2, 1e-3)
    lengths = np.clip(np.sqrt(widths * np.abs(differences)), min_lengths, 2)
    lengths[..., -1] = 1
    target_visits = np.concatenate([_POSTERIOR_FRACTION * lengths.sum(-1, keepdims=True), lengths], axis=-1)
    return np.log(target_visits) - np.pad(log_normalizers, ((0, 0), (0, 0), (1, 0)))
