"""The sensitivity of the measurements to each sample and each jump of the signal."""

import math
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from levyjax.laws import Law
from levyjax.operators import Operator
from levyjax.ops.scan import compute_running_sum_adjoint
from levyjax.priors.levy.kernels.state import build_placeholder_latent, compute_gaussians
from levyjax.problem import Problem


class Sensitivity(NamedTuple):
    """The approximate norm of the change in Ax for a unit change in each sample, and in each jump."""

    samples: Float[np.ndarray, " d"]
    jumps: Float[np.ndarray, " d"]

    @property
    def unmeasured_samples(self) -> Bool[np.ndarray, " d"]:
        return self.samples <= self._rounding_error

    @property
    def unmeasured_jumps(self) -> Bool[np.ndarray, " d"]:
        return self.jumps <= self._rounding_error * math.sqrt(len(self.jumps))

    @property
    def _rounding_error(self) -> float:
        return float(100 * np.finfo(self.samples.dtype).eps * self.samples.max())


def estimate_sensitivity(problem: Problem) -> Sensitivity:
    return Sensitivity(*map(np.asarray, probe_operator(problem.operator)))


@eqx.filter_jit
def probe_operator(operator: Operator) -> tuple[Float[Array, " d"], Float[Array, " d"]]:
    """Return the fields of `Sensitivity`, from the adjoint of random measurements."""
    probes = jax.random.normal(jax.random.key(0), (8, operator.rows))
    sample_adjoints = jax.vmap(operator.adjoint)(probes)
    jump_adjoints = compute_running_sum_adjoint(sample_adjoints)
    return jnp.sqrt(jnp.mean(sample_adjoints**2, axis=0)), jnp.sqrt(jnp.mean(jump_adjoints**2, axis=0))


def get_typical_std(law: Law) -> float:
    """Return the standard deviation of the Gaussian given a chain's initial latent."""
    return math.sqrt(compute_gaussians(law, build_placeholder_latent(law, ())).variance)
