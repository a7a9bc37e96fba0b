"""Score a sampler against the true posterior: simulate signals, sample, compute the gold standard, and score."""

import math
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from levyjax import parallel
from levyjax._validation import (
    ArrayInput,
    IntegerInput,
    Scalar,
    ScalarInput,
    as_scalar,
    check_instance,
    check_integer,
    check_positive,
)
from levyjax.diffusion import Denoiser, Info, Schedule
from levyjax.mcmc import posterior
from levyjax.metrics import Scores, Truth, score_samples
from levyjax.problem import Problem
from levyjax.samplers import Algorithm, sample

MAX_REFERENCE_DRAW_COUNT = 200
_MIN_REFERENCE_DRAW_COUNT, _MAX_REFERENCE_VALUE_COUNT = 32, 2**25
_CALIBRATION_VALUE_COUNT, _MIN_CALIBRATION_SIGNAL_COUNT = 2**20, 256
_MAX_CALIBRATION_CHUNK_SIZE = 2**24  # In values. It bounds the memory for long signals.


def evaluate(
    key: PRNGKeyArray,
    sampler: Algorithm,
    denoiser: Denoiser | None,
    problem: Problem,
    num_signals: IntegerInput = 100,
    num_samples: IntegerInput = 50,
    *,
    schedule: Schedule | None = None,
    budget: IntegerInput | None = None,
    tolerance: ScalarInput = 2e-3,
) -> Scores:
    """Score the draws of `sampler` for simulated measurements against their true posteriors.

    Args:
        key: A PRNG key, which `stage_keys` splits.
        sampler: The sampler or point estimator under test.
        denoiser: The denoiser that `sampler` calls, or None if it uses none.
        problem: The inverse problem.
        num_signals: The number of test signals.
        num_samples: The number of draws for each signal.
        schedule: The diffusion schedule. The default is `Schedule.fit(problem)`.
        budget: If given, the most denoiser calls for one draw, as in `sample`.
        tolerance: The tolerance of `posterior` for the gold standard.

    Returns:
        The mean of each metric over the signals, with its standard error.

    Raises:
        TypeError: If an argument has the wrong type.
        ValueError: If a count or `tolerance` is not positive, or if `posterior` does not support `problem`.
    """
    check_positive("tolerance", tolerance)
    check_instance("problem", problem, Problem).prior.check_problem(problem)
    evaluation = Evaluation(key, problem)
    x, y = evaluation.simulate_signals(num_signals)
    # Sampling precedes the slower gold standard, so that an error in a user's class appears at once.
    samples, _ = evaluation.draw_samples(sampler, denoiser, y, num_samples, schedule=schedule, budget=budget)
    return evaluation.score_samples(evaluation.compute_truth(x, y, tolerance=tolerance), samples)


class Evaluation(NamedTuple):
    """The stages of `evaluate`, each with its own key, for a caller that stores their results.

    Attributes:
        key: The key that `evaluate` receives.
        problem: The inverse problem.
    """

    key: PRNGKeyArray
    problem: Problem

    def simulate_signals(self, num_signals: IntegerInput) -> tuple[Float[Array, "n ..."], Float[Array, "n m"]]:
        """Return `num_signals` test signals and their measurements. See `simulate_signals`."""
        signal_key, _, _ = stage_keys(self.key)
        return simulate_signals(signal_key, self.problem, num_signals)

    def compute_truth(
        self, x: ArrayInput, y: ArrayInput, *, tolerance: ScalarInput, progress: parallel.Progress = None
    ) -> Truth:
        """Return the gold standard for the test signals `x` and their measurements `y`.

        `tolerance` and `progress` are those of `find_truth`.
        """
        _, truth_key, _ = stage_keys(self.key)
        return find_truth(truth_key, self.problem, x, y, tolerance=tolerance, progress=progress)

    def draw_samples(
        self,
        sampler: Algorithm,
        denoiser: Denoiser | None,
        y: ArrayInput,
        num_samples: IntegerInput,
        *,
        schedule: Schedule | None,
        budget: IntegerInput | None = None,
        progress: parallel.Progress = None,
    ) -> tuple[Float[Array, "n draws ..."], Info]:
        """Return the draws of `sampler` for the measurements `y`, and their `Info`.

        `denoiser`, `num_samples`, `schedule`, `budget` and `progress` are those of `sample`.
        """
        _, _, key = stage_keys(self.key)
        return sample(
            key,
            sampler,
            denoiser,
            self.problem,
            y,
            num_samples,
            schedule=schedule,
            budget=budget,
            return_info=True,
            progress=progress,
        )

    def score_samples(self, truth: Truth, samples: ArrayInput) -> Scores:
        """Return the scores of `samples` against `truth`. See `score_samples`."""
        return score_samples(self.problem, truth, samples)


def stage_keys(key: PRNGKeyArray) -> tuple[PRNGKeyArray, PRNGKeyArray, PRNGKeyArray]:
    """Split `key`, as `evaluate` does, into the keys of the test signals, the gold standard and the sampler."""
    signal_key, truth_key, sample_key = jax.random.split(key, 3)
    return signal_key, truth_key, sample_key


def simulate_signals(
    key: PRNGKeyArray, problem: Problem, num_signals: IntegerInput
) -> tuple[Float[Array, "n ..."], Float[Array, "n m"]]:
    """Simulate signals and measurements, each with its own key, so that a larger set begins with a smaller one.

    Args:
        key: A PRNG key.
        problem: The inverse problem.
        num_signals: The number of signals, n.

    Returns:
        The signals, of shape (n, *event_shape), and their measurements, of shape (n, m).

    Raises:
        ValueError: If `num_signals` is less than 1.
    """
    length = check_instance("problem", problem, Problem).prior.length
    keys = parallel.derive_signal_keys(key, np.arange(check_integer("num_signals", num_signals)))
    return parallel.map_items(Problem.simulate, problem, keys, working_set_size=length)


def find_truth(
    key: PRNGKeyArray,
    problem: Problem,
    x: ArrayInput,
    y: ArrayInput,
    *,
    tolerance: ScalarInput = 2e-3,
    progress: parallel.Progress = None,
) -> Truth:
    """Compute the gold standard: the true posterior of each measurement.

    Args:
        key: A PRNG key.
        problem: The inverse problem.
        x: The test signals, of shape (n, *event_shape).
        y: Their measurements, of shape (n, m).
        tolerance: The tolerance of `posterior`.
        progress: Called with the number of signals that have just finished.

    Returns:
        `x`, `y` and the summary of each posterior, as NumPy arrays. There are 200 draws for each signal, or fewer,
        but at least 32, if a signal has more than 167,772 entries.
    """
    draw_count = count_reference_draws(check_instance("problem", problem, Problem).prior.length)
    result = posterior(key, problem, y, num_samples=draw_count, tolerance=tolerance, progress=progress)
    return Truth(*map(np.asarray, (x, y, result.mean, result.variance, result.samples, result.converged)))


def count_reference_draws(length: int) -> int:
    """Return the number of draws that `find_truth` retains for a signal of `length` entries, which bounds memory."""
    return min(max(_MAX_REFERENCE_VALUE_COUNT // length, _MIN_REFERENCE_DRAW_COUNT), MAX_REFERENCE_DRAW_COUNT)


def noise_level(problem: Problem, snr_db: ScalarInput) -> Scalar:
    """Return the standard deviation σ for which median(mean((Ax)²)) / σ² is `snr_db` decibels.

    The median over signals comes from one large draw with a fixed key, so σ depends on neither the seed nor the size
    of a test set.

    Args:
        problem: Supplies the prior and the operator. Its noise is ignored.
        snr_db: The signal-to-noise ratio in decibels.

    Raises:
        ValueError: If `snr_db` is not a finite scalar.
    """
    noiseless = eqx.tree_at(lambda node: node.likelihood, problem, None)  # All noise laws share one compilation.
    return jnp.sqrt(_compute_median_power(noiseless)) * 10 ** (-as_scalar("snr_db", snr_db) / 20)


@eqx.filter_jit
def _compute_median_power(problem: Problem) -> Scalar:
    length, key = problem.prior.length, jax.random.key(0)
    signal_count = max(_CALIBRATION_VALUE_COUNT // length, _MIN_CALIBRATION_SIGNAL_COUNT)
    chunk_size = min(max(_MAX_CALIBRATION_CHUNK_SIZE // length, 1), signal_count)

    def compute_powers(chunk_key: PRNGKeyArray) -> Float[Array, " chunk"]:
        return jnp.mean(problem.measure(problem.prior.sample(chunk_key, (chunk_size,))) ** 2, axis=-1)

    if chunk_size == signal_count:
        return jnp.median(compute_powers(key))
    return jnp.median(jax.lax.map(compute_powers, jax.random.split(key, math.ceil(signal_count / chunk_size))))
