"""The stopping rule of the chain driver."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool

from levyjax.mcmc.diagnostics import PooledStatistics

MAX_RHAT = 1.05
MAX_INACCURATE_FRACTION = 0.05


class StoppingRule(NamedTuple):
    """Sweep and round-trip counts are over all chains of one signal."""

    tolerance: float
    num_samples: int
    min_sweeps: float
    max_sweeps: int
    min_round_trips: int

    def check_convergence(
        self, pooled: PooledStatistics, sweep_count: int
    ) -> tuple[Bool[np.ndarray, " signals"], Bool[np.ndarray, " signals"]]:
        """Return which signals to stop after `sweep_count` sweeps, and which have converged."""
        can_estimate_variance = self.min_sweeps <= self.max_sweeps
        variance_converged = (pooled.variance_error <= 4 * self.tolerance) & (sweep_count >= self.min_sweeps)
        rounding_error = np.minimum(pooled.rounding_error, self.tolerance / 2)  # More sweeps would not reduce it.
        meets_rule = (
            (pooled.mean_error * (1 + pooled.error_relative_std) + rounding_error <= self.tolerance)
            # Thinned samples are nearly independent once the effective sample size is 2.5 times their count.
            & ((pooled.mean_error if can_estimate_variance else pooled.entrywise_error) <= 0.4 / self.num_samples)
            & (pooled.rhat <= MAX_RHAT)
            & (pooled.round_trips >= self.min_round_trips)
            & (variance_converged | (not can_estimate_variance))
            & (pooled.inaccurate_fraction <= MAX_INACCURATE_FRACTION)
        )
        mostly_inaccurate = (pooled.inaccurate_fraction > 0.5) & (sweep_count > self.max_sweeps / 32)
        failed = ~np.isfinite(pooled.mean).all(-1) | mostly_inaccurate
        converged = meets_rule & (pooled.mean_error + pooled.rounding_error <= self.tolerance) & can_estimate_variance
        return meets_rule | failed | (sweep_count >= self.max_sweeps), converged
