import jax
import numpy as np
import pytest
from scipy import stats

from levyjax.ops.random_streams import create_stream

FALSE_POSITIVE_RATE = 1e-7


def draw_uniforms(key, dtype):
    """Axes as in a run: chains, sweeps, uses within a sweep, and sites."""

    def draw_for_sweep(key, index):
        uses = jax.random.split(jax.random.fold_in(key, index), 3)
        return jax.vmap(lambda use: jax.random.uniform(use, (64,), dtype))(uses)

    def draw_for_chain(key):
        return jax.vmap(draw_for_sweep, (None, 0))(create_stream(key), np.arange(64))

    return np.asarray(jax.jit(jax.vmap(draw_for_chain))(jax.random.split(key, 128)), float)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_stream_gives_jointly_uniform_neighbours_along_every_axis(key, dtype):
    with jax.enable_x64(dtype == "float64"):
        values = draw_uniforms(key, dtype)
    # Leading bits, and the last bits that a float32 holds.
    for digits in (values * 32, values * 2**23 % 32):
        for axis in range(4):
            cells = np.moveaxis(digits.astype(int), axis, 0)
            pairs = 32 * cells[:-1:2] + cells[1::2]
            assert (
                FALSE_POSITIVE_RATE
                < stats.chisquare(np.bincount(pairs.ravel(), minlength=1024)).pvalue
                < 1 - FALSE_POSITIVE_RATE
            )


def test_stream_derives_distinct_keys(key):
    parent = create_stream(key)
    folded = jax.vmap(jax.random.fold_in, (None, 0))(parent, np.arange(50_000))
    data = np.concatenate([jax.random.key_data(keys) for keys in (jax.random.split(parent, 50_000), folded)])
    assert len(np.unique(data, axis=0)) == 100_000
