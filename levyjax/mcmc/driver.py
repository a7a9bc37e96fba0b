"""The gold standard: run each signal's chains in rounds of growing length until they meet the stopping rule."""

import contextlib
import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Key, PRNGKeyArray

from levyjax import parallel
from levyjax._keys import Stream, derive_key
from levyjax._precision import copy_to_default_device, enable_float64
from levyjax._validation import (
    ArrayInput,
    IntegerInput,
    ScalarInput,
    cast_floats,
    check_instance,
    check_integer,
    check_positive,
    is_traced,
)
from levyjax.mcmc.diagnostics import PooledStatistics, pool_rounds
from levyjax.mcmc.method import ChainMethod, select_chain_method
from levyjax.mcmc.result import Posterior
from levyjax.mcmc.rounds import CHAIN_COUNT, MAX_MODE_MOVE_INTERVAL, Chain, RoundPlan, RoundSummary
from levyjax.mcmc.stopping import MAX_INACCURATE_FRACTION, StoppingRule
from levyjax.operators import check_linear
from levyjax.parallel import take_items
from levyjax.problem import Problem

MAX_SAMPLE_ELEMENTS = 2**28  # num_samples × length

# Only the last rounds are pooled, which at this growth factor leaves the first quarter of a run as burn-in.
_GROWTH_FACTOR, _POOLED_ROUND_COUNT, _MIN_ROUND_COUNT = 1.4, 4, 6
# A signal that reaches this round probably mixes slowly between modes, so it gets mode moves more often.
_SLOW_MIXING_ROUND = 10
_MAX_GROUP_ELEMENTS = 2**24


def posterior(
    key: PRNGKeyArray,
    problem: Problem,
    y: ArrayInput,
    tolerance: ScalarInput = 2e-3,
    num_samples: IntegerInput = 200,
    *,
    max_sweeps: IntegerInput | None = None,
    progress: parallel.Progress = None,
) -> Posterior:
    """Compute the posterior of each measurement with 8 Markov chains of the prior's kernel.

    Args:
        key: A random key. A signal's result depends on it and on the signal's index.
        problem: The inverse problem.
        y: Measurements of shape (..., m). They set the dtype of the results.
        tolerance: The target for mean((mean − true mean)²) / mean(variance).
        num_samples: The number of draws for each measurement.
        max_sweeps: The approximate limit on the sweeps over all chains of one signal. A signal that reaches it is
            returned with `converged` False. The default depends on the prior, `tolerance` and `num_samples`.
        progress: A function that is called with the number of signals just finished.

    Returns:
        The moments, samples and diagnostics, with signals of shape `problem.prior.event_shape`.

    Raises:
        TypeError: If called under `jit` or `vmap`, or if the prior's kernel does not support the likelihood.
        ValueError: If an argument is out of range, `num_samples * length` exceeds 2**28, or the prior's kernel does
            not support `problem`.
    """
    check_instance("problem", problem, Problem)
    measurements = problem.check_measurements(y)
    if is_traced((key, problem, measurements, jnp.zeros(()))):
        raise TypeError("posterior loops on the host, so it cannot run under jit or vmap. Use levyjax.gibbs.kernel.")
    problem.prior.check_problem(problem)
    check_linear(problem.operator)
    problem, batch_shape = cast_floats(problem, measurements.dtype), measurements.shape[:-1]
    signal_count = check_integer("The number of signals in y", math.prod(batch_shape))
    prior, method = problem.prior, select_chain_method(problem)
    rule = _build_stopping_rule(prior.length, method, tolerance, num_samples, max_sweeps)

    keys = parallel.derive_signal_keys(derive_key(key, Stream.POSTERIOR), np.arange(signal_count))
    rows = np.asarray(measurements).reshape(signal_count, problem.operator.rows)
    group_size = max(_MAX_GROUP_ELEMENTS // (prior.length * max(rule.num_samples, 200)), 1)
    results = []
    for group in (slice(start, start + group_size) for start in range(0, signal_count, group_size)):
        with enable_float64() if method.uses_float64 else contextlib.nullcontext():
            result = _run_until_stopped(take_items(keys, group), problem, rows[group], method, rule, progress)
        samples = method.finalize_samples(take_items(keys, group), np.asarray(result.samples))
        mean, variance, samples = map(prior.unflatten_signals, (result.mean, result.variance, samples))
        results.append(result._replace(mean=mean, variance=variance, samples=samples))
    return jax.tree.map(
        lambda *parts: jnp.asarray(np.concatenate(parts).reshape(batch_shape + parts[0].shape[1:])), *results
    )


def _build_stopping_rule(
    length: int, method: ChainMethod, tolerance: ScalarInput, num_samples: IntegerInput, max_sweeps: IntegerInput | None
) -> StoppingRule:
    check_positive("tolerance", tolerance)
    target_error, sample_count = float(np.asarray(tolerance)), check_integer("num_samples", num_samples)
    if sample_count * length > MAX_SAMPLE_ELEMENTS:
        raise ValueError(
            f"num_samples can be at most {MAX_SAMPLE_ELEMENTS // length:,} at length {length:,}, "
            f"but got {sample_count:,}."
        )
    if max_sweeps is None:
        # The method's limit is for the default tolerance and sample count.
        max_sweeps = round(method.default_max_sweeps * max(2e-3 / target_error, sample_count / 200, 1))
    sweep_limit = check_integer("max_sweeps", max_sweeps)
    return StoppingRule(target_error, sample_count, method.min_sweeps, sweep_limit, method.min_round_trips)


def _run_until_stopped(
    keys: Key[Array, " n"],
    problem: Problem,
    y: np.ndarray,
    method: ChainMethod,
    rule: StoppingRule,
    progress: parallel.Progress,
) -> Posterior:
    """Return the posterior of each row of `y`, with flat signals. A signal leaves the batch once `rule` stops it."""
    result_dtype = y.dtype
    if method.uses_float64:
        problem, y = cast_floats(copy_to_default_device(problem), np.float64), y.astype(np.float64)
    signal_indices = np.repeat(np.arange(len(y)), CHAIN_COUNT)
    chains = Chain(take_items(keys, signal_indices), np.tile(np.arange(CHAIN_COUNT), len(y)), y[signal_indices], None)
    batch = parallel.ShrinkingBatch(method.working_set_size, len(signal_indices))
    chains = chains._replace(state=batch.map(method.init_chain, problem, chains))
    draw_count = math.ceil(rule.num_samples / (CHAIN_COUNT * _POOLED_ROUND_COUNT))
    active_indices, sweep_count = np.arange(len(y)), 0
    summaries: list[RoundSummary] = []
    finished: list[tuple[np.ndarray, Posterior]] = []

    for round_index in itertools.count():
        thinning = math.ceil(method.first_round_sweeps * _GROWTH_FACTOR**round_index / draw_count)
        mode_move_interval = MAX_MODE_MOVE_INTERVAL if round_index < _SLOW_MIXING_ROUND else 2
        plan = RoundPlan(
            problem, jnp.asarray(round_index), jnp.asarray(thinning), jnp.asarray(mode_move_interval), draw_count
        )
        states, summary = batch.map(method.run_round, plan, chains, repeats=thinning * draw_count)
        chains = chains._replace(state=method.adapt_states(states))
        sweep_count += CHAIN_COUNT * thinning * draw_count
        summary = summary._replace(samples=summary.samples.astype(result_dtype, copy=False))
        summary = jax.tree.map(lambda field: field.reshape(-1, CHAIN_COUNT, *field.shape[1:]), summary)
        summaries = [*summaries[1 - _POOLED_ROUND_COUNT :], summary]
        if round_index + 1 < _MIN_ROUND_COUNT:
            continue
        pooled = pool_rounds(summaries, result_dtype)
        stopped, converged = rule.check_convergence(pooled, sweep_count)
        if not stopped.any():
            continue
        result = _build_result(
            take_items(pooled, stopped),
            take_items(summaries, stopped),
            converged[stopped],
            rule.num_samples,
            sweep_count,
        )
        finished.append((active_indices[stopped], result))
        if progress is not None:
            progress(int(stopped.sum()))
        if stopped.all():
            break
        active_indices, summaries = take_items((active_indices, summaries), ~stopped)
        chains = take_items(chains, np.repeat(~stopped, CHAIN_COUNT))

    indices, results = jax.tree.map(lambda *parts: np.concatenate(parts), *finished)
    return take_items(results, np.argsort(indices))


def _build_result(
    pooled: PooledStatistics, summaries: list[RoundSummary], converged: np.ndarray, num_samples: int, sweep_count: int
) -> Posterior:
    # Interleaving chains and rounds minimizes the correlation within any prefix of the samples.
    round_samples = [np.swapaxes(summary.samples, 1, 2) for summary in reversed(summaries)]
    by_draw = np.ascontiguousarray(np.stack(round_samples, 2))
    samples = by_draw.reshape(len(converged), -1, by_draw.shape[-1])[:, :num_samples]
    is_accurate = pooled.inaccurate_fraction <= MAX_INACCURATE_FRACTION
    error = np.where(is_accurate, pooled.mean_error + pooled.rounding_error, np.inf)
    mean, variance, error, rhat = (
        field.astype(samples.dtype) for field in (pooled.mean, pooled.variance, error, pooled.rhat)
    )
    return Posterior(mean, variance, samples, error, rhat, converged, np.full(len(converged), sweep_count))
