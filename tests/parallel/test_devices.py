"""Tests on several devices run in a subprocess, since JAX fixes the device count at start-up."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import levyjax as lj
from levyjax import parallel
from levyjax.denoisers.learned import LearnedDenoiser, updates
from levyjax.denoisers.learned.scales import measure_scales
from levyjax.parallel import devices
from tests.processes import set_cpu_device_count, start_function, wait_for_exit_codes


def scale_and_get_device_index(factor, value):
    return factor * value, jax.lax.axis_index("items")


def scale_by_scan(factor, value):
    return jax.lax.scan(lambda total, _: (total + factor * value / 2, None), 0.0, length=2)[0]


def check_placement():
    set_cpu_device_count(4)
    values, factor = np.arange(7.0, dtype=np.float32), jax.device_put(jnp.array(2.0), jax.devices()[1])
    result, device = parallel.map_items(scale_and_get_device_index, factor, values, working_set_size=1)
    np.testing.assert_array_equal(result, 2 * values)
    np.testing.assert_array_equal(device, [0, 0, 1, 1, 2, 2, 3])
    np.testing.assert_array_equal(parallel.map_items(scale_by_scan, factor, values, working_set_size=1), 2 * values)
    with jax.default_device(jax.devices()[2]):
        assert devices.get_local_devices() == [jax.devices()[2]]
    with jax.set_mesh(jax.make_mesh((4,), ("user_axis",))):
        np.testing.assert_array_equal(parallel.map_items(scale_by_scan, 2.0, values, working_set_size=1), 2 * values)


def check_gradient():
    """The optimizer would hide a gradient that is off by a factor."""
    set_cpu_device_count(4)
    key, prior = jax.random.key(0), lj.LevyProcess(lj.Gauss(), 4)
    state = updates.create_train_state(LearnedDenoiser(key, measure_scales(key, prior), prior.length, (2,)), 6)
    gradient = jax.jit(jax.grad(lambda *arguments: updates._compute_loss(*arguments)[0]), static_argnums=4)
    expected, actual = (
        gradient(state.denoiser, key, prior, state, mesh).network.head.weight
        for mesh in (None, devices.create_mesh(jax.devices()))
    )
    assert np.abs(expected).max() > 1e-3
    np.testing.assert_allclose(actual, expected, atol=1e-6)


def check_sharded_input():
    set_cpu_device_count(4)
    key, prior, mesh = jax.random.key(0), lj.LevyProcess(lj.Gauss(), 4), jax.make_mesh((4,), ("user_axis",))
    components = lj.samplers.DiffPIR(), lj.ExactOracle(prior), lj.Problem(prior, lj.Identity(4), lj.Gauss())

    def draw_samples(y):
        return lj.sample(key, *components, y, 1, schedule=lj.Schedule(steps=2))

    y = np.arange(16, dtype=np.float32).reshape(4, 4)
    sharded, expected = jax.device_put(y, jax.NamedSharding(mesh, jax.P("user_axis"))), draw_samples(y)
    np.testing.assert_array_equal(draw_samples(sharded), expected)
    with jax.set_mesh(mesh):
        np.testing.assert_allclose(jax.jit(draw_samples)(sharded), expected, atol=1e-4)


def check_float32_chains():
    set_cpu_device_count(4)
    key, prior = jax.random.key(0), lj.LevyProcess(lj.Laplace(), 8)
    problem = lj.Problem(prior, lj.PartialFourier([0, 1, 2], 8), lj.Gauss(0.5))
    y = problem.simulate(key, (5,))[1]
    actual = lj.posterior(key, problem, y).samples
    with jax.default_device(jax.devices()[0]):
        expected = lj.posterior(key, problem, y).samples
    # Rounding can flip one acceptance, which affects a few sweeps. A wrong key would change an eighth of the draws.
    assert (np.abs(actual - expected) > 1e-4).mean(axis=(1, 2)).max() < 1 / 16


@pytest.mark.exhaustive
def test_posterior_samples_match_on_one_and_four_devices():
    assert wait_for_exit_codes(start_function(check_float32_chains)) == [0]


def test_sample_gives_same_draws_for_sharded_input():
    assert wait_for_exit_codes(start_function(check_sharded_input)) == [0]


def test_map_items_distributes_items_over_all_devices():
    assert wait_for_exit_codes(start_function(check_placement)) == [0]


@pytest.mark.exhaustive
def test_training_gradient_matches_on_one_and_four_devices():
    assert wait_for_exit_codes(start_function(check_gradient)) == [0]
