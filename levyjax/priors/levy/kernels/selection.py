"""Select the Gibbs sweep for a problem, and enforce its size limits."""

import functools
from collections.abc import Callable
from typing import NamedTuple

from levyjax.operators.structure import SolverKind, select_solver_kind
from levyjax.priors.levy.kernels.augmented import AugmentedSweep
from levyjax.priors.levy.kernels.dense import DenseSweep
from levyjax.priors.levy.kernels.direct import DirectSweep
from levyjax.priors.levy.kernels.matrix_free import MatrixFreeSweep
from levyjax.priors.levy.kernels.swaps import SwapSweep
from levyjax.priors.levy.kernels.sweep import Sweep
from levyjax.priors.levy.kernels.windows import WindowSweep, supports_windows
from levyjax.problem import Problem


class KernelSpec(NamedTuple):
    sweep: Callable[..., Sweep]  # Takes the problem and y.
    working_set_size: int  # Per chain; see `parallel.select_chunk_size`.


def select_kernel(problem: Problem) -> KernelSpec:
    """Return the sweep for `problem`. Raise TypeError for non-additive noise, and ValueError beyond a length limit."""
    problem.likelihood.get_additive_noise()
    prior, operator = problem.prior, problem.operator
    length, has_atom = prior.length, prior.increment.has_atom
    match select_solver_kind(operator):
        case SolverKind.DIRECT:
            return KernelSpec(DirectSweep, length)
        case SolverKind.DENSE:
            return KernelSpec(DenseSweep, length * max(length // (4 if has_atom else 8), 1))
        case SolverKind.MATRIX_FREE:
            if all(law.log_concave for law in prior.laws):
                return KernelSpec(MatrixFreeSweep, 16 * length)
            inner_sweeps: list[type[Sweep]] = [] if has_atom else [MatrixFreeSweep]
            if supports_windows(operator):
                inner_sweeps.append(WindowSweep)
            elif not has_atom:
                inner_sweeps.append(SwapSweep)
            return KernelSpec(functools.partial(AugmentedSweep, inner_sweeps=inner_sweeps), 16 * length)
