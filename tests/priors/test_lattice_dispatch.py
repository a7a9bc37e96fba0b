"""The loops and conditionals that run only on the items that need them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from levyjax import parallel
from levyjax.priors.levy.lattice.dispatch import Variant, call_if, iterate_in_groups

FINISHED = 100
ITEMS = np.arange(21.0, dtype=np.float32).reshape(3, 7)
SIZES = np.random.default_rng(0).choice(np.int32([1, 2, 3, 4, FINISHED]), size=(3, 7))


def add_item(scale, factor, item, state, workspace):
    """Count the size down, and add `scale` times `factor` times the item."""
    total, size = state
    return jnp.where(size > 1, size - 1, FINISHED), (total + scale * factor * item, size - 1), workspace


def iterate_item(scale, size, item):
    variants = [Variant(2, 4, 1, None), Variant(4, 2, 10, None)]
    return iterate_in_groups(add_item, lambda _: variants, scale, item, size, (-item, size))[0]


@pytest.mark.parametrize("scale_axis", [None, 0])
def test_iterate_in_groups_selects_the_variant_of_each_iteration_under_nested_vmap(scale_axis):
    scales = np.float32(5 if scale_axis is None else [2, 3, 4])
    results = jax.jit(jax.vmap(jax.vmap(iterate_item, (None, 0, 0)), (scale_axis, 0, 0)))(scales, SIZES, ITEMS)
    factors = np.select([size == SIZES for size in (1, 2, 3, 4)], [1, 2, 12, 22])
    np.testing.assert_array_equal(results, (np.reshape(scales, (-1, 1)) * factors - 1) * ITEMS)


@pytest.mark.parametrize("is_on_cpu", [True, False])
def test_call_if_replaces_only_the_selected_items_under_nested_vmap(monkeypatch, is_on_cpu):
    monkeypatch.setattr(parallel.devices, "is_on_cpu", lambda: is_on_cpu)
    items, arguments = np.arange(200, dtype=np.float32), np.float32([1, 2, 3])

    def call_item(item, argument):
        return call_if(item % 7 == 3, lambda scale, item, shift: scale * item + shift, 5, item, argument, -item)

    expected = np.where(items[:, None] % 7 == 3, 5 * items[:, None] + arguments, -items[:, None])
    for inner, outer, transpose in [((None, 0), (0, None), False), ((0, None), (None, 0), True)]:
        results = jax.jit(jax.vmap(jax.vmap(call_item, inner), outer))(items, arguments)
        np.testing.assert_array_equal(results.T if transpose else results, expected)


def test_call_if_runs_the_work_of_an_item_once_for_all_arguments():
    calls = []

    def record_item(_, item, argument):
        jax.debug.callback(calls.append, item)
        return item + argument

    def call_item(argument):
        return call_if(jnp.array(True), record_item, None, jnp.float32(1), argument, argument)

    np.testing.assert_array_equal(jax.jit(jax.vmap(call_item))(ITEMS[0]), ITEMS[0] + 1)
    jax.effects_barrier()
    assert len(calls) == 1
