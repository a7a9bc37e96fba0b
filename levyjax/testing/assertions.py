"""The assertions that the checks share. Each failure names the class and the member at fault."""

import contextlib
from collections.abc import Iterator

import numpy as np

# By Hoeffding's inequality, a sign test exceeds this z-score with a probability below 1.4e-9. A check makes about a
# thousand comparisons, so a correct class fails about once in a million checks.
MAX_Z_SCORE = 6.5
_QUANTILE_LEVELS = (0.001, 0.01, 0.05, 0.15, 0.3, 0.5, 0.7, 0.85, 0.95, 0.99, 0.999)


def assert_condition(instance: object, member: str, condition: bool | np.bool_, message: str) -> None:
    if not condition:
        raise AssertionError(f"{type(instance).__name__}.{member} {message}.")


def assert_same_distribution(
    instance: object, member: str, message: str, actual: np.ndarray, expected: np.ndarray
) -> None:
    """Run sign tests on independent pairs (actual[i], expected[i]), whose two entries may be dependent.

    If both follow one law, a pair that a threshold separates is equally likely to be in either order.
    """
    thresholds = np.quantile(expected, _QUANTILE_LEVELS, method="lower")[:, None]
    signs = np.concatenate(
        [
            compare(actual, thresholds).astype(np.int8) - compare(expected, thresholds)
            for compare in (np.less, np.less_equal)
        ]
    )
    z_score = np.max(np.abs(signs.sum(-1)) / np.sqrt(np.maximum(np.abs(signs).sum(-1), 1)))
    assert_condition(instance, member, z_score < MAX_Z_SCORE, f"{message}, by {z_score:.0f} standard errors")


def assert_zero_mean(instance: object, member: str, message: str, values: np.ndarray, tolerance: float) -> None:
    """Assert that the mean of independent `values` is within `tolerance` of zero, beyond its Monte-Carlo error."""
    bias, bound = abs(values.mean()), MAX_Z_SCORE * values.std() / np.sqrt(len(values)) + tolerance
    assert_condition(instance, member, bias <= bound, f"{message}: the bias is {bias:.3g}, and the bound {bound:.3g}")


@contextlib.contextmanager
def report_tracing_error(instance: object, member: str) -> Iterator[None]:
    """Convert any exception to an AssertionError that names `member`."""
    try:
        yield
    except Exception as error:
        raise AssertionError(f"{type(instance).__name__}.{member} fails under jit and vmap: {error}") from error
