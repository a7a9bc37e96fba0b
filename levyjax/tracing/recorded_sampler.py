"""Wrap a JAX sampler, so that each call of its denoiser reaches a `PathRecorder` through a host callback."""

import functools
from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, UInt

from levyjax._validation import Scalar
from levyjax.diffusion import Denoiser, Schedule
from levyjax.problem import Problem
from levyjax.samplers import Sampler
from levyjax.tracing.recorder import PathRecorder


class RecordedSampler(Sampler):
    """Draws what `sampler` draws for the rows of `measurements`, and passes its denoiser's inputs to `recorder`."""

    sampler: Sampler
    measurements: Float[Array, "n m"]
    recorder: PathRecorder = eqx.field(static=True)
    extends_schedule: ClassVar[bool] = False

    def __call__(
        self, key: PRNGKeyArray, denoiser: Denoiser, problem: Problem, y: Float[Array, " m"], schedule: Schedule
    ) -> Float[Array, " d"]:
        if self.sampler.extends_schedule:
            schedule = schedule.extend_for_measurement(problem.operator, y)
        # Equal measurements have one posterior, so their draws may share an index.
        signal_index = jnp.argmax((self.measurements == y[None]).all(-1))
        recorded = _RecordedDenoiser(denoiser, signal_index, jax.random.key_data(key), self.recorder)
        return self.sampler(key, recorded, problem, y, schedule)

    def check_problem(self, problem: Problem) -> None:
        self.sampler.check_problem(problem)

    def get_working_set_size(self, denoiser: Denoiser | None, problem: Problem) -> int:
        return self.sampler.get_working_set_size(denoiser, problem)


class _RecordedDenoiser(Denoiser):
    wrapped: Denoiser
    signal_index: Int[Array, ""]
    draw_id: UInt[Array, " words"]
    recorder: PathRecorder = eqx.field(static=True)

    def __getattr__(self, name: str) -> object:
        """Expose the optional attributes of the wrapped denoiser, such as `prior`."""
        if name.startswith("_") or name == "wrapped":
            raise AttributeError(name)
        return getattr(self.wrapped, name)

    @property
    def length(self) -> int:
        return self.wrapped.length

    def __call__(self, key: PRNGKeyArray, noisy: Float[Array, " d"], sigma: Scalar) -> Float[Array, " d"]:
        zero = jax.pure_callback(
            functools.partial(_record_batch, self.recorder),
            jax.ShapeDtypeStruct((), noisy.dtype),
            self.signal_index,
            self.draw_id,
            *jax.lax.stop_gradient((sigma, noisy)),
            vmap_method="broadcast_all",
        )
        # The data dependence retains the callback, and orders it before those of later steps.
        return self.wrapped(key, noisy + zero, sigma)

    def draw(self, key: PRNGKeyArray, noisy: Float[Array, " d"], sigma: Scalar, schedule: Schedule) -> Array:
        self.recorder.has_denoising_draws = True
        return self.wrapped.draw(key, noisy, sigma, schedule)


def _record_batch(recorder: PathRecorder, *arrays: Array | np.ndarray) -> np.ndarray:
    signal_indices, draw_ids, sigmas, noisy = map(np.asarray, arrays)
    for index in np.ndindex(sigmas.shape):
        recorder.record_input(int(signal_indices[index]), draw_ids[index].tobytes(), float(sigmas[index]), noisy[index])
    return np.zeros(sigmas.shape, noisy.dtype)
