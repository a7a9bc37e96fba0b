"""Log-domain sums on a block-sparse lattice, for the signals that the windowed sums cannot solve.

All weights are non-negative and stored as logs (`log_weights`), so nothing underflows or cancels. Each sample has its
own set of blocks of nodes (`grid`), which can cover several distant modes. `search` starts from a coarse grid that
contains the whole posterior. After each forward-backward pass (`messages`), it prunes the blocks of negligible
probability and halves the spacing, until two consecutive passes agree.
"""

from levyjax.priors.levy.lattice.fallback.search import Solution, compute_covariance_product, compute_mean, draw_jumps

__all__ = ["Solution", "compute_covariance_product", "compute_mean", "draw_jumps"]
