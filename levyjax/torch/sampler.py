"""A PyTorch sampling function as an algorithm that levyjax can run, score and trace."""

import math
import warnings
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import torch
from jaxtyping import Array, Float, PRNGKeyArray

from levyjax import diffusion, parallel
from levyjax._validation import IntegerInput, check_integer, is_traced
from levyjax.problem import Problem
from levyjax.samplers import Algorithm
from levyjax.torch.bridge import flatten_rows, to_jax
from levyjax.torch.clamps import ClampMonitor
from levyjax.torch.denoiser import Denoiser
from levyjax.torch.task import Task
from levyjax.torch.value_map import ValueMap, check_range
from levyjax.tracing.recorder import PathRecorder

_DEFAULT_BATCH_VALUE_COUNT = 2**20
_MIN_SIGMA_MAX_PER_OFFSET = 20


class SamplerWarning(UserWarning):
    """A property of a PyTorch sampler's setup that distorts its scores, such as a clamp."""


class RunStatistics:
    """What was observed while a `Sampler` last ran.

    Attributes:
        denoiser_calls: The mean number of calls for one draw, or None if the function did not call `Task.denoiser`.
        min_sigma: The lowest positive noise level of a call, in the prior's units.
        warnings: The text of each `SamplerWarning`.
    """

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.denoiser_calls: int | None = None
        self.min_sigma = math.inf
        self.warnings: list[str] = []

    def add_warning(self, message: str) -> None:
        self.warnings.append(message)
        warnings.warn(message, SamplerWarning, stacklevel=2)


class Sampler(Algorithm):
    """Runs a PyTorch function under `lj.sample`, `lj.evaluate`, `lj.trace_sampler` and the commands.

    PyTorch's global generators are seeded from the key while the function runs, and restored afterwards. If a clamp
    in the function changes a signal, it issues a `SamplerWarning`. It does not run under `jax.jit`.

    Args:
        function: Maps a `Task` to a tensor with one draw for each row of `task.y`.
        value_range: The (low, high) onto which the prior's values are mapped. The default is inside the clamps of both
            deepinv and diffusers. None retains the prior's units.
        signal_range: The (low, high) of the prior that is mapped. See `ValueMap.fit`.
        batch_size: The maximum number of rows of a task. The default has 2**20 values.
        device: The PyTorch device of the task's tensors.

    Raises:
        TypeError: If `function` is not callable.
        ValueError: If a range is not two increasing finite numbers, or `batch_size` is not positive.
    """

    function: Callable = eqx.field(static=True)
    value_range: tuple[float, float] | None = eqx.field(static=True)
    signal_range: tuple[float, float] | None = eqx.field(static=True)
    batch_size: int | None = eqx.field(static=True)
    device: torch.device = eqx.field(static=True)
    statistics: RunStatistics
    recorder: PathRecorder | None

    def __init__(
        self,
        function: Any,
        value_range: Any = (0, 1),
        signal_range: Any = None,
        batch_size: IntegerInput | None = None,
        device: torch.device | str = "cpu",
    ) -> None:
        if not callable(function):
            raise TypeError(f"function must be callable as function(task), but got {function!r:.60}.")
        self.function, self.device = function, torch.device(device)
        self.value_range = None if value_range is None else check_range("value_range", value_range)
        self.signal_range = None if signal_range is None else check_range("signal_range", signal_range)
        self.batch_size = None if batch_size is None else check_integer("batch_size", batch_size)
        self.statistics, self.recorder = RunStatistics(), None

    def with_recorder(self, recorder: PathRecorder) -> "Sampler":
        """Return a copy that passes the inputs of its denoiser to `recorder`. `lj.trace_sampler` calls this."""
        return eqx.tree_at(lambda sampler: sampler.recorder, self, recorder, is_leaf=lambda leaf: leaf is None)

    def denoiser_calls(self, denoiser: diffusion.Denoiser | None, schedule: diffusion.Schedule) -> int | None:
        """Return the number of calls for one draw that the last run counted."""
        return self.statistics.denoiser_calls

    def draw_many(
        self,
        key: PRNGKeyArray,
        denoiser: diffusion.Denoiser | None,
        problem: Problem,
        y: Float[Array, "n m"],
        num_samples: int,
        schedule: diffusion.Schedule,
        progress: parallel.Progress = None,
    ) -> Float[Array, "n draws d"]:
        """Call `function` on batches in which each measurement is repeated. See `Algorithm.draw_many`."""
        if is_traced((key, problem, y)):
            raise TypeError("A levyjax.torch.Sampler runs in PyTorch, so it cannot run under jax.jit or jax.vmap.")
        assert denoiser is not None
        self.statistics.reset()
        length, row_count = problem.prior.length, len(y) * num_samples
        value_map = ValueMap.fit(problem.prior, self.value_range, self.signal_range)
        schedule = _extend_schedule(schedule, problem, y, value_map)
        torch_seed, denoiser_seed = jax.random.randint(key, (2,), 0, 2**31 - 1).tolist()
        model = Denoiser(denoiser, value_map, denoiser_seed).to(self.device)
        batch_size = self.batch_size or max(_DEFAULT_BATCH_VALUE_COUNT // length, 1)
        draws, monitors = [np.zeros((0, length), y.dtype)], []
        with torch.random.fork_rng(devices=[self.device] if self.device.type == "cuda" else []):
            torch.manual_seed(torch_seed)
            for start in range(0, row_count, batch_size):
                signal_indices, draw_indices = np.divmod(np.arange(start, row_count)[:batch_size], num_samples)
                task = Task(problem, y[signal_indices], model, schedule, self.device)
                model.on_call = self._build_observer(signal_indices, draw_indices)
                with ClampMonitor(len(signal_indices), length) as monitor:
                    result = self.function(task)
                monitors.append(monitor)
                draws.append(np.array(to_jax(value_map.invert(_check_draws(result, task.shape))), y.dtype))
                if progress is not None:
                    progress(len(signal_indices))
        self.statistics.denoiser_calls = math.ceil(model.call_count / row_count) if model.call_count else None
        self._report_clamps(monitors, value_map)
        return jnp.asarray(np.concatenate(draws).reshape(len(y), num_samples, length))

    def _build_observer(self, signal_indices: np.ndarray, draw_indices: np.ndarray) -> Callable:
        """Return the `Denoiser.on_call` of a task. A call with another number of rows cannot be assigned to draws."""
        recorder, statistics = self.recorder, self.statistics
        rows = np.flatnonzero(signal_indices < (recorder.signal_count if recorder else 0))

        def observe_call(noisy: Array, sigmas: np.ndarray) -> None:
            levels = sigmas.tolist()
            statistics.min_sigma = min([statistics.min_sigma, *filter(None, levels)])
            if recorder is None or len(noisy) != len(signal_indices) or not len(rows):
                return
            inputs = np.asarray(noisy)
            for row in rows:
                recorder.record_input(int(signal_indices[row]), int(draw_indices[row]), levels[row], inputs[row])

        return observe_call

    def _report_clamps(self, monitors: list[ClampMonitor], value_map: ValueMap) -> None:
        if not (clamped_count := sum(int(monitor.is_clamped.sum()) for monitor in monitors)):
            return
        bounds = sorted({bounds for monitor in monitors for bounds in monitor.bounds})
        details = "".join(f" to [{low:g}, {high:g}]" for low, high in bounds[:1])
        mapping = "value_range=None leaves the prior's values unmapped"
        if self.value_range:
            lower, upper = map(value_map.invert, self.value_range)
            mapping = f"signal_range=({lower:.4g}, {upper:.4g}) is mapped onto value_range={self.value_range}"
        self.statistics.add_warning(
            f"A clamp{details} changed {clamped_count} of {sum(len(monitor.is_clamped) for monitor in monitors)} "
            f"draws, and the scores include its effect. Here {mapping}. Disable the clamp, as with clip=None or "
            "clip_sample=False; or select a value_range inside it, and widen signal_range, which also raises a "
            "fixed last noise level."
        )


def _extend_schedule(
    schedule: diffusion.Schedule, problem: Problem, y: Float[Array, "n m"], value_map: ValueMap
) -> diffusion.Schedule:
    """Raise `sigma_max` until a start from zero-mean noise, in the tensors' units, suits every measurement."""
    required = jax.vmap(lambda row: schedule.extend_for_measurement(problem.operator, row).sigma_max)(y)
    minimum = max(_MIN_SIGMA_MAX_PER_OFFSET * abs(value_map.invert(0.0)), float(schedule.sigma_max))
    return eqx.tree_at(lambda node: node.sigma_max, schedule, required.max(initial=minimum))


def _check_draws(result: object, shape: tuple[int, ...]) -> torch.Tensor:
    """Return the result of the function as flat signals in float64 on the CPU."""
    rows = flatten_rows("the function's result", result, math.prod(shape[1:]))
    if len(rows) != shape[0]:
        raise ValueError(
            f"The function must return one draw for each row of task.y, as in shape {shape}, but returned {len(rows)}."
        )
    return rows.detach().cpu().double()
