"""Pool the rounds of several chains into posterior moments, and estimate their Monte-Carlo error."""

from typing import NamedTuple

import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Float

from levyjax.mcmc.rounds import RoundSummary


class PooledStatistics(NamedTuple):
    """Errors are squared and relative: the mean's to the posterior variance, the variance's to its own square."""

    mean: Float[np.ndarray, "signals d"]
    variance: Float[np.ndarray, "signals d"]
    mean_error: Float[np.ndarray, " signals"]
    entrywise_error: Float[np.ndarray, " signals"]  # Relative to each entry's own variance, which may be infinite.
    error_relative_std: Float[np.ndarray, " signals"]  # The standard deviation of the actual error, over `mean_error`.
    rounding_error: Float[np.ndarray, " signals"]
    variance_error: Float[np.ndarray, " signals"]
    rhat: Float[np.ndarray, " signals"]
    inaccurate_fraction: Float[np.ndarray, " signals"]
    round_trips: Float[np.ndarray, " signals"]  # Zero unless every chain has completed one.


@np.errstate(all="ignore")  # A failed chain gives NaN, which fails every comparison of the stopping rule.
def pool_rounds(rounds: list[RoundSummary], dtype: DTypeLike) -> PooledStatistics:
    """Pool summaries with leading axes (signals, chains) by their weights, for results that are rounded to `dtype`."""
    reference, shift, round_second_moment, inaccurate_fraction, weights, round_trips = (
        np.stack(field, dtype=float) for field in zip(*(summary[:-1] for summary in rounds), strict=True)
    )
    weights, chain_count = weights / weights.sum(0).mean(-1)[:, None], reference.shape[2]

    def average_rounds(values: np.ndarray, selection: slice = slice(None)) -> np.ndarray:
        return np.einsum("rsc,rsc...->sc...", weights[selection], values[selection])

    mean = average_rounds(reference + shift).mean(1)
    deviation = reference + shift - mean[:, None]
    second_moment = np.maximum(round_second_moment - shift**2, 0) + deviation**2
    variance = average_rounds(second_moment).mean(1)
    rounding_variance = (np.finfo(dtype).eps * mean) ** 2 / 4

    halves = slice(len(rounds) // 2), slice(len(rounds) // 2, None)
    between_halves = np.add(
        *(average_rounds(deviation, half) ** 2 / weights[half].sum(0)[..., None] for half in halves)
    ).mean(1)
    within_halves = np.maximum(variance - between_halves, 0) + rounding_variance
    # An entry that is zero in every draw, as the first of a sparse signal may be, has an R-hat of 1.
    rhat = np.sqrt(1 + np.where(between_halves == 0, 0, between_halves / within_halves)).max(-1)

    # Monitored statistics follow the signal's entries, and enter only R-hat.
    mean, variance, rounding_variance, deviation, second_moment = (
        moment[..., : np.shape(rounds[0].samples)[-1]]
        for moment in (mean, variance, rounding_variance, deviation, second_moment)
    )

    def estimate_squared_errors(deviation: np.ndarray) -> np.ndarray:
        """Return two estimates: between chains, for slow modes, and between rounds, with more degrees of freedom."""
        between_chains = average_rounds(deviation).var(1, ddof=1) / chain_count
        return np.stack([between_chains, average_rounds(deviation**2).mean(1) / (chain_count * len(rounds) - 1)])

    mean_errors, mean_variance = estimate_squared_errors(deviation), variance.mean(-1)

    # The squared error has a larger relative variance if it lies along few directions.
    by_signal = np.einsum("rsc,rscd->srcd", np.sqrt(weights), deviation).reshape(len(mean), -1, mean.shape[-1])
    gram = by_signal @ by_signal.swapaxes(1, 2)
    relative_std = np.nan_to_num(np.sqrt(2) * np.linalg.norm(gram, axis=(1, 2)) / np.trace(gram, axis1=1, axis2=2))

    return PooledStatistics(
        mean=mean,
        variance=variance,
        mean_error=mean_errors.mean(-1).max(0) / mean_variance,
        entrywise_error=np.nan_to_num(mean_errors / variance).mean(-1).max(0),
        error_relative_std=relative_std,
        rounding_error=rounding_variance.mean(-1) / mean_variance,
        variance_error=estimate_squared_errors(second_moment.mean(-1) / mean_variance[:, None] - 1).max(0),
        rhat=rhat,
        inaccurate_fraction=average_rounds(inaccurate_fraction).mean(1),
        round_trips=np.where((round_trips.sum(0) > 0).all(1), round_trips.sum((0, 2)), 0),
    )
