"""The distance of this project's own sampler, relative to that of the best other one."""

import numpy as np
from jaxtyping import Float

from experiments.leaderboard.entries import OWN_SAMPLER, SAMPLERS
from experiments.leaderboard.scores import Results, collect_energies
from levyjax.pipeline.report.content import Entry, Number, Table, build_count

_BOOTSTRAP_COUNT = 2000


def estimate_ratio(
    own: Float[np.ndarray, " signals"], others: Float[np.ndarray, "samplers signals"]
) -> tuple[float, float, float]:
    """Return the mean of `own` over the smallest mean of `others`, and the bounds of its 95% bootstrap interval.

    All three are NaN unless that smallest mean is significantly positive.
    """
    signals = np.random.default_rng(0).integers(len(own), size=(_BOOTSTRAP_COUNT, len(own)))
    # The ratio is unbounded in a resample where another sampler has no excess.
    smallest = others[:, signals].mean(2).min(0)
    ratios = np.divide(own[signals].mean(1), smallest, out=np.full(_BOOTSTRAP_COUNT, np.inf), where=smallest > 0)
    low, high = np.quantile(ratios, [0.025, 0.975], method="inverted_cdf")
    return (own.mean() / others.mean(1).min(), low, high) if np.isfinite(high) else (np.nan,) * 3


def build_ratio_table(results: dict[str, Results]) -> Table:
    """Return the ratio of the excess distances in each part that has `OWN_SAMPLER` and another sampler."""
    rows: list[list[Entry]] = []
    for name, part in results.items():
        others = {key: collect_energies(records).mean(0) for key, records in part.tuned.items() if key in SAMPLERS}
        if (own := others.pop(OWN_SAMPLER, None)) is not None and others:
            best = min(others, key=lambda sampler: others[sampler].mean())
            ratio, low, high = estimate_ratio(own, np.array([*others.values()]))
            excesses = (Number(values.mean(), format_spec=".4f") for values in (own, others[best]))
            rows.append([name, build_count(len(others)), best, *excesses, *map(Number, (ratio, low, high))])
    header = [
        "part",
        "other samplers",
        "best other",
        f"excess of {OWN_SAMPLER}",
        "of the other",
        "ratio",
        "2.5%",
        "97.5%",
    ]
    caption = (
        "The excess is the unbiased energy distance after tuning, as that of exact draws is about 0. The interval is "
        "bootstrapped over the signals, and excludes the variance of tuning. There is no ratio where the best "
        "other sampler has no significant excess."
    )
    return Table(
        "leaderboard-ratios", f"Leaderboard: {OWN_SAMPLER} against the best other sampler", caption, header, rows
    )
