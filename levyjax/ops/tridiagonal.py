"""Filter, smooth and sample a Gaussian random walk with pointwise measurements, in O(d).

All means are offsets from an anchor near the signal, which keeps float32 accurate far from zero.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from levyjax._arrays import compute_increments
from levyjax._validation import Scalar
from levyjax.ops.gaussian import Draw, Normal
from levyjax.ops.scan import scan_sites


class Evidence(NamedTuple):
    """The likelihood exp(information · e − precision · e² / 2) of a sample's offset e. Unmeasured: both 0."""

    precision: Float[Array, "..."]
    information: Float[Array, "..."]

    def combine(self, other: "Evidence") -> "Evidence":
        """Return the product of the two likelihoods."""
        return Evidence(self.precision + other.precision, self.information + other.information)

    def propagate_back(self, step: Normal) -> "Evidence":
        """Return the likelihood of the previous offset, from which `step` leads to this one."""
        damping = 1 / (1 + self.precision * step.variance)
        return Evidence(damping * self.precision, damping * (self.information - self.precision * step.mean))


def compute_offset_steps(anchor: Float[Array, " d"], jumps: Normal) -> Normal:
    """Return the law of the change from one offset to the next."""
    return Normal(jumps.mean - compute_increments(anchor), jumps.variance)


def run_backward_filter(steps: Normal, measured: Evidence) -> Evidence:
    """Return, for each sample, the evidence of its own measurement and all later ones."""

    def scan_body(later: Evidence, site: tuple[Normal, Evidence]) -> tuple[Evidence, Evidence]:
        filtered = later.combine(site[1])
        return filtered.propagate_back(site[0]), filtered

    zero = jnp.zeros_like(steps.mean[0])
    return scan_sites(scan_body, Evidence(zero, zero), (steps, measured), reverse=True)[1]


def run_forward_filter(steps: Normal, measured: Evidence) -> Normal:
    """Return, for each sample, the law of the previous offset given the measurements up to there."""

    def scan_body(previous: Normal, site: tuple[Normal, Evidence]) -> tuple[Normal, Normal]:
        step, evidence = site
        predicted_variance = previous.variance + step.variance
        damping = 1 / (1 + evidence.precision * predicted_variance)
        return Normal(
            damping * (previous.mean + step.mean + predicted_variance * evidence.information),
            damping * predicted_variance,
        ), previous

    zero = jnp.zeros_like(steps.mean[0])
    return scan_sites(scan_body, Normal(zero, zero), (steps, measured))[1]


def run_smoother(steps: Normal, filtered: Evidence) -> Normal:
    """Return the mean and variance of each offset given all measurements."""

    def scan_body(previous: Normal, site: tuple[Normal, Evidence]) -> tuple[Normal, Normal]:
        step, evidence = site
        damping = 1 / (1 + evidence.precision * step.variance)
        mean = damping * (previous.mean + step.mean + step.variance * evidence.information)
        return (Normal(mean, damping * (damping * previous.variance + step.variance)),) * 2

    zero = jnp.zeros_like(steps.mean[0])
    return scan_sites(scan_body, Normal(zero, zero), (steps, filtered))[1]


def compute_covariance_product(
    variances: Float[Array, " d"], precisions: Float[Array, " d"], vector: Float[Array, " d"]
) -> Float[Array, " d"]:
    """Return Cov[x | measurements] · vector, for jumps of these variances and measurements of these precisions."""
    steps = Normal(jnp.zeros_like(variances), variances)
    return run_smoother(steps, run_backward_filter(steps, Evidence(precisions, vector))).mean


def draw_signal(key: PRNGKeyArray, anchor: Float[Array, " d"], jumps: Normal, filtered: Evidence) -> Draw:
    """Draw the signal. A jump of zero variance repeats the previous sample exactly."""
    steps = compute_offset_steps(anchor, jumps)

    def scan_body(previous: tuple[Scalar, Scalar], site: tuple) -> tuple:
        (offset, position), (step, evidence, base, normal) = previous, site
        damping = 1 / (1 + evidence.precision * step.variance)
        variance = damping * step.variance
        predicted, noise = offset + step.mean, jnp.sqrt(variance) * normal
        offset = damping * predicted + variance * evidence.information + noise
        position = jnp.where(step.variance == 0, position, base + offset)
        return (offset, position), (
            position,
            variance * (evidence.information - evidence.precision * predicted) + noise,
        )

    zero = jnp.zeros_like(anchor[0])
    sites: tuple = (steps, filtered, anchor, jax.random.normal(key, anchor.shape, anchor.dtype))
    outputs: tuple = scan_sites(scan_body, (zero, zero), sites)[1]
    position, deviation = outputs
    offsets = run_smoother(steps, filtered)
    mean = jnp.where(offsets.variance == 0, position, anchor + offsets.mean)
    return Draw(position, jumps.mean + deviation, mean, offsets.variance, jnp.array(True))
