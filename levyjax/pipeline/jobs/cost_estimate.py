"""A rough estimate of the time and disk space that jobs still need."""

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

import levyjax as lj
from levyjax import parallel
from levyjax.pipeline.jobs.algorithm_job import AlgorithmJob
from levyjax.pipeline.jobs.gold_standard import count_stored_draws
from levyjax.pipeline.jobs.job import Job
from levyjax.pipeline.jobs.networks import NetworkSpec
from levyjax.pipeline.jobs.stage import Stage
from levyjax.pipeline.store import Store, get_float_name
from levyjax.priors.levy.methods import can_temper, has_unbounded_barriers
from levyjax.samplers import Algorithm

# The times are for one CPU core and signals of this length.
_REFERENCE_LENGTH = 64
_CLOSED_FORM_CALL_SECONDS, _EXACT_ORACLE_CALL_SECONDS, _DEFAULT_CALL_SECONDS = 3e-6, 7e-5, 2e-4
_POINT_ESTIMATE_SECONDS, _POSTERIOR_SECONDS, _DENSE_POSTERIOR_SECONDS = 1e-3, 5e-3, 5e-2
_TRAINING_SIGNAL_SECONDS, _COMPILATION_SECONDS = 2e-4, 4
_NONLINEAR_POSTERIOR_SECONDS = 0.4
_REFERENCE_IMAGE_LENGTH, _IMAGE_POSTERIOR_SECONDS = 32 * 32, 1.0
_WAVELET_CALL_SECONDS = 5e-6
_TEMPERING_FACTOR = 150
_NETWORK_BYTES, _ENTRY_METADATA_BYTES = 1e6, 4000


class Cost(NamedTuple):
    """The estimated cost of a job.

    Attributes:
        seconds: The wall time of each stage that has to run, by the stage's name.
        bytes: The size of the entries that the job adds to the store.
    """

    seconds: dict[str, float]
    bytes: float


class _StageCost(NamedTuple):
    core_seconds: float
    stored_signal_count: int


def estimate_costs[J: Job](stores: Mapping[J, Store]) -> dict[J, Cost]:
    """Estimate each job's cost. A shared stage counts for the first job that needs it, and a stored one for none."""
    counted: set[tuple[str, str]] = set()
    costs = {}
    for job, store in stores.items():
        pending = {
            name: cost
            for name, (stage, cost) in _estimate_stage_costs(job).items()
            if _mark_counted(counted, store, stage.entry) and not stage.is_stored(store)
        }
        seconds = {
            name: _COMPILATION_SECONDS + cost.core_seconds / parallel.count_workers() for name, cost in pending.items()
        }
        if isinstance(job, AlgorithmJob) and pending.keys() - {"gold standard"}:
            denoisers = job.denoiser, job.tuning.denoiser if job.tuning else None
            seconds["training"] = sum(_estimate_training_seconds(item, job, store, counted) for item in denoisers)
        signal_bytes = job.settings.cell.length * np.dtype(get_float_name()).itemsize
        entry_sizes = (_ENTRY_METADATA_BYTES + signal_bytes * cost.stored_signal_count for cost in pending.values())
        costs[job] = Cost(seconds, sum(entry_sizes))
    return costs


def estimate_training_costs(stores: Mapping[AlgorithmJob, Store]) -> dict[AlgorithmJob, Cost]:
    """Estimate the cost of training each job's denoiser."""
    return {
        job: Cost({"training": _estimate_training_seconds(job.denoiser, job, store, set())}, _NETWORK_BYTES)
        for job, store in stores.items()
    }


def describe_costs(costs: Iterable[Cost]) -> str:
    """Return a sentence with the total time and size."""
    costs = list(costs)
    seconds, size = sum(sum(cost.seconds.values()) for cost in costs), sum(cost.bytes for cost in costs)
    time = f"{math.ceil(seconds / 60)} min" if seconds < 5400 else f"{seconds / 3600:,.1f} hours"
    disk = f"{math.ceil(size / 1e6)} MB" if size < 1e9 else f"{size / 1e9:,.1f} GB"
    return f"This should take roughly {time} on {parallel.count_workers()} CPU core(s), and add {disk} to the store."


def _mark_counted(counted: set[tuple[str, str]], store: Store, name: str) -> bool:
    """Add the entry `name` to `counted`, and return whether it is new."""
    is_new = (str(store.root), name) not in counted
    counted.add((str(store.root), name))
    return is_new


def _estimate_stage_costs(job: Job) -> dict[str, tuple[Stage, _StageCost]]:
    preset = job.settings.preset
    # Besides the reference draws, the entry holds x, y, the mean and the variance.
    signals_per_posterior = count_stored_draws(job.settings.cell) + 4
    truth_cost = _StageCost(
        preset.num_signals * _estimate_posterior_seconds(job), preset.num_signals * signals_per_posterior
    )
    costs: dict[str, tuple[Stage, _StageCost]] = {"gold standard": (job.gold_standard, truth_cost)}
    if tuning := job.tuning:
        sample_count = job.settings.tuning.num_samples
        draw_seconds = _estimate_draw_seconds(job, tuning.central_candidate, tuning.denoiser, sample_count)
        costs["tuning"] = tuning, _StageCost(tuning.draw_count * draw_seconds, 0)
    draw_count, draw_seconds = preset.num_signals * preset.num_samples, 0.0
    if isinstance(job, AlgorithmJob):
        draw_seconds = _estimate_draw_seconds(job, job.sampler, job.denoiser, preset.num_samples)
    stored_count = preset.num_signals if job.point_estimate else draw_count
    return costs | {"sampling": (job, _StageCost(draw_count * draw_seconds, stored_count))}


def _estimate_training_seconds(
    denoiser: lj.Denoiser | NetworkSpec | None, job: Job, store: Store, counted: set[tuple[str, str]]
) -> float:
    if not isinstance(denoiser, NetworkSpec):
        return 0
    if not _mark_counted(counted, store, name := denoiser.compute_directory_name(job.cell)):
        return 0
    with store.open_working_directory(name) as directory:
        signal_count = denoiser.count_remaining_steps(directory) * denoiser.training.batch_size
    return signal_count * _TRAINING_SIGNAL_SECONDS * denoiser.prior.length / _REFERENCE_LENGTH


def _estimate_posterior_seconds(job: Job) -> float:
    problem = job.cell.unit_problem
    scale = problem.prior.length / _REFERENCE_LENGTH
    if isinstance(problem.prior, lj.WaveletTree) and not isinstance(problem.operator, lj.Identity):
        size = problem.prior.length / _REFERENCE_IMAGE_LENGTH
        return _IMAGE_POSTERIOR_SECONDS * size * min(size, 4)  # Up to 64 × 64, a sweep has dense products.
    if not problem.likelihood.is_additive:
        return _NONLINEAR_POSTERIOR_SECONDS * scale
    if not isinstance(problem.prior, lj.LevyProcess):
        return _POSTERIOR_SECONDS * scale
    is_dense = problem.operator.observed is None and not problem.is_gaussian
    seconds = _DENSE_POSTERIOR_SECONDS * min(scale**3, 64 * scale) if is_dense else _POSTERIOR_SECONDS * scale
    return seconds * (_TEMPERING_FACTOR if has_unbounded_barriers(problem) and can_temper(problem) else 1)


def _estimate_draw_seconds(
    job: Job, algorithm: Algorithm, denoiser: lj.Denoiser | NetworkSpec | None, sample_count: int
) -> float:
    scale = job.settings.cell.length / _REFERENCE_LENGTH
    if algorithm.point_estimate:
        return _POINT_ESTIMATE_SECONDS * scale / sample_count
    if isinstance(algorithm, lj.Reference):
        return _estimate_posterior_seconds(job) / sample_count
    if job.settings.budget is not None:
        return job.settings.budget * scale * _estimate_call_seconds(denoiser)
    # The number of calls can depend on the denoiser, so it is unknown before training.
    call_count = None if isinstance(denoiser, NetworkSpec) else algorithm.denoiser_calls(denoiser, job.schedule)
    return int(call_count or job.schedule.steps) * scale * _estimate_call_seconds(denoiser)


def _estimate_call_seconds(denoiser: lj.Denoiser | NetworkSpec | None) -> float:
    if isinstance(denoiser, lj.ExactOracle) and isinstance(denoiser.prior, lj.WaveletTree):
        return _WAVELET_CALL_SECONDS
    if not isinstance(denoiser, lj.GibbsOracle | lj.ExactOracle) or not isinstance(denoiser.prior, lj.LevyProcess):
        return _DEFAULT_CALL_SECONDS
    if denoiser.prior.is_gaussian:
        return _CLOSED_FORM_CALL_SECONDS
    return _EXACT_ORACLE_CALL_SECONDS if isinstance(denoiser, lj.ExactOracle) else _DEFAULT_CALL_SECONDS
