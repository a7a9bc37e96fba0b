"""Histograms of the true signal's rank among draws. They need no density, and are uniform for exact draws."""

__lazy_modules__ = ["scipy.spatial.distance"]

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.spatial.distance import cdist

from levyjax.metrics.scores import compute_mean_and_error

BIN_EDGES = np.linspace(0, 1, 11)


class Curve(NamedTuple):
    """A calibration curve, averaged over signals. Each field has one entry per level.

    Attributes:
        levels: The abscissae, between 0 and 1.
        value: The mean for the samples.
        standard_error: The standard error of `value`.
        floor: The mean for the same number of reference draws.
        ideal: The expectation for exact draws.
    """

    levels: Float[np.ndarray, " levels"]
    value: Float[np.ndarray, " levels"]
    standard_error: Float[np.ndarray, " levels"]
    floor: Float[np.ndarray, " levels"]
    ideal: Float[np.ndarray, " levels"]


def build_curve(
    levels: Float[np.ndarray, " levels"],
    values: Float[np.ndarray, "n levels"],
    floors: Float[np.ndarray, "n levels"],
    ideal: Float[np.ndarray, " levels"],
) -> Curve:
    """Average `values` and `floors` over the signals that are not NaN."""
    (value, standard_error), (floor, _) = (
        np.array([compute_mean_and_error(column) for column in rows.T]).T for rows in (values, floors)
    )
    return Curve(levels, value, standard_error, floor, ideal)


def compute_rank_fractions(
    groups: Float[np.ndarray, "g k d"], x: Float[np.ndarray, " d"]
) -> Float[np.ndarray, "g bins"]:
    """Return the histogram over sites, with `BIN_EDGES`, of the normalized rank of `x` within each group.

    A tied rank is distributed uniformly over its possible values, which is the expectation under random tie-breaking.
    """
    below_count, tie_count = (groups < x).sum(1)[..., None], (groups == x).sum(1)[..., None]
    rank_cdf = (BIN_EDGES * (groups.shape[1] + 1) - below_count) / (tie_count + 1)
    return np.diff(rank_cdf.clip(0, 1).mean(1))


def compute_tarp_fractions(
    groups: Float[np.ndarray, "g k d"], x: Float[np.ndarray, " d"], points: Float[np.ndarray, "p d"]
) -> Float[np.ndarray, "g bins"]:
    """Return the rank histogram of the distances to `points`: TARP (Lemos et al., 2023, arXiv:2302.03026)."""
    return compute_rank_fractions(np.stack([cdist(group, points) for group in groups]), cdist(x[None], points)[0])


def compute_distance_from_ideal(
    rows: Float[np.ndarray, "n levels"], ideal: Float[np.ndarray, " levels"] | float
) -> Float[np.ndarray, " n"]:
    """Return one term per signal whose mean is ‖mean(rows) − ideal‖₁, so that this distance has a standard error."""
    return (rows - ideal) @ np.sign(np.nansum(rows - ideal, axis=0))
