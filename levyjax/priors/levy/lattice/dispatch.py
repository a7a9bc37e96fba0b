"""Iterate a function on the items that need it, in groups of similar cost, even under `vmap`."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree

from levyjax.ops.platform import select_for_platform
from levyjax.ops.single_kernel import call_as_single_kernel

_Rows = Float[Array, "items _"]
_IN_BOUNDS: dict = {"mode": "promise_in_bounds", "wrap_negative_indices": False}


class Variant(NamedTuple):
    """One compiled form of the function that `iterate_in_groups` iterates.

    Attributes:
        max_size: The largest size of an item that it accepts.
        group_size: The number of items per call.
        argument: A static argument of the function.
        workspace: The shape and dtype of arrays that the function may overwrite.
    """

    max_size: int
    group_size: int
    argument: object
    workspace: PyTree


def iterate_in_groups(
    step: Callable, list_variants: Callable, shared: PyTree, item: PyTree, size: Int[Array, ""], state: PyTree
) -> PyTree:
    """Repeat `size, state, workspace = step(shared, argument, item, state, workspace)`, and return the last `state`.

    Under `vmap`, a `while_loop` runs every item until the last one has finished. This function instead sorts the
    unfinished items by size before each iteration, so that a rare and expensive item costs the others nothing.

    Args:
        step: A function of a group of items, which is the last axis of each leaf. It must not close over a tracer.
        list_variants: Returns the variants for a number of items, by increasing `max_size`.
        shared: The argument that is normally the same for all items.
        item: The constant argument that varies between items.
        size: The size of the item's first iteration. A size that no variant accepts ends the iteration.
        state: The initial state. Its first leaf is a float, whose dtype can represent all leaves of `item` and `state`.
    """

    def run_batch(shared: PyTree, batch: tuple) -> PyTree:
        return _iterate_batch(step, list_variants(len(batch[1])), shared, *batch)

    return _apply_to_batch(run_batch, shared, (item, size, state))


def call_if(
    condition: Bool[Array, ""], function: Callable, shared: PyTree, item: PyTree, argument: PyTree, default: PyTree
) -> PyTree:
    """Return `function(shared, item, argument)` if `condition` holds, and otherwise `default`.

    Under `vmap`, `lax.cond` runs its branch on every item. This function runs it only on the items that need it. If
    only `argument` and `default` are batched, the work that depends on `item` alone runs once.
    """
    arrays, static = eqx.partition(shared, eqx.is_array)

    def call_merged(arrays: PyTree, condition: Array, *values: PyTree) -> PyTree:
        return _apply_to_batch(functools.partial(_map_if, function), eqx.combine(arrays, static), (condition, *values))

    call = jax.custom_batching.custom_vmap(call_merged)

    @call.def_vmap
    def call_batched(count: int, batched: list, *values: PyTree) -> tuple[PyTree, PyTree]:
        axes = jax.tree.map(lambda has_axis: 0 if has_axis else None, tuple(batched))
        if any(jax.tree.leaves(batched[:3])):
            results = jax.vmap(call_merged, axes)(*values)
        else:
            batched_function = jax.vmap(
                lambda arrays, *rest: function(eqx.combine(arrays, static), *rest),
                (None, None, axes[3]),
                axis_size=count,
            )
            defaults = jax.vmap(lambda default: default, (axes[4],), axis_size=count)(values[4])
            results = call_if(values[1], batched_function, values[0], values[2], values[3], defaults)
        return results, jax.tree.map(lambda _: True, results)

    return call(arrays, condition, item, argument, default)


def _map_if(function: Callable, shared: PyTree, batch: tuple) -> PyTree:
    conditions, items, arguments, defaults = batch
    if len(conditions) == 0:
        return defaults
    group_size = select_for_platform(cpu=1, accelerator=math.ceil(len(conditions) / 64))

    def run_group(carry: tuple[Array, PyTree]) -> tuple[Array, PyTree]:
        conditions = carry[0]
        if group_size == 1:  # Without `vmap`, the function's loops need no masks.
            indices, mapped = conditions.argmax(), function
        else:
            found, indices = jax.lax.top_k(conditions.astype(jnp.int32), group_size)
            indices = jnp.where(found == 1, indices, indices[0])
            mapped = eqx.filter_vmap(function, in_axes=(None, 0, 0))
        values = mapped(shared, *jax.tree.map(lambda leaf: leaf[indices], (items, arguments)))
        return jax.tree.map(lambda leaf, value: leaf.at[indices].set(value), carry, (False, values))

    return jax.lax.while_loop(lambda carry: carry[0].any(), run_group, (conditions, defaults))[1]


def _apply_to_batch(function: Callable, shared: PyTree, item: PyTree) -> PyTree:
    """Return the result for `item` of `function(shared, batch)`, where `batch` merges all enclosing `vmap` axes."""
    arrays, static = eqx.partition(shared, eqx.is_array)

    @jax.custom_batching.custom_vmap
    def run_batch(arrays: PyTree, batch: PyTree) -> PyTree:
        return function(eqx.combine(arrays, static), batch)

    @run_batch.def_vmap
    def merge_batches(count: int, batched: list, arrays: PyTree, batch: PyTree) -> tuple[PyTree, PyTree]:
        def broadcast_leaf(leaf: Array, has_axis: bool) -> Array:
            return leaf if has_axis else jnp.broadcast_to(leaf, (count, *leaf.shape))

        batch = jax.tree.map(broadcast_leaf, batch, batched[1])
        if any(jax.tree.leaves(batched[0])):
            arrays = jax.tree.map(broadcast_leaf, arrays, batched[0])
            results = jax.lax.map(lambda arguments: run_batch(*arguments), (arrays, batch))
        else:
            shape = jax.tree.leaves(batch)[0].shape[:2]
            merged = run_batch(arrays, jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2), batch))
            results = jax.tree.map(lambda leaf: leaf.reshape(shape + leaf.shape[1:]), merged)
        return results, jax.tree.map(lambda _: True, results)

    results = run_batch(arrays, jax.tree.map(lambda leaf: jax.lax.expand_dims(leaf, [0]), item))
    return jax.tree.map(lambda leaf: jax.lax.squeeze(leaf, [0]), results)


def _iterate_batch(
    step: Callable, variants: list[Variant], shared: PyTree, items: PyTree, sizes: Int[Array, " items"], states: PyTree
) -> PyTree:
    if len(sizes) == 0:
        return states
    dtype = jax.tree.leaves(states)[0].dtype
    item_rows = _pack_rows(items, dtype)

    def run_range(variant: Variant, rows: _Rows, order: Array, end: Array, carry: tuple) -> tuple:
        def run_group(carry: tuple) -> tuple:
            offset, results, workspace = carry
            # The last item fills the group.
            positions = jnp.minimum(offset + jnp.arange(variant.group_size, dtype=jnp.int32), end - 1)
            selected = order.at[positions].get(**_IN_BOUNDS)
            item = _unpack_columns(item_rows.at[selected].get(**_IN_BOUNDS).T, items)
            _, state = _unpack_columns(rows.at[selected].get(**_IN_BOUNDS).T, (sizes, states))
            *result, workspace = _apply_step(step, shared, variant.argument, item, state, workspace)
            columns = [leaf.reshape(-1, variant.group_size).astype(dtype) for leaf in jax.tree.leaves(result)]
            results = jax.lax.dynamic_update_slice_in_dim(
                results, jnp.concatenate(columns).T, offset, 0, allow_negative_indices=False
            )
            return offset + variant.group_size, results, workspace

        return call_as_single_kernel(lambda: jax.lax.while_loop(lambda carry: carry[0] < end, run_group, carry))[1:]

    def run_iteration(carry: tuple[_Rows, list]) -> tuple[_Rows, list]:
        rows, workspaces = carry[0], list(carry[1])
        sizes, indices, start = rows[:, 0].astype(jnp.int32), jnp.arange(len(rows), dtype=jnp.int32), jnp.int32(0)
        order = jax.lax.sort_key_val(sizes, indices)[1]
        # Groups write to consecutive rows, because a scatter would keep XLA from compiling their loop as one kernel.
        results = jax.lax.empty((len(rows) + max(variant.group_size for variant in variants), rows.shape[1]), dtype)
        for index, variant in enumerate(variants):
            end = (sizes <= variant.max_size).sum(dtype=jnp.int32)
            results, workspaces[index] = run_range(variant, rows, order, end, (start, results, workspaces[index]))
            start = end
        targets = jnp.where(indices < start, order, len(rows))
        return rows.at[targets].set(results[: len(rows)], mode="drop", wrap_negative_indices=False), workspaces

    workspaces = jax.tree.map(lambda leaf: jax.lax.empty(leaf.shape, leaf.dtype), [v.workspace for v in variants])
    rows, _ = jax.lax.while_loop(
        lambda carry: (carry[0][:, 0] <= variants[-1].max_size).any(),
        run_iteration,
        (_pack_rows((sizes, states), dtype), workspaces),
    )
    return jax.tree.map(lambda leaf: jnp.moveaxis(leaf, -1, 0), _unpack_columns(rows.T, (sizes, states))[1])


@eqx.filter_jit  # So that `step` is traced once for a single item and for every batch.
def _apply_step(step: Callable, *arguments: PyTree) -> PyTree:
    return step(*arguments)


def _pack_rows(batch: PyTree, dtype: np.dtype) -> _Rows:
    """Concatenate all leaves into one row per item, so that a group needs only one gather and one scatter."""
    return jnp.concatenate([leaf.reshape(len(leaf), -1).astype(dtype) for leaf in jax.tree.leaves(batch)], axis=1)


def _unpack_columns(columns: Float[Array, "_ items"], template: PyTree) -> PyTree:
    """Invert `_pack_rows` for its transposed result. The item becomes the last axis of each leaf."""
    leaves, structure = jax.tree.flatten(template)
    blocks = jnp.split(columns, np.cumsum([leaf.size // len(leaf) for leaf in leaves[:-1]]))
    return jax.tree.unflatten(
        structure,
        [block.reshape(*leaf.shape[1:], -1).astype(leaf.dtype) for block, leaf in zip(blocks, leaves, strict=True)],
    )
