"""`lj.gibbs.kernel` for a Lévy process."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import levyjax as lj
from tests.marks import mark_exhaustive


def build_denoising_problem(law, length=12):
    return lj.Problem(lj.LevyProcess(law, length), lj.Identity(length), lj.Gauss(0.3))


def test_kernel_is_traced_once_for_all_parameters_and_data(key):
    @jax.jit
    @chex.assert_max_traces(1)
    def run_step(scale, y):
        kernel = lj.gibbs.kernel(build_denoising_problem(lj.Laplace(scale)), y)
        return kernel.step(key, kernel.init(y, key))[0].position

    assert not np.allclose(run_step(0.1, np.arange(12.0)), run_step(5.0, np.arange(12.0)))


def test_step_resamples_all_latents_after_parameter_change(key):
    @jax.jit
    def count_retained_latents(df):
        y = jnp.linspace(0, 50, 2000)
        initial_kernel, kernel = (
            lj.gibbs.kernel(build_denoising_problem(lj.StudentT(value), 2000), y) for value in (1.0, df)
        )
        before = initial_kernel.init(y + jax.random.normal(key, y.shape), key)
        after, _ = kernel.step(jax.random.key(1), before)
        return jnp.isin(after.latents.increment, before.latents.increment).sum()

    # An ordinary sweep retains one latent in twenty, and 2000² / 2²⁴ match by chance.
    assert count_retained_latents(1.0) > 50
    assert count_retained_latents(1.5) < 5


@pytest.mark.parametrize(
    "operator", [lj.Identity(12), *mark_exhaustive(lj.Convolution([0.3, 0.5, 0.2], 12))], ids=["direct", "dense"]
)
def test_step_keeps_zero_jumps_exact_in_position(key, operator):
    problem = lj.Problem(lj.LevyProcess(lj.BernoulliLaplace(0.3, 50.0), 12), operator, lj.Gauss(3.0))

    def run_step(key):
        data_key, chain_key = jax.random.split(key)
        x, y = problem.simulate(data_key)
        kernel = lj.gibbs.kernel(problem, y)
        return kernel.step(chain_key, kernel.init(x, chain_key))[0]

    state = jax.device_get(jax.jit(jax.vmap(run_step))(jax.random.split(key, 50)))
    assert 0.5 < np.mean(state.jumps == 0) < 0.9
    np.testing.assert_array_equal(np.diff(state.position, prepend=0) == 0, state.jumps == 0)
    np.testing.assert_array_equal(state.latents.active, state.jumps != 0)


def test_kernel_raises_on_invalid_argument(key):
    problem = build_denoising_problem(lj.Laplace())
    with pytest.raises(ValueError, match="12 entries"):
        lj.gibbs.kernel(problem, np.zeros(5))
    with pytest.raises(ValueError, match="vmap"):
        lj.gibbs.kernel(problem, np.zeros((2, 12)))
    with pytest.raises(ValueError, match="position must have 12"):
        jax.eval_shape(lambda: lj.gibbs.kernel(problem, np.zeros(12)).init(np.zeros(3), key))
    with pytest.raises(ValueError, match="num_steps must be at least 0"):
        jax.eval_shape(lambda: lj.gibbs.kernel(problem, np.zeros(12)).run(key, None, -1))
