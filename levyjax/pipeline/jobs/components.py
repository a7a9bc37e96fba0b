"""Build the objects that a job's settings describe, and hash the data that they hold."""

import functools
import hashlib
import numbers
import sys
import types
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np
from hydra.errors import InstantiationException
from hydra.utils import instantiate

from levyjax.pipeline.config.settings import Component
from levyjax.samplers import UnsupportedProblemError


def build_component(group: str, component: Component, /, *arguments: object, **options: object) -> Any:
    """Call the component's target with `arguments`, `options` and its own arguments that are not None.

    Raises:
        ValueError: If the target cannot be imported or rejects its arguments. The message names `group`.
    """
    config = {name: value for name, value in component.to_json().items() if value is not None}
    try:
        return instantiate(config, _partial_=True, _convert_="all")(*arguments, **options)
    except InstantiationException as error:
        raise ValueError(f"Cannot build the {group}: {error.__cause__ or error}") from error
    except UnsupportedProblemError as error:
        raise UnsupportedProblemError(f"Cannot build the {group}: {error}") from error
    except (NotImplementedError, TypeError, ValueError) as error:
        raise ValueError(f"Cannot build the {group}: {error}") from error


def compute_data_digest(component: Component | None, built: object) -> str | None:
    """Hash the arrays and numbers that `built` holds, such as weights that its constructor read from a file.

    Returns None if `component` names only levyjax's own targets. Their data follow from the settings and the code,
    but can differ between devices by rounding.
    """
    packages = component.list_user_packages() if component else []
    if not component or not packages:
        return None
    modules = [
        sys.modules[name]
        for name in sorted(
            {*(target.rpartition(".")[0] for target in component.list_targets()), type(built).__module__}
        )
        if name in sys.modules and name.partition(".")[0] in packages
    ]
    module_arrays = [leaf for module in modules for leaf in _iterate_module_arrays(module)]
    digest = hashlib.sha256()
    for value in _iterate_data([built, module_arrays], visited={}):
        digest.update(repr((value.dtype, value.shape)).encode() + value.tobytes())
    return digest.hexdigest()[:20]


def _iterate_module_arrays(module: types.ModuleType) -> Iterator[object]:
    """Yield the arrays in a module's global variables, which its functions can read."""
    for name, value in vars(module).items():
        if not name.startswith("__"):
            yield from (leaf for leaf in _list_leaves(value) if isinstance(leaf, np.ndarray | jax.Array))


def _list_leaves(value: object) -> list[object]:
    """Like `jax.tree.leaves`, which cannot sort the keys of every dictionary."""
    leaves = jax.tree.leaves(value, is_leaf=lambda node: isinstance(node, Mapping))
    return [
        nested
        for leaf in leaves
        for nested in (_list_leaves([*leaf.values()]) if isinstance(leaf, Mapping) else [leaf])
    ]


def _iterate_data(value: object, visited: dict[int, object]) -> Iterator[np.ndarray]:
    """Yield every array and number that is reachable through containers, attributes and closures."""
    if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        value = jax.random.key_data(value)
    if isinstance(value, numbers.Number | bytes) or (hasattr(value, "__array__") and not isinstance(value, type)):
        array = np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)  # type: ignore[attr-defined]
        yield np.array(repr(array.tolist())) if array.dtype == object else array
    elif id(value) not in visited and not isinstance(value, type | types.ModuleType):
        visited[id(value)] = value  # The reference prevents a reuse of the id.
        for child in _list_children(value):
            yield from _iterate_data(child, visited)


def _list_children(value: object) -> list[object]:
    if isinstance(value, Mapping):
        return list(value.values())
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, types.MethodType):
        return [value.__self__]
    if isinstance(value, types.FunctionType):
        return [value.__defaults__, value.__kwdefaults__, *(cell.cell_contents for cell in value.__closure__ or ())]
    # Attributes cover the static fields of a module and the function inside `jax.jit`; leaves cover other pytrees.
    return [*getattr(value, "__dict__", {}).values(), *jax.tree.leaves(value)]
