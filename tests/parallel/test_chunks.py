import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from levyjax import parallel
from levyjax.parallel import chunk_cache, chunks, devices
from levyjax.parallel.signature import Signature

pytestmark = pytest.mark.usefixtures("cpu_device")


def scale_and_add_noise(factor, item):
    key, value = item
    return factor * value + jax.random.uniform(key)


@given(item_count=st.integers(1, 40), working_set_size=st.sampled_from([1, 2**12, 2**20]))
def test_map_items_is_independent_of_chunk_size(item_count, working_set_size):
    key, values = jax.random.key(0), np.arange(item_count, dtype=np.float32)
    items = parallel.derive_signal_keys(key, np.arange(item_count)), values
    expected = values * 2 + [jax.random.uniform(jax.random.fold_in(key, index)) for index in range(item_count)]
    np.testing.assert_allclose(
        parallel.map_items(scale_and_add_noise, 2, items, working_set_size=working_set_size), expected, rtol=1e-6
    )


@given(item_count=st.integers(100, 10**6), working_set_size=st.integers(1, 10**6))
def test_select_chunk_size_pads_less_than_a_third(item_count, working_set_size):
    size = parallel.select_chunk_size(working_set_size, item_count)
    assert -item_count % size < item_count / 3


def sum_sorted_outer_product(_, row):
    return jnp.sort(jnp.outer(row, row), axis=1).sum(0)


def test_map_items_reduces_chunk_size_to_fit_device_memory(monkeypatch):
    """`working_set_size` is understated: each item needs 256 kB."""
    rows, sizes = np.random.default_rng(0).normal(size=(40, 256)).astype(np.float32), []
    monkeypatch.setattr(devices, "get_memory_limit", lambda: 4 * 2**20)
    result = parallel.map_items(sum_sorted_outer_product, None, rows, working_set_size=1, progress=sizes.append)
    assert 1 < max(sizes) <= 8
    np.testing.assert_allclose(result, np.sort(rows[:, :, None] * rows[:, None], axis=2).sum(1), atol=1e-3)


class MemoryCache(dict):
    def read(self, name):
        return dict(self.get(name, {}))

    write = dict.__setitem__


class Power(eqx.Module):
    factor: jax.Array
    exponent: int = eqx.field(static=True)

    def evaluate(self, value):
        return {"power": self.factor * value**self.exponent, "odd": value % 2 == 1}


def interrupt_after(count):
    calls = iter(range(count, 0, -1))

    def report_progress(_):
        if next(calls) == 1:
            raise KeyboardInterrupt

    return report_progress


@pytest.mark.parametrize("save_every", [0.0, 1e9])
def test_map_items_resumes_from_cache_with_another_chunk_size(monkeypatch, save_every):
    cache, power, values = MemoryCache(), Power(jnp.array(2.0), 2), np.arange(40.0, dtype=np.float32)
    with pytest.raises(KeyboardInterrupt), chunk_cache.enable_chunk_cache(cache, save_every):
        parallel.map_items(Power.evaluate, power, values, working_set_size=2**20, progress=interrupt_after(3))
    assert len(cache) == (1 if save_every else 3)
    for chunk in cache.values():
        chunk["seconds"] = np.array(300 / len(cache))

    compiled, computed = chunks._run_chunk, []

    def record_items(*arguments):
        if isinstance(arguments[-1], np.ndarray):
            computed.extend(arguments[-1])
        return compiled(*arguments)

    monkeypatch.setattr(chunks, "_run_chunk", record_items)
    with chunk_cache.enable_chunk_cache(cache, 1e9):
        start = chunk_cache.read_clock()
        perturbed = Power(jnp.nextafter(power.factor, 3), 2)
        result = parallel.map_items(Power.evaluate, perturbed, values, working_set_size=2**12)
        assert chunk_cache.read_clock() - start > 300
    assert set(computed) == set(range(12, 40))
    np.testing.assert_allclose(result["power"], 2 * values**2, rtol=1e-6)
    np.testing.assert_array_equal(result["odd"], values % 2 == 1)


@pytest.mark.parametrize(("factor", "exponent", "shift"), [(3.0, 2, 0), (2.001953125, 2, 0), (2.0, 3, 0), (2.0, 2, 1)])
def test_map_items_ignores_cached_chunks_of_other_inputs(factor, exponent, shift):
    cache, values = MemoryCache(), np.arange(4.0, dtype=np.float32)
    with chunk_cache.enable_chunk_cache(cache, 0.0):
        parallel.map_items(Power.evaluate, Power(jnp.array(2.0), 2), values, working_set_size=1)
    with chunk_cache.enable_chunk_cache(cache, 0.0):
        result = parallel.map_items(
            Power.evaluate, Power(jnp.array(factor), exponent), values + shift, working_set_size=1
        )
    np.testing.assert_array_equal(result["power"], factor * (values + shift) ** exponent)


def test_map_items_traces_once_under_vjp_without_jit():
    traces = []

    def double_value(_, value):
        traces.append(value)
        return 2 * value

    counts = []
    for _ in range(2):
        result, vjp_function = jax.vjp(
            lambda values: parallel.map_items(double_value, None, values, working_set_size=1), jnp.ones(3)
        )
        np.testing.assert_array_equal(vjp_function(result)[0], [4, 4, 4])
        counts.append(len(traces))
    assert counts[0] == counts[1] > 0


@pytest.mark.parametrize(
    ("option", "value"),
    [
        (jax.default_matmul_precision, "bfloat16"),
        (jax.debug_nans, True),
        (jax.threefry_partitionable, False),
        (jax.numpy_dtype_promotion, "strict"),
        (jax.enable_x64, True),
        (jax.transfer_guard_device_to_host, "log"),
    ],
)
def test_worker_threads_inherit_jax_options(monkeypatch, option, value):
    monkeypatch.setattr(devices, "count_workers", lambda: 2)
    with option(value):
        assert list(devices.map_in_threads(lambda _: option.value, range(3))) == [value] * 3


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ([0.25, 0.5, 0.25], [0.1, 0.8, 0.1]),
        ([1.0, 2.0, 2.0, 1.0], [2.0, 1.0, 1.0, 2.0]),
        ([1e9, 1.0], [1e9, 2.0]),
        ([1.0, 2.0], [2.0, 4.0]),
        ([0.0, 1.0], [np.inf, 1.0]),
        ([np.nan, 1.0], [np.inf, 1.0]),
        ([1 + 2j], [2 + 1j]),
        (np.ones(10**5), np.append(np.ones(10**5 - 1), 2)),
    ],
)
def test_signature_separates_different_arrays_and_tolerates_rounding(first, second):
    signature, different, rounded = (
        Signature.from_trees(None, np.array(values)) for values in (first, second, np.multiply(first, 1 + 2e-7))
    )
    assert not signature.agrees_with(different.sketches)
    assert signature.agrees_with(rounded.sketches)
