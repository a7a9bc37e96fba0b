"""Public calls that receive the same key draw different random numbers."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import levyjax as lj
from levyjax import parallel
from levyjax._keys import Stream
from levyjax.denoisers.learned import train
from levyjax.evaluate import simulate_signals

LENGTH = 4
PROBLEM = lj.Problem(lj.LevyProcess(lj.Gauss(), LENGTH), lj.Identity(LENGTH), lj.Gauss())


def draw_from_descendants(key, depth=3):
    """Return the first normal variate of `key`, and of every key that up to `depth` splits derive from it."""
    levels = [key[None]]
    for _ in range(depth):
        levels.append(jax.vmap(jax.random.split)(levels[-1]).ravel())
    return jax.vmap(jax.random.normal)(jnp.concatenate(levels))


class NoiseDenoiser(lj.Denoiser):
    length: int = eqx.field(static=True)

    def __call__(self, key, noisy, sigma):
        return draw_from_descendants(key)[: self.length]


class NoiseSampler(lj.Sampler):
    uses_denoiser = False

    def __call__(self, key, denoiser, problem, y, schedule):
        return draw_from_descendants(key)[:LENGTH]


def test_calls_with_one_key_share_no_random_numbers(key):
    denoiser, zeros, schedule = NoiseDenoiser(LENGTH), np.zeros((2, LENGTH), np.float32), lj.Schedule()
    score = lj.score(key, denoiser, zeros, 0.5)
    draws = {
        "simulate": jax.jit(draw_from_descendants, static_argnums=1)(key, 4),
        "sample": lj.sample(key, NoiseSampler(), None, PROBLEM, zeros, 2, schedule=schedule),
        "denoise": lj.denoise(key, denoiser, zeros, 1.0),
        "score": score * schedule.alpha(0.5) * schedule.sigma(0.5) ** 2,
    }
    names = np.repeat(list(draws), [np.size(values) for values in draws.values()])
    values = np.concatenate([np.ravel(values) for values in draws.values()])
    equal = np.isclose(values[:, None], values, rtol=1e-6, atol=0)
    assert not (equal & (names[:, None] != names)).any()


def test_every_batched_call_derives_a_distinct_root_key(key, monkeypatch):
    def raise_root_key(root, indices):
        raise LookupError(tuple(jax.random.key_data(root).tolist()))

    monkeypatch.setattr(parallel, "derive_signal_keys", raise_root_key)
    denoiser, zeros = NoiseDenoiser(LENGTH), np.zeros(LENGTH)
    calls = [
        lambda: simulate_signals(key, PROBLEM, 1),
        lambda: lj.posterior(key, PROBLEM, zeros),
        lambda: lj.sample(key, lj.Reference(), None, PROBLEM, zeros),
        lambda: lj.sample(key, NoiseSampler(), None, PROBLEM, zeros),
        lambda: lj.sample_prior(key, denoiser),
        lambda: lj.denoise(key, denoiser, zeros, 1.0),
        lambda: lj.score(key, denoiser, zeros, 0.5),
        lambda: lj.evaluate(key, NoiseSampler(), None, PROBLEM),
        lambda: lj.tune(key, lj.samplers.CDPS, {"zeta": [1.0]}, denoiser, PROBLEM),
        lambda: train(key, PROBLEM.prior),
    ]
    roots = set()
    for call in calls:
        with pytest.raises(LookupError) as raised:
            call()
        roots.add(raised.value.args)
    assert len(roots) == len(calls)
    assert len(Stream) == len(Stream.__members__)


def draw_uniform(_, key):
    return jax.random.uniform(key)


@pytest.mark.parametrize("impl", ["rbg", "unsafe_rbg"])
def test_draws_from_rbg_keys_do_not_depend_on_the_chunk_size(impl):
    keys = parallel.derive_signal_keys(jax.random.key(1, impl=impl), np.arange(16))
    small, large = (parallel.map_items(draw_uniform, None, keys, working_set_size=size) for size in (2**13, 2**12))
    np.testing.assert_array_equal(small, large)
    np.testing.assert_array_equal(small, [jax.random.uniform(key) for key in keys])
    other_keys = parallel.derive_signal_keys(jax.random.key(2, impl=impl), np.arange(16))
    assert len({*small.tolist(), *jax.vmap(jax.random.uniform)(other_keys).tolist()}) == 32
