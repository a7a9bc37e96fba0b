"""Point estimates, as baselines for the samplers."""

from levyjax.estimators.base import Estimator, estimate
from levyjax.estimators.penalised import L1, L2, Log

__all__ = ["L1", "L2", "Estimator", "Log", "estimate"]
