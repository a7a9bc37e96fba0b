"""Whether the ranking of the samplers in one part predicts that in another."""

import numpy as np
import scipy.stats
from jaxtyping import Float

from experiments.leaderboard.entries import PARTS, SAMPLERS
from experiments.leaderboard.scores import Results, collect_energies
from levyjax.pipeline.report.content import Entry, Number, Table, build_count

_PAIRS = (("levy-100", "photo"), ("mixture", "levy-100"), ("mixture", "photo"), ("levy-100", "learned"))
_BOOTSTRAP_COUNT = 2000

type _Scores = Float[np.ndarray, "samplers signals"]


def estimate_rank_correlation(first: _Scores, second: _Scores, is_paired: bool) -> tuple[float, float, float]:
    """Return Spearman's correlation of the samplers' mean scores, and the bounds of its 95% interval.

    The bootstrap resamples both the samplers and the signals. If `is_paired`, both parts have the same signals.
    """
    generator, correlations = np.random.default_rng(0), []
    for _ in range(_BOOTSTRAP_COUNT):
        samplers = generator.integers(len(first), size=len(first))
        signals = [generator.integers(scores.shape[1], size=scores.shape[1]) for scores in (first, second)]
        means = first[samplers][:, signals[0]].mean(1), second[samplers][:, signals[not is_paired]].mean(1)
        correlations.append(scipy.stats.spearmanr(*means).statistic)
    low, high = np.quantile(correlations, [0.025, 0.975])
    return scipy.stats.spearmanr(first.mean(1), second.mean(1)).statistic, low, high


def build_correlation_table(results: dict[str, Results]) -> Table:
    """Return the rank correlation of each pair of parts that `results` have."""
    rows: list[list[Entry]] = []
    for first, second in filter(lambda pair: results.keys() >= set(pair), _PAIRS):
        samplers = [name for name in SAMPLERS if name in results[first].tuned and name in results[second].tuned]
        scores = [
            np.array([collect_energies(results[part].tuned[name]) for name in samplers]) for part in (first, second)
        ]
        if is_paired := second == "learned":  # It is compared with the exact oracle on the same cells.
            cells = [cell.partition(" denoiser=")[0] for cell in PARTS[second].cells]
            scores[0] = scores[0][:, [*map(PARTS[first].cells.index, cells)]]
        correlation, low, high = estimate_rank_correlation(scores[0].mean(1), scores[1].mean(1), is_paired)
        rows.append([first, second, build_count(len(samplers)), Number(correlation), f"{low:.2f} to {high:.2f}"])
    header = ["ranking in", "against that in", "samplers", "Spearman's correlation", "95% interval"]
    caption = "The intervals are bootstrapped over both samplers and signals."
    return Table("leaderboard-correlations", "Leaderboard: rank correlations", caption, header, rows)
