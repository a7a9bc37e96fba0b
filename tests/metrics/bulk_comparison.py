"""`compare_distributions` for the statistical tests, which call it on thousands of signals."""

import jaxtyping

from levyjax import metrics
from levyjax.metrics import Truth


def select_signals(truth, index):
    return Truth(*(array[index] for array in truth))


def compare_distributions(truth, samples, **options):
    """Check the annotations on the first signal only. They are the same for all, and cost 40% of the time."""
    metrics.compare_distributions(select_signals(truth, slice(1)), samples[:1], **options)
    was_disabled = jaxtyping.config.jaxtyping_disable
    jaxtyping.config.update("jaxtyping_disable", True)
    try:
        return metrics.compare_distributions(truth, samples, **options)
    finally:
        jaxtyping.config.update("jaxtyping_disable", was_disabled)
