"""The Cholesky factorization of one matrix with its forward substitution, for use under `vmap`."""

import functools

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float, Int

from levyjax.ops.platform import select_for_platform
from levyjax.parallel.sizes import VECTOR_WIDTH

# Up to this size, the panel form is faster than LAPACK on a CPU, by more than it adds to the compile time.
_MAX_PANEL_FORM_SIZE = 96
_PANEL_ROW_COUNT = 16

_get_index = functools.partial(jax.lax.dynamic_index_in_dim, keepdims=False, allow_negative_indices=False)


def factorize_and_solve(
    matrix: Float[Array, "d d"], rhs: Float[Array, "d k"], *, is_matrix_shared: bool = False
) -> tuple[Float[Array, "d d"], Float[Array, "d k"]]:
    """Return the lower triangular L with L Lᵀ = `matrix`, and L⁻¹ `rhs`.

    `matrix` must be symmetric. If it is not positive definite, the last pivot of L is NaN. Pass `is_matrix_shared` if
    only `rhs` has the axis of the enclosing `vmap`: the panel form would factorize `matrix` once for each item.
    """
    use_panels = select_for_platform(cpu=0 < len(matrix) <= _MAX_PANEL_FORM_SIZE, accelerator=False)
    return (_factorize_by_panels if use_panels and not is_matrix_shared else _factorize_by_library)(matrix, rhs)


def _factorize_by_library(
    matrix: Float[Array, "d d"], rhs: Float[Array, "d k"]
) -> tuple[Float[Array, "d d"], Float[Array, "d k"]]:
    lower = jax.lax.linalg.cholesky(matrix, symmetrize_input=False)
    return lower, solve_triangular(lower, rhs, lower=True)


@jax.jit
def _factorize_by_panels(
    matrix: Float[Array, "d d"], rhs: Float[Array, "d k"]
) -> tuple[Float[Array, "d d"], Float[Array, "d k"]]:
    """Reduce [matrix, rhs] to [Lᵀ, L⁻¹ rhs], one panel of rows at a time. The barriers keep XLA from recomputing."""
    size, rhs_count = rhs.shape
    # The two blocks stay separate arrays, because XLA does not vectorize a concatenation.
    blocks = [matrix, jnp.pad(rhs, ((0, 0), (0, -rhs_count % VECTOR_WIDTH)))]
    # Without this barrier, XLA turns the first update of `upper` into a slower padding.
    upper, solved = jax.lax.optimization_barrier(jnp.zeros_like(matrix)), []
    for start in range(0, size, _PANEL_ROW_COUNT):
        panel = _factorize_panel(jnp.hstack([block[:_PANEL_ROW_COUNT] for block in blocks]))
        panel_upper, panel_solved = jnp.split(jax.lax.optimization_barrier(panel), [size - start], axis=1)
        upper = jax.lax.dynamic_update_slice(upper, jnp.triu(panel_upper), (start, start))
        solved.append(panel_solved[:, :rhs_count])
        row_count = len(panel)
        blocks = [blocks[0][row_count:, row_count:], blocks[1][row_count:]]
        for rows in zip(panel_upper[:, row_count:], panel_solved, strict=True):
            blocks = [block - rows[0][:, None] * row[None] for block, row in zip(blocks, rows, strict=True)]
        blocks = jax.lax.optimization_barrier(blocks)
    return jax.lax.optimization_barrier(upper).T, jnp.vstack(solved)


def _factorize_panel(panel: Float[Array, "rows columns"]) -> Float[Array, "rows columns"]:
    """Eliminate within `panel`, whose leading square block is on the diagonal. Entries below it are left undefined."""

    def eliminate_row(index: Int[Array, ""], result: Float[Array, "rows columns"]) -> Float[Array, "rows columns"]:
        row, multipliers = _get_index(panel, index), _get_index(result, index, axis=1)
        for earlier in range(len(panel) - 1):  # The rows of `result` from `index` on are still zero.
            row -= multipliers[earlier] * result[earlier]
        row = jax.lax.optimization_barrier(row)
        row *= jax.lax.rsqrt(_get_index(row, index))
        return jax.lax.dynamic_update_index_in_dim(result, row, index, 0, allow_negative_indices=False)

    return jax.lax.fori_loop(0, len(panel), eliminate_row, jnp.zeros_like(panel))
