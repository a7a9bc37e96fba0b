"""The interface of the marginal likelihood p(y | latents), with the signal integrated out."""

import abc
from typing import NamedTuple

import equinox as eqx
from jaxtyping import Array, Bool, PRNGKeyArray

from levyjax._validation import Scalar
from levyjax.ops.gaussian import Draw
from levyjax.priors.levy.kernels.sweep import Sweep
from levyjax.priors.levy.tempering.proposals import Proposal


class Acceptance(NamedTuple):
    """Which jumps and which measurements accept their proposed latents, and the change in log likelihood."""

    jumps: Bool[Array, " d"]
    noise: Bool[Array, " m"]
    log_likelihood_change: Scalar


class Marginal(eqx.Module):
    """The Gaussian model of one measurement at fixed latents. The constructor factorizes it."""

    sweep: eqx.AbstractVar[Sweep]  # Holds the problem and y.
    log_likelihood: eqx.AbstractVar[Scalar]  # log p(y | latents), up to a constant.

    @abc.abstractmethod
    def draw_signal(self, key: PRNGKeyArray) -> Draw:
        """Draw the signal given y and the latents."""

    @abc.abstractmethod
    def accept_proposal(self, key: PRNGKeyArray, proposal: Proposal, beta: Scalar) -> Acceptance:
        """Accept or reject `proposal` pair by pair, under the likelihood to the power `beta`."""
