"""A program that is compiled in segments gives the results of one that is compiled whole."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from levyjax.parallel import segments


@pytest.fixture(autouse=True)
def lower_min_segment_size(monkeypatch):
    monkeypatch.setattr(segments, "_MIN_SEGMENT_SIZE", 2)


def compute_marked(x):
    with segments.mark_segment():
        return jnp.tanh(x) * np.arange(3.0, dtype="float32") + 1


def run_nested_scans(key, x, count):
    def run_step(carry, row):
        x, key = carry
        key, noise_key = jax.random.split(key)
        x = jax.lax.fori_loop(0, 2, lambda index, x: jax.jit(compute_marked)(x) - index, x * row)
        return (x + jax.random.uniform(noise_key), key), {"x": x, "constant": 2.0}

    (x, _), rows = jax.lax.scan(run_step, (x, key), jnp.arange(1.0, count), reverse=True)
    return x, rows


def run_gradient_steps(key, x, count):
    return jax.lax.fori_loop(0, count, lambda _, x: x - jax.grad(lambda x: compute_marked(x).prod())(x), x)


def run_while_loop(key, x, count):
    return jax.lax.while_loop(lambda x: x[0] < count, lambda x: x + compute_marked(x), x)


@pytest.mark.parametrize("function", [run_nested_scans, run_gradient_steps, run_while_loop])
def test_call_in_segments_matches_jit(function):
    for x in (np.float32([0.1, -0.4, 0.7]), np.float32([1.0, 0.5, -0.2])):
        arguments = jax.random.key(0), x, 4
        actual, expected = segments.call_in_segments(function, *arguments), eqx.filter_jit(function)(*arguments)
        jax.tree.map(lambda first, second: np.testing.assert_allclose(first, second, rtol=1e-5), actual, expected)


def test_call_in_segments_retains_side_effects():
    calls = []

    def run_step(index, x):
        jax.debug.callback(calls.append, index)
        return compute_marked(x)

    segments.call_in_segments(lambda x: jax.lax.fori_loop(0, 3, run_step, x), np.ones(3, "float32")).block_until_ready()
    jax.effects_barrier()
    assert sorted(map(int, calls)) == [0, 1, 2]


def test_equal_segments_share_an_executable_and_others_do_not():
    def compute_scaled(x, scale, shift):
        with segments.mark_segment():
            marked = jnp.tanh(x) * scale - x
        return marked + shift

    x, miss_counts = np.float32([0.1, -0.4, 0.7, 2.0]), []
    for scale, shift in [(2.0, 1.0), (2.0, 3.0), (5.0, 3.0)]:
        result = segments.call_in_segments(compute_scaled, x, scale, shift)
        np.testing.assert_allclose(result, np.tanh(x) * scale - x + shift, rtol=1e-5)
        miss_counts.append(segments._compile_segment.cache_info().misses)
    assert np.diff(miss_counts).tolist() == [1, 1]
