"""A custom sampler. examples/mine/algorithm/projected.yaml makes it available to `levyjax sweep`."""

import equinox as eqx
import jax
import jax.numpy as jnp

import levyjax as lj


class Projected(lj.Sampler):
    """Ancestral sampling, with a proximal step on the data term after each denoiser call."""

    weight: jax.Array = eqx.field(converter=jnp.asarray)  # An array, so that tuning compiles once.

    def __call__(
        self, key: jax.Array, denoiser: lj.Denoiser, problem: lj.Problem, y: jax.Array, schedule: lj.Schedule
    ) -> jax.Array:
        proximal = lj.samplers.Proximal(problem.operator, y.dtype)

        def update_signal(x: jax.Array, step: lj.samplers.Step) -> jax.Array:
            denoised = denoiser(step.key, x / step.alpha, step.sigma)
            return step.ancestral(x, proximal(denoised, y, self.weight / step.sigma**2))

        return lj.samplers.reverse_diffusion(key, update_signal, denoiser.length, schedule)

    def denoiser_calls(self, denoiser: lj.Denoiser | None, schedule: lj.Schedule) -> int:
        return schedule.steps - 1
