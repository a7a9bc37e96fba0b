"""Classify a sampler's faults by one-sided hypothesis tests, across signals and on single signals."""

__lazy_modules__ = ["scipy.special"]

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.special
from jaxtyping import Float

from levyjax._validation import ScalarInput, check_instance, check_values
from levyjax.metrics.comparison import Comparison
from levyjax.metrics.scores import compute_mean_and_error

CLEAN, UNDECIDED = "not distinguishable from the posterior", "too few samples to judge"
BIASED, OVERCONFIDENT, UNDERCONFIDENT, WRONG_SHAPE = "biased", "overconfident", "underconfident", "wrong shape"
FAR_OFF, FAILED, DEPENDENT = "far off", "failed", "dependent draws"

# An effect must exceed these margins, or a test on many signals would detect the gold standard's Monte-Carlo error.
BIAS_MARGIN, SPREAD_MARGIN = 0.1, 1.02  # In posterior standard deviations.
ENERGY_MARGIN = BIAS_MARGIN**2 / 4  # The energy distance that a bias of `BIAS_MARGIN` adds.

# Each signal's test statistic is clipped to these limits, so that an outlier cannot mask the other signals.
_BIAS_LIMIT, _VARIANCE_LIMIT, _ENERGY_LIMIT = 0.5, 1.0, 0.1


class _DependenceTest(NamedTuple):
    """The statistic must exceed both its floor and `bound` by `margin`, in the direction of `sign`."""

    field: str
    name: str
    sign: int
    bound: float  # The most extreme mean for independent draws, which need not follow the posterior.
    margin: float


_DEPENDENCE_TESTS = (
    _DependenceTest("squared_t", "mean squared t-statistic", -1, 0.92, 0.15),
    _DependenceTest("serial_correlation", "serial correlation", 1, 0.0, 0.1),
    _DependenceTest("neighbour_gap", "neighbour gap", 1, 1.2, 0.25),
    _DependenceTest("pair_kurtosis", "pair kurtosis", 1, 3.0, 0.6),
)


class Check(NamedTuple):
    """The result of one hypothesis test of a verdict.

    Attributes:
        fault: The fault that a rejection indicates, such as "biased".
        name: The name of the effect, such as "spread ratio".
        effect: The size of the effect.
        p_value: The Bonferroni-adjusted p-value, which compares directly with the verdict's `level`.
    """

    fault: str
    name: str
    effect: float
    p_value: float

    @property
    def label(self) -> str:
        """The fault, with the number of affected signals where that is the effect."""
        if self.fault not in (FAR_OFF, FAILED):
            return self.fault
        return f"{self.effect:.0f} {'signal' if self.effect == 1 else 'signals'} {self.fault}"

    def __str__(self) -> str:
        effect = f"{self.effect:.0f}" if float(self.effect).is_integer() else f"{self.effect:.3g}"
        return f"{self.name} {effect}, p = {self.p_value:.2g}"


class Verdict(NamedTuple):
    """The result of `verdict`. `str(result)` is one line with the label and its reasons.

    Attributes:
        label: The detected faults, separated by commas. Without one it is "not distinguishable from the posterior",
            or "too few samples to judge" if no test could have rejected.
        reasons: The checks that determine `label`.
        checks: All checks, except those whose statistic is NaN for every signal. Each has a `fault`, the `name` and
            size of its `effect`, and a Bonferroni-adjusted `p_value`.
        num_signals: The number of signals with two finite samples and a converged gold standard.
    """

    label: str
    reasons: tuple[Check, ...]
    checks: tuple[Check, ...]
    num_signals: int

    def has_fault(self, fault: str) -> bool:
        """Return whether `reasons` has a check for `fault`, such as "biased" or "far off"."""
        return any(check.fault == fault for check in self.reasons)

    def __str__(self) -> str:
        return f"{self.label} ({'; '.join(map(str, self.reasons))})" if self.reasons else self.label


def verdict(comparison: Comparison, level: ScalarInput = 0.05) -> Verdict:
    """Test a comparison for the faults below. Only signals whose gold standard converged are used.

    | Label | Alternative hypothesis |
    |---|---|
    | biased | `squared_bias` exceeds 0.1² |
    | overconfident | The standard deviation is over 2% below its floor, or the draws of a signal have collapsed |
    | underconfident | The standard deviation is over 2% above its floor |
    | wrong shape | `energy` or `sitewise_jump_energy` exceeds its floor by 0.0025, and no other test rejects |
    | N signals far off | The draws of N signals are outliers under their posteriors |
    | dependent draws | Draws are copied, antithetic, recentred or serially correlated |
    | N signals failed | N signals have fewer than two finite samples |

    Exact samples and the control are exchangeable, so a metric minus its floor is symmetric about zero. The tests
    across signals are sign-flip tests of these differences, clipped. All p-values have a Bonferroni correction.

    Args:
        comparison: The result of `compare_distributions`.
        level: The family-wise significance level: exact, independent samples are assigned a fault with at most this
            probability.

    Returns:
        The label, and the tests that determine it.

    Raises:
        TypeError: If `comparison` is not a `Comparison`.
        ValueError: If `level` is not strictly between 0 and 1.
    """
    check_instance("comparison", comparison, Comparison)
    level = float(np.asarray(level))
    check_values("level", level, lambda alpha: (alpha > 0) & (alpha < 1), "between 0 and 1")
    converged = Comparison(*(field[comparison.converged] for field in comparison))
    is_testable = ~np.isnan(converged.squared_bias)
    tested_signals, num_signals = Comparison(*(field[is_testable] for field in converged)), int(is_testable.sum())

    distribution_checks = _check_distribution(tested_signals)
    statistics: dict[Callable[[Comparison, float], Check], np.ndarray] = {
        _check_dependence: converged.squared_t,
        _check_collapse: converged.collapse_p_value,
        _check_outliers: converged.far_off_p_value,
    }
    optional_checks = [check for check, statistic in statistics.items() if not np.isnan(statistic).all()]
    check_count = len(distribution_checks) + len(optional_checks)
    unadjusted = *distribution_checks, *(run_check(converged, level / check_count) for run_check in optional_checks)
    checks = tuple(check._replace(p_value=min(1.0, check_count * check.p_value)) for check in unadjusted)
    reasons = _select_reasons(tuple(check for check in checks if check.p_value <= level))
    if num_signals and not is_testable.all():  # Exact draws never fail, so this needs no correction.
        reasons += (Check(FAILED, "signals without two finite samples", float(np.sum(~is_testable)), 0.0),)
    can_reject = check_count * _compute_sign_flip_p_value(np.ones(num_signals)) <= level
    label = ", ".join(dict.fromkeys(check.label for check in reasons)) or (CLEAN if can_reject else UNDECIDED)
    return Verdict(label, reasons, checks, num_signals)


def _select_reasons(significant: tuple[Check, ...]) -> tuple[Check, ...]:
    """Return the significant checks that are not a consequence of another."""
    if any(check.fault == DEPENDENT for check in significant):
        # The estimates of bias, variance and energy distance assume independent draws.
        return tuple(check for check in significant if check.fault in (DEPENDENT, FAR_OFF))
    # Every other fault raises the energy distances too.
    return tuple(check for check in significant if check.fault != WRONG_SHAPE) or significant


def _check_distribution(comparison: Comparison) -> tuple[Check, ...]:
    """Return the tests across signals of bias, variance and shape."""

    def compute_p_value(differences: Float[np.ndarray, " n"], limit: Float[np.ndarray, " n"] | float) -> float:
        return _compute_sign_flip_p_value(differences.clip(-limit, limit))

    bias = float(np.sqrt(np.maximum(_compute_mean(comparison.squared_bias), 0)))
    bias_excess = comparison.squared_bias - BIAS_MARGIN**2
    variance, variance_floor = comparison.variance_ratio, comparison.variance_ratio_floor
    with np.errstate(all="ignore"):
        std_ratio = float(np.sqrt(np.divide(_compute_mean(variance), _compute_mean(variance_floor))))
    variance_deficit = variance_floor / SPREAD_MARGIN**2 - variance
    variance_excess = variance - comparison.excused_variance - variance_floor * SPREAD_MARGIN**2
    # A mean over many blocks is less skewed than its floor, so a small limit would shift their difference from zero.
    variance_limit = _VARIANCE_LIMIT * np.fmax(comparison.block_count, 1)
    sitewise_excess = comparison.sitewise_jump_energy - comparison.sitewise_jump_energy_floor
    excesses = {
        "excess energy distance": comparison.energy - comparison.energy_floor,
        "excess sitewise energy distance of jumps": sitewise_excess,
    }
    return (
        Check(BIASED, "bias in standard deviations", bias, compute_p_value(bias_excess, _BIAS_LIMIT)),
        Check(OVERCONFIDENT, "spread ratio", std_ratio, compute_p_value(variance_deficit, variance_limit)),
        Check(UNDERCONFIDENT, "spread ratio", std_ratio, compute_p_value(variance_excess, variance_limit)),
        *(
            Check(WRONG_SHAPE, name, _compute_mean(excess), compute_p_value(excess - ENERGY_MARGIN, _ENERGY_LIMIT))
            for name, excess in excesses.items()
        ),
    )


def _check_outliers(comparison: Comparison, alpha: float) -> Check:
    return _check_single_signals(FAR_OFF, "signals far off", comparison.far_off_p_value, alpha)


def _check_collapse(comparison: Comparison, alpha: float) -> Check:
    """Test for collapsed draws. A repeated placeholder, such as zeros, is reported by `_check_outliers` instead."""
    is_outlier = comparison.far_off_p_value * len(comparison.far_off_p_value) <= alpha
    p_values = np.where(is_outlier, 1, comparison.collapse_p_value)
    return _check_single_signals(OVERCONFIDENT, "signals with collapsed draws", p_values, alpha)


def _check_dependence(comparison: Comparison, alpha: float) -> Check:
    """Return the most significant of the dependence tests, with a Bonferroni correction for their number."""
    test_count = len(_DEPENDENCE_TESTS) + 1
    name = "signals with copied or mirrored draws"
    checks = [_check_single_signals(DEPENDENT, name, comparison.neighbour_gap_p_value, alpha / test_count)]
    for test in _DEPENDENCE_TESTS:
        values, floors = getattr(comparison, test.field), getattr(comparison, f"{test.field}_floor")
        differences = test.sign * values - np.maximum(test.sign * floors, test.sign * test.bound) - test.margin
        p_value = _compute_sign_flip_p_value(differences[~np.isnan(differences)])
        checks.append(Check(DEPENDENT, test.name, _compute_mean(values), p_value))
    most_significant = min(checks, key=lambda check: check.p_value)
    return most_significant._replace(p_value=test_count * most_significant.p_value)


def _check_single_signals(fault: str, name: str, p_values: Float[np.ndarray, " n"], alpha: float) -> Check:
    """Count the signals that are significant at `alpha` after a Bonferroni correction for the number of signals."""
    tested = p_values[~np.isnan(p_values)]
    adjusted = len(tested) * tested
    return Check(fault, name, float(np.sum(adjusted <= alpha)), float(adjusted.min(initial=1.0)))


def _compute_sign_flip_p_value(differences: Float[np.ndarray, " n"]) -> float:
    """Return the one-sided p-value of the sum of `differences` under random signs, in the normal approximation.

    The result is at least the probability of the observed signs, which the approximation violates for few signals.
    """
    if not differences.any():
        return 1.0
    approximation = float(scipy.special.ndtr(-differences.sum() / np.linalg.norm(differences)))
    return max(approximation, 0.5 ** int(np.count_nonzero(differences)))


def _compute_mean(values: Float[np.ndarray, " n"]) -> float:
    return compute_mean_and_error(values)[0]
