"""The validation signals, and each candidate's losses on them."""

import functools
import itertools

import jax
import numpy as np
from jaxtyping import Float, PRNGKeyArray

from levyjax import parallel
from levyjax._keys import Stream, derive_key
from levyjax._validation import IntegerInput
from levyjax.diffusion import Denoiser, Schedule
from levyjax.evaluate import simulate_signals, stage_keys
from levyjax.mcmc import posterior
from levyjax.parallel.items import build_padded_indices
from levyjax.problem import Problem
from levyjax.samplers import Algorithm, sample
from levyjax.tuning.objectives import DISTANCE, Losses, compute_losses
from levyjax.tuning.search import STAGE_COUNT

_TOLERANCE, _REFERENCE_DRAW_COUNT = 0.02, 32


def simulate_validation_signals(
    key: PRNGKeyArray, problem: Problem, num_signals: IntegerInput
) -> tuple[Float[np.ndarray, "n ..."], Float[np.ndarray, "n m"]]:
    """Return signals and measurements that are independent of those that `evaluate` draws from `key`."""
    x, y = simulate_signals(_derive_stage_keys(key)[0], problem, num_signals)
    return np.asarray(x), np.asarray(y)


def compute_posterior_stds(key: PRNGKeyArray, problem: Problem, y: Float[np.ndarray, "n m"]) -> Float[np.ndarray, " n"]:
    """Return the root of each total posterior variance. It depends only on y, so the energy score stays proper."""
    variance = posterior(_derive_stage_keys(key)[1], problem, y, tolerance=_TOLERANCE, num_samples=8).variance
    return np.sqrt(problem.prior.flatten_signals(np.asarray(variance, float)).sum(-1))


def draw_references(key: PRNGKeyArray, problem: Problem, num_signals: IntegerInput) -> Float[np.ndarray, "n draws ..."]:
    """Return draws from the posterior of each validation signal of `tune`, for its argument `references`.

    Args:
        key: The key that `tune` receives.
        problem: The inverse problem.
        num_signals: The number of validation signals.
    """
    _, y = simulate_validation_signals(key, problem, num_signals)
    result = posterior(_derive_stage_keys(key)[1], problem, y, tolerance=_TOLERANCE, num_samples=_REFERENCE_DRAW_COUNT)
    return np.asarray(result.samples)


class ValidationSet:
    """Validation signals in one block per stage. All candidates use the same random numbers on a block.

    The signals are simulated on first use, so that an unsupported candidate is rejected before any computation.
    """

    def __init__(
        self,
        key: PRNGKeyArray,
        problem: Problem,
        objective: str,
        num_signals: int,
        num_samples: int,
        references: np.ndarray | None = None,
    ) -> None:
        self.key, self.problem, self.objective, self.references = key, problem, objective, references
        self.num_signals, self.num_samples = num_signals, num_samples
        first_size = max(num_signals >> (STAGE_COUNT - 1), 1)
        stops = [min(first_size << stage, num_signals) for stage in range(STAGE_COUNT - 1)]
        self.blocks = [np.arange(start, stop) for start, stop in itertools.pairwise([0, *stops, num_signals])]

    @functools.cached_property
    def _data(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The signals or their reference draws, their measurements, and the unit of each signal's loss."""
        x, y = simulate_validation_signals(self.key, self.problem, self.num_signals)
        if self.objective == DISTANCE:
            x = draw_references(self.key, self.problem, len(y)) if self.references is None else self.references
        return (
            x,
            y,
            compute_posterior_stds(self.key, self.problem, y) if self.objective == "energy" else np.ones(len(y)),
        )

    def compute_stage_losses(
        self,
        algorithm: Algorithm,
        denoiser: Denoiser | None,
        schedule: Schedule | None,
        budget: IntegerInput | None,
        stage: int,
        progress: parallel.Progress,
    ) -> Losses:
        """Return the losses of `algorithm` on the signals that `stage` adds."""
        block, batch_size = self.blocks[stage], len(self.blocks[0])
        if not len(block):
            return Losses(np.zeros(0), np.zeros(0))
        x, y, units = (array[block] for array in self._data)

        def sample_batch(start: int) -> np.ndarray:
            """Sample a batch of the size of the first block, so that all stages share one compilation."""
            key = jax.random.fold_in(_derive_stage_keys(self.key)[2], block[start])
            batch = y[build_padded_indices(start, batch_size, len(y))]
            arguments = key, algorithm, denoiser, self.problem, batch, self.num_samples
            return np.asarray(sample(*arguments, schedule=schedule, budget=budget, progress=progress))

        draws = np.concatenate([sample_batch(start) for start in range(0, len(y), batch_size)])[: len(y)]
        loss, failed = compute_losses(self.objective, draws, x)
        return Losses(loss / units, failed)


def _derive_stage_keys(key: PRNGKeyArray) -> tuple[PRNGKeyArray, PRNGKeyArray, PRNGKeyArray]:
    return stage_keys(derive_key(key, Stream.VALIDATION))
