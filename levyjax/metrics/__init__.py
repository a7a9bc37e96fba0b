"""Metrics that compare samples with the gold standard. They are accumulated on the host, in float64."""

from levyjax.metrics.comparison import Comparison, compare_distributions
from levyjax.metrics.image_quality import compute_psnr, compute_ssim
from levyjax.metrics.scores import Scores, SignalScores, score_samples
from levyjax.metrics.truth import Truth
from levyjax.metrics.verdicts import Verdict, verdict

__all__ = [
    "Comparison",
    "Scores",
    "SignalScores",
    "Truth",
    "Verdict",
    "compare_distributions",
    "compute_psnr",
    "compute_ssim",
    "score_samples",
    "verdict",
]
