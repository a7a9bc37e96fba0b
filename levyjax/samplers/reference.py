"""The gold standard as an algorithm that can be scored."""

from typing import ClassVar

import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from levyjax import parallel
from levyjax.diffusion import Denoiser, Schedule
from levyjax.mcmc import posterior
from levyjax.problem import Problem
from levyjax.samplers.base import Algorithm


class Reference(Algorithm):
    """Independent draws from the gold standard, whose scores are the floor of each metric at that number of samples.

    It has no parameters. Like `posterior`, it cannot run under `jit`.
    """

    uses_denoiser: ClassVar[bool] = False

    def draw_many(
        self,
        key: PRNGKeyArray,
        denoiser: Denoiser | None,
        problem: Problem,
        y: Float[Array, "n m"],
        num_samples: int,
        schedule: Schedule,
        progress: parallel.Progress = None,
    ) -> Float[Array, "n draws d"]:
        """Return the samples of `posterior` as flat signals. See `Algorithm.draw_many`."""
        signal_progress = parallel.scale_progress(progress, num_samples)
        samples = posterior(key, problem, y, num_samples=num_samples, progress=signal_progress).samples
        return jnp.asarray(problem.prior.flatten_signals(samples))

    def check_problem(self, problem: Problem) -> None:
        """Raise if the gold standard does not support `problem`."""
        problem.prior.check_problem(problem)
