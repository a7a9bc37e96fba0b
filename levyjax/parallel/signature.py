"""Identify the inputs of a computation across processes and machines."""

import hashlib
import re
import weakref
from typing import NamedTuple

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Float, PyTree

from levyjax.parallel.items import is_key

_RELATIVE_TOLERANCE = 1e-5
_PROJECTION_COUNT = 4
_SKETCH_SIZE = 2 + _PROJECTION_COUNT
_SKETCHES: dict[int, list[float]] = {}  # By the id of a live JAX array. An oracle's tables recur in every batch.


class Signature(NamedTuple):
    digest: str
    # One row for each array of real parameters. Another machine may round a noise level or a table differently.
    sketches: Float[np.ndarray, "arrays sketch"]

    @classmethod
    def from_trees(cls, exact: PyTree, parameters: PyTree = None) -> "Signature":
        """Digest classes, static fields and arrays, but not closures. Real `parameters` are sketched instead."""
        real_leaves, other_leaves = eqx.partition(parameters, eqx.is_inexact_array)
        hasher = hashlib.sha256(re.sub(r" at 0x\w+", "", eqx.tree_pformat((exact, parameters))).encode())
        for leaf in filter(eqx.is_array, jax.tree.leaves((exact, other_leaves))):
            hasher.update(np.ascontiguousarray(jax.random.key_data(leaf) if is_key(leaf) else leaf).data)
        sketches = [_get_sketch(leaf) for leaf in jax.tree.leaves(real_leaves)]
        return cls(hasher.hexdigest()[:24], np.array(sketches, np.float32).reshape(-1, _SKETCH_SIZE))

    def agrees_with(self, sketches: Float[np.ndarray, "arrays sketch"]) -> bool:
        """Return True if `sketches` differ from this signature's by rounding error only."""
        tolerance = _RELATIVE_TOLERANCE * self.sketches[:, [0] + [1] * (_SKETCH_SIZE - 1)]
        return bool(np.all(np.abs(sketches - self.sketches) <= tolerance))


def _get_sketch(array: jax.Array | np.ndarray) -> list[float]:
    if not isinstance(array, jax.Array):  # A NumPy array is mutable.
        return _compute_sketch(np.asarray(array))
    if id(array) not in _SKETCHES:
        _SKETCHES[id(array)] = _compute_sketch(np.asarray(array))
        weakref.finalize(array, _SKETCHES.pop, id(array), None)
    return _SKETCHES[id(array)]


def _compute_sketch(array: np.ndarray) -> list[float]:
    """Return the median magnitude, then the norm and fixed random projections of the entries in that unit.

    No symmetry of `array` cancels in a random projection, and `arcsinh` keeps a large entry from hiding the others.
    """
    parts = [array.real, array.imag] if np.iscomplexobj(array) else [array]
    values = np.nan_to_num(np.ravel(parts).astype(float).clip(-1e30, 1e30), nan=1e35)
    magnitudes = np.abs(values[values != 0])
    median = float(np.quantile(magnitudes, 0.5, method="lower")) if magnitudes.size else 1.0
    compressed, generator = np.arcsinh(values / median), np.random.default_rng(0)
    projections = [float(generator.standard_normal(values.size) @ compressed) for _ in range(_PROJECTION_COUNT)]
    return [median, float(np.linalg.norm(compressed)), *projections]
