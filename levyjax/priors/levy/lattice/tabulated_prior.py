"""The weight tables of a Lévy process: one for its increment law, and one for its initial law if it has one."""

from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PyTree

from levyjax._validation import Scalar, cast_floats
from levyjax.priors.levy.lattice.weights import WeightTable
from levyjax.priors.levy.model import LevyModel


class TabulatedPrior(eqx.Module):
    """A Lévy process, as weights on lattices of every spacing.

    Attributes:
        increment: The table of the increment law.
        initial: The table of the initial law, at the same spacings. None if the prior has no initial law.
    """

    increment: WeightTable
    initial: WeightTable | None

    def __init__(self, prior: LevyModel) -> None:
        prior = cast_floats(prior, jnp.result_type(float))
        self.increment = WeightTable(prior.increment)
        self.initial = None if prior.initial is None else WeightTable(prior.initial, self.increment.spacings)

    @property
    def tables(self) -> list[WeightTable]:
        """The table of the increment law, then that of the initial law if there is one."""
        return [table for table in (self.increment, self.initial) if table is not None]

    @property
    def has_single_peak(self) -> bool:
        """Whether every law has exactly one peak."""
        return all(len(table.peaks.locs) == 1 for table in self.tables)

    @property
    def peak_range(self) -> Scalar:
        """The largest distance between two peaks of one law."""
        return jnp.array([jnp.ptp(table.peaks.locs) for table in self.tables]).max()

    @property
    def is_log_concave(self) -> bool:
        """Whether every law is log-concave, so that the posterior has one mode."""
        return all(table.law.log_concave for table in self.tables)

    def matches_prior(self, prior: LevyModel) -> Bool[Array, ""]:
        """Return False if the parameters of `prior` differ from those that were tabulated."""
        tabulated = jax.tree.leaves(eqx.filter([table.law for table in self.tables], eqx.is_array_like))
        current = jax.tree.leaves(eqx.filter(prior, eqx.is_array_like))
        return jnp.array([len(tabulated) == len(current), *map(jnp.array_equal, tabulated, current)]).all()

    def convert_to_cells(self, spacing: Float[Array, "..."], jumps: Float[Array, "d ..."]) -> Float[Array, "d ..."]:
        """Return the distance of each jump from the origin of its law, in cells."""
        return self.map_jumps(lambda table, jumps: (jumps - table.origin) / spacing, jumps)

    def convert_to_jumps(self, spacing: Float[Array, "..."], cells: Float[Array, "d ..."]) -> Float[Array, "d ..."]:
        """Invert `convert_to_cells`."""
        return self.map_jumps(lambda table, cells: table.origin + spacing * cells, cells)

    def select_site(self, site: Int[ArrayLike, ""], function: Callable[[WeightTable], Array]) -> Array:
        """Return `function(table)` for the table of the jump to `site`."""
        values = function(self.increment)
        return values if self.initial is None else jnp.where(site == 0, function(self.initial), values)

    def map_jumps(self, function: Callable, *values: Float[Array, "d ..."]) -> PyTree:
        """Return `function(table, *values)`, with each jump's entry computed from the table of that jump's law."""
        results = function(self.increment, *values)
        if self.initial is None:
            return results
        first = function(self.initial, *(value[:1] for value in values))
        return jax.tree.map(lambda rows, row: rows.at[:1].set(row), results, first)
