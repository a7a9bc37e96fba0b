"""Compare what a sampler passes to its denoiser with the true path: the posterior plus the noise of each level."""

from levyjax.tracing.run import trace_sampler
from levyjax.tracing.trace import Departure, Trace, TraceCurve

__all__ = ["Departure", "Trace", "TraceCurve", "trace_sampler"]
